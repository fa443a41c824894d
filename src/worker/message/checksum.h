/*
 * HAUL_CHECKSUM. On the worker.
 *
 * A message carries the sum of its payload, and the receiver computes its own over the memory that
 * it delivers. A read or write may never pass through the peer's CPU. So once the bytes have moved,
 * the op sums its own buffers, and asks the peer to compare that with the sum of the share's
 * ranges.
 */
#pragma once

#include "worker/message/message.h"

/* The step of OP_SUMMING. It does nothing until the sum is complete. */
void checksum_step(struct op *op);

/* The peer has agreed with a transfer's SERVICE_CHECK. */
void checksum_confirmed(struct op *op);

/* Answers and releases a request for SERVICE_CHECK. The second is the finish() of OP_KIND_CHECK. */
void checksum_serve(struct message *request);
void checksum_served(struct op *op);
