/* A socket that carries records, and never blocks. On the control thread. */
#pragma once

#include "control/record.h"

struct conn;

/* Only ever called straight from the poller. Each may close the connection. */
struct conn_user {
	void (*received)(struct conn *conn, const struct record *record);
	/* It must be closed. The words are in error_text(). */
	void (*failed)(struct conn *conn, int error);
	/* Optional. It has connected, and all that was sent meanwhile has gone. */
	void (*connected)(struct conn *conn);
};

struct conn {
	struct watch watch;
	struct poller *poller;
	const struct conn_user *user;
	void *owner;
	struct address remote;
	bool connecting, writing;
	uint8_t *out;
	size_t out_length;
	size_t in_length;
	uint8_t in[RECORD_HEADER + RECORD_MAX]; /* during received(), the record as it came */
};

/* The socket is the connection's, even after an error. The caller then sets user and owner. */
int conn_adopt(struct poller *poller, int fd, const struct address *remote, struct conn **conn);
int conn_dial(struct poller *poller, const struct address *remote, struct conn **conn);

/* A failure to send shows later, as failed(). NULL, which a peer has while down, is ignored. */
void conn_send(struct conn *conn, const struct record *record);

/* NULL is ignored. */
void conn_close(struct conn *conn);

/* Frees it, but returns its socket, of which it has read nothing past the last record. */
int conn_release(struct conn *conn);

struct address conn_local_address(const struct conn *conn);
