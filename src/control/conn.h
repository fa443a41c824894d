/* A socket that carries records, and never blocks. On the control thread. */
#pragma once

#include "base/tls.h"
#include "control/record.h"

struct conn;

/*
 * The owner's handlers. Only the poller calls them, never conn_send() or another function here. Any
 * handler may close the connection.
 */
struct conn_user {
	void (*received)(struct conn *conn, const struct record *record);
	/* The connection has failed, and the handler must close it. See error_text(). */
	void (*failed)(struct conn *conn, int error);
	/* Optional. The socket has connected, and has taken every record that was queued. */
	void (*connected)(struct conn *conn);
};

struct conn {
	struct watch watch;
	struct poller *poller;
	const struct conn_user *user;
	void *owner;
	struct address remote;
	struct tls *tls; /* or NULL. The connection frees it */
	bool connecting;
	bool writing; /* the poller is watching for room to write */
	uint8_t *out; /* without TLS: bytes that the socket has not taken yet */
	size_t out_length;
	size_t in_length;
	uint8_t header[RECORD_HEADER];
	uint8_t *in; /* from when a header has come until the next has: the raw record */
};

/* Where a connection is to leave this host. */
struct source {
	struct ip ip;
	const char *interface; /* NULL for the one that the routing table gives */
};

/*
 * These make a connection, whose `user` and `owner` the caller must then set. conn_adopt() takes
 * over `fd`, and closes it after an error. `from` may be NULL.
 */
int conn_adopt(const struct transport_host *host, int fd, const struct address *remote,
	       struct conn **conn);
int conn_dial(const struct transport_host *host, const struct source *from,
	      const struct address *remote, struct conn **conn);

/*
 * Sends or queues a record. A failure is reported later, through failed(). `conn` may be NULL, as
 * it is for a peer that is down, and then nothing is sent.
 */
void conn_send(struct conn *conn, const struct record *record);

/* Makes the connection fail once the records that have already arrived are read. */
void conn_end_input(struct conn *conn);

/* Closes the socket and frees the connection, which may be NULL. */
void conn_close(struct conn *conn);

/* Frees the connection, and returns its socket. Nothing after the last record has been read. */
int conn_release(struct conn *conn);

struct address conn_local_address(const struct conn *conn);
