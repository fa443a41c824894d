/* Chooses the next channel, op and lane. scheduler.h states the rules. On the worker. */
#include "worker/path/scheduler.h"

#define LARGE_SLICES_MAX 256 /* a longer transfer is huge */
#define TURN_OPS_MAX 1024

/* ---- Lanes ---- */

struct worker_lane *scheduler_choose_slice_lane(struct channel *channel)
{
	const struct config *config = &channel->worker->shared->config;
	struct worker_lane *best = NULL;
	uint64_t least = UINT64_MAX;

	if (channel->replan || !channel->wants_connection) {
		channel->wants_connection = true;
		channel_plan(channel);
	}
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel) {
		/* Use a lane on another NUMA node only once each near one has a slice. */
		const uint64_t cost = lane->backlog + (lane->far ? config->slice_size : 0);

		if (!channel_uses(channel, lane))
			continue;
		if (lane->io->ops->window)
			worker_lane_size(lane);
		if (!scheduler_lane_is_full(lane) && cost < least) {
			best = lane;
			least = cost;
		}
	}
	if (best)
		best->turn_ends = MIN(best->backlog + best->max_slice, best->window);
	channel->slice_lane = best;
	return best;
}

struct worker_lane *scheduler_choose_message_lane(struct channel *channel)
{
	struct worker_lane *best = NULL;

	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		if (channel_may_send_by(channel, lane) &&
		    (!best || lane->rank < best->rank ||
		     (lane->rank == best->rank && best->far && !lane->far)))
			best = lane;
	channel_set_message_lane(channel, best);
	return best;
}

static void scheduler_recall(struct list *ops)
{
	list_for_each (op, ops, struct op, wait) {
		list_remove(&op->wait);
		scheduler_add_transfer(op);
	}
}

void scheduler_lanes_changed(struct channel *channel)
{
	if (scheduler_awaits_lane(channel))
		scheduler_wake(channel);
	scheduler_recall(&channel->schedule.stranded);
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel)
		scheduler_recall(&lane->parked);
}

/* ---- Transfers ---- */

void scheduler_add_transfer(struct op *op)
{
	const uint64_t slice_size = op->worker->shared->config.slice_size;
	const unsigned size = (unsigned)(op->single.length > slice_size) +
			      (op->single.length > LARGE_SLICES_MAX * slice_size);
	struct schedule *schedule = &op->channel->schedule;
	struct list *const transfers = &schedule->transfers[size];
	struct list *before = transfers;

	ASSERT(op->state == OP_POSTING && !op->status);
	scheduler_wake(op->channel);
	if (!list_empty(&op->wait))
		return;
	/* One that has begun goes ahead of those that have not. Only a lost lane leaves several. */
	if (op->maybe_applied)
		do
			before = before->next;
		while (before != transfers && container_of(before, struct op, wait)->maybe_applied);
	list_append(before, &op->wait);
	schedule->busy_sizes |= 1U << size;
}

void scheduler_park(struct op *op, struct worker_lane *lane)
{
	ASSERT(op->state == OP_POSTING && list_empty(&op->wait));
	(op->maybe_applied ? list_prepend : list_append)(&lane->parked, &op->wait);
	op->channel->schedule.parking = true;
	scheduler_block(op->channel);
}

/* Posts the ops that are parked at a lane while it has room. Returns whether any are left. */
static bool scheduler_unpark_lane(struct channel *channel, struct worker_lane *lane)
{
	for (unsigned left = TURN_OPS_MAX; !list_empty(&lane->parked); left--) {
		struct op *op = list_first(&lane->parked, struct op, wait);

		if (!left)
			scheduler_wake(channel);
		if (!left || scheduler_lane_is_full(lane))
			return true;
		list_remove(&op->wait);
		if (channel->worker->events->post_slices(op) == POST_BLOCKED) {
			list_prepend(&lane->parked, &op->wait);
			return true;
		}
	}
	return false;
}

static COLD void scheduler_unpark(struct channel *channel)
{
	channel->schedule.parking = false;
	list_for_each (lane, &channel->lanes, struct worker_lane, in_channel) {
		if (scheduler_unpark_lane(channel, lane)) {
			channel->schedule.parking = true;
			scheduler_block(channel);
		}
	}
}

/* ---- Frames ---- */

/*
 * An op that is not ready to send holds up the later frames of its own queue and class, and no
 * others. They are moved to a siding, so that no search passes over any of them twice.
 */
struct siding {
	struct list node;
	const struct queue_shared *queue;
	uint8_t class;
	struct list frames;
};

static struct siding *schedule_siding_of(struct schedule *schedule, const struct op *op)
{
	list_for_each (siding, &schedule->sidings, struct siding, node)
		if (siding->queue == op->queue && siding->class == op->outgoing.header.class)
			return siding;
	return NULL;
}

/* NULL if memory is short. */
static struct siding *schedule_add_siding(struct schedule *schedule, const struct op *op)
{
	struct siding *siding = malloc(sizeof(*siding));

	if (!siding)
		return NULL;
	siding->queue = op->queue;
	siding->class = op->outgoing.header.class;
	list_init(&siding->frames);
	list_append(&schedule->sidings, &siding->node);
	schedule->busy_classes |= BUSY_SIDINGS;
	return siding;
}

void schedule_fini(struct schedule *schedule)
{
	list_remove(&schedule->node);
	list_for_each (siding, &schedule->sidings, struct siding, node)
		free(siding);
}

void scheduler_return_frame(struct op *op)
{
	struct schedule *schedule = &op->channel->schedule;
	struct siding *siding = schedule_siding_of(schedule, op);
	const uint8_t class = op->outgoing.header.class;

	list_prepend(siding ? &siding->frames : &schedule->frames[class], &op->wait);
	schedule->busy_classes |= 1U << class;
}

static bool scheduler_seek_credit(struct channel *channel, unsigned class)
{
	if (scheduler_has_credit(channel, class))
		return true;
	channel_probe_later(channel);
	return false;
}

static COLD struct op *scheduler_next_on_sidings(struct channel *channel)
{
	struct schedule *schedule = &channel->schedule;

	list_for_each (siding, &schedule->sidings, struct siding, node) {
		if (list_empty(&siding->frames)) {
			list_remove(&siding->node);
			free(siding);
			continue;
		}
		struct op *op = list_first(&siding->frames, struct op, wait);

		if (op->state == OP_AWAIT_CREDIT && scheduler_seek_credit(channel, siding->class))
			return scheduler_take_frame(schedule, op);
	}
	if (list_empty(&schedule->sidings))
		schedule->busy_classes &= ~BUSY_SIDINGS;
	return NULL;
}

static struct op *scheduler_next_in_class(struct channel *channel, unsigned class)
{
	struct schedule *schedule = &channel->schedule;
	struct list *frames = &schedule->frames[class];

	if (!list_empty(frames) && !scheduler_seek_credit(channel, class))
		return NULL;
	list_for_each (op, frames, struct op, wait) {
		struct siding *siding = schedule_siding_of(schedule, op);

		if (!siding && op->state == OP_AWAIT_CREDIT)
			return scheduler_take_frame(schedule, op);
		/* It stays here if none is behind it. If memory is short, the whole class waits. */
		if (!siding &&
		    (op->wait.next == frames || !(siding = schedule_add_siding(schedule, op))))
			return NULL;
		list_remove(&op->wait);
		list_append(&siding->frames, &op->wait);
	}
	schedule->busy_classes &= ~(1U << class);
	return NULL;
}

struct op *scheduler_choose_frame(struct channel *channel)
{
	const uint32_t later = ~0U << (channel->schedule.last_class + 1);
	struct op *op = channel->schedule.busy_classes & BUSY_SIDINGS
				? scheduler_next_on_sidings(channel)
				: NULL;

	for (uint32_t classes = channel->schedule.busy_classes & ~BUSY_SIDINGS; classes && !op;) {
		const unsigned class =
			(unsigned)__builtin_ctz(classes & later ? classes & later : classes);

		classes &= ~(1U << class);
		op = scheduler_next_in_class(channel, class);
	}
	return op;
}

/* ---- Turns ---- */

/* The room in the channel's ledgers bounds its turn, but ops that fail take none of that. */
static void scheduler_post_slices(struct channel *channel)
{
	const uint64_t turn = channel->worker->shared->config.slice_size;
	struct schedule *schedule = &channel->schedule;

	for (unsigned left = TURN_OPS_MAX; schedule->busy_sizes; left--) {
		struct list *transfers = &schedule->transfers[schedule->size];

		if (unlikely(!left)) {
			scheduler_wake(channel);
			return;
		}
		if (list_empty(transfers))
			schedule->busy_sizes &= ~(1U << schedule->size);
		if (list_empty(transfers) || schedule->turn_bytes >= turn) {
			schedule->size = (schedule->size + 1) % TRANSFER_SIZES;
			schedule->turn_bytes = 0;
			continue;
		}
		struct op *op = list_first(transfers, struct op, wait);
		const uint64_t cursor = op->cursor;

		list_remove(&op->wait);
		if (channel->worker->events->post_slices(op) == POST_BLOCKED) {
			list_prepend(transfers, &op->wait);
			scheduler_block(channel);
			return;
		}
		schedule->turn_bytes += op->cursor - cursor;
	}
}

static enum priority scheduler_priority_of(const struct list *node)
{
	return container_of(node, struct channel, schedule.node)->priority;
}

static inline bool scheduler_give_turn(struct list *node)
{
	struct channel *channel = container_of(node, struct channel, schedule.node);

	if (channel->closed)
		return true;
	channel->schedule.blocked = false;
	if (channel->replan)
		channel_plan(channel);
	channel->worker->events->send_frames(channel);
	if (unlikely(channel->schedule.parking))
		scheduler_unpark(channel);
	scheduler_post_slices(channel);
	if (unlikely(!list_empty(&channel->schedule.sums)))
		channel->worker->events->sum(channel);
	return true;
}

unsigned scheduler_run(struct haul_worker *worker)
{
	static const struct turn_taker channels = { scheduler_priority_of, scheduler_give_turn };

	ASSERT(!worker->woken.first); /* so every op that has failed has withdrawn its frame */
	return turns_give(&worker->scheduled, load_relaxed(&worker->mixed), &channels);
}
