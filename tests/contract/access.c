/* Shares and tickets: a peer reaches only what was shared, and a bad op harms no other. */
#include "harness.h"

#define GUARD (4 * KIB)
#define SHARED (64 * KIB)
#define GUARD_BYTE 0xa5

/* Exposes a range between two guards, as the initiator's ticket. */
static struct haul_share *expose_guarded(uint32_t rights)
{
	uint8_t *block =
		memset(allocate(&target, SHARED + 2 * GUARD), GUARD_BYTE, SHARED + 2 * GUARD);
	struct haul_share *share;

	ok(haul_expose(target.engine, "guarded", block + GUARD, SHARED, rights, &share));
	check(haul_share_base(share) == block + GUARD);
	haul_share_ticket(share, &initiator.ticket);
	return share;
}

static bool is_untouched(const uint8_t *base)
{
	return is_all(base - GUARD, SHARED + 2 * GUARD, GUARD_BYTE);
}

/* A ticket whose exposure has been taken back. */
static struct haul_ticket stale_ticket(void *base)
{
	struct haul_share *share;
	struct haul_ticket ticket;

	ok(haul_expose(target.engine, "gone", base, KIB, HAUL_READ | HAUL_WRITE, &share));
	haul_share_ticket(share, &ticket);
	ok(haul_unexpose(share));
	return ticket;
}

TEST(a_lookup_gives_the_share_s_ticket, ANYWHERE)
{
	const struct haul_ticket nonsense = { { 0xee } };
	struct haul_ticket own;

	pair_open("");
	haul_share_ticket(pool_share, &own);
	check(!memcmp(&own, &initiator.ticket, sizeof(own)));
	check_int(haul_ticket_length(&own), ==, POOL);
	check_int(haul_ticket_rights(&own), ==, HAUL_READ | HAUL_WRITE | HAUL_ATOMIC);
	check(!haul_ticket_length(&nonsense) && !haul_ticket_rights(&nonsense));
}

TEST(an_unknown_name_is_not_found, ANYWHERE)
{
	struct haul_ticket ticket = { { 0 } };

	pair_open("");
	not_applied(run(&initiator, OP(LOOKUP, .name = "poo", .ticket_out = &ticket)), -ENOENT);
	ok(haul_unexpose(pool_share));
	not_applied(run(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &ticket)), -ENOENT);
	check(is_all(&ticket, sizeof(ticket), 0));
}

TEST(a_name_may_be_of_any_bytes_up_to_the_limit, ANYWHERE)
{
	char name[HAUL_NAME_MAX + 1] = "";
	struct haul_share *share;

	pair_open("");
	for (size_t i = 0; i < HAUL_NAME_MAX; i++)
		name[i] = (char)(i % 255 + 1);
	check_int(haul_expose(target.engine, name, pool, KIB, HAUL_READ, &share), <, 0);
	check_int(run(&initiator, OP(LOOKUP, .name = name, .ticket_out = &initiator.ticket)).status,
		  <, 0);
	name[HAUL_NAME_MAX - 1] = '\0';
	expose(&target, name, pool, KIB, HAUL_READ);
	applied(run(&initiator, OP(LOOKUP, .name = name, .ticket_out = &initiator.ticket)));
	check_int(haul_ticket_length(&initiator.ticket), ==, KIB);
}

TEST(a_bad_exposure_is_refused, TCP)
{
	struct haul_share *share = NULL;

	target_open("");
	struct haul_engine *engine = target.engine;
	refused(haul_expose(engine, "pool", pool, KIB, HAUL_READ, &share), -EEXIST);
	refused(haul_expose(engine, "x", NULL, KIB, HAUL_READ, &share), -EINVAL);
	refused(haul_expose(engine, "x", pool, KIB, 1U << 20, &share), -EINVAL);
	refused(haul_expose(engine, "x", pool, KIB, HAUL_ATOMIC | HAUL_ATOMIC_NIC, &share),
		-EINVAL);
	refused(haul_expose(engine, "x", pool, SIZE_MAX, HAUL_READ, &share), -EINVAL);
	check(!share);
}

TEST(offsets_past_the_end_or_wrapping, ANYWHERE)
{
	static const struct {
		uint64_t offset, len;
	} ranges[] = { { SHARED, 1 },     { SHARED - 1, 2 },      { 0, SHARED + 1 },
		       { SHARED + 1, 0 }, { UINT64_MAX, 2 },      { UINT64_MAX - 63, 128 },
		       { 4 * GIB, 1 },    { -(uint64_t)GUARD, 8 } };

	pair_open("");
	const uint8_t *base = haul_share_base(expose_guarded(HAUL_READ | HAUL_WRITE));
	for (size_t i = 0; i < COUNT(ranges); i++) {
		const struct haul_segment segments[] = {
			{ 0, buffer, 8 }, { ranges[i].offset, buffer, ranges[i].len }
		};

		for (uint32_t kind = HAUL_OP_READ; kind <= HAUL_OP_WRITE; kind++) {
			const struct haul_op single = { .kind = kind,
							.offset = ranges[i].offset,
							.buf = buffer,
							.len = ranges[i].len };
			const struct haul_op vector = { .kind = kind,
							.segments = segments,
							.count = COUNT(segments) };

			not_applied(run(&initiator, single), -ERANGE);
			not_applied(run(&initiator, vector), -ERANGE);
		}
	}
	check(is_untouched(base) && is_all(buffer, POOL, 0));
}

TEST(writes_to_a_read_only_share, ANYWHERE)
{
	pair_open("");
	const uint8_t *base = haul_share_base(expose_guarded(HAUL_READ));
	not_applied(run(&initiator, OP(WRITE, .buf = buffer, .len = 8)), -EACCES);
	not_applied(run(&initiator, OP(WRITE, .buf = buffer, .len = SHARED)), -EACCES);
	not_applied(run(&initiator, OP(FAA, .operand = 1)), -EACCES);
	applied(run(&initiator, OP(READ, .buf = buffer, .len = SHARED)));
	check(is_untouched(base) && is_all(buffer, SHARED, GUARD_BYTE));
}

TEST(a_write_only_share_cannot_be_read_yet_takes_visible_writes, ANYWHERE)
{
	pair_open("");
	const uint8_t *base = haul_share_base(expose_guarded(HAUL_WRITE));
	not_applied(run(&initiator, OP(READ, .buf = buffer, .len = 8)), -EACCES);
	check(is_all(buffer, 8, 0));
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = SHARED)));
	check(is_all(base, SHARED, 0));
}

TEST(revoked_tickets_are_stale, ANYWHERE)
{
	pair_open("");
	struct haul_share *share = expose_guarded(HAUL_READ | HAUL_WRITE | HAUL_ATOMIC);
	uint8_t *base = haul_share_base(share);
	applied(run(&initiator, OP(READ, .buf = buffer + MIB, .len = 8)));
	ok(haul_unexpose(share));
	/* The same name and range again must not bring the old ticket back. */
	const struct haul_ticket fresh = expose(&target, "guarded", base, SHARED, HAUL_READ);

	not_applied(run(&initiator, OP(WRITE, .buf = buffer, .len = 8)), -ESTALE);
	failed(run(&initiator, OP(WRITE, .buf = buffer, .len = SHARED)), -ESTALE);
	failed(run(&initiator, OP(READ, .buf = buffer, .len = SHARED)), -ESTALE);
	not_applied(run(&initiator, OP(FAA, .operand = 1)), -ESTALE);
	check(is_untouched(base) && is_all(buffer, SHARED, 0));
	applied(run(&initiator, OP(READ, .ticket = &fresh, .buf = buffer, .len = 8)));
}

TEST(a_ticket_is_no_good_at_another_engine, ANYWHERE)
{
	static struct node other;
	struct haul_ticket first;

	pair_open("");
	first = initiator.ticket;
	node_open(&other, TARGET, "");
	node_listen(&other);
	uint8_t *memory = allocate(&other, POOL);
	expose(&other, "pool", memory, POOL, HAUL_READ | HAUL_WRITE);
	node_join(&initiator, other.address);
	fill(buffer, 64, 1);
	not_applied(run(&initiator, OP(WRITE, .ticket = &first, .buf = buffer, .len = 64)),
		    -ESTALE);
	check(is_all(memory, 64, 0));
}

/* Whichever bytes of a ticket a buggy peer gets wrong, the target's own checks hold. */
TEST(a_corrupt_ticket_reaches_nothing_more, NATIVE)
{
	pair_open("");
	ok(haul_unexpose(pool_share));
	const uint8_t *base = haul_share_base(expose_guarded(HAUL_READ));
	fill(buffer, 64, 1);
	for (size_t at = 0; at < TICKET_SIZE; at++) {
		struct haul_ticket ticket = initiator.ticket;
		struct haul_op ops[] = {
			OP(WRITE, .ticket = &ticket, .buf = buffer, .len = 64),
			OP(READ, .ticket = &ticket, .offset = SHARED, .buf = buffer, .len = 64),
		};

		ticket.bytes[at] ^= HAUL_WRITE;
		for (size_t i = 0; i < COUNT(ops); i++)
			require(run(&initiator, ops[i]).status, "byte %zu let op %zu in", at, i);
	}
	check(is_untouched(base) && holds(buffer, 64, 1));
}

/* Returns whether some of the writes were still to come when the exposure ended. */
static bool unexpose_under_writes(unsigned writes)
{
	bool interrupted = false;

	for (unsigned i = 0; i < writes; i++)
		submit(&initiator, OP(WRITE, .buf = buffer, .len = rounds(POOL, 128 * KIB)));
	applied(next(&initiator));
	ok(haul_unexpose(pool_share));
	memset(pool, 0, POOL);
	for (unsigned i = 1; i < writes; i++) {
		const struct haul_result result = next(&initiator);

		if (result.status)
			failed(result, -ESTALE);
		interrupted |= result.status != 0;
	}
	check(is_all(pool, POOL, 0));
	ok(haul_expose(target.engine, "pool", pool, POOL, HAUL_WRITE, &pool_share));
	haul_share_ticket(pool_share, &initiator.ticket);
	return interrupted;
}

TEST(after_unexpose_a_stream_of_writes_touches_nothing, ANYWHERE)
{
	pair_open("");
	round_trip(&initiator, 64);
	fill(buffer, POOL, 1);
	/* The stream has to outlast haul_unexpose(), however slow that is. */
	for (unsigned writes = 32; !unexpose_under_writes(writes); writes *= 2)
		require(writes < 512, "%u writes all ended before the exposure did", writes);
}

TEST(sixty_four_writes_the_third_with_a_bad_ticket, ANYWHERE)
{
	enum {
		WRITES = 64,
		BAD = 2,
		SIZE = 16 * KIB
	};
	struct haul_op ops[WRITES];

	pair_open("");
	const struct haul_ticket stale = stale_ticket(allocate(&target, KIB));
	for (size_t i = 0; i < WRITES; i++) {
		ops[i] = OP(WRITE, .offset = i * SIZE, .buf = map(SIZE), .len = SIZE);
		fill(ops[i].buf, SIZE, i);
	}
	ops[BAD] = OP(WRITE, .ticket = &stale, .buf = ops[BAD].buf, .len = 64);
	submit_batch(&initiator, ops, WRITES);
	for (size_t i = 0; i < WRITES; i++) {
		const struct haul_result result = next(&initiator);

		if (TAG_OF(result) == BAD)
			not_applied(result, -ESTALE);
		else
			applied(result);
		check(ops[TAG_OF(result)].buf);
		unmap(ops[TAG_OF(result)].buf, SIZE);
		ops[TAG_OF(result)].buf = NULL;
	}
	for (size_t i = 0; i < WRITES; i++)
		eventually(i == BAD ? is_all(pool + i * SIZE, SIZE, 0)
				    : holds(pool + i * SIZE, SIZE, i));
}

TEST(a_signal_every_n_with_an_error_mid_chain, ANYWHERE)
{
	enum {
		N = 8
	};
	struct haul_op ops[N + 1];
	struct haul_result results[N + 1];

	pair_open(text("signal_interval=%d", N));
	const struct haul_ticket stale = stale_ticket(allocate(&target, KIB));
	for (unsigned count = N - 1; count <= N + 1; count++) {
		const unsigned bad = count / 2;

		for (unsigned i = 0; i < count; i++)
			ops[i] = OP(WRITE, .ticket = i == bad ? &stale : NULL, .offset = i * 64,
				    .buf = buffer, .len = 64);
		submit_batch(&initiator, ops, count);
		collect(&initiator, results, count);
		for (unsigned i = 0; i < count; i++)
			i == bad ? not_applied(results[i], -ESTALE) : applied(results[i]);
		check(is_quiet(initiator.queue));
	}
}

TEST(a_bad_op_gets_its_own_result, ANYWHERE)
{
	const struct haul_ticket nonsense = { { 0xee } };
	const struct haul_loan loans[HAUL_LOANS_MAX + 1] = { { 0 } };

	pair_open("");
	struct haul_op ops[] = {
		OP(WRITE, .buf = buffer, .len = 8),
		{ .kind = 0 },
		{ .kind = HAUL_OP_EVICT + 1 },
		{ .kind = HAUL_GOT_MESSAGE },
		OP(WRITE, .flags = 1U << 30, .buf = buffer, .len = 8),
		OP(WRITE, .buf = buffer, .len = 8, .reserved = { [1] = 1 }),
		OP(WRITE, .ticket = &nonsense, .buf = buffer, .len = 8),
		OP(READ, .segments = NULL, .count = 2),
		OP(LOOKUP, .name = NULL, .ticket_out = &initiator.ticket),
		OP(LOOKUP, .name = "pool", .ticket_out = NULL),
		OP(SEND, .method = HAUL_TOPIC_FIRST),
		OP(SEND, .method = METHOD_SINK, .credit_class = HAUL_CLASSES),
		OP(CALL, .method = METHOD_ECHO, .loans = loans, .count = COUNT(loans)),
		OP(REPLY, .request = NULL),
		OP(GRANT, .buf = buffer, .len = 8, .rights = HAUL_READ, .ticket_out = NULL),
		OP(REVOKE, .ticket = &nonsense),
		OP(READ, .buf = buffer + 8, .len = 8),
	};
	struct haul_result results[COUNT(ops)];

	submit_batch(&initiator, ops, COUNT(ops));
	collect(&initiator, results, COUNT(ops));
	for (size_t i = 0; i < COUNT(ops); i++)
		i &&i < COUNT(ops) - 1 ? not_applied(results[i], -EINVAL) : applied(results[i]);

	not_applied(run(&initiator, OP(READ, .buf = NULL, .len = 8)), -EFAULT);
	not_applied(run(&initiator, OP(SEND, .method = METHOD_SINK, .buf = NULL, .len = 8)),
		    -EFAULT);

	const struct haul_op no_ticket = OP(READ, .peer = initiator.peer, .buf = buffer, .len = 8);
	ok(haul_submit(initiator.queue, &no_ticket, 1));
	not_applied(next(&initiator), -EINVAL);
}

static struct haul_share *expose_mappable(uint32_t rights)
{
	struct haul_share *share;

	ok(haul_expose_mappable(target.engine, "mappable", POOL, rights, &share));
	applied(run(&initiator, OP(LOOKUP, .name = "mappable", .ticket_out = &initiator.ticket)));
	return share;
}

TEST(a_mappable_exposure_starts_zeroed_and_dies_with_its_share, ANYWHERE)
{
	pair_open("");
	struct haul_share *share = expose_mappable(HAUL_READ | HAUL_WRITE | HAUL_ATOMIC);
	uint8_t *base = haul_share_base(share);
	check(is_all(base, POOL, 0));
	applied(run(&initiator, OP(FAA, .operand = 5)));
	check_int(applied(run(&initiator, OP(FAA, .operand = 5))).value, ==, 5);

	fill(buffer, MIB + 1, 1);
	applied(run(&initiator,
		    OP(WRITE, .flags = HAUL_VISIBLE, .offset = 3, .buf = buffer, .len = MIB + 1)));
	check(holds(base + 3, MIB + 1, 1));
	round_trip(&initiator, POOL);
	not_applied(run(&initiator, OP(WRITE, .offset = POOL, .buf = buffer, .len = 1)), -ERANGE);

	ok(haul_unexpose(share));
	failed(run(&initiator, OP(WRITE, .buf = buffer, .len = 8)), -ESTALE);
	failed(run(&initiator, OP(READ, .buf = buffer, .len = 8)), -ESTALE);
}

TEST(an_op_on_a_mappable_exposure_passes_one_that_waits_for_the_target, SHM | THREADS)
{
	struct haul_result result;
	struct haul_ticket mappable;
	struct haul_share *share;

	target_open("reactor=yes");
	ok(haul_expose_mappable(target.engine, "mappable", POOL, HAUL_WRITE, &share));
	haul_share_ticket(share, &mappable);
	node_open(&initiator, INITIATOR, SLOW_TIMERS);
	buffer = allocate(&initiator, POOL);
	ok(haul_connect(initiator.engine, target.address, &initiator.peer));
	submit(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket));
	eventually(!haul_reap(target.queue, &result, 1, 0) &&
		   haul_reap(initiator.queue, &result, 1, 0));
	fill(buffer, 64, 1);
	struct haul_op ops[] = { OP(WRITE, .buf = buffer, .len = 64),
				 OP(WRITE, .ticket = &mappable, .buf = buffer, .len = 64) };

	submit_batch(&initiator, ops, COUNT(ops));
	check_int(TAG_OF(applied(next(&initiator))), ==, 1);
	check(holds(haul_share_base(share), 64, 1) && is_all(pool, 64, 0));
	eventually(!haul_reap(target.queue, &result, 1, 0) &&
		   haul_reap(initiator.queue, &result, 1, 0));
	check_int(TAG_OF(applied(result)), ==, 0);
	check(holds(pool, 64, 1));
}

TEST(a_mappable_exposure_keeps_its_rights, ANYWHERE)
{
	pair_open("");
	uint8_t *base = haul_share_base(expose_mappable(HAUL_READ));
	fill(base, KIB, 1);
	not_applied(run(&initiator, OP(WRITE, .buf = buffer, .len = KIB)), -EACCES);
	applied(run(&initiator, OP(READ, .buf = buffer, .len = KIB)));
	check(holds(base, KIB, 1) && holds(buffer, KIB, 1));
}
