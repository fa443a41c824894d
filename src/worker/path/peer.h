/*
 * A link is one worker's side of a session. A channel is its conversation with one worker of the
 * peer: the lanes between the two, the ops that wait for them, and the frames each way. A channel
 * outlives its lanes, but dies when the peer loses or closes the session. All on the worker.
 */
#pragma once

#include "worker/core/op.h"
#include "worker/core/worker.h"
#include "worker/message/frame.h"
#include "worker/path/lane.h"

#define FRESH_TICKETS 16

struct worker_peer {
	haul_peer id;
	struct channel *home; /* where its ops go; NULL unless the peer is up */
	struct session *session;
	uint32_t version;
	uint32_t refs;
	struct peer_counters *counters;
	struct haul_worker *worker;
	struct list node;
	struct list channels;
	struct list waiting;  /* ops in STEP_LINK, STEP_FENCE and STEP_EVICT */
	struct ticket *fresh; /* FRESH_TICKETS that have keys for devices which came later */
	struct session_snapshot snapshot;
};

/* Frames are numbered from 1:  acked <= posted <= numbered. */
struct outbox {
	uint32_t acked, posted, numbered;
	uint32_t spent[CLASSES], freed[CLASSES];
	uint32_t lines_waiting; /* a bit for each line that may not be empty */
	uint8_t last_line;
	struct list lines[CLASSES + 1]; /* ops that have no number yet; the last is for replies */
	struct op *ops[FRAME_WINDOW];   /* NULL where the op has ended */
	uint8_t classes[FRAME_WINDOW];
};

/* seen <= ack <= received. `ack` halts at a refused frame until the sender has seen it. */
struct inbox {
	uint32_t seen, ack, received;
	uint32_t taken[CLASSES], freed[CLASSES];
	uint32_t untold; /* frames and credits that the sender has not been told of */
	bool urgent;
	uint64_t due;
	struct list owing;
	struct list lines[HAUL_CLASSES];      /* messages behind one that is being pulled */
	uint64_t fetched_bytes[HAUL_CLASSES]; /* bytes held */
	uint8_t verdicts[FRAME_WINDOW];
};

struct channel {
	uint32_t refs;
	bool dead;
	bool blocked; /* it has more to post than its lanes would take */
	bool replan;
	struct worker_lane *current;      /* for the next slice; NULL to choose again */
	struct worker_lane *message_lane; /* for frames, which must keep to one lane */
	struct remote_engine *remote;
	uint64_t instance, wire_id;
	struct worker_peer *peer;
	struct haul_worker *worker;
	struct list ready;    /* ops with slices to post, which take turns */
	struct list stranded; /* ops that none of its lanes can carry, but a later one may */
	struct list scheduled, lanes, node;
	enum haul_transport transport; /* the best among its live lanes */
	uint16_t remote_worker;
	uint32_t credits;
	char trouble[HAUL_TEXT_MAX]; /* the first since any lane made progress */
	struct outbox out;
	struct inbox in;
};

/* ---- link.c ---- */

void worker_peer_put(struct worker_peer *peer);

static inline bool worker_peer_is_current(const struct worker_peer *peer)
{
	return peer->version == load_relaxed(&peer->session->version);
}

/* The link to a peer if its ops can go straight to `home`, or else NULL. */
static inline struct worker_peer *worker_peer_if_ready(const struct haul_worker *worker,
						       haul_peer id)
{
	struct worker_peer *peer = worker->peers[id & worker->peer_mask];

	return peer && peer->id == id && peer->home && worker_peer_is_current(peer) ? peer : NULL;
}

/* Gives an op its channel, or has it wait for the peer, or fails it. */
void worker_peer_admit(struct op *op);
void worker_peer_fence(struct op *op);
void worker_peer_evict(struct op *op);

/* For a lane that the peer has asked for. NULL if its session is over, or memory is short. */
struct channel *worker_peer_channel_for(const struct worker_lane *lane);

/* Catches up with every session and gate. */
void worker_peers_refresh(struct haul_worker *worker);

/* ---- channel.c ---- */

struct channel *channel_new(struct worker_peer *peer, unsigned remote_worker);
void channel_free(struct channel *channel);

/* Ends its lanes, ops, messages and grants, and drops the link's reference to it. */
void channel_kill(struct channel *channel, int error, const char *why);

static inline struct channel *channel_get(struct channel *channel)
{
	channel->refs++;
	return channel;
}

static inline void channel_put(struct channel *channel)
{
	ASSERT(channel->refs);
	if (unlikely(--channel->refs == 0))
		channel_free(channel);
}

static inline void channel_schedule(struct channel *channel)
{
	list_enlist(&channel->worker->scheduled, &channel->scheduled);
}

/* Its lanes, or the rails, are not as they were. */
void channel_lanes_changed(struct channel *channel);

/* Whether a lane is one of those that the channel now posts to. */
static inline bool channel_uses(const struct channel *channel, const struct worker_lane *lane)
{
	return lane->state == WORKER_LANE_LIVE && lane->transport == channel->transport;
}

/* Sets `current` to the lane with the least backlog, or to NULL if none has room. */
struct worker_lane *channel_choose(struct channel *channel);

/* The lane for the next slice. NULL while none has room, or the gate is closed. */
static inline struct worker_lane *channel_lane(struct channel *channel)
{
	struct worker_lane *lane = channel->current;

	if (unlikely(!remote_engine_gate_is_open(channel->remote)))
		return NULL;
	return likely(lane && lane->backlog < lane->turn_ends) ? lane : channel_choose(channel);
}

/* Notes that a lane has been posted to. */
static inline void channel_posted(struct channel *channel, struct worker_lane *lane)
{
	list_enlist(&channel->worker->unflushed, &lane->unflushed);
}

unsigned channels_pump(struct haul_worker *worker);
