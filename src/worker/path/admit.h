/* How an op gets the peer and channel that its kind needs. On the worker. */
#pragma once

#include "worker/path/channel.h"

/* Admits an op in OP_NEW, makes it wait for its peer, or fails it. */
void op_admit(struct op *op);

/* The same for an op in OP_RESTARTING, which leaves its closed channel. */
void op_readmit(struct op *op);

/* Lets an op that the queue rejected count against its peer, if the worker knows that peer. */
void op_attribute(struct op *op);

/* Starts one of the engine's own ops on a channel. The caller sets the fields of its kind. */
void op_spawn(struct op *op, struct channel *channel, unsigned kind, uint64_t deadline);
