/*
 * A socket that is in its TLS handshake. On the control thread.
 *
 * The handshake's arithmetic is done by another thread, so that a crowd of them delays no fence or
 * keepalive. The owner keeps the time-out.
 *
 * A crowd can need more of that thread's time than the time-outs allow, and time spent on a
 * handshake that then expires is lost. So those that have begun are finished first. The others wait
 * in a stack: the newest has the most time left, and the oldest expire having cost nothing.
 */
#pragma once

#include "control/keys.h"

struct control;
struct conn;
struct securing;
struct tls;

/* Takes over the socket and its TLS. After a failure, `fd` is the error: see error_text(). */
typedef void securing_done_fn(void *owner, int fd, struct tls *tls);

struct securing_request {
	const struct key *key; /* which is copied */
	bool client, bulk;     /* as in struct tls_terms */
	securing_done_fn *done;
	void *owner;
};

/* Takes over a connection, even if it fails. Otherwise done() follows, but never from this call. */
int securing_start(struct control *control, struct conn *conn,
		   const struct securing_request *request, struct securing **securing);

/* Closes the socket, and done() will not be called. It takes NULL. */
void securing_abandon(struct securing *securing);
