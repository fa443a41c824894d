/*
 * What a lane has posted and not yet retired, oldest first. The ledger, not the hardware, is the
 * truth about send-queue slots and about what a dead lane held. Only the lane's worker touches it.
 *
 * Slices are numbered for ever, modulo 2^32:  head <= done <= tail.
 * The transport pushes at `tail` and advances `done`; the worker then retires up to it.
 */
#pragma once

#include "base/assert.h"
#include "base/util.h"

enum slice_kind {
	SLICE_READ,
	SLICE_WRITE,
	SLICE_CAS,
	SLICE_FAA,
	SLICE_OWN
};

enum slice_flags {
	SLICE_VISIBLE = 1 << 0,       /* not done until the target's CPU can see it */
	SLICE_UNREGISTERED = 1 << 1,  /* has no key: goes inline or is bounced */
	SLICE_DEVICE_MEMORY = 1 << 2, /* the CPU must not touch it */
	SLICE_UNTOUCHED = 1 << 3      /* with an error: certainly none of it landed */
};

struct slice {
	void *op;          /* NULL for SLICE_OWN, which a transport posts for itself */
	uint64_t position; /* the worker's: where in the op it starts */
	void *buf;         /* the first piece */
	uint32_t length;
	uint32_t scratch; /* the transport's */
	uint8_t kind;     /* enum slice_kind */
	uint8_t flags;    /* enum slice_flags */
	int16_t error;    /* set by the transport when this slice itself was refused */
};

struct ledger {
	struct slice *slices;
	uint32_t mask;
	uint32_t head, done, tail;
};

static inline int ledger_init(struct ledger *ledger, uint32_t depth)
{
	const uint32_t size = round_up_to_power_of_2(depth);

	*ledger = (struct ledger){ .slices = calloc(size, sizeof(struct slice)), .mask = size - 1 };
	return ledger->slices ? 0 : -1;
}

static inline void ledger_fini(struct ledger *ledger)
{
	free(ledger->slices);
}

static inline struct slice *ledger_at(const struct ledger *ledger, uint32_t number)
{
	return &ledger->slices[number & ledger->mask];
}

static inline uint32_t ledger_count(const struct ledger *ledger)
{
	return ledger->tail - ledger->head;
}

/* Whether head <= done <= tail, and the slices fit. For assertions. */
static inline bool ledger_is_valid(const struct ledger *ledger)
{
	return ledger->done - ledger->head <= ledger_count(ledger) &&
	       ledger_count(ledger) <= ledger->mask + 1;
}

/* Whether a slice has been posted and is not yet done. */
static inline bool ledger_awaits(const struct ledger *ledger, uint32_t number)
{
	return number - ledger->done < ledger->tail - ledger->done;
}

static inline struct slice *ledger_push(struct ledger *ledger, const struct slice *slice)
{
	struct slice *entry = ledger_at(ledger, ledger->tail++);

	ASSERT(ledger_is_valid(ledger));
	*entry = *slice;
	return entry;
}
