/*
 * The sum of an op's *pieces*: its segments, or for OP_KIND_CHECK the ranges that a peer has named.
 * A long sum takes many of its channel's turns, so that it holds up nothing else. On the worker.
 */
#pragma once

#include "worker/message/message.h"

/* A request for SERVICE_CHECK has two words, the share and the sum, and then two for each range. */
#define WORD sizeof(uint64_t)
#define RANGE_AT(index) (2 * WORD * (1 + (size_t)(index)))
#define RANGES_MAX ((uint32_t)(EAGER_MAX / (2 * WORD) - 1))

struct summing {
	struct list node; /* in its channel's `sums` */
	struct op *op;
	struct XXH3_state_s *state;
	uint32_t first, end; /* the pieces that this pass covers */
	uint32_t at;
	uint64_t offset;   /* in that piece */
	bool has_whole;    /* a transfer has the sum of all its segments */
	uint8_t request[]; /* and this room for its request */
};

/* For a payload that fits in a frame. */
uint64_t sum_of(const void *bytes, size_t length);

uint32_t sum_piece_count(const struct op *op);

/* Moves an op to OP_SUMMING and begins a pass over all of its pieces, or fails it. */
void sum_start(struct op *op);

/* Begins another pass. The op is woken when a pass is complete. */
void sum_begin_pass(struct op *op, uint32_t first, uint32_t end);

/* Goes on with the passes of a channel's ops. */
void sums_advance(struct channel *channel);

/* Of a pass that is complete. */
uint64_t sum_result(const struct op *op);

/* For an op that has `summing`, when it ends. */
void sum_release(struct op *op);
