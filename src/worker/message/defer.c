/* Both ends of deferring a frame. On the worker. */
#include "worker/message/defer.h"

#include "worker/message/message.h"
#include "worker/message/outgoing.h"
#include "worker/message/push.h"

/* Nothing tells those who wait that memory was freed. They look again, less and less often. */
#define RETRY_FIRST (100 * MICROSECOND)
#define RETRY_LAST (100 * MILLISECOND)

void defer_retry(struct timer *timer)
{
	struct channel *channel = container_of(timer, struct channel, in.retry);
	struct haul_worker *worker = channel->worker;
	struct inbox *in = &channel->in;
	bool waits = false;

	if (channel->closed)
		return;
	in->retry_delay = MIN(2 * in->retry_delay, RETRY_LAST);
	for (unsigned class = 0; class < INBOUND_CLASSES; class ++) {
		const uint64_t room = inbound_frame_room(&worker->shared->inbound, class,
							 inbox_held(in, class), MESSAGE_BYTES_MAX);
		const uint32_t credits = (uint32_t)MIN(in->withheld[class], room);

		in->withheld[class] -= credits;
		in->freed[class] += credits;
		waits |= in->withheld[class];
		if (credits)
			ack_now(channel);
	}
	if (waits)
		timer_set(&worker->timers, timer, worker->now + in->retry_delay);
}

void defer_drop(struct channel *channel, unsigned class)
{
	struct haul_worker *worker = channel->worker;
	struct inbox *in = &channel->in;

	push_forget(channel);
	in->withheld[class]++;
	in->retry_delay = RETRY_FIRST;
	timer_set_by(&worker->timers, &in->retry, worker->now + RETRY_FIRST);
}

int defer_frame(struct channel *channel, unsigned class)
{
	struct inbox *in = &channel->in;

	messages_pause_pooling(channel->worker);
	if (!(channel->features & FEATURE_DEFER))
		return -ENOMEM;
	in->deferred[class] = in->received + 1;
	in->deferring |= (uint8_t)(1U << class);
	in->dropping |= (uint8_t)(1U << class);
	defer_drop(channel, class);
	return DEFERRED;
}

void defer_check_bundle(struct inbox *in, uint32_t seen)
{
	in->dropping = 0;
	for (unsigned class = 0; class < INBOUND_CLASSES; class ++) {
		/* An old lane can still bring such a frame, but only from within the window. */
		if (in->received - in->deferred[class] >= FRAME_WINDOW)
			in->deferring &= (uint8_t) ~(1U << class);
		if (in->deferring >> class & 1 && number_is_after(in->deferred[class], seen))
			in->dropping |= (uint8_t)(1U << class);
	}
}

void defer_take_back(struct channel *channel)
{
	struct outbox *out = &channel->out;
	const uint8_t class = out->classes[out->acked % FRAME_WINDOW];

	for (uint32_t number = out->numbered; number != out->acked - 1; number--) {
		struct op **place = &out->ops[number % FRAME_WINDOW];
		struct op *op = *place;

		if (!op || op->outgoing.header.class != class)
			continue;
		*place = NULL;
		index_remove(&op->worker->calls, &op->outgoing.call);
		op->maybe_applied -= op->outgoing.posted;
		op->outgoing.posted = false;
		op->outgoing.unpushed = 0;
		op_move(op, OP_AWAIT_CREDIT);
		if (!op->status)
			scheduler_return_frame(op);
	}
}
