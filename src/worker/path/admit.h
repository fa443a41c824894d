/* How an op gets the peer and channel that its kind needs. On the worker. */
#pragma once

#include "worker/path/channel.h"

/* The channel of an op in OP_NEW, if finding it takes no more than a look. Otherwise NULL. */
static inline struct channel *op_known_channel(const struct op *op)
{
	const enum op_route route = op_kind(op)->route;

	if (route == ROUTE_HOME)
		return worker_peer_home(op->worker, op->peer_id, op_priority(op));
	if (route != ROUTE_CALLER || op->origin->worker != op->worker)
		return NULL;
	struct channel *channel = op->origin->channel;

	return !channel->closed && worker_peer_is_up(channel->peer) ? channel : NULL;
}

/* Admits an op in OP_NEW, makes it wait for its peer, or fails it. */
void op_admit(struct op *op);

/* The same for an op in OP_RESTARTING, which leaves its closed channel. */
void op_readmit(struct op *op);

/* Lets an op that the queue rejected count against its peer, if the worker knows that peer. */
void op_attribute(struct op *op);

/* Starts one of the engine's own ops on a channel. The caller sets the fields of its kind. */
void op_spawn(struct op *op, struct channel *channel, unsigned kind, uint64_t deadline);
