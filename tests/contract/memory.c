/* The arena, regions, and memory that is neither. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "harness.h"

static bool is_in_arena(struct node *node, const void *block, size_t size)
{
	struct haul_chunk_info chunk;

	for (unsigned i = 0; !haul_chunk_describe(node->engine, i, &chunk, sizeof(chunk)); i++)
		if ((uintptr_t)block >= (uintptr_t)chunk.base &&
		    (uintptr_t)block + size <= (uintptr_t)chunk.base + chunk.length)
			return true;
	return false;
}

TEST(blocks_are_aligned_as_asked_and_lie_in_chunks, TCP | THREADS)
{
	struct haul_chunk_info first, again;

	node_open(&initiator, INITIATOR, "");
	allocate(&initiator, 1);
	ok(haul_chunk_describe(initiator.engine, 0, &first, sizeof(first)));
	for (size_t alignment = 8; alignment <= 4 * MIB; alignment *= 2) {
		void *block = haul_alloc_aligned(initiator.engine, alignment, 5000);

		check(block && (uintptr_t)block % alignment == 0);
		check(is_in_arena(&initiator, block, 5000));
	}
	ok(haul_chunk_describe(initiator.engine, 0, &again, sizeof(again)));
	check(first.base == again.base && first.length == again.length);
	refused(haul_chunk_describe(initiator.engine, 1000, &again, sizeof(again)), -ENOENT);
}

TEST(bad_allocations_and_frees_are_refused, TCP | THREADS)
{
	int on_stack;

	node_open(&initiator, INITIATOR, "arena_limit=16M");
	check(!haul_alloc_aligned(initiator.engine, 24, 8) && errno == EINVAL);
	check(!haul_alloc(initiator.engine, SIZE_MAX) && errno == ENOMEM);
	check(!haul_alloc(initiator.engine, 17 * MIB) && errno == ENOMEM);
	check_text(haul_last_error(), "arena_limit");
	refused(haul_reserve(initiator.engine, 17 * MIB), -ENOMEM);
	refused(haul_free(initiator.engine, &on_stack), -EINVAL);
	ok(haul_free(initiator.engine, NULL));
	ok(haul_free(initiator.engine, allocate(&initiator, MIB)));
	check_int(counters(&initiator).arena_mapped, <=, 16 * MIB);
}

TEST(what_is_reserved_needs_no_more_mapping, ANYWHERE)
{
	node_open(&initiator, INITIATOR, "");
	ok(haul_reserve(initiator.engine, 16 * MIB));
	const struct haul_counters before = counters(&initiator);
	check_int(before.arena_mapped, >=, 16 * MIB);
	for (unsigned i = 0; i < 16; i++)
		check(haul_alloc(initiator.engine, MIB));

	const struct haul_counters after = counters(&initiator);
	check_int(after.arena_mapped, ==, before.arena_mapped);
	check_int(after.registrations, ==, before.registrations);
	check_int(after.arena_used, >=, before.arena_used + 16 * MIB);
}

TEST(an_exposed_block_cannot_be_freed, ANYWHERE)
{
	struct haul_share *inner;

	target_open("");
	ok(haul_expose(target.engine, "inner", pool + MIB, 8, HAUL_READ, &inner));
	ok(haul_unexpose(pool_share));
	refused(haul_free(target.engine, pool), -EBUSY);
	ok(haul_free(target.engine, allocate(&target, KIB)));
	ok(haul_unexpose(inner));
	ok(haul_free(target.engine, pool));
}

TEST(free_gives_buffers_back_with_any_result, ANYWHERE)
{
	enum {
		SIZE = 256 * KIB
	};

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	round_trip(&initiator, 8);
	const uint64_t before = counters(&initiator).arena_used;
	const struct haul_segment segments[] = { { 0, allocate(&initiator, SIZE), SIZE },
						 { SIZE, allocate(&initiator, SIZE), SIZE } };
	struct haul_op ops[] = {
		OP(WRITE, .flags = HAUL_FREE, .buf = allocate(&initiator, SIZE), .len = SIZE),
		OP(WRITE, .flags = HAUL_FREE, .segments = segments, .count = COUNT(segments)),
		OP(SEND, .flags = HAUL_FREE, .method = METHOD_SINK,
		   .buf = allocate(&initiator, SIZE), .len = SIZE),
	};
	check_int(counters(&initiator).arena_used, >=, before + 4 * SIZE);
	submit_batch(&initiator, ops, COUNT(ops));
	collect_applied(&initiator, COUNT(ops));
	not_applied(run(&initiator, OP(WRITE, .flags = HAUL_FREE, .offset = POOL,
				       .buf = allocate(&initiator, SIZE), .len = SIZE)),
		    -ERANGE);
	check_int(counters(&initiator).arena_used, <, before + SIZE);
	not_applied(run(&initiator, OP(WRITE, .flags = HAUL_FREE, .buf = map(KIB), .len = 8)),
		    -EINVAL);
}

TEST(a_region_is_busy_while_shared_or_in_an_op, ANYWHERE)
{
	struct haul_region *region, *other = NULL;
	struct haul_share *share;
	uint8_t *memory = map(2 * MIB);

	pair_open("");
	ok(haul_register(initiator.engine, memory, MIB, &region));
	check(haul_register(initiator.engine, memory + MIB - 1, 2, &other) < 0 && !other);
	check(haul_register(initiator.engine, buffer, KIB, &other) < 0 && !other);
	refused(haul_register(initiator.engine, NULL, KIB, &other), -EINVAL);

	ok(haul_expose(initiator.engine, "part", memory + KIB, KIB, HAUL_READ, &share));
	refused(haul_deregister(region), -EBUSY);
	ok(haul_unexpose(share));

	submit(&initiator, OP(READ, .buf = memory, .len = 64 * KIB));
	refused(haul_deregister(region), -EBUSY);
	applied(next(&initiator));

	/* This one runs off the region's end. */
	fill(pool, 64 * KIB, 1);
	applied(run(&initiator, OP(READ, .buf = memory + MIB - KIB, .len = 64 * KIB)));
	check(holds(memory + MIB - KIB, 64 * KIB, 1));
	ok(haul_deregister(region));
}

/* More regions than a queue keeps track of by itself, with two ops in each. */
TEST(each_of_many_regions_is_busy_exactly_until_its_last_op_is_reaped, ANYWHERE)
{
	enum {
		REGIONS = 12,
		OPS = 2 * REGIONS
	};
	struct haul_region *regions[REGIONS];
	struct haul_op ops[OPS];
	unsigned reaped[REGIONS] = { 0 };
	uint8_t *memory = map(REGIONS * 4 * KIB);

	pair_open("");
	for (size_t i = 0; i < REGIONS; i++) {
		ok(haul_register(initiator.engine, memory + i * 4 * KIB, 4 * KIB, &regions[i]));
		ops[i] = ops[REGIONS + i] = OP(WRITE, .buf = memory + i * 4 * KIB, .len = KIB);
	}
	submit_batch(&initiator, ops, OPS);
	for (size_t i = 0; i < OPS; i++) {
		const unsigned region = TAG_OF(applied(next(&initiator))) % REGIONS;

		if (++reaped[region] == 2)
			ok(haul_deregister(regions[region]));
		else
			refused(haul_deregister(regions[region]), -EBUSY);
	}
}

TEST(a_region_over_an_exposure_in_use_is_busy_too, ANYWHERE)
{
	struct haul_region *region;
	uint8_t *memory = map(MIB);

	pair_open("");
	expose(&initiator, "plain", memory, MIB, HAUL_READ);
	submit(&initiator, OP(WRITE, .buf = memory, .len = 64));
	ok(haul_register(initiator.engine, memory, MIB, &region));
	submit(&initiator, OP(WRITE, .buf = memory, .len = 64));
	refused(haul_deregister(region), -EBUSY);
	applied(next(&initiator));
	applied(next(&initiator));
	ok(haul_deregister(region));
}

TEST(many_ranges_become_regions_in_one_call, ANYWHERE)
{
	enum {
		RANGES = 64,
		SIZE = 8 * KIB
	};
	uint8_t *memory = map(RANGES * SIZE);
	struct haul_range ranges[RANGES];
	struct haul_region *regions[RANGES];
	struct haul_segment segments[RANGES];

	pair_open("op_registration=no");
	for (size_t i = 0; i < RANGES; i++) {
		const size_t at = i * 37 % RANGES * SIZE;

		ranges[i] = (struct haul_range){ memory + at, SIZE };
		segments[i] = (struct haul_segment){ at, memory + at, SIZE };
	}
	ok(haul_register_many(initiator.engine, ranges, RANGES, regions));
	fill(pool, RANGES * SIZE, 1);
	applied(run(&initiator, OP(READ, .segments = segments, .count = RANGES)));
	check(holds(memory, RANGES * SIZE, 1));
	for (size_t i = 0; i < RANGES; i++) {
		check(haul_region_base(regions[i]) == ranges[i].base);
		ok(haul_deregister(regions[i]));
	}
}

TEST(one_bad_range_among_many_is_named_and_none_is_registered, ANYWHERE)
{
	uint8_t *memory = map(3 * MIB);
	struct haul_region *regions[3] = { NULL };

	node_open(&initiator, INITIATOR, "");
	check(!mprotect(memory + 2 * MIB, MIB, PROT_NONE));
	const struct {
		struct haul_range range;
		int error;
		const char *words;
	} cases[] = {
		{ { memory + MIB, 0 }, -EINVAL, "length is 0" },
		{ { NULL, 1 }, -EINVAL, "not a range" },
		{ { memory + MIB, SIZE_MAX }, -EINVAL, "not a range" },
		{ { memory + MIB, MIB + 1 }, -EFAULT, "not readable" },
		{ { memory + KIB - 1, 1 }, -EEXIST, "overlap the region" },
		{ { allocate(&initiator, 1), 1 }, -EEXIST, "overlap the arena" },
	};
	struct haul_range ranges[] = { { memory, KIB }, { NULL, 0 }, { memory + KIB, KIB } };
	const uint64_t before = counters(&initiator).registrations;

	for (size_t i = 0; i < COUNT(cases); i++) {
		ranges[1] = cases[i].range;
		refused(haul_register_many(initiator.engine, ranges, 3, regions), cases[i].error);
		check_text(haul_last_error(), "ranges[1]: ");
		check_text(haul_last_error(), cases[i].words);
		check(is_all(regions, sizeof(regions), 0));
	}
	check_int(counters(&initiator).registrations, ==, before);
	refused(haul_register_many(NULL, ranges, 1, regions), -EINVAL);
	refused(haul_register_many(initiator.engine, NULL, 1, regions), -EINVAL);
	refused(haul_register_many(initiator.engine, ranges, 1, NULL), -EINVAL);
	ok(haul_register_many(initiator.engine, NULL, 0, NULL));
	ranges[1] = (struct haul_range){ memory + MIB, KIB };
	ok(haul_register_many(initiator.engine, ranges, 3, regions));
}

TEST(registration_for_one_op_is_counted, VERBS)
{
	pair_open("");
	uint8_t *memory = map(MIB);
	applied(run(&initiator, OP(WRITE, .buf = memory, .len = EAGER_MAX)));
	applied(run(&initiator, OP(READ, .buf = memory, .len = EAGER_MAX)));
	check_int(counters(&initiator).op_registrations, ==, 0);
	applied(run(&initiator, OP(WRITE, .buf = memory, .len = MIB)));
	check_int(counters(&initiator).op_registrations, >, 0);
}

TEST(registration_for_one_op_can_be_forbidden, VERBS)
{
	pair_open("op_registration=no");
	uint8_t *memory = map(MIB);
	applied(run(&initiator, OP(WRITE, .buf = memory, .len = 4 * KIB)));
	check_text(
		not_applied(run(&initiator, OP(WRITE, .buf = memory, .len = 4 * KIB + 1)), -EPERM)
			.reason,
		"op_registration");
	not_applied(run(&initiator, OP(GRANT, .buf = memory, .len = MIB, .rights = HAUL_READ,
				       .ticket_out = &target.ticket)),
		    -EPERM);
	round_trip(&initiator, MIB);
}

static void use_as_local_buffer(uint8_t *memory, uint64_t seed)
{
	fill(memory, MIB, seed);
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = memory, .len = MIB)));
	check(holds(pool, MIB, seed));
	fill(pool, MIB, seed + 1);
	applied(run(&initiator, OP(READ, .buf = memory, .len = MIB)));
	check(holds(memory, MIB, seed + 1));
}

TEST(exposed_memory_needs_no_registration_for_an_op, ANYWHERE)
{
	struct haul_share *plain, *mappable;

	pair_open("op_registration=no");
	ok(haul_expose(initiator.engine, "plain", map(MIB), MIB, HAUL_READ, &plain));
	ok(haul_expose_mappable(initiator.engine, "mappable", MIB, HAUL_READ, &mappable));
	use_as_local_buffer(haul_share_base(plain), 1);
	use_as_local_buffer(haul_share_base(mappable), 3);
	check_int(counters(&initiator).op_registrations, ==, 0);
}

TEST(a_grant_of_exposed_memory_needs_no_registration_and_outlasts_the_exposure, WINDOWS)
{
	struct haul_share *share;
	uint8_t *memory = map(MIB);

	pair_open("op_registration=no");
	ok(haul_expose(initiator.engine, "plain", memory, MIB, HAUL_READ, &share));
	applied(run(&initiator,
		    OP(GRANT, .buf = memory + KIB, .len = 64 * KIB,
		       .rights = HAUL_READ | HAUL_WRITE, .ticket_out = &target.ticket)));
	ok(haul_unexpose(share));
	round_trip(&target, 64 * KIB);
	applied(run(&initiator, OP(REVOKE, .ticket = &target.ticket)));
	check_int(counters(&initiator).op_registrations, ==, 0);
}

TEST(an_unexpose_shuts_out_peers_but_not_an_earlier_op, LINKS)
{
	struct haul_share *share;
	uint8_t *memory = map(MIB);

	pair_open_via("op_registration=no " SLOW_TIMERS, link_route);
	ok(haul_expose(initiator.engine, "plain", memory, MIB, HAUL_WRITE, &share));
	haul_share_ticket(share, &target.ticket);
	round_trip(&initiator, 8);
	fill(pool, MIB, 1);
	link_hold();
	submit(&initiator, OP(READ, .buf = memory, .len = MIB, .timeout_ms = HAUL_FOREVER));
	ok(haul_unexpose(share));
	link_drain();
	applied(next(&initiator));
	failed(run(&target, OP(WRITE, .buf = pool + MIB, .len = 8)), -ESTALE);
	check(holds(memory, MIB, 1));
}

TEST(an_op_after_an_unexpose_uses_the_new_pages_though_an_earlier_one_is_unreaped, ANYWHERE)
{
	struct haul_share *share;
	uint8_t *memory = map(MIB);

	pair_open("");
	ok(haul_expose(initiator.engine, "plain", memory, MIB, HAUL_READ, &share));
	fill(memory, MIB, 1);
	const uint64_t before = counters(&initiator).ops;
	submit(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = memory, .len = MIB));
	eventually(counters(&initiator).ops > before);
	ok(haul_unexpose(share));
	remap(memory, MIB);
	fill(memory, MIB, 2);
	submit(&initiator,
	       OP(WRITE, .flags = HAUL_VISIBLE, .offset = MIB, .buf = memory, .len = MIB));
	applied(next(&initiator));
	applied(next(&initiator));
	check(holds(pool, MIB, 1) && holds(pool + MIB, MIB, 2));
}

TEST(an_exposure_of_read_only_memory_is_a_source_that_needs_no_registration, ANYWHERE)
{
	uint8_t *memory = map(MIB);

	pair_open("op_registration=no");
	fill(memory, MIB, 1);
	check(!mprotect(memory, MIB, PROT_READ));
	expose(&initiator, "plain", memory, MIB, HAUL_READ);
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = memory, .len = MIB)));
	check(holds(pool, MIB, 1));
}

TEST(memory_that_was_read_only_when_exposed_may_become_a_destination, ANYWHERE)
{
	uint8_t *memory = map(MIB);

	pair_open("");
	check(!mprotect(memory, MIB, PROT_READ));
	expose(&initiator, "plain", memory, MIB, HAUL_READ);
	check(!mprotect(memory, MIB, PROT_READ | PROT_WRITE));
	use_as_local_buffer(memory, 1);
}

TEST(map_fill_transfer_and_unmap_at_one_address, ANYWHERE)
{
	enum {
		SIZE = 128 * KIB
	};
	uint8_t *const address = map(SIZE);

	pair_open("");
	for (unsigned i = 0; i < rounds(100, 10); i++) {
		remap(address, SIZE);
		fill(address, SIZE, i);
		applied(run(&initiator,
			    OP(WRITE, .flags = HAUL_VISIBLE, .buf = address, .len = SIZE)));
		check(holds(pool, SIZE, i));
		remap(address, SIZE);
		applied(run(&initiator, OP(READ, .buf = address, .len = SIZE)));
		check(holds(address, SIZE, i));
	}
}

TEST(allocate_44_megabytes_transfer_free_and_repeat, ANYWHERE)
{
	static const size_t sizes[] = { 44000000, 100, 3 * MIB + 1, 44000000, 70 * KIB, 20 * MIB };
	enum {
		EDGE = 32 * KIB
	};

	pair_open("op_registration=no");
	for (size_t i = 0; i < rounds(3, 1) * COUNT(sizes); i++) {
		const size_t size = sizes[i % COUNT(sizes)], edge = size < EDGE ? size : EDGE;
		uint8_t *block = haul_alloc(initiator.engine, size);

		check(block && is_in_arena(&initiator, block, size));
		for (size_t part = 0; part <= 4; part++) {
			uint8_t *at = block + (size - edge) * part / 4;

			fill(at, edge, i + part);
			applied(run(&initiator,
				    OP(WRITE, .flags = HAUL_VISIBLE, .buf = at, .len = edge)));
			check(holds(pool, edge, i + part));
		}
		if (i % 3 != 1)
			ok(haul_free(initiator.engine, block));
	}
}

static void *_Atomic exchanged[2][64];

static void allocate_and_exchange(unsigned index)
{
	struct node *const nodes[] = { &initiator, &target };
	uint32_t seed = index;

	for (unsigned i = 0; i < 2000; i++) {
		const unsigned side = draw(&seed, 2);
		const size_t size = (size_t)8 << draw(&seed, 13);
		void *own = haul_alloc(nodes[side]->engine, size), *plain = malloc(size);

		check(own && is_in_arena(nodes[side], own, size));
		check(!is_in_arena(&initiator, plain, 1) && !is_in_arena(&target, plain, 1));
		free(plain);
		ok(haul_free(nodes[side]->engine,
			     atomic_exchange(&exchanged[side][draw(&seed, 64)], own)));
	}
}

TEST(two_engines_sixteen_threads_and_frees_across_threads, NATIVE | THREADS)
{
	node_open(&initiator, INITIATOR, "");
	node_open(&target, TARGET, "");
	in_threads(16, allocate_and_exchange);
}

TEST(a_new_engine_inherits_nothing_from_an_old_one_s_arena, TCP | THREADS)
{
	for (unsigned round = 0; round < 20; round++) {
		node_open(&initiator, INITIATOR, "");
		for (size_t size = 8; size <= 64 * KIB; size *= 2) {
			void *block = allocate(&initiator, size);

			check(is_in_arena(&initiator, block, size));
			ok(haul_free(initiator.engine, block));
		}
		node_close(&initiator);
	}
}

/* Forks and execs, and returns how many descriptors the new program had. */
static int descriptors_after_exec(void)
{
	int status;
	const pid_t child = fork();

	if (!child) {
		execl("/bin/sh", "sh", "-c", "set -- /proc/self/fd/*; exit $#", NULL);
		_exit(0);
	}
	check(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status));
	return WEXITSTATUS(status);
}

TEST(fork_under_load_and_the_child_execs, ANYWHERE)
{
	enum {
		OPS = 8,
		SIZE = 64 * KIB
	};
	const int inherited = descriptors_after_exec();
	struct haul_op ops[2 * OPS];

	pair_open("");
	check_int(haul_queue_fd(initiator.queue), >=, 0);
	for (unsigned round = 0; round < rounds(8, 3); round++) {
		fill(buffer, OPS * SIZE, round);
		fill(pool + MIB, OPS * SIZE, round + 100);
		for (size_t i = 0, at = 0; i < OPS; i++, at += SIZE) {
			ops[i] = OP(WRITE, .flags = HAUL_VISIBLE, .offset = at, .buf = buffer + at,
				    .len = SIZE);
			ops[OPS + i] =
				OP(READ, .offset = MIB + at, .buf = buffer + MIB + at, .len = SIZE);
		}
		submit_batch(&initiator, ops, COUNT(ops));
		check_int(descriptors_after_exec(), ==, inherited);
		collect_applied(&initiator, COUNT(ops));
		check(holds(pool, OPS * SIZE, round) &&
		      holds(buffer + MIB, OPS * SIZE, round + 100));
	}
}
