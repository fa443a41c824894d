/*
 * What a server's memory may hold, and which messages may have arrived. Any actor's thread.
 *
 * A slot holds what is `known`, but for bytes of writes whose outcome is unknown. Once a later op
 * has seen or replaced those bytes, the doubt is over: by promise 4 they can never change again.
 */
#include "sim.h"

#define INDEX_BITS 16
#define ACTOR_BITS 8
#define INDEX_MASK ((UINT64_C(1) << INDEX_BITS) - 1)

uint64_t stamp_make(unsigned actor, uint32_t serial)
{
	return ((uint64_t)serial << ACTOR_BITS | actor) << INDEX_BITS;
}

uint32_t stamp_to_notice(uint64_t stamp)
{
	return (uint32_t)(stamp >> INDEX_BITS);
}

uint64_t stamp_from_notice(uint32_t notice)
{
	return (uint64_t)notice << INDEX_BITS;
}

/* NULL for what no client has made. */
struct fate *fate_of(uint64_t stamp)
{
	const unsigned actor = (uint8_t)(stamp >> INDEX_BITS);
	const uint64_t serial = stamp >> (INDEX_BITS + ACTOR_BITS);

	if (actor >= CLIENT_ACTORS || !serial || serial >= SERIALS)
		return NULL;
	return &world.nodes[actor / ACTORS].actors[actor % ACTORS]->fates[serial];
}

/* ---- Patterns ---- */

void pattern_fill(uint64_t *words, uint64_t stamp, struct span span)
{
	for (uint32_t i = 0; i < span.count; i++)
		words[i] = stamp | (span.first + i);
}

void pattern_check(const uint64_t *words, uint64_t stamp, struct span span, const char *what)
{
	for (uint32_t i = 0; i < span.count; i++)
		if (words[i] != (stamp | (span.first + i)))
			breach(words[i] == POISON ? 2 : 3, "word %u of %s %#jx is %#jx",
			       span.first + i, what, (uintmax_t)stamp, (uintmax_t)words[i]);
}

/* ---- Slots ---- */

__attribute__((no_sanitize("thread", "address", "undefined"))) void
peek(uint64_t *to, const uint64_t *from, size_t count)
{
	for (size_t i = 0; i < count; i++)
		to[i] = ((const volatile uint64_t *)from)[i];
}

static bool covers(struct span outer, struct span inner)
{
	return outer.first <= inner.first && inner.first + inner.count <= outer.first + outer.count;
}

void slot_written(struct slot *slot, struct span span, uint64_t stamp, enum haul_outcome outcome)
{
	if (outcome == HAUL_APPLIED) {
		pattern_fill(slot->known + span.first, stamp, span);
		slot->doubt_count = 0;
	} else if (outcome == HAUL_UNKNOWN) {
		slot->doubted = span; /* the same as that of any other doubt */
		slot->doubts[slot->doubt_count++] = stamp;
	}
}

/* A write may stop at any byte. */
static bool may_hold(const struct slot *slot, uint32_t at, uint64_t word)
{
	const uint32_t doubts =
		covers(slot->doubted, (struct span){ at, 1 }) ? slot->doubt_count : 0;

	for (uint64_t byte = UINT8_MAX; byte; byte <<= 8) {
		bool explained = !((word ^ slot->known[at]) & byte);

		for (uint32_t i = 0; i < doubts; i++)
			explained |= !((word ^ (slot->doubts[i] | at)) & byte);
		if (!explained)
			return false;
	}
	return true;
}

static _Noreturn void blame(const struct slot *slot, uint32_t at, uint64_t word)
{
	const struct fate *fate = (word & INDEX_MASK) == at ? fate_of(word) : NULL;
	const char *why = "no write put that there";
	unsigned promise = 3;

	if (word == POISON) {
		promise = 2;
		why = "a buffer was read after its op's result";
	} else if (fate && fate->outcome == HAUL_NOT_APPLIED) {
		why = "that write was reported as not applied";
	} else if (fate) {
		promise = 4;
		why = fate->outcome == HAUL_UNKNOWN
			      ? "an abandoned write has landed after a later op"
			      : "a write has landed again after a later one, or that one never did";
	}
	breach(promise, "word %u of the slot at %ju is %#jx, not %#jx: %s", at,
	       (uintmax_t)slot->offset, (uintmax_t)word, (uintmax_t)slot->known[at], why);
}

void slot_observed(struct slot *slot, struct span span, const uint64_t *words)
{
	if (memcmp(words, slot->known + span.first, span.count * WORD) != 0) {
		for (uint32_t i = 0; i < span.count; i++)
			if (!may_hold(slot, span.first + i, words[i]))
				blame(slot, span.first + i, words[i]);
		memcpy(slot->known + span.first, words, span.count * WORD);
	}
	if (covers(span, slot->doubted))
		slot->doubt_count = 0;
}

/* As the server's CPU sees it. */
void slot_inspect(struct slot *slot, struct span span)
{
	static _Thread_local uint64_t words[SLOT_WORDS];

	peek(words, slot->memory + span.first, span.count);
	slot_observed(slot, span, words);
}

/* For the result of a write that was inspected after its fence. */
void slot_check_fenced(const struct slot *slot, struct span span, uint64_t stamp,
		       enum haul_outcome outcome)
{
	for (uint32_t at = span.first; at < span.first + span.count; at++)
		if (outcome == HAUL_APPLIED && slot->known[at] != (stamp | at))
			breach(4, "cancelled write %#jx has landed after a fence",
			       (uintmax_t)stamp);
}

/* ---- Messages ---- */

void message_delivered(uint64_t stamp)
{
	struct fate *fate = fate_of(stamp);

	if (!fate)
		breach(stamp == POISON ? 2 : 3, "nobody sent message %#jx", (uintmax_t)stamp);
	if (atomic_fetch_add_explicit(&fate->delivered, 1, memory_order_relaxed))
		die("message %#jx was delivered twice", (uintmax_t)stamp);
}

void messages_audit(struct actor *client)
{
	for (uint32_t serial = 1; serial <= client->serial; serial++) {
		const struct fate *fate = &client->fates[serial];

		if (fate->posted && fate->outcome != HAUL_UNKNOWN &&
		    fate->delivered != (fate->outcome == HAUL_APPLIED))
			breach(3, "message %#jx, of kind %u, was %s",
			       (uintmax_t)stamp_make(client->id, serial), fate->kind,
			       fate->delivered ? "delivered, but reported as not applied"
					       : "reported as applied, but never delivered");
	}
}

/* ---- Atomics ---- */

void counter_stepped(struct counter *counter, uint64_t old)
{
	if (old >= COUNTER_MAX ||
	    atomic_exchange_explicit(&counter->seen[old], 1, memory_order_relaxed))
		breach(3, "an atomic found %#jx, which it cannot have, or another did too",
		       (uintmax_t)old);
	atomic_fetch_add_explicit(&counter->applied, 1, memory_order_relaxed);
}

void tally_observed(struct tally *tally, uint64_t value)
{
	if (value < tally->least || value > tally->most)
		breach(4,
		       "a tally is at %ju, not from %ju to %ju: an atomic has landed after a fence "
		       "or a later op, or its result was wrong",
		       (uintmax_t)value, (uintmax_t)tally->least, (uintmax_t)tally->most);
	tally->least = tally->most = value;
}

void tally_inspect(struct tally *tally)
{
	uint64_t value;

	peek(&value, tally->word, 1);
	tally_observed(tally, value);
}

void counter_audit(const struct counter *counter)
{
	const uint64_t total = *counter->word;

	if (total < counter->applied || total > counter->applied + counter->unknown)
		breach(3,
		       "a counter is at %ju, after %ju atomics that were applied and %ju unknown",
		       (uintmax_t)total, (uintmax_t)counter->applied, (uintmax_t)counter->unknown);
}
