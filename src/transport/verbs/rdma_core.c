/* Lists rdma-core's devices, and puts its event descriptors in a poller. Any thread. */
#include "transport/verbs/rdma_core.h"

#include <fcntl.h>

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
