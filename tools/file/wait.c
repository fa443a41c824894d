/* Puts an event loop to sleep after it has found no results. Runs on the queue's thread. */
#include "file/wait.h"

#include <errno.h>
#include <poll.h>

#include "file/protocol.h"

void wait_for_work(struct haul_queue *queue, struct haul_worker *worker, int fd, int other_fd,
		   int timeout_ms)
{
	/* Without reactor=yes, arming always fails, and the worker needs no polling. */
	const int error = haul_worker_arm(worker);

	if (error == -EAGAIN)
		return;

	const int due = error ? -1 : haul_worker_timeout(worker);
	struct pollfd fds[] = {
		{ .fd = haul_queue_fd(queue), .events = POLLIN },
		{ .fd = error ? -1 : haul_worker_fd(worker), .events = POLLIN },
		{ .fd = fd, .events = POLLIN },
		{ .fd = other_fd, .events = POLLIN },
	};

	poll(fds, COUNT(fds), due >= 0 && (timeout_ms < 0 || due < timeout_ms) ? due : timeout_ms);
}
