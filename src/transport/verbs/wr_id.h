/*
 * The layout of a work request's wr_id. Any thread.
 *
 *   | kind: 3 bits | the lane's tag: 29 bits | number: 32 bits |
 *
 * A tag is a generation above the lane's slot in its worker device. Some devices deliver
 * completions after their QP has been destroyed, and the generation keeps those from the next lane
 * in the slot. No lane has the tag 0.
 */
#pragma once

#include <stdint.h>

enum wr_kind {
	WR_SLICE,   /* the number is that of its last slice in the ledger */
	WR_TRAILER, /* a READ behind slices. The number is that of the last of them */
	WR_BUNDLE,  /* the number is the bundle's */
	WR_RECEIVE, /* the number is the buffer's. The tag is 0 for a buffer of the SRQ */
	WR_PROBE,   /* the READ that tests a new lane's path */
	WR_BIND     /* the number is the bind's */
};

#define WR_KIND_SHIFT 61
#define TAG_SHIFT 32
#define TAG_MASK ((1U << (WR_KIND_SHIFT - TAG_SHIFT)) - 1)
#define TAG_SLOT_BITS 13
#define TAG_SLOTS (1U << TAG_SLOT_BITS)

static inline uint64_t wr_id_make(enum wr_kind kind, uint32_t tag, uint32_t number)
{
	return (uint64_t)kind << WR_KIND_SHIFT | (uint64_t)tag << TAG_SHIFT | number;
}

static inline uint32_t tag_slot(uint32_t tag)
{
	return tag & (TAG_SLOTS - 1);
}
