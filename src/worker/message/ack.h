/*
 * When a channel tells the other end what it has received, and which credits it has freed. Every
 * frame carries that news, so it waits a short time for a frame to go anyway. On the worker.
 */
#pragma once

#include "worker/path/channel.h"

/* Sends the news in this turn. */
void ack_now(struct channel *channel);

/* Sends it after a short delay, or at once if the other end could soon run out of room. */
void ack_soon(struct channel *channel);

/* A frame has carried the news. */
static inline void ack_sent(struct channel *channel)
{
	channel->in.ack_now = false;
	channel->in.unreported = 0;
	list_remove(&channel->in.delayed_ack);
}

/* Ends the delays that are over by a given time. */
void acks_send_due(struct haul_worker *worker, uint64_t by);
