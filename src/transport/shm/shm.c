/*
 * Lanes over a pair of shared rings. The socket that handed them over is then the doorbell, and
 * tells when the other end has gone.
 *
 * A lane is awake, and polled on every turn, or dozing. To doze, an end sets its flags, fences, and
 * looks at the rings once more. After it has changed a ring, the other end fences and looks at the
 * flags. So one of them always sees the other.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "transport/shm/handover.h"
#include "transport/shm/mapping.h"
#include "transport/stream/stream.h"
#include "transport/transports.h"

#define OUTPUT_SIZE (18 * KIB) /* small, since it empties into the ring with no system call */
#define COPIED_MAX 512
#define QUIET_TURNS 4096                     /* with nothing to do, before a lane dozes */
#define DOORBELL_INTERVAL (25 * MICROSECOND) /* between a busy worker's looks at dozing lanes */
#define DOORBELLS_MAX 64                     /* taken from a socket at once */

struct shm_worker {
	_Alignas(CACHE_LINE) struct list awake;
	unsigned dozing;
	bool mixed; /* it has had a lane whose priority is not normal */
	uint64_t next_look;
	struct copier copier;
};

struct shm {
	struct transport transport;
	struct transport_host *host;
	struct shm_worker workers[];
};

enum shm_state {
	SHM_OFF,
	SHM_OPENING, /* the control thread is watching for the rings */
	SHM_AWAKE,
	SHM_DOZING
};

struct shm_lane {
	struct transport_host *host;
	struct shm_worker *worker;
	struct watch watch;
	struct list awake;
	enum shm_state state;
	uint32_t quiet_turns;
	bool hung_up;   /* the other end has */
	bool announced; /* that this end maps exposures */
	struct ring_reader in;
	struct ring_writer out;
	struct rings *rings;
	struct mappings mappings;
	struct stream stream;
};

static struct shm *shm_of(struct transport *transport)
{
	return container_of(transport, struct shm, transport);
}

static struct shm_lane *shm_lane_of(struct lane *lane)
{
	return container_of(lane, struct shm_lane, stream.lane);
}

static struct poller *shm_poller_of(const struct shm_lane *lane)
{
	return lane->host->workers[lane->stream.lane.spec.worker];
}

/* ---- On the lane's worker ---- */

static void shm_ring_doorbell_if(const struct shm_lane *lane, _Atomic uint32_t *wanted)
{
	atomic_thread_fence(memory_order_seq_cst); /* pairs with shm_doze() */
	/* If the socket is full, it is ringing already. If it is broken, its watch will say. */
	if (unlikely(load_relaxed(wanted)) && atomic_exchange(wanted, 0))
		(void)send(lane->watch.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static size_t shm_pipe_room(struct stream *stream)
{
	const ssize_t room = ring_room(&shm_lane_of(&stream->lane)->out);

	if (room < 0)
		stream_violated(stream, "its place in the ring is impossible");
	return (size_t)MAX(room, 0);
}

static ssize_t shm_pipe_write(struct stream *stream, const struct iovec *parts, unsigned count)
{
	struct shm_lane *lane = shm_lane_of(&stream->lane);
	const size_t written = ring_write(&lane->out, parts, count, stream->out.fragile);

	shm_ring_doorbell_if(lane, &lane->out.ring->wants_data);
	return written ? (ssize_t)written : -EFAULT; /* since the ring had room */
}

/*
 * Whether this end may copy past the owner's worker. We set `mapped` and then read `stopped`; the
 * owner sets `stopped` and then reads `mapped`. So either we keep out, or it waits for us.
 */
static bool shm_may_copy(struct shm_lane *lane)
{
	if (unlikely(!lane->announced)) {
		atomic_store(&lane->out.ring->mapped, 1);
		lane->announced = true;
	}
	return !atomic_load(&lane->in.ring->stopped) && !lane->hung_up;
}

static void shm_pipe_copy(struct stream *stream)
{
	struct shm_lane *lane = shm_lane_of(&stream->lane);
	struct ledger *ledger = &stream->lane.ledger;
	const struct mapping *mapping = NULL;
	unsigned flags = 0;

	for (; ledger_has_unposted(ledger); ledger_complete_out_of_turn(ledger)) {
		struct slice *slice = ledger_at(ledger, ledger->posted);
		const struct ticket *ticket = slice->ticket;

		if (!mapping || mapping->share != ticket->share)
			mapping = ticket->map ? mappings_get(&lane->mappings, ticket) : NULL;
		if (!mapping || !shm_may_copy(lane))
			break;
		mapping_copy(mapping, &lane->worker->copier, slice);
		flags |= slice->flags;
	}
	if (flags & SLICE_VISIBLE) /* the stores come before all that follows the result */
		atomic_thread_fence(memory_order_seq_cst);
}

static const struct pipe_ops ring_pipe = { OUTPUT_SIZE, COPIED_MAX, shm_pipe_room, shm_pipe_write,
					   shm_pipe_copy };

static void shm_wake(struct shm_lane *lane)
{
	lane->quiet_turns = 0;
	if (lane->state != SHM_DOZING)
		return;
	store_relaxed(&lane->in.ring->wants_data, 0);
	store_relaxed(&lane->out.ring->wants_room, 0);
	lane->state = SHM_AWAKE;
	lane->worker->dozing--;
	list_append(&lane->worker->awake, &lane->awake);
}

/* Returns false, and stays awake, if the lane has work. */
static bool shm_doze(struct shm_lane *lane)
{
	const bool wants_room = stream_has_output(&lane->stream);
	const uint8_t *bytes;

	ASSERT(lane->state == SHM_AWAKE);
	list_remove(&lane->awake);
	lane->state = SHM_DOZING;
	lane->worker->dozing++;
	if (lane->stream.ended)
		return true;
	store_relaxed(&lane->in.ring->wants_data, 1);
	store_relaxed(&lane->out.ring->wants_room, wants_room);
	atomic_thread_fence(memory_order_seq_cst); /* pairs with shm_ring_doorbell_if() */
	if (lane->hung_up || ring_peek(&lane->in, &bytes) ||
	    (wants_room && ring_room(&lane->out))) {
		shm_wake(lane);
		return false;
	}
	mappings_sweep(&lane->mappings);
	return true;
}

static void shm_doorbell_rang(struct watch *watch, uint32_t events)
{
	struct shm_lane *lane = container_of(watch, struct shm_lane, watch);
	char rings[DOORBELLS_MAX];

	if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) {
		lane->hung_up = true;
		poller_remove(shm_poller_of(lane), watch);
	} else {
		(void)recv(watch->fd, rings, sizeof(rings), MSG_DONTWAIT);
	}
	shm_wake(lane);
}

/* Takes in at most a ring's worth, and returns whether there was any. */
static bool shm_receive(struct shm_lane *lane)
{
	struct stream *stream = &lane->stream;
	unsigned slots = 0;

	for (; slots < RING_SLOTS && !stream->ended; slots++) {
		const uint8_t *bytes;
		const ssize_t length = ring_peek(&lane->in, &bytes);

		if (length < 0)
			stream_violated(stream, "a slot of the ring has an impossible length");
		if (length <= 0)
			break;
		stream_input(stream, bytes, (size_t)length);
		ring_consume(&lane->in);
	}
	if (!slots)
		return false;
	/* A writer waits only when the ring is full, so it is enough to look twice in a lap. */
	if (lane->in.consumed % (RING_SLOTS / 2) < slots)
		shm_ring_doorbell_if(lane, &lane->in.ring->wants_room);
	stream_end_input(stream);
	return true;
}

/* Returns whether the lane got anywhere. */
static bool shm_serve(struct shm_lane *lane)
{
	struct stream *stream = &lane->stream;

	if (stream->ended)
		return false;
	const bool received = shm_receive(lane);

	/* Only after what the other end left in the ring, which may be acknowledgements. */
	if (unlikely(lane->hung_up))
		stream_broke(stream, -ECONNRESET);
	return stream_flush(stream) || received || stream->ended;
}

static void shm_check_doorbells(struct shm_worker *worker, struct poller *poller)
{
	const uint64_t now = clock_now();

	if (now < worker->next_look)
		return;
	worker->next_look = now + DOORBELL_INTERVAL;
	poller_dispatch(poller, 0);
}

static enum priority shm_priority_of(const struct list *node)
{
	return container_of(node, struct shm_lane, awake)->stream.lane.spec.priority;
}

static inline bool shm_take_turn(struct list *node)
{
	struct shm_lane *lane = container_of(node, struct shm_lane, awake);

	list_append(&lane->worker->awake, node);
	if (shm_serve(lane)) {
		lane->quiet_turns = 0;
		return true;
	}
	if (++lane->quiet_turns == QUIET_TURNS)
		shm_doze(lane);
	return false;
}

static unsigned shm_poll(struct transport *transport, unsigned index)
{
	static const struct turn_taker lanes = { shm_priority_of, shm_take_turn };
	struct shm *shm = shm_of(transport);
	struct shm_worker *worker = &shm->workers[index];

	if (worker->dozing)
		shm_check_doorbells(worker, shm->host->workers[index]);
	return list_empty(&worker->awake) ? 0 : turns_give(&worker->awake, worker->mixed, &lanes);
}

static bool shm_arm(struct transport *transport, unsigned index)
{
	struct shm_worker *worker = &shm_of(transport)->workers[index];

	while (!list_empty(&worker->awake))
		if (!shm_doze(list_first(&worker->awake, struct shm_lane, awake)))
			return false;
	return true;
}

static int shm_attach(struct lane *generic)
{
	struct shm_lane *lane = shm_lane_of(generic);

	ASSERT(lane->state == SHM_OFF);
	lane->worker->mixed |= generic->spec.priority != PRIORITY_NORMAL;
	lane->state = SHM_AWAKE;
	list_append(&lane->worker->awake, &lane->awake);
	lane->watch.ready = shm_doorbell_rang;
	return poller_add(shm_poller_of(lane), &lane->watch, EPOLLIN | EPOLLRDHUP);
}

static void shm_flush(struct lane *generic)
{
	struct shm_lane *lane = shm_lane_of(generic);

	if (!stream_has_output(&lane->stream))
		return;
	shm_wake(lane);
	stream_flush(&lane->stream);
}

static void shm_stop(struct lane *generic)
{
	struct shm_lane *lane = shm_lane_of(generic);

	lane->stream.ended = true;
	if (lane->state == SHM_DOZING)
		lane->worker->dozing--;
	lane->state = SHM_OFF;
	list_remove(&lane->awake);
	poller_remove(shm_poller_of(lane), &lane->watch);
	atomic_store(&lane->out.ring->stopped, 1); /* pairs with shm_may_copy() */
	/* Says that we copy no more. Only our half, so that we can see when the other end does. */
	(void)shutdown(lane->watch.fd, SHUT_WR);
}

static bool shm_detach(struct lane *generic)
{
	ASSERT(shm_lane_of(generic)->state == SHM_OFF);
	mappings_clear(&shm_lane_of(generic)->mappings);
	return true;
}

/* ---- On the control thread ---- */

static bool shm_settled(struct lane *generic)
{
	const struct shm_lane *lane = shm_lane_of(generic);
	struct pollfd socket = { .fd = lane->watch.fd, .events = POLLRDHUP };

	return !lane->rings || !atomic_load(&lane->in.ring->mapped) || poll(&socket, 1, 0) > 0;
}

static void shm_destroy(struct lane *generic)
{
	struct shm_lane *lane = shm_lane_of(generic);

	if (lane->state == SHM_OPENING)
		poller_remove(lane->host->control, &lane->watch);
	if (lane->watch.fd >= 0) {
		(void)shutdown(lane->watch.fd, SHUT_RDWR); /* a forked child may hold it too */
		close(lane->watch.fd);
	}
	rings_unmap(lane->rings);
	stream_fini(&lane->stream);
	free(lane);
}

static int shm_create(struct transport *transport, const struct lane_spec *spec,
		      struct lane **created, struct endpoint *local)
{
	struct shm *shm = shm_of(transport);
	struct shm_lane *lane = calloc_lines(sizeof(*lane));

	if (!lane)
		return fail(-ENOMEM, "no memory for a shared-memory lane");
	lane->host = shm->host;
	lane->worker = &shm->workers[spec->worker];
	lane->watch.fd = -1;
	list_init(&lane->awake);
	lane->stream.lane.ops = &shm_transport;
	const int error = stream_init(&lane->stream, &ring_pipe, shm->host, spec, local);

	if (error)
		shm_destroy(&lane->stream.lane);
	else
		*created = &lane->stream.lane;
	return error ? error : 1;
}

static int shm_get_rings(struct shm_lane *lane)
{
	const bool dials = lane->stream.lane.spec.dials;
	const int error = dials ? handover_send(lane->watch.fd, &lane->rings)
				: handover_receive(lane->watch.fd, &lane->rings);

	if (error)
		return error;
	lane->out.ring = dials ? &lane->rings->from_dialler : &lane->rings->to_dialler;
	lane->in.ring = dials ? &lane->rings->to_dialler : &lane->rings->from_dialler;
	return 0;
}

static void shm_rings_arrived(struct watch *watch, uint32_t events)
{
	struct shm_lane *lane = container_of(watch, struct shm_lane, watch);
	const int error = shm_get_rings(lane);

	(void)events;
	if (error == -EAGAIN)
		return;
	poller_remove(lane->host->control, watch);
	lane->state = SHM_OFF;
	lane->host->opened(lane->host, &lane->stream.lane, error);
}

static int shm_connect(struct lane *generic, const struct endpoint *remote, int socket)
{
	struct shm_lane *lane = shm_lane_of(generic);

	lane->watch = (struct watch){ socket, shm_rings_arrived };
	if (fcntl(socket, F_SETFD, FD_CLOEXEC))
		return fail_errno("cannot set up a lane's socket");
	int error = stream_connect(&lane->stream, remote);

	if (!error)
		error = handover_check_peer(socket, &lane->mappings.owner);
	if (!error)
		error = shm_get_rings(lane);
	if (error != -EAGAIN || generic->spec.dials)
		return error ? error : 1;
	lane->state = SHM_OPENING;
	return poller_add(lane->host->control, &lane->watch, EPOLLIN);
}

static int shm_transport_open(struct transport_host *host, struct transport **transport)
{
	const size_t workers = host->config->workers;
	struct shm *shm = calloc_lines(sizeof(*shm) + workers * sizeof(shm->workers[0]));

	if (!shm)
		return fail(-ENOMEM, "no memory for the shared-memory transport");
	shm->transport.ops = &shm_transport;
	shm->host = host;
	for (size_t i = 0; i < workers; i++)
		list_init(&shm->workers[i].awake);
	*transport = &shm->transport;
	return 0;
}

static void shm_transport_close(struct transport *transport)
{
	free(shm_of(transport));
}

const struct transport_ops shm_transport = {
	.open = shm_transport_open,
	.close = shm_transport_close,
	.create = shm_create,
	.connect = shm_connect,
	.settings = stream_settings,
	.settled = shm_settled,
	.destroy = shm_destroy,
	.attach = shm_attach,
	.open_bundle = stream_open_bundle,
	.close_bundle = stream_close_bundle,
	.flush = shm_flush,
	.stop = shm_stop,
	.detach = shm_detach,
	.poll = shm_poll,
	.arm = shm_arm,
};
