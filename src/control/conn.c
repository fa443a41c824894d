/* Reads and writes records on a non-blocking socket. On the control thread. */
#include "control/conn.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include "base/error.h"
#include "base/socket.h"

#define UNSENT_MAX (4 * MIB) /* a peer that leaves more unread is disconnected */

#ifndef IP_LOCAL_PORT_RANGE
#define IP_LOCAL_PORT_RANGE 51 /* Linux 6.3 */
#endif
#define ANY_LOCAL_PORT 0xffff0000U /* the host's own range still applies */

static void conn_write_out(struct conn *conn)
{
	if (conn->tls) {
		(void)tls_send(conn->tls);
	} else if (!conn->connecting && conn->out_length) {
		const ssize_t sent =
			send(conn->watch.fd, conn->out, conn->out_length, MSG_NOSIGNAL);

		/* A FAREWELL may still be unread, so leave it to recv() to report the error. */
		if (sent < 0 && errno != EAGAIN)
			conn->out_length = 0;
		if (sent > 0) {
			conn->out_length -= (size_t)sent;
			memmove(conn->out, conn->out + sent, conn->out_length);
		}
	}
	/* Input that TLS holds would give no event, but room to write does. */
	const bool writing = conn->connecting || conn->out_length ||
			     (conn->tls && (tls_unsent(conn->tls) || tls_has_input(conn->tls)));

	if (writing != conn->writing &&
	    poller_change(conn->poller, &conn->watch, EPOLLIN | (writing ? EPOLLOUT : 0)))
		shutdown(conn->watch.fd, SHUT_RDWR);
	conn->writing = writing;
}

static bool conn_queue(struct conn *conn, const uint8_t *bytes, size_t length)
{
	if (conn->tls)
		return tls_unsent(conn->tls) < UNSENT_MAX && !tls_seal(conn->tls, bytes, length);
	uint8_t *out = conn->out_length < UNSENT_MAX ? realloc(conn->out, conn->out_length + length)
						     : NULL;

	if (!out)
		return false;
	memcpy(out + conn->out_length, bytes, length);
	conn->out = out;
	conn->out_length += length;
	return true;
}

void conn_send(struct conn *conn, const struct record *record)
{
	uint8_t bytes[RECORD_HEADER + RECORD_MAX];

	if (!conn)
		return;
	if (conn_queue(conn, bytes, record_encode(bytes, record)))
		conn_write_out(conn);
	else
		shutdown(conn->watch.fd, SHUT_RDWR);
}

/* Returns how many bytes came, 0 if there are none yet, or an error. */
static ssize_t conn_receive(struct conn *conn, uint8_t *to, size_t room)
{
	if (conn->tls)
		return tls_read(conn->tls, to, room);
	const ssize_t got = recv(conn->watch.fd, to, room, 0);

	if (got == 0)
		return fail(-ECONNRESET, "the other end closed the connection");
	if (got < 0)
		return errno == EAGAIN ? 0 : fail_errno("the connection is lost");
	return got;
}

/* Reads until `in` holds `length` bytes. Returns 1 if it does, 0 if not yet, or an error. */
static int conn_fill(struct conn *conn, uint8_t *in, size_t length)
{
	if (conn->in_length >= length)
		return 1;
	const ssize_t got = conn_receive(conn, in + conn->in_length, length - conn->in_length);

	if (got < 0)
		return (int)got;
	conn->in_length += (size_t)got;
	return conn->in_length == length;
}

/* An idle connection keeps only as much as its last record took. */
static int conn_read_header(struct conn *conn)
{
	int result = conn_fill(conn, conn->header, RECORD_HEADER);

	if (result <= 0 || (result = record_length(conn->header)) < 0)
		return result;
	free(conn->in);
	conn->in = malloc(RECORD_HEADER + (size_t)result);
	if (!conn->in)
		return fail(-ENOMEM, "out of memory for a record");
	memcpy(conn->in, conn->header, RECORD_HEADER);
	return 1;
}

static int conn_read_record(struct conn *conn, struct record *record)
{
	int result = conn->in_length < RECORD_HEADER ? conn_read_header(conn) : 1;

	if (result > 0)
		result = conn_fill(conn, conn->in, RECORD_HEADER + (size_t)record_length(conn->in));
	if (result <= 0)
		return result;
	conn->in_length = 0;
	result = record_decode(record, conn->in);
	return result ? result : 1;
}

static void conn_finish_connecting(struct conn *conn)
{
	char name[HAUL_ADDRESS_MAX];
	socklen_t size = sizeof(int);
	int error = 0;

	if (getsockopt(conn->watch.fd, SOL_SOCKET, SO_ERROR, &error, &size) || error) {
		address_format(&conn->remote, name);
		errno = error;
		conn->user->failed(conn, fail_errno("cannot connect to %s", name));
		return;
	}
	conn->connecting = false;
	conn_write_out(conn);
	if (conn->user->connected && conn->out_length)
		conn->user->failed(conn,
				   fail(-ENOBUFS, "a new socket would not take its first record"));
	else if (conn->user->connected)
		conn->user->connected(conn);
}

/* Reads at most one record, because the handler that receives it may free the connection. */
static void conn_ready(struct watch *watch, uint32_t events)
{
	struct conn *conn = container_of(watch, struct conn, watch);
	struct record record;

	if (conn->connecting) {
		conn_finish_connecting(conn);
		return;
	}
	const int result = conn_read_record(conn, &record);

	if (result >= 0 && (events & EPOLLOUT || conn->tls))
		conn_write_out(conn);
	if (result < 0)
		conn->user->failed(conn, result);
	else if (result)
		conn->user->received(conn, &record);
}

int conn_adopt(const struct transport_host *host, int fd, const struct address *remote,
	       struct conn **out)
{
	struct conn *conn = calloc(1, sizeof(*conn));

	if (!conn) {
		close(fd);
		return fail(-ENOMEM, "out of memory for a connection");
	}
	conn->watch = (struct watch){ fd, conn_ready };
	conn->poller = host->control;
	conn->remote = *remote;
	if (remote->any.sa_family != AF_UNIX) {
		(void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		socket_mark(fd, host->config, PRIORITY_NORMAL);
	}
	const int error = poller_add(conn->poller, &conn->watch, EPOLLIN);

	if (error)
		conn_close(conn);
	else
		*out = conn;
	return error;
}

/* Before Linux 5.7 only root may name the interface. The routing table then has to get it right. */
static int conn_bind(int fd, const struct source *from)
{
	const struct address local = address_from_ip(&from->ip, 0);

	if (from->interface)
		(void)setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, from->interface,
				 (socklen_t)strlen(from->interface));
	(void)setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
	return bind(fd, &local.any, local.length);
}

int conn_dial(const struct transport_host *host, const struct source *from,
	      const struct address *remote, struct conn **conn)
{
	const int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	char name[HAUL_ADDRESS_MAX];
	int error;

	address_format(remote, name);
	if (fd < 0)
		return fail_errno("cannot make a socket for %s", name);
	/*
	 * Without a range, Linux searches every even port before any odd one. Once the even ports
	 * are taken, each connect() costs a millisecond.
	 */
	(void)setsockopt(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, &(uint32_t){ ANY_LOCAL_PORT },
			 sizeof(uint32_t));
	if ((from && conn_bind(fd, from)) ||
	    (connect(fd, &remote->any, remote->length) && errno != EINPROGRESS)) {
		error = fail_errno("cannot connect to %s", name);
		close(fd);
		return error;
	}
	error = conn_adopt(host, fd, remote, conn);
	if (error)
		return error;
	(*conn)->connecting = true;
	conn_write_out(*conn);
	return 0;
}

void conn_end_input(struct conn *conn)
{
	(void)shutdown(conn->watch.fd, SHUT_RD);
}

int conn_release(struct conn *conn)
{
	const int fd = conn->watch.fd;

	poller_remove(conn->poller, &conn->watch);
	tls_free(conn->tls);
	free(conn->out);
	free(conn->in);
	free(conn);
	return fd;
}

void conn_close(struct conn *conn)
{
	if (!conn)
		return;
	const int fd = conn_release(conn);

	shutdown(fd, SHUT_RDWR); /* a forked child may still have the socket open */
	close(fd);
}

struct address conn_local_address(const struct conn *conn)
{
	struct address local = { .length = sizeof(local.local) };

	(void)getsockname(conn->watch.fd, &local.any, &local.length);
	return local;
}
