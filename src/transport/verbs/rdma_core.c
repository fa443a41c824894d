/* Helpers for calling rdma-core. Any thread. */
#include "transport/verbs/rdma_core.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/process.h"

struct ibv_device **verbs_list_devices(void)
{
	process_enter_library();
	struct ibv_device **devices = ibv_get_device_list(NULL);

	process_leave_library();
	return devices;
}

int verbs_watch(struct poller *poller, struct watch *watch)
{
	const int flags = fcntl(watch->fd, F_GETFL);

	if (flags < 0 || fcntl(watch->fd, F_SETFL, flags | O_NONBLOCK))
		return fail_errno("cannot make an RDMA event descriptor non-blocking");
	return poller_add(poller, watch, EPOLLIN);
}

void verbs_take_cq_event(struct poller *poller, struct watch *watch,
			 struct ibv_comp_channel *channel, bool *armed)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(channel, &cq, &context) == 0) {
		ibv_ack_cq_events(cq, 1);
		*armed = false;
	} else if (errno != EAGAIN && errno != EINTR) {
		/* The device is gone, and its descriptor would keep the worker awake. */
		poller_remove(poller, watch);
	}
}

bool verbs_context_is_gone(struct ibv_context *context)
{
	const int error = errno;
	struct ibv_port_attr attr;
	const bool gone = verb_failed(ibv_query_port(context, 1, &attr)) && errno == EIO;

	errno = error;
	return gone;
}

bool sysfs_read(char line[SYSFS_LINE_MAX], const char *format, ...)
{
	char path[PATH_MAX];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	FILE *file = fopen(path, "re");
	const bool found = file && fgets(line, SYSFS_LINE_MAX, file);

	if (file)
		(void)fclose(file);
	if (found)
		line[strcspn(line, "\n")] = '\0';
	return found;
}
