/* Puts rdma-core's event descriptors in a poller. Any thread. */
#include <fcntl.h>

#include "transport/verbs/verbs.h"

/* rdma-core's descriptors block, and a handler must not. */
int verbs_watch(struct poller *poller, struct watch *watch)
{
	const int flags = fcntl(watch->fd, F_GETFL);

	if (flags < 0 || fcntl(watch->fd, F_SETFL, flags | O_NONBLOCK))
		return fail_errno("cannot make an RDMA event descriptor non-blocking");
	return poller_add(poller, watch, EPOLLIN);
}
