/*
 * The scheduler decides all order on a worker: which channel posts next, which op, and on which
 * lane. On the worker.
 *
 *  - Channels take turns. In its turn a channel sends its frames first, and then posts slices.
 *  - Classes of credit take turns, one frame at a time. Within a class, frames go in order.
 *  - Reads and writes take turns, one slice at a time, so a small op passes a large one. A new op
 *    may post at once if no other is waiting.
 *  - A slice goes on the lane with the least backlog. Frames stay on one lane while it works.
 */
#pragma once

#include "worker/path/channel.h"

/* Gives each channel that has been woken one turn. Returns how many there were. */
unsigned scheduler_run(struct haul_worker *worker);

static inline void schedule_init(struct schedule *schedule)
{
	list_init(&schedule->node);
	list_init(&schedule->transfers);
	list_init(&schedule->stranded);
	for (size_t i = 0; i < COUNT_OF(schedule->frames); i++)
		list_init(&schedule->frames[i]);
}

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

static inline void scheduler_lanes_changed(struct channel *channel)
{
	struct schedule *schedule = &channel->schedule;

	if (scheduler_awaits_lane(channel) || !list_empty(&schedule->stranded))
		scheduler_wake(channel);
	list_for_each (op, &schedule->stranded, struct op, wait) {
		list_remove(&op->wait);
		list_append(&schedule->transfers, &op->wait);
	}
}

/* ---- Slices ---- */

/* Whether a new op may post at once, without waiting for a turn. */
static inline bool scheduler_is_clear(const struct channel *channel)
{
	return list_empty(&channel->schedule.transfers);
}

/* Makes an op wait for a turn to post a slice, unless it is waiting already. */
static inline void scheduler_add_transfer(struct op *op)
{
	ASSERT(op->state == OP_POSTING && !op->status);
	list_enlist(&op->channel->schedule.transfers, &op->wait);
	scheduler_wake(op->channel);
}

/* Sets an op aside until the channel's lanes change. */
static inline void scheduler_strand(struct op *op)
{
	ASSERT(op->state == OP_POSTING && list_empty(&op->wait));
	list_append(&op->channel->schedule.stranded, &op->wait);
}

struct worker_lane *scheduler_choose_slice_lane(struct channel *channel);

/* The lane for the next slice. NULL while no lane has room, or the gate is closed. */
static inline struct worker_lane *scheduler_slice_lane(struct channel *channel)
{
	struct worker_lane *lane = channel->slice_lane;

	if (unlikely(!remote_engine_gate_is_open(channel->remote)))
		return NULL;
	if (likely(lane && lane->backlog < lane->turn_ends))
		return lane;
	return scheduler_choose_slice_lane(channel);
}

/* A lane has refused a slice for lack of room. */
static inline void scheduler_lane_full(struct worker_lane *lane)
{
	lane->full = true;
	lane->channel->slice_lane = NULL;
}

/* A lane has room again. */
static inline void scheduler_lane_writable(struct worker_lane *lane)
{
	const uint64_t slice_size = lane->worker->shared->config.slice_size;

	/* If its turn began behind a long backlog, the turn must end as that backlog drains. */
	lane->turn_ends = MIN(lane->turn_ends, lane->backlog + slice_size);
	lane->full = false;
	scheduler_unblock(lane->channel);
}

/* ---- Frames ---- */

/*
 * Gives an op's frame a place in its class, unless it has one. Until the op is in OP_AWAIT_CREDIT,
 * it holds up the later frames of its own queue in that class.
 */
static inline void scheduler_reserve_frame(struct op *op)
{
	struct schedule *schedule = &op->channel->schedule;

	list_enlist(&schedule->frames[op->outgoing.class], &op->wait);
	schedule->busy_classes |= 1U << op->outgoing.class;
}

/* May be true although the last frame has been withdrawn. */
static inline bool scheduler_has_frames(const struct channel *channel)
{
	return channel->schedule.busy_classes;
}

/* Takes the op whose frame goes next, from the classes that have credit. NULL if there is none. */
struct op *scheduler_next_frame(struct channel *channel);

/* The lane for frames. NULL if the channel has no live lane. */
struct worker_lane *scheduler_message_lane(struct channel *channel);

/* A lane that has brought a frame is known to work, so answer by it if no frame is on another. */
static inline void scheduler_heard_on(struct worker_lane *lane)
{
	struct channel *channel = lane->channel;

	if (channel->out.posted == channel->out.acked && channel_uses(channel, lane))
		channel->message_lane = lane;
}
