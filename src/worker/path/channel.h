/*
 * A channel joins this worker to one worker of a peer, at one priority. It has lanes of its own
 * between the two, the ops that use them, and the state of the frames in each direction. A channel
 * outlives its lanes, but it closes when the peer loses or closes the session. On the worker.
 */
#pragma once

#include "worker/path/lane.h"
#include "worker/path/peer.h"

/* How many frames may be unacknowledged. */
#define FRAME_WINDOW 256

/* The frames that a channel sends. They are numbered from 1, and acked <= posted <= numbered. */
struct outbox {
	uint32_t acked, posted, numbered;
	/* Credits, since the session began. Those of CLASS_NONE stay at 0. */
	uint32_t spent[CLASSES + 1], freed[CLASSES + 1];
	struct timer probe;
	struct op *ops[FRAME_WINDOW]; /* by number; NULL where the op has ended */
	uint8_t classes[FRAME_WINDOW];
};

/*
 * The frames that a channel receives: seen <= ack <= received. `ack` stops at a refused frame until
 * the sender has seen the refusal, because a frame has room to report only one.
 */
struct inbox {
	uint32_t seen, ack, received;
	uint32_t taken[CLASSES], freed[CLASSES]; /* credits, since the session began */
	uint32_t unreported;                     /* frames and credits that the sender is owed */
	uint32_t patience;                       /* the most that may be unreported for a while */
	bool ack_now;                            /* it must be told in this turn, */
	uint64_t ack_by;                         /* or else by this time, unless that is NEVER */
	struct list delayed_ack;                 /* in the worker's `delayed_acks` */
	struct list undelivered[HAUL_CLASSES];   /* long messages, and those behind them */
	uint64_t fetched_bytes[HAUL_CLASSES];    /* the memory that long messages hold */
	struct subscriber subscriber;            /* that got the last message */
	struct pushed *pushed;                   /* the payload of the next long frame, or NULL */
	uint8_t deferring; /* a bit for each class that has lately had a frame deferred, */
	uint8_t dropping;  /* and for each whose frames in this bundle follow that one */
	uint8_t verdicts[FRAME_WINDOW]; /* by number: why a frame was refused, or 0 */

	/* For when memory is short: see session/inbound.h and message/defer.h. */
	struct inbound_account accounts[HAUL_CLASSES];
	struct mail granted;
	uint32_t deferred[CLASSES]; /* the number of the frame that was last deferred */
	uint32_t withheld[CLASSES]; /* credits */
	struct timer retry;
	uint64_t retry_delay;
};

/* How many messages of a class have credits. */
static inline uint32_t inbox_held(const struct inbox *in, unsigned class)
{
	return class == CLASS_NONE ? 0 : in->taken[class] - in->freed[class] - in->withheld[class];
}

/* Transfers are small (one slice), large, or huge. */
#define TRANSFER_SIZES 3

/* The ops that wait for their turn on a channel. Only the scheduler touches it. */
struct schedule {
	struct list node;      /* in the worker's `scheduled` */
	bool blocked;          /* there was more to post than the lanes would take */
	bool parking;          /* one of its lanes may have parked ops */
	uint8_t last_class;    /* that sent a frame */
	uint8_t size;          /* of the transfers whose turn it is */
	uint32_t busy_classes; /* a bit for each list of `frames` that may not be empty */
	uint32_t busy_sizes;   /* the same for `transfers` */
	uint64_t turn_bytes;   /* posted so far in that turn */
	struct list transfers[TRANSFER_SIZES]; /* ops with slices to post */
	struct list stranded; /* the same, but they need a lane that the channel lacks just now */
	struct list frames[CLASSES + 1]; /* ops whose frames have no number yet, by class */
	struct list sidings;             /* the same, behind one that is not ready */
	struct list sums;                /* ops that are computing a checksum */
};

/* What a channel's other end knows of this engine's draining: see message/drain.h. */
enum channel_drain {
	DRAIN_UNTOLD,
	DRAIN_TELLING,
	DRAIN_TOLD, /* it has stopped sending, but had yet to hear of some frames */
	DRAIN_CONFIRMED
};

struct channel {
	uint32_t refs;
	bool closed;
	bool replan;           /* it may need more lanes */
	bool wants_tcp;        /* beside better lanes, for memory that their devices refuse */
	bool crowded;          /* a lane of its own has had to make room, so it wants datagrams */
	bool wants_connection; /* it has had slices to post, since that last happened */
	struct worker_lane *slice_lane;   /* for the next slice; NULL to choose again */
	struct worker_lane *message_lane; /* for frames, which must all use one lane */
	struct remote_engine *remote;
	uint64_t instance, wire_id;
	struct worker_peer *peer;
	struct haul_worker *worker;
	struct list ops;    /* in the order of arrival; those that are `timed` come first */
	struct timer timer; /* for the earliest deadline among the others */
	struct schedule schedule;
	struct list lanes;
	struct list grants;        /* open ones that grant ops made; a loan belongs to its op */
	struct list stale_tickets; /* see rma/stale.h */
	struct list node;
	uint8_t rank; /* the best among its live lanes that take slices, or 0 */
	uint16_t remote_worker;
	enum priority priority;
	enum haul_priority priority_flags; /* the same, for its messages to copy */
	enum channel_drain drain;
	uint32_t credits;
	uint32_t telling;            /* how many of its grants are in GRANT_TELLING */
	uint64_t features;           /* of its session */
	char key_id[HAUL_WORD_MAX];  /* likewise */
	char trouble[HAUL_TEXT_MAX]; /* the first fault since any of its lanes made progress */
	struct origin origin;        /* for its messages to copy */
	struct timer datagram_pause; /* it asks for no datagram lane while this runs */
	uint8_t datagram_failures;   /* since the last such lane that worked */
	struct outbox out;
	struct inbox in;
};

enum post_result {
	POST_TAKEN,  /* the op has been posted, has failed, or now waits somewhere else */
	POST_BLOCKED /* no lane will take it for now */
};

/* What a channel needs from the code for slices, frames and grants. worker/loop.c fills it in. */
struct channel_events {
	/* It is the channel's turn to send frames, or one op's turn to post slices. */
	void (*send_frames)(struct channel *channel);
	enum post_result (*post_slices)(struct op *op);
	/* It is the channel's turn to go on with its `sums`. */
	void (*sum)(struct channel *channel);
	/* A lane has completed slices, or has received a bundle of frames. */
	void (*slices_done)(struct worker_lane *lane);
	void (*frames_received)(struct worker_lane *lane, const uint8_t *bytes, uint32_t length);
	/* The handler of its `granted` mail, and of its `retry` timer. */
	void (*memory_granted)(struct mail *mail, uint32_t classes);
	void (*retry_deferred)(struct timer *timer);

	/* The peer's snapshot has changed, and its session goes on. */
	void (*peer_changed)(struct channel *channel);
	/* A lane is detached, so whatever it still holds is lost. */
	void (*lane_lost)(struct worker_lane *lane);
	/* The channel is about to close, and its lanes still work. Then, it has closed. */
	void (*closing)(struct channel *channel);
	void (*closed)(struct channel *channel);
};

/* The peer holds the first reference. NULL if memory is short. */
struct channel *channel_new(struct worker_peer *peer, unsigned remote_worker,
			    enum priority priority);
void channel_free(struct channel *channel);

/* Ends its lanes, ops, messages and grants, and drops the peer's reference to it. */
void channel_close(struct channel *channel, int error, const char *why);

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

/*
 * Nearly every op ends long before its deadline, so an op on a channel starts no timer of its own.
 * The channel has one for the earliest deadline. Only when that expires do the ops which are still
 * there start theirs, each of them once.
 */
static inline void channel_watch_deadline(struct channel *channel, const struct op *op)
{
	if (unlikely(op->timer.when < channel->timer.when))
		timer_set(&channel->worker->timers, &channel->timer, op->timer.when);
}

void channel_start_op_timers(struct channel *channel);

/* Makes an op one of the channel's. The caller takes the op's reference to the channel. */
static inline void channel_link_op(struct channel *channel, struct op *op)
{
	ASSERT(!op->channel && !op->peer && !op->timed);
	op->channel = channel;
	list_append(&channel->ops, &op->member);
	channel_watch_deadline(channel, op);
}

/* Gives an op its channel, and admits it. */
void channel_add_op(struct channel *channel, struct op *op);

/* Call this when a frame has to wait for a credit. */
void channel_probe_later(struct channel *channel);

void channel_set_message_lane(struct channel *channel, struct worker_lane *lane);

/* Call this when one of its lanes, or the state of the peer's rails, has changed. */
void channel_lanes_changed(struct channel *channel);

/* Asks the control thread for the lanes that the channel should have, and lacks. */
void channel_plan(struct channel *channel);

/* Its frames go by connected lanes for a while. */
void channel_datagrams_failed(struct channel *channel, const struct worker_lane *lane);

void channel_want_tcp(struct channel *channel);

/*
 * The peer is draining, so the sends and calls that have not gone fail, and later ones too. Returns
 * -EBUSY while any that have gone await their fate.
 */
int channel_stop_messages(struct channel *channel);

/* Whether a lane is one of those that the channel posts slices to now. */
static inline bool channel_uses(const struct channel *channel, const struct worker_lane *lane)
{
	return lane->state == WORKER_LANE_LIVE && lane->rank == channel->rank;
}

/* The same for frames. */
static inline bool channel_may_send_by(const struct channel *channel,
				       const struct worker_lane *lane)
{
	return lane->state == WORKER_LANE_LIVE && (lane->rank <= channel->rank || !channel->rank);
}

/* NULL for an op that has no peer. */
static inline struct worker_peer *op_peer(const struct op *op)
{
	return op->channel ? op->channel->peer : op->peer;
}
