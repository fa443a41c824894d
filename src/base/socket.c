/* Marks a socket's packets. Any thread. */
#include "base/socket.h"

#include <linux/pkt_sched.h>
#include <netinet/in.h>

void socket_mark(int fd, const struct config *config, enum priority priority)
{
	const uint64_t configured = config_traffic_class(config, priority);
	const int class = (int)configured;
	const int band = priority == PRIORITY_HIGH ? TC_PRIO_INTERACTIVE : TC_PRIO_BULK;

	/* The socket ignores the option of the other family. */
	if (configured != CONFIG_AUTO) {
		(void)setsockopt(fd, IPPROTO_IP, IP_TOS, &class, sizeof(class));
		(void)setsockopt(fd, IPPROTO_IPV6, IPV6_TCLASS, &class, sizeof(class));
	} else if (priority != PRIORITY_NORMAL) {
		(void)setsockopt(fd, SOL_SOCKET, SO_PRIORITY, &band, sizeof(band));
	}
}
