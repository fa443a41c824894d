/* Reads and writes that go well. */
#include "harness.h"

static void write_then_read(uint8_t *local, size_t offset, size_t length)
{
	memset(pool, 0, offset + length + 1);
	fill(local, length, length);
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .offset = offset, .buf = local,
				   .len = length)));
	require(holds(pool + offset, length, length), "a write of %zu bytes went wrong", length);
	check(is_all(pool, offset, 0) && !pool[offset + length]);

	memset(local, 0, length + 1);
	applied(run(&initiator, OP(READ, .offset = offset, .buf = local, .len = length)));
	require(holds(local, length, length), "a read of %zu bytes went wrong", length);
	check(!local[length]);
}

static void move_every_size(uint8_t *local)
{
	static const size_t sizes[] = { 1,           7,     48,       49,           64,
					97,          220,   513,      1025,         4 * KIB,
					4 * KIB + 1, 20000, 64 * KIB, 64 * KIB + 1, 256 * KIB - 1,
					MIB + 3 };

	for (size_t i = 0; i < COUNT(sizes); i++)
		write_then_read(local + i % 3, i * 5, sizes[i]);
}

TEST(a_write_lands, ANYWHERE)
{
	pair_open("");
	fill(buffer, 100, 1);
	const struct haul_result result =
		applied(run(&initiator, OP(WRITE, .buf = buffer, .len = 100, .user = TAG(7))));
	check(result.peer == initiator.peer && !result.message);
	eventually(holds(pool, 100, 1));
	check_int(peer_info(&initiator).transport, ==, setting_transport());
}

TEST(a_read_arrives, ANYWHERE)
{
	pair_open("");
	fill(pool + 10, 100, 1);
	applied(run(&initiator, OP(READ, .offset = 10, .buf = buffer, .len = 100)));
	check(holds(buffer, 100, 1));
}

TEST(every_size_moves_from_the_arena, ANYWHERE)
{
	pair_open("");
	move_every_size(buffer);
	check_int(counters(&initiator).op_registrations, ==, 0);
}

TEST(every_size_moves_from_ordinary_memory, ANYWHERE)
{
	pair_open("");
	move_every_size(map(POOL));
}

TEST(every_size_moves_from_a_region, ANYWHERE)
{
	struct haul_region *region;
	void *memory = map(POOL);

	pair_open("");
	ok(haul_register(initiator.engine, memory, POOL, &region));
	check(haul_region_base(region) == memory);
	move_every_size(memory);
	check_int(counters(&initiator).op_registrations, ==, 0);
	ok(haul_deregister(region));
}

TEST(every_size_moves_in_small_slices_on_two_workers, ANYWHERE)
{
	pair_open("workers=2 slice_size=8K lanes_per_rail=2");
	for (uint32_t worker = 0; worker < 2; worker++) {
		const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER,
						      .worker = worker };

		haul_queue_close(initiator.queue, NULL, NULL);
		ok(haul_queue_open(initiator.engine, &attr, &initiator.queue));
		move_every_size(buffer);
	}
}

TEST(a_write_may_come_from_read_only_memory, ANYWHERE)
{
	static const uint8_t constant[64 * KIB] = { 1, 2, 3, [sizeof(constant) - 1] = 4 };

	pair_open("");
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = (void *)(uintptr_t)constant,
				   .len = sizeof(constant))));
	check(!memcmp(pool, constant, sizeof(constant)));
}

TEST(the_acceptor_reaches_the_dialler, ANYWHERE)
{
	pair_open("");
	expose(&initiator, "back", buffer, POOL, HAUL_READ | HAUL_WRITE);
	applied(run(&target, OP(LOOKUP, .name = "back", .ticket_out = &target.ticket)));
	round_trip(&target, MIB);
	check(!is_all(buffer, MIB, 0));
}

TEST(an_engine_may_be_its_own_peer, STREAM)
{
	target_open("");
	node_join(&target, target.address);
	round_trip(&target, 100 * KIB);
}

TEST(offsets_pass_four_gibibytes, STREAM)
{
	const size_t far = 4 * GIB + 5;
	uint8_t *sparse = map(far + KIB);

	pair_open("");
	initiator.ticket = expose(&target, "sparse", sparse, far + KIB, HAUL_WRITE);
	check_int(haul_ticket_length(&initiator.ticket), ==, far + KIB);
	fill(buffer, KIB, 1);
	applied(run(&initiator,
		    OP(WRITE, .flags = HAUL_VISIBLE, .offset = far, .buf = buffer, .len = KIB)));
	check(holds(sparse + far, KIB, 1) && is_all(sparse, KIB, 0));
}

static void check_vector(struct haul_segment *segments, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		fill(segments[i].buf, segments[i].len, i);
	applied(run(&initiator,
		    OP(WRITE, .flags = HAUL_VISIBLE, .segments = segments, .count = count)));
	for (uint32_t i = 0; i < count; i++) {
		check(holds(pool + segments[i].offset, segments[i].len, i));
		memset(segments[i].buf, 0, segments[i].len);
	}
	applied(run(&initiator, OP(READ, .segments = segments, .count = count)));
	for (uint32_t i = 0; i < count; i++)
		check(holds(segments[i].buf, segments[i].len, i));
	check(is_quiet(initiator.queue));
}

TEST(a_vector_mixes_sizes_and_kinds_of_memory, ANYWHERE)
{
	uint8_t on_stack[100];

	pair_open("");
	struct haul_segment segments[] = {
		{ MIB, buffer, 600 * KIB },        { 0, on_stack, sizeof(on_stack) },
		{ 200, buffer + MIB, 0 },          { 300, map(100 * KIB), 100 * KIB },
		{ POOL - 1, buffer + MIB + 1, 1 }, { POOL, buffer, 0 },
	};
	check_vector(segments, COUNT(segments));
}

TEST(a_vector_gathers_into_one_range, ANYWHERE)
{
	struct haul_segment segments[100];

	pair_open("");
	for (size_t i = 0; i < COUNT(segments); i++)
		segments[i] = (struct haul_segment){ i * 1000, buffer + (99 - i) * 2000, 1000 };
	check_vector(segments, COUNT(segments));
}

TEST(a_vector_may_have_the_most_segments_and_no_more, NATIVE)
{
	static struct haul_segment segments[HAUL_SEGMENTS_MAX + 1];

	pair_open("");
	for (size_t i = 0; i < COUNT(segments); i++)
		segments[i] = (struct haul_segment){ i * 16, buffer + i * 24, 9 };
	check_vector(segments, HAUL_SEGMENTS_MAX);
	not_applied(run(&initiator, OP(READ, .segments = segments, .count = COUNT(segments))),
		    -EINVAL);
}

TEST(submit_copies_ops_tickets_names_and_segments, ANYWHERE)
{
	struct haul_ticket ticket, found;
	char name[] = "pool";

	target_open("");
	haul_share_ticket(pool_share, &ticket);
	node_open(&initiator, INITIATOR, "");
	buffer = allocate(&initiator, KIB);
	fill(buffer, KIB, 1);
	ok(haul_connect(initiator.engine, target.address, &initiator.peer));

	struct haul_segment segments[] = { { 0, buffer, 512 }, { 512, buffer + 512, 512 } };
	struct haul_op ops[] = {
		OP(WRITE, .flags = HAUL_VISIBLE, .ticket = &ticket, .segments = segments,
		   .count = 2),
		OP(LOOKUP, .name = name, .ticket_out = &found),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	explicit_bzero(ops, sizeof(ops));
	explicit_bzero(segments, sizeof(segments));
	explicit_bzero(&ticket, sizeof(ticket));
	explicit_bzero(name, sizeof(name));
	collect_applied(&initiator, COUNT(ops));
	check(holds(pool, KIB, 1));
	check_int(haul_ticket_length(&found), ==, POOL);
}

TEST(empty_ops_alone_and_last_in_a_batch, ANYWHERE)
{
	pair_open("");
	struct haul_op empty[] = {
		OP(WRITE, .buf = NULL),
		OP(READ, .buf = NULL),
		OP(WRITE, .flags = HAUL_VISIBLE, .offset = POOL, .buf = buffer),
	};
	for (size_t i = 0; i < COUNT(empty); i++) {
		struct haul_op batch[] = { OP(WRITE, .buf = buffer, .len = 64), empty[i] };

		applied(run(&initiator, empty[i]));
		submit_batch(&initiator, batch, COUNT(batch));
		collect_applied(&initiator, COUNT(batch));
	}
	check(is_quiet(initiator.queue));
}

TEST(a_signal_every_n_completes_every_batch_size, ANYWHERE)
{
	enum {
		N = 8
	};
	static const unsigned counts[] = { 1, N - 1, N, N + 1, 4 * N + 1 };
	struct haul_op ops[4 * N + 1];

	pair_open(text("signal_interval=%d", N));
	for (size_t round = 0; round < COUNT(counts); round++) {
		fill(buffer, counts[round] * 64, round);
		for (unsigned i = 0; i < counts[round]; i++)
			ops[i] = OP(WRITE, .offset = i * 64, .buf = buffer + i * 64, .len = 64);
		submit_batch(&initiator, ops, counts[round]);
		collect_applied(&initiator, counts[round]);
		check(is_quiet(initiator.queue));
		check(holds(pool, counts[round] * 64, round));
	}
}

TEST(a_small_op_does_not_wait_behind_a_large_one, NATIVE)
{
	enum {
		REPEATS = 256
	};
	struct haul_segment segments[REPEATS];

	pair_open("");
	round_trip(&initiator, 64);
	for (size_t i = 0; i < REPEATS; i++)
		segments[i] = (struct haul_segment){ 0, buffer, MIB };
	struct haul_op ops[] = {
		OP(WRITE, .segments = segments, .count = REPEATS),
		OP(READ, .offset = MIB, .buf = buffer + MIB, .len = 64),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	applied(next_of(&initiator, HAUL_OP_READ));
	applied(next_of(&initiator, HAUL_OP_WRITE));
}
