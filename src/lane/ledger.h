/*
 * A lane's slices, oldest first, from when the worker adds them until it retires them. The ledger,
 * not the hardware, is the truth about what a dead lane held. Only the lane's worker touches it.
 *
 * Slices are numbered for ever, modulo 2^32:  head <= done <= posted <= tail.
 * The worker adds at `tail`. The transport advances `posted` as it hands slices to the device or
 * the pipe, and `done` as they complete. The worker then retires them, which advances `head`.
 */
#pragma once

#include "base/assert.h"
#include "base/ticket.h"

struct haul_region;

enum slice_kind {
	SLICE_WRITE,
	SLICE_READ,
	SLICE_CAS,
	SLICE_FAA
};

enum slice_flags {
	SLICE_VISIBLE = 1 << 0, /* a write that is not done until the target's CPU can see it */
	SLICE_UNREGISTERED = 1 << 1,  /* it has no region, so a device needs a copy */
	SLICE_DEVICE_MEMORY = 1 << 2, /* the CPU must not touch it */
	SLICE_CONTINUED = 1 << 3,     /* the next segment of its op continues it in the share */
	SLICE_UNTOUCHED = 1 << 4,     /* it failed, and certainly none of it landed */
	SLICE_READ_BACK = 1 << 5,     /* it is SLICE_VISIBLE, and its share is a dmabuf */
	SLICE_CHOOSY = 1 << 6,        /* its region may be choosy: see memory/region.h */
	SLICE_PACED = 1 << 7          /* its op is under its queue's limit */
};

struct slice_operands {
	uint64_t compare, operand;
};

/* The worker has checked a slice against its ticket, and that the ticket has a key for the lane. */
struct slice {
	char *buf;       /* an atomic's receives the old value */
	uint64_t length; /* in a ledger, 1 to the lane's max_slice */
	uint64_t offset; /* in the share */
	union {
		struct haul_region *region;
		const struct slice_operands *operands; /* of an atomic */
	};
	const struct ticket *ticket;
	void *op;
	uint64_t position; /* in the op, as if its segments were one range */
	uint8_t kind;      /* enum slice_kind */
	uint8_t flags;     /* enum slice_flags */
	int16_t error;     /* set by the transport when this slice itself has failed */
	uint32_t scratch;  /* the transport's; 0 at first */
};

static inline bool slice_is_atomic(const struct slice *slice)
{
	return slice->kind == SLICE_CAS || slice->kind == SLICE_FAA;
}

struct ledger {
	struct slice *slices;
	uint32_t mask;
	uint32_t depth; /* the most slices that it may hold */
	uint32_t head, done, posted, tail;
};

static inline int ledger_init(struct ledger *ledger, uint32_t depth)
{
	const uint32_t size = round_up_to_power_of_2(depth);

	*ledger = (struct ledger){ .slices = aligned_alloc(CACHE_LINE, size * sizeof(struct slice)),
				   .mask = size - 1,
				   .depth = depth };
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

static inline uint32_t ledger_room(const struct ledger *ledger)
{
	return ledger->depth - ledger_count(ledger);
}

/* How many of the `count` slices from this number on lie one after another in memory. */
static inline uint32_t ledger_stretch(const struct ledger *ledger, uint32_t number, uint32_t count)
{
	return MIN(count, (~number & ledger->mask) + 1);
}

static inline bool ledger_has_unposted(const struct ledger *ledger)
{
	return ledger->posted != ledger->tail;
}

/* For assertions. */
static inline bool ledger_is_valid(const struct ledger *ledger)
{
	return ledger->done - ledger->head <= ledger->posted - ledger->head &&
	       ledger->posted - ledger->head <= ledger_count(ledger) &&
	       ledger_count(ledger) <= ledger->depth;
}

static inline struct slice *ledger_push(struct ledger *ledger, const struct slice *slice)
{
	struct slice *entry = ledger_at(ledger, ledger->tail++);

	ASSERT(ledger_is_valid(ledger));
	*entry = *slice;
	return entry;
}

/* Makes the first unposted slice done, ahead of those that are posted and not yet done. */
static inline void ledger_complete_out_of_turn(struct ledger *ledger)
{
	if (unlikely(ledger->done != ledger->posted)) {
		const struct slice slice = *ledger_at(ledger, ledger->posted);

		for (uint32_t number = ledger->posted; number != ledger->done; number--)
			*ledger_at(ledger, number) = *ledger_at(ledger, number - 1);
		*ledger_at(ledger, ledger->done) = slice;
	}
	ledger->done++;
	ledger->posted++;
}
