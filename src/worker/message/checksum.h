/*
 * HAUL_CHECKSUM. On the worker.
 *
 * A message carries the sum of its payload, and the receiver computes its own over the memory that
 * it delivers. A read or write may never pass through the peer's CPU. So once the bytes have moved,
 * the op sums its own buffers, and asks the peer to compare that with the sum of the share's
 * ranges.
 *
 * A long sum is computed over many of its channel's turns, so that it holds up nothing else.
 */
#pragma once

#include "worker/message/message.h"

/* For a payload that fits in a frame. */
uint64_t checksum_of(const void *bytes, size_t length);

/* Moves an op to OP_SUMMING, or fails it. */
void checksum_start(struct op *op);

/* The step of OP_SUMMING. It does nothing until the sum is complete. */
void checksum_step(struct op *op);

/* Goes on with the sums of a channel's ops. */
void checksums_advance(struct channel *channel);

/* The peer has agreed with a transfer's SERVICE_CHECK. */
void checksum_confirmed(struct op *op);

/* For an op that has `summing`, when it ends. */
void checksum_release(struct op *op);

/* Answers and releases a request for SERVICE_CHECK. The second is the finish() of OP_KIND_CHECK. */
void checksum_serve(struct message *request);
void checksum_served(struct op *op);
