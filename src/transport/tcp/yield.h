/*
 * How a TCP lane gives way to those of higher priority. On the lane's worker.
 *
 * A socket of its own is not enough, because TCP fills whatever queue the host or a switch has in
 * front of the link, and every socket's packets then wait in that. So a lane that yields keeps only
 * as much in flight as the path holds, and half a millisecond's worth more. While the link has room
 * that amount grows, so the lane still gets all that the others leave.
 */
#pragma once

#include <stdint.h>

/* It starts as zeros. */
struct yield {
	uint64_t window;
	uint64_t measured, moved; /* when the socket was last asked, and its bytes by then */
	uint64_t next;
};

/* How many bytes the lane may have in flight. */
uint64_t yield_window(struct yield *yield, int socket, uint64_t now);
