/*
 * When a channel tells the other end what it has received, and which credits it has freed. Every
 * bundle carries that news, so it waits a short time for a frame to go anyway. On the worker.
 */
#pragma once

#include "worker/path/scheduler.h"

#define ACK_DELAY (50 * MICROSECOND)

/* Sends the news in this turn. */
static inline void ack_now(struct channel *channel)
{
	channel->in.ack_now = true;
	scheduler_wake(channel);
}

/*
 * Adds so many frames or credits to the news, and sends it after a short delay. If the other end
 * could soon run out of room, that is only until the next turn, which may have replies to carry it.
 */
static inline void ack_soon(struct channel *channel, uint32_t more)
{
	struct haul_worker *worker = channel->worker;
	struct inbox *in = &channel->in;

	if ((in->unreported += more) > in->patience) {
		if (in->ack_by == 0)
			return;
		in->ack_by = 0;
		list_remove(&in->delayed_ack);
		list_prepend(&worker->delayed_acks, &in->delayed_ack);
	} else if (in->ack_by == NEVER) {
		in->ack_by = worker->now + ACK_DELAY;
		list_append(&worker->delayed_acks, &in->delayed_ack);
	}
}

/* A bundle has carried the news. */
static inline void ack_sent(struct channel *channel)
{
	channel->in.ack_now = false;
	channel->in.unreported = 0;
	channel->in.ack_by = NEVER;
	list_remove(&channel->in.delayed_ack);
}

/* Ends the delays that are over by a given time. */
static inline void acks_send_due(struct haul_worker *worker, uint64_t by)
{
	while (!list_empty(&worker->delayed_acks)) {
		struct channel *channel =
			list_first(&worker->delayed_acks, struct channel, in.delayed_ack);

		if (channel->in.ack_by > by)
			return;
		list_remove(&channel->in.delayed_ack);
		ack_now(channel);
	}
}
