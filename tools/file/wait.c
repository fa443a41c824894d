/* The idle step of a loop that has just reaped nothing. The queue's thread. */
#include "file/wait.h"

#include <errno.h>
#include <poll.h>

#include "file/protocol.h"

void wait_for_work(struct haul_queue *queue, struct haul_worker *worker, int fd, int other_fd,
		   int timeout_ms)
{
	/* Arming fails for good on a worker that has a thread of its own. */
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
