/* Makes a lane's rings and hands them over its socket. On the control thread. */
#pragma once

#include <sys/types.h>

#include "transport/shm/ring.h"

/* The whole of the memfd. */
struct rings {
	struct ring from_dialler, to_dialler;
};

/* Refuses another user. *pid is 0 for a process that this one's pid namespace cannot see. */
int handover_check_peer(int socket, pid_t *pid);

/* Both map the rings, for rings_unmap(). To receive gives -EAGAIN until they have been sent. */
int handover_send(int socket, struct rings **rings);
int handover_receive(int socket, struct rings **rings);
void rings_unmap(struct rings *rings);

/* The size of a memfd that can never shrink, and so never raise SIGBUS, or else -1. Any thread. */
off_t sealed_size(int fd);
