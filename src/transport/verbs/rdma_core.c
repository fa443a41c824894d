/* Puts rdma-core's event descriptors in a poller. Any thread. */
#include "transport/verbs/rdma_core.h"

#include <fcntl.h>

int verbs_watch(struct poller *poller, struct watch *watch)
{
	const int flags = fcntl(watch->fd, F_GETFL);

	if (flags < 0 || fcntl(watch->fd, F_SETFL, flags | O_NONBLOCK))
		return fail_errno("cannot make an RDMA event descriptor non-blocking");
	return poller_add(poller, watch, EPOLLIN);
}
