/* Delays acknowledgements, so that most of them travel with other frames. On the worker. */
#include "worker/message/ack.h"

#include "worker/path/scheduler.h"

#define ACK_DELAY (50 * MICROSECOND)
#define UNREPORTED_FRACTION 4 /* a quarter of the credits, or of the window, may be unreported */

void ack_now(struct channel *channel)
{
	channel->in.ack_now = true;
	scheduler_wake(channel);
}

void ack_soon(struct channel *channel)
{
	struct inbox *in = &channel->in;
	const uint32_t window = channel->message_lane ? channel->message_lane->io->max_frames : 0;

	if (++in->unreported * UNREPORTED_FRACTION >
	    MIN(channel->credits + UNREPORTED_FRACTION * 2, window)) {
		ack_now(channel);
	} else if (list_empty(&in->delayed_ack)) {
		in->ack_by = channel->worker->now + ACK_DELAY;
		list_append(&channel->worker->delayed_acks, &in->delayed_ack);
	}
}

void acks_send_due(struct haul_worker *worker, uint64_t by)
{
	list_for_each (channel, &worker->delayed_acks, struct channel, in.delayed_ack) {
		if (channel->in.ack_by > by)
			return;
		list_remove(&channel->in.delayed_ack);
		ack_now(channel);
	}
}
