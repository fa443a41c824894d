/*
 * Lanes over TCP sockets. Sockets are watched edge-triggered: an event only puts a lane on its
 * worker's ready list, where it stays for as long as it gets anywhere.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "base/socket.h"
#include "base/tls.h"
#include "base/tsan.h"
#include "memory/fragile.h"
#include "transport/stream/stream.h"
#include "transport/tcp/yield.h"
#include "transport/transports.h"

/* Less the room for a bundle, this just fits two segments on loopback. */
#define OUTPUT_SIZE (132 * KIB)
#define INPUT_SIZE (128 * KIB)
#define INPUT_BUDGET (256 * KIB) /* then it is acknowledged, and other lanes have their turn */
#define LOOK_AHEAD 256           /* past a large payload, since another is likely to follow */
#define DIRECT_TURNS 8           /* idle reads of the busy socket between looks at the others */
#define BULK_MEMORY 8            /* small reads and writes, before a long one is forgotten */
#define COPIED_MAX (4 * KIB)     /* the kernel takes one long part faster than many of this size */
#define HIGH_MEMORY SECOND       /* for which a lane of high priority counts as busy */
#define RECORD_SIZE (16 * KIB)   /* the most that TLS puts in one */
#define SEALED_MAX (112 * KIB)   /* that go in one system call */

struct tcp_worker {
	_Alignas(CACHE_LINE) struct list ready;
	struct tcp_lane *hot;  /* the last to get anywhere, which is read without an event */
	unsigned direct_turns; /* left until the poller is dispatched */
	unsigned lanes;
	bool mixed;     /* it has had a lane whose priority is not normal */
	uint8_t *input; /* serves all lanes, since a stream takes in everything that is read */
};

struct tcp {
	struct transport transport;
	const struct transport_host *host;
	_Atomic uint64_t high_until; /* until then, lanes of normal priority yield */
	struct tcp_worker workers[];
};

struct tcp_lane {
	struct tcp *tcp;
	struct tcp_worker *worker;
	const struct config *config;
	struct poller *poller;
	struct watch watch;
	struct list ready;
	bool full;    /* until EPOLLOUT */
	uint8_t bulk; /* not 0 while it moves long runs of bytes */
	struct yield yield;
	struct stream stream;
};

static struct tcp *tcp_of(struct transport *transport)
{
	return container_of(transport, struct tcp, transport);
}

static struct tcp_lane *tcp_lane_of(struct lane *lane)
{
	return container_of(lane, struct tcp_lane, stream.lane);
}

/* Reading with no event shortens a round trip, but fights a bulk stream for the socket's lock. */
static void tcp_note_moved(struct tcp_lane *lane, size_t length)
{
	if (length >= LARGE_PAYLOAD)
		lane->bulk = BULK_MEMORY;
	else if (lane->bulk)
		lane->bulk--;
}

static size_t tcp_room(struct stream *stream)
{
	return tcp_lane_of(&stream->lane)->full ? 0 : SIZE_MAX;
}

static ssize_t tcp_write(struct stream *stream, const struct iovec *parts, unsigned count)
{
	struct tcp_lane *lane = tcp_lane_of(&stream->lane);
	const struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };
	const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
	tsan_sending(parts, count);
	const ssize_t sent = count == 1
				     ? send(lane->watch.fd, parts->iov_base, parts->iov_len, flags)
				     : sendmsg(lane->watch.fd, &message, flags);

	tsan_sent();
	if (sent >= 0) {
		tcp_note_moved(lane, (size_t)sent);
		return sent;
	}
	lane->full = errno == EAGAIN;
	return lane->full ? 0 : -errno;
}

static const struct pipe_ops socket_pipe = { OUTPUT_SIZE, COPIED_MAX, tcp_room, tcp_write, NULL };

/* Returns how many bytes came, and sets *more if there was no room for another. */
static size_t tcp_read(struct tcp_lane *lane, bool *more)
{
	struct stream *stream = &lane->stream;
	uint8_t *input = lane->worker->input;
	const size_t ahead = stream->in.large ? LOOK_AHEAD : INPUT_SIZE;
	struct iovec parts[] = { stream_landing(stream), { input, ahead } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT_OF(parts) };
	const ssize_t got = parts[0].iov_len ? recvmsg(lane->watch.fd, &message, MSG_DONTWAIT)
					     : recv(lane->watch.fd, input, ahead, MSG_DONTWAIT);

	*more = got == (ssize_t)(parts[0].iov_len + ahead);
	if (unlikely(got < 0 && errno == EFAULT && parts[0].iov_len)) {
		stream_landing_faulted(stream); /* the bytes are still in the socket */
		*more = true;
		return 0;
	}
	if (got <= 0) {
		if (got == 0 || errno != EAGAIN)
			stream_broke(stream, got ? -errno : -ECONNRESET);
		return 0;
	}
	const size_t landed = MIN((size_t)got, parts[0].iov_len);

	tcp_note_moved(lane, (size_t)got);
	stream_landed(stream, landed);
	stream_input(stream, input, (size_t)got - landed);
	return (size_t)got;
}

/* ---- With TLS. Unsent records stay only while the socket is `full`. ---- */

static int tcp_send_sealed(struct tcp_lane *lane)
{
	struct tls *tls = lane->stream.lane.tls;
	const int error = tls_send(tls);

	lane->full = tls_unsent(tls);
	return error;
}

static NOINLINE int tcp_seal_fragile(struct tls *tls, const char *bytes, size_t length)
{
	char copy[RECORD_SIZE];

	return copy_from_fragile(copy, bytes, length) ? tls_seal(tls, copy, length) : -EFAULT;
}

static ssize_t tcp_write_sealed(struct stream *stream, const struct iovec *parts, unsigned count)
{
	struct tcp_lane *lane = tcp_lane_of(&stream->lane);
	size_t taken = 0;
	int error = 0;

	for (size_t i = 0, at = 0; i < count && taken < SEALED_MAX;) {
		const size_t length = MIN(parts[i].iov_len - at, RECORD_SIZE);
		const char *bytes = (const char *)parts[i].iov_base + at;

		error = stream->out.fragile ? tcp_seal_fragile(stream->lane.tls, bytes, length)
					    : tls_seal(stream->lane.tls, bytes, length);
		if (error)
			break;
		taken += length;
		at += length;
		if (at == parts[i].iov_len) {
			at = 0;
			i++;
		}
	}
	if (taken)
		error = tcp_send_sealed(lane);
	tcp_note_moved(lane, taken);
	return error ? error : (ssize_t)taken;
}

static const struct pipe_ops sealed_pipe = { OUTPUT_SIZE, COPIED_MAX, tcp_room, tcp_write_sealed,
					     NULL };

/* libssl checks a whole record before it gives any of it, so only true bytes reach their place. */
static size_t tcp_read_sealed(struct tcp_lane *lane, bool *more)
{
	struct stream *stream = &lane->stream;
	const struct iovec landing = stream_landing(stream);
	const bool direct = landing.iov_len && !stream_destination_is_fragile(stream);
	const ssize_t got = direct ? tls_read(stream->lane.tls, landing.iov_base, landing.iov_len)
				   : tls_read(stream->lane.tls, lane->worker->input, RECORD_SIZE);

	*more = got > 0;
	if (got == -EPROTO)
		stream_violated(stream, "%s", error_text());
	else if (got < 0)
		stream_broke(stream, (int)got);
	if (got <= 0)
		return 0;
	tcp_note_moved(lane, (size_t)got);
	if (direct)
		stream_landed(stream, (size_t)got);
	else
		stream_input(stream, lane->worker->input, (size_t)got);
	return (size_t)got;
}

/* ---- Turns ---- */

/* Returns whether the lane got anywhere. If not, only an event can change that. */
static bool tcp_serve(struct tcp_lane *lane)
{
	struct stream *stream = &lane->stream;
	size_t got = 0;

	if (stream->ended)
		return false;
	for (bool more = true; more && got < INPUT_BUDGET && !stream->ended;)
		got += unlikely(stream->lane.tls) ? tcp_read_sealed(lane, &more)
						  : tcp_read(lane, &more);
	stream_end_input(stream);
	if (unlikely(stream->lane.tls) && !lane->full && !stream->ended) {
		const int error = tcp_send_sealed(lane);

		if (error)
			stream_broke(stream, error);
	}
	return stream_flush(stream) || got || stream->ended;
}

static void tcp_ready(struct watch *watch, uint32_t events)
{
	struct tcp_lane *lane = container_of(watch, struct tcp_lane, watch);

	if (events & EPOLLOUT)
		lane->full = false;
	list_enlist(&lane->worker->ready, &lane->ready);
}

static NOINLINE void tcp_note_high(struct tcp *tcp)
{
	const uint64_t now = clock_now();

	if (load_relaxed(&tcp->high_until) < now + HIGH_MEMORY / 2) /* all workers read the line */
		store_relaxed(&tcp->high_until, now + HIGH_MEMORY);
}

/* Low priority always yields, because what needs the link may be another process's. */
static uint64_t tcp_window(struct lane *generic, uint64_t now)
{
	struct tcp_lane *lane = tcp_lane_of(generic);
	const enum priority priority = generic->spec.priority;

	if (priority == PRIORITY_LOW ||
	    (priority == PRIORITY_NORMAL && now < load_relaxed(&lane->tcp->high_until)))
		return yield_window(&lane->yield, lane->watch.fd, now);
	return UINT64_MAX;
}

static enum priority tcp_priority_of(const struct list *node)
{
	return container_of(node, struct tcp_lane, ready)->stream.lane.spec.priority;
}

static inline bool tcp_take_turn(struct list *node)
{
	struct tcp_lane *lane = container_of(node, struct tcp_lane, ready);
	struct tcp_worker *worker = lane->worker;

	if (!tcp_serve(lane))
		return false;
	if (unlikely(lane->stream.lane.spec.priority == PRIORITY_HIGH))
		tcp_note_high(lane->tcp);
	worker->direct_turns = 0; /* that took a while, so others may be waiting */
	if (!lane->stream.ended) {
		list_enlist(&worker->ready, &lane->ready);
		worker->hot = lane->bulk ? NULL : lane;
	}
	return true;
}

static unsigned tcp_poll(struct transport *transport, unsigned index)
{
	static const struct turn_taker lanes = { tcp_priority_of, tcp_take_turn };
	struct tcp *tcp = tcp_of(transport);
	struct tcp_worker *worker = &tcp->workers[index];

	if (!worker->lanes)
		return 0;
	if (worker->hot && worker->direct_turns) {
		worker->direct_turns--;
	} else {
		worker->direct_turns = DIRECT_TURNS;
		poller_dispatch(tcp->host->workers[index], 0);
	}
	if (worker->hot)
		list_enlist(&worker->ready, &worker->hot->ready);
	return turns_give(&worker->ready, worker->mixed, &lanes);
}

static bool tcp_arm(struct transport *transport, unsigned index)
{
	return list_empty(&tcp_of(transport)->workers[index].ready);
}

static int tcp_attach(struct lane *generic)
{
	struct tcp_lane *lane = tcp_lane_of(generic);
	struct tcp_worker *worker = lane->worker;

	worker->lanes++;
	worker->mixed |= generic->spec.priority != PRIORITY_NORMAL;
	if (!worker->input) /* output_append_header() says why it is aligned */
		worker->input = aligned_alloc(CACHE_LINE, INPUT_SIZE);
	if (!worker->input)
		return fail(-ENOMEM, "no memory for a worker's TCP input");
	return poller_add(lane->poller, &lane->watch, EPOLLIN | EPOLLOUT | EPOLLET);
}

static void tcp_flush(struct lane *generic)
{
	struct tcp_lane *lane = tcp_lane_of(generic);

	stream_flush(&lane->stream);
	if (stream_has_output(&lane->stream) && !lane->full)
		list_enlist(&lane->worker->ready, &lane->ready);
}

/*
 * Resets the connection and discards what is unsent. close() alone would do neither while a forked
 * child holds the descriptor, but connecting to no address does.
 */
static void tcp_hang_up(struct tcp_lane *lane)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	if (lane->watch.fd < 0)
		return;
	if (connect(lane->watch.fd, &nowhere, sizeof(nowhere)))
		(void)shutdown(lane->watch.fd, SHUT_RDWR);
	close(lane->watch.fd);
	lane->watch.fd = -1;
}

static void tcp_stop(struct lane *generic)
{
	struct tcp_lane *lane = tcp_lane_of(generic);

	lane->stream.ended = true;
	list_remove(&lane->ready);
	if (lane->worker->hot == lane)
		lane->worker->hot = NULL;
	poller_remove(lane->poller, &lane->watch);
	tcp_hang_up(lane);
}

static bool tcp_detach(struct lane *generic)
{
	ASSERT(tcp_lane_of(generic)->stream.ended);
	tcp_lane_of(generic)->worker->lanes--;
	return true;
}

static void tcp_destroy(struct lane *generic)
{
	struct tcp_lane *lane = tcp_lane_of(generic);

	tcp_hang_up(lane);
	tls_free(generic->tls);
	stream_fini(&lane->stream);
	free(lane);
}

static int tcp_create(struct transport *transport, const struct lane_spec *spec,
		      struct lane **created, struct endpoint *local)
{
	struct tcp *tcp = tcp_of(transport);
	struct tcp_lane *lane = calloc_lines(sizeof(*lane));

	if (!lane)
		return fail(-ENOMEM, "no memory for a TCP lane");
	lane->tcp = tcp;
	lane->worker = &tcp->workers[spec->worker];
	lane->config = tcp->host->config;
	lane->poller = tcp->host->workers[spec->worker];
	lane->watch = (struct watch){ -1, tcp_ready };
	list_init(&lane->ready);
	lane->stream.lane.ops = &tcp_transport;
	const int error = stream_init(&lane->stream, spec->encrypted ? &sealed_pipe : &socket_pipe,
				      tcp->host, spec, local);

	if (error)
		tcp_destroy(&lane->stream.lane);
	else
		*created = &lane->stream.lane;
	return error ? error : 1;
}

/* A firewall forgets a connection that stays idle, and then drops its packets without a word. */
static void tcp_keep_alive(int socket, const struct config *config)
{
	const int idle = (int)MAX(MIN(config->peer_timeout / 2 / SECOND, (uint64_t)INT16_MAX), 1);

	(void)setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
	(void)setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &idle, sizeof(idle));
	(void)setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
}

static int tcp_connect(struct lane *generic, const struct endpoint *remote, int socket)
{
	struct tcp_lane *lane = tcp_lane_of(generic);
	/* So that the kernel does not go on sending a dead process's writes. */
	const struct linger abortive = { .l_onoff = 1 };
	const int yes = 1;

	lane->watch.fd = socket;
	if (fcntl(socket, F_SETFD, FD_CLOEXEC) ||
	    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes)) ||
	    setsockopt(socket, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive)))
		return fail_errno("cannot set up a lane's TCP socket");
	tcp_keep_alive(socket, lane->config);
	socket_mark(socket, lane->config, generic->spec.priority);
	const int error = stream_connect(&lane->stream, remote);

	return error ? error : 1;
}

static int tcp_open(struct transport_host *host, struct transport **transport)
{
	const size_t workers = host->config->workers;
	struct tcp *tcp = calloc_lines(sizeof(*tcp) + workers * sizeof(tcp->workers[0]));

	if (!tcp)
		return fail(-ENOMEM, "no memory for the TCP transport");
	tcp->transport.ops = &tcp_transport;
	tcp->host = host;
	for (size_t i = 0; i < workers; i++)
		list_init(&tcp->workers[i].ready);
	*transport = &tcp->transport;
	return 0;
}

static void tcp_close(struct transport *transport)
{
	struct tcp *tcp = tcp_of(transport);

	for (size_t i = 0; i < tcp->host->config->workers; i++)
		free(tcp->workers[i].input);
	free(tcp);
}

const struct transport_ops tcp_transport = {
	.open = tcp_open,
	.close = tcp_close,
	.create = tcp_create,
	.connect = tcp_connect,
	.settings = stream_settings,
	.destroy = tcp_destroy,
	.attach = tcp_attach,
	.open_bundle = stream_open_bundle,
	.close_bundle = stream_close_bundle,
	.flush = tcp_flush,
	.window = tcp_window,
	.stop = tcp_stop,
	.detach = tcp_detach,
	.poll = tcp_poll,
	.arm = tcp_arm,
};
