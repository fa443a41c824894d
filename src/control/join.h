/*
 * Gets a stream lane (tcp or shm) its socket. On the control thread.
 *
 * The session's dialler opens the socket, whichever end asked for the lane, and sends JOIN on it
 * with the lane's token. A balancer may pass a TCP socket to another engine, which closes it. So
 * the dialler tries again, until LANE_ATTACHED shows that the right engine has the socket.
 *
 * The token of an encrypted lane is never sent in the clear. Its JOIN has zeros, and a TLS
 * handshake follows, with the token as its key.
 */
#pragma once

#include "control/lane.h"

/* At the dialler, for a lane that is JOINING. */
void join_dial(struct control_lane *lane);
void join_confirmed(struct control_lane *lane);

/* Takes a connection that began with JOIN. It becomes the socket of its lane, or is closed. */
void join_accept(struct control *control, struct conn *conn, const struct lane_record *join);
