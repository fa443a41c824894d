/* Keeps the state and address of each interface up to date. On the control thread. */
#include "control/interfaces.h"

#include <linux/rtnetlink.h>
#include <unistd.h>

#include "base/error.h"
#include "control/control.h"

/* Returns whether anything has changed. */
static bool interfaces_read(struct ports *interfaces)
{
	bool changed = false;

	for (struct port *port = interfaces->all; port < interfaces->all + interfaces->count;
	     port++) {
		struct interface now;

		if (interface_read(port->device, &now))
			continue;
		changed |= now.up != port->up || now.address.prefix != port->prefix ||
			   !ip_equal(&now.address.ip, &port->ip);
		port->up = now.up;
		port->ip = now.address.ip;
		port->prefix = now.address.prefix;
	}
	return changed;
}

/* What the kernel says does not matter, nor whether some of it was lost. */
static void interfaces_on_news(struct watch *watch, uint32_t events)
{
	struct control *control = container_of(watch, struct control, interface_news);

	(void)events;
	while (recv(watch->fd, NULL, 0, MSG_TRUNC) > 0)
		;
	if (interfaces_read(&control->interfaces))
		control->interfaces_changed(control);
}

static int interfaces_watch(struct control *control)
{
	const struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

	control->interface_news = (struct watch){ fd, interfaces_on_news };
	if (fd < 0 || bind(fd, (const struct sockaddr *)&groups, sizeof(groups)))
		return fail_errno("tcp_interfaces: cannot watch the network interfaces");
	return poller_add(&control->poller, &control->interface_news, EPOLLIN);
}

int interfaces_open(struct control *control, void (*changed)(struct control *control))
{
	const struct config *config = &control->shared->config;
	struct ports *interfaces = &control->interfaces;

	if (!config_allows(config, HAUL_TRANSPORT_TCP))
		return 0;
	for (uint8_t i = 0; i < INTERFACES_MAX && *config->tcp_interfaces[i]; i++) {
		struct port *port = &interfaces->all[interfaces->count++];

		*port = (struct port){ .number = 1, .slot = i, .numa_node = -1 };
		text_format(port->device, sizeof(port->device), "%s", config->tcp_interfaces[i]);
	}
	control->interfaces_changed = changed;
	const int error = interfaces->count ? interfaces_watch(control) : 0;

	interfaces_read(interfaces);
	return error;
}

void interfaces_close(struct control *control)
{
	if (control->interface_news.fd >= 0)
		close(control->interface_news.fd);
}
