/* Sleeps on a queue and other descriptors at once, with or without reactor=yes. */
#pragma once

#include <haul.h>

/* `worker` is the queue's worker. A descriptor of -1 is ignored. The call may return early. */
void wait_for_work(struct haul_queue *queue, struct haul_worker *worker, int fd, int other_fd,
		   int timeout_ms);
