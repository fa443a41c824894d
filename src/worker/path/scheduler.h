/*
 * The scheduler decides all order on a worker: which channel posts next, which op, and on which
 * lane. On the worker.
 *
 *  - Channels take turns, by priority (see turns_give()). In its turn a channel sends its frames
 *    first, then posts slices, and then computes a bounded amount of checksums.
 *  - Classes of credit take turns, one frame at a time. Within a class, frames go in order.
 *  - Small, large and huge transfers take turns, slice_size bytes at a time. Within a size, the
 *    oldest goes first, so that an overload makes some ops late and not all of them. A new op may
 *    post at once if no other is waiting.
 *  - A slice goes on the lane with the least backlog. Frames stay on one lane while it works,
 *    but move to a new datagram lane if none of them is on its way.
 *  - An op that needs a certain lane (see rma/route.h) waits for it, and lets the others pass.
 */
#pragma once

#include "worker/path/channel.h"

/* Gives each channel that has been woken one turn. Returns how many there were. */
unsigned scheduler_run(struct haul_worker *worker);

static inline void schedule_init(struct schedule *schedule)
{
	list_init(&schedule->node);
	list_init(&schedule->stranded);
	list_init(&schedule->sidings);
	list_init(&schedule->sums);
	for (size_t i = 0; i < COUNT_OF(schedule->transfers); i++)
		list_init(&schedule->transfers[i]);
	for (size_t i = 0; i < COUNT_OF(schedule->frames); i++)
		list_init(&schedule->frames[i]);
}

void schedule_fini(struct schedule *schedule);

/* ---- Channels ---- */

/* Asks for a turn. */
static inline void scheduler_wake(struct channel *channel)
{
	list_enlist(&channel->worker->scheduled, &channel->schedule.node);
}

/* The channel has more to post, and must wait for room on a lane or for its gate to open. */
static inline void scheduler_block(struct channel *channel)
{
	channel->schedule.blocked = true;
}

static inline void scheduler_unblock(struct channel *channel)
{
	if (channel->schedule.blocked)
		scheduler_wake(channel);
}

static inline bool scheduler_awaits_lane(const struct channel *channel)
{
	return channel->schedule.blocked || channel->in.ack_now;
}

void scheduler_lanes_changed(struct channel *channel);

/* ---- Slices ---- */

/* Whether a new op may post at once, without waiting for a turn. */
static inline bool scheduler_is_clear(const struct channel *channel)
{
	return !channel->schedule.busy_sizes;
}

/* Makes an op wait for a turn to post a slice, unless it is waiting already. */
void scheduler_add_transfer(struct op *op);

/* Sets an op aside until the channel's lanes change. */
static inline void scheduler_strand(struct op *op)
{
	ASSERT(op->state == OP_POSTING && list_empty(&op->wait));
	list_append(&op->channel->schedule.stranded, &op->wait);
}

/* Sets an op aside until a lane is no longer full. */
void scheduler_park(struct op *op, struct worker_lane *lane);

static inline bool scheduler_lane_is_full(const struct worker_lane *lane)
{
	return !ledger_room(&lane->io->ledger) || lane->backlog >= lane->window;
}

struct worker_lane *scheduler_choose_slice_lane(struct channel *channel);

static inline bool scheduler_is_lanes_turn(const struct worker_lane *lane)
{
	return lane->backlog < lane->turn_ends && ledger_room(&lane->io->ledger);
}

/* The lane for the next slice. NULL while no lane has room, or the gate is closed. */
static inline struct worker_lane *scheduler_slice_lane(struct channel *channel)
{
	struct worker_lane *lane = channel->slice_lane;

	if (unlikely(!remote_engine_gate_is_open(channel->remote))) {
		worker_peer_await_gate(channel->peer);
		return NULL;
	}
	if (likely(lane) && likely(scheduler_is_lanes_turn(lane)))
		return lane;
	return scheduler_choose_slice_lane(channel);
}

/* A lane has room again. */
static inline void scheduler_lane_writable(struct worker_lane *lane)
{
	/* If its turn began behind a long backlog, the turn must end as that backlog drains. */
	lane->turn_ends = MIN(lane->turn_ends, lane->backlog + lane->max_slice);
	scheduler_unblock(lane->channel);
}

/* ---- Frames ---- */

#define BUSY_SIDINGS (1U << (CLASSES + 1)) /* in `busy_classes` */

/*
 * Gives an op's frame a place in its class, unless it has one. Until the op is in OP_AWAIT_CREDIT,
 * it holds up the later frames of its own queue in that class.
 */
static inline void scheduler_reserve_frame(struct op *op)
{
	struct schedule *schedule = &op->channel->schedule;

	list_enlist(&schedule->frames[op->outgoing.header.class], &op->wait);
	schedule->busy_classes |= 1U << op->outgoing.header.class;
}

/* Puts an op whose frame has to be sent afresh ahead of all that wait in its class. */
void scheduler_return_frame(struct op *op);

/* For a channel that is closing: no other class gets another turn. */
static inline void scheduler_keep_only_replies(struct channel *channel)
{
	channel->schedule.busy_classes &= 1U << CLASS_NONE;
}

/* Whether a new frame may go at once, if no other is waiting. */
static inline bool scheduler_is_idle(const struct channel *channel)
{
	return channel->message_lane && list_empty(&channel->schedule.node);
}

/* May be true although the last frame has been withdrawn. */
static inline bool scheduler_has_frames(const struct channel *channel)
{
	return channel->schedule.busy_classes;
}

struct op *scheduler_choose_frame(struct channel *channel);

static inline bool scheduler_has_credit(const struct channel *channel, unsigned class)
{
	return channel->out.spent[class] - channel->out.freed[class] < channel->credits;
}

static inline struct op *scheduler_take_frame(struct schedule *schedule, struct op *op)
{
	const uint8_t class = op->outgoing.header.class;

	list_remove(&op->wait);
	schedule->last_class = class;
	if (list_empty(&schedule->frames[class]))
		schedule->busy_classes &= ~(1U << class);
	return op;
}

/* Takes the op whose frame goes next, from the classes that have credit. NULL if there is none. */
static inline struct op *scheduler_next_frame(struct channel *channel)
{
	struct schedule *schedule = &channel->schedule;
	const unsigned class = schedule->last_class;
	struct list *frames = &schedule->frames[class];

	if (likely(schedule->busy_classes == 1U << class && !list_empty(frames) &&
		   list_first(frames, struct op, wait)->state == OP_AWAIT_CREDIT &&
		   scheduler_has_credit(channel, class)))
		return scheduler_take_frame(schedule, list_first(frames, struct op, wait));
	return schedule->busy_classes ? scheduler_choose_frame(channel) : NULL;
}

/* Gives the channel a lane for frames. NULL if the channel has no live lane. */
struct worker_lane *scheduler_choose_message_lane(struct channel *channel);

/* A lane that has brought a frame is known to work, so answer by it if no frame is on another. */
static inline void scheduler_heard_on(struct worker_lane *lane)
{
	struct channel *channel = lane->channel;

	if (unlikely(channel->message_lane != lane) && channel->out.posted == channel->out.acked &&
	    channel_may_send_by(channel, lane))
		channel_set_message_lane(channel, lane);
}
