/*
 * One bound, `inbound_memory`, on the memory of the messages that an engine has received. Any
 * thread.
 *
 * Frames and long payloads have a budget each, so that neither can starve the other. A *sender* is
 * one class of one channel. In each budget:
 *
 *  - A sender that holds something may grow only to the size of what it leaves free. So greedy
 *    senders settle at equal shares, and leave room for a new one.
 *  - A reserve is kept for senders that hold nothing.
 *  - Lower classes cannot take all that a higher class has, so a chain of calls always ends.
 */
#pragma once

#include "base/mailbox.h"
#include "base/timer.h"
#include "haul.h"

#define INBOUND_CLASSES (HAUL_CLASSES + 1) /* the last is for notices */

/* One sender's long payloads. It waits for room for one at a time. */
struct inbound_account {
	struct timer need;   /* runs while it waits; `when` is the free room that would end that */
	struct list in_line; /* for its class's overdraft, while it waits and holds nothing */
	uint64_t held;       /* includes `wanted` once that is granted */
	uint64_t wanted;     /* 0 unless it waits, or has been granted room that it has not taken */
	uint8_t class;
	struct mailbox *box; /* gets `mail`, with the bit of the class, when room is granted */
	struct mail *mail;
};

struct inbound {
	uint64_t frame_limit, payload_limit;
	_Atomic uint64_t frame_bytes;

	pthread_mutex_t lock; /* for the rest, and for the accounts */
	uint64_t payload_bytes;
	/* Waiting accounts that hold something, and nothing. As timers, the least needy is first.
	 */
	struct timers holders, newcomers;

	/* Each class may have one payload outside the budget, so that any size gets its turn. */
	struct overdraft {
		const struct inbound_account *account;
		uint64_t bytes;
		struct list line; /* oldest first */
	} overdrafts[HAUL_CLASSES];
};

void inbound_init(struct inbound *inbound, uint64_t limit);
void inbound_fini(struct inbound *inbound);

/* ---- Frames ---- */

enum inbound_source {
	INBOUND_NONE,
	INBOUND_SHARED,
	INBOUND_RESERVE /* it must go back when its message is released, and not into a pool */
};

/* How many more frames of this size a sender could have now, if it holds so many. */
uint64_t inbound_frame_room(struct inbound *inbound, unsigned class, uint32_t held, uint64_t bytes);

/* A class that is not below INBOUND_CLASSES has no reserve. */
enum inbound_source inbound_take_frame(struct inbound *inbound, unsigned class, uint32_t held,
				       uint64_t bytes);
void inbound_give_frame(struct inbound *inbound, uint64_t bytes);

/* ---- Long payloads ---- */

void inbound_account_init(struct inbound_account *account, unsigned class, struct mailbox *box,
			  struct mail *mail);

/* After false, the account waits. When its mail comes, ask again for the same bytes. */
bool inbound_take_payload(struct inbound *inbound, struct inbound_account *account, uint64_t bytes);
void inbound_give_payload(struct inbound *inbound, struct inbound_account *account, uint64_t bytes);

/* After this, the account gets no more mail. */
void inbound_stop_waiting(struct inbound *inbound, struct inbound_account *account);
