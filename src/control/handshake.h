/* The handshake that opens a control connection. On the control thread. */
#pragma once

#include "control/conn.h"

struct control;
struct control_peer;
struct handshake;

/* Takes over a connection that a listener has accepted. */
void handshake_accept(struct control *control, struct conn *conn);

/*
 * Takes over a socket that has connected. Unless `only` is 0, the engine there must have that
 * instance id. If this returns 0, the handshake later calls control_peer_up(), control_peer_close()
 * or dial_failed().
 */
int handshake_dial(struct control_peer *peer, struct conn *conn, uint64_t only);

/* Closes the handshake's connection and frees it, without telling its peer. */
void handshake_end(struct handshake *handshake);

/* Ends every inbound handshake. */
void handshakes_close(struct control *control);
