/* No shortage of memory, descriptors or disk space crashes the host, and memory is given back. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "harness.h"

#define ALL_RIGHTS (HAUL_READ | HAUL_WRITE | HAUL_ATOMIC)

/* ---- Files ---- */

/* POOL bytes of a file that is half as long. The rest faults, as a hole does on a full disk. */
static uint8_t *map_short_file(void)
{
	const int fd = memfd_create("short", MFD_CLOEXEC);

	check(!ftruncate(fd, POOL / 2));
	uint8_t *bytes = mmap(NULL, POOL, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	check(bytes != MAP_FAILED && !close(fd));
	return bytes;
}

/* Payloads that are copied, that are sent from where they lie, and that take several slices. */
static const size_t lengths[] = { 8, 3000, 20 * KIB, POOL / 2 };

static void check_only_the_missing_half_fails(void)
{
	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		const size_t length = lengths[i / 2];
		const size_t offset = POOL / 2 - i % 2 * length / 2;
		struct haul_op ops[] = {
			OP(READ, .buf = buffer, .len = 8 * KIB),
			OP(READ, .offset = offset, .buf = buffer + MIB, .len = length),
			OP(WRITE, .offset = offset, .buf = buffer + MIB, .len = length),
			OP(READ, .buf = buffer + 8 * KIB, .len = 8 * KIB),
		};
		struct haul_result results[COUNT(ops)];

		submit_batch(&initiator, ops, COUNT(ops));
		collect(&initiator, results, COUNT(ops));
		applied(results[0]);
		failed(results[1], -EFAULT);
		in_doubt(results[2], -EFAULT);
		applied(results[3]);
		round_trip(&initiator, length);
	}
	failed(run(&initiator, OP(FAA, .offset = POOL / 2, .operand = 1)), -EFAULT);
	check_int(lanes_lost(&initiator), ==, 0);
}

static void grant_to_initiator(void *bytes, uint32_t rights)
{
	applied(run(&target, OP(GRANT, .buf = bytes, .len = POOL, .rights = rights,
				.ticket_out = &initiator.ticket)));
}

TEST(a_fault_in_an_exposed_file_fails_one_op, STREAM)
{
	uint8_t *file = map_short_file();

	pair_open("");
	initiator.ticket = expose(&target, "file", file, POOL, ALL_RIGHTS);
	check_only_the_missing_half_fails();
	grant_to_initiator(file, ALL_RIGHTS);
	check_only_the_missing_half_fails();
}

TEST(a_fault_in_a_granted_file_fails_one_op, STREAM)
{
	uint8_t *file = map_short_file();
	struct haul_region *region;

	pair_open("");
	grant_to_initiator(file, ALL_RIGHTS);
	check_only_the_missing_half_fails();
	ok(haul_register(target.engine, file, POOL, &region));
	grant_to_initiator(file, ALL_RIGHTS);
	check_only_the_missing_half_fails();
}

TEST(an_atomic_on_a_word_that_faults_fails, ANYWHERE)
{
	uint8_t *file = map_short_file(), *constant = map(POOL);

	pair_open("");
	grant_to_initiator(file, HAUL_ATOMIC);
	applied(run(&initiator, OP(FAA, .operand = 5)));
	check_int(applied(run(&initiator, OP(FAA, .operand = 1))).value, ==, 5);
	not_applied(run(&initiator, OP(FAA, .offset = POOL / 2, .operand = 1)), -EFAULT);
	check(!mprotect(constant, POOL, PROT_READ));
	grant_to_initiator(constant, HAUL_ATOMIC);
	not_applied(run(&initiator, OP(FAA, .operand = 1)), -EFAULT);
}

TEST(a_fault_in_a_registered_file_fails_the_op_whose_buffer_it_is, STREAM)
{
	uint8_t *file = map_short_file();
	struct haul_region *region;
	struct haul_share *mappable;

	pair_open("");
	ok(haul_register(initiator.engine, file, POOL, &region));
	ok(haul_expose_mappable(target.engine, "mappable", POOL, ALL_RIGHTS, &mappable));
	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		const size_t length = lengths[i / 2];

		haul_share_ticket(i % 2 ? mappable : pool_share, &initiator.ticket);
		failed(run(&initiator, OP(READ, .buf = file + POOL / 2, .len = length)), -EFAULT);
		failed(run(&initiator, OP(WRITE, .buf = file + POOL / 2, .len = length)), -EFAULT);
		fill(file, length, i);
		applied(run(&initiator, OP(WRITE, .buf = file, .len = length)));
		memset(file, 0, length);
		applied(run(&initiator, OP(READ, .buf = file, .len = length)));
		check(holds(file, length, i));
	}
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(haul_s_threads_block_all_signals_but_those_of_faults, TCP)
{
	unsigned count = 0;
	glob_t threads;

	node_open(&target, TARGET, "");
	check(!glob("/proc/self/task/*/status", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		const int fd = open(threads.gl_pathv[i], O_RDONLY | O_CLOEXEC);
		char status[4096] = "";

		check(read(fd, status, sizeof(status) - 1) > 0 && !close(fd));
		if (!strstr(status, "Name:\thaul-"))
			continue;
		const uint64_t blocked = strtoull(strstr(status, "SigBlk:") + 7, NULL, 16) << 1;

		check(blocked & 1 << SIGTERM && blocked & 1 << SIGPIPE);
		check(!(blocked & (1 << SIGSEGV | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGILL |
				   1 << SIGTRAP | 1U << SIGSYS)));
		count++;
	}
	globfree(&threads);
	check_int(count, >=, 3);
}

/* ---- Limits ---- */

/* Sets a soft limit, and returns what it was. */
static rlim_t limit(int resource, rlim_t most)
{
	struct rlimit before;

	check(!getrlimit(resource, &before));
	check(!setrlimit(resource, &(struct rlimit){ most, before.rlim_max }));
	return before.rlim_cur;
}

TEST(bad_memory_is_refused_even_with_no_descriptor_left, TCP)
{
	uint8_t *constant = map(KIB), *closed = map(KIB);
	struct haul_region *region;
	struct haul_share *share;

	node_open(&target, TARGET, "");
	check(!mprotect(constant, KIB, PROT_READ) && !mprotect(closed, KIB, PROT_NONE));
	const rlim_t before = limit(RLIMIT_NOFILE, 0);
	const int exposed = haul_expose(target.engine, "x", constant, KIB, HAUL_WRITE, &share);
	const int registered = haul_register(target.engine, closed, KIB, &region);

	limit(RLIMIT_NOFILE, before);
	check(exposed == -EFAULT || exposed == -EMFILE);
	check(registered == -EFAULT || registered == -EMFILE);
}

/* A sanitizer cannot do without address space. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

TEST(a_first_long_message_with_no_address_space_left_has_a_result, NATIVE)
{
	struct haul_result got;

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	round_trip(&initiator, 8);
	const rlim_t before = limit(RLIMIT_AS, 0);
	const struct haul_result sent =
		run(&initiator, OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = 160 * KIB));

	limit(RLIMIT_AS, before);
	check(!sent.status || sent.status == -ENOMEM);
	if (reap_within(target.queue, &got, sent.status ? 0 : PATIENCE_MS))
		ok(haul_release(got.message));
	applied(run(&initiator, OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = 160 * KIB)));
	ok(haul_release(next(&target).message));
}

static void use_the_arena_with_no_address_space(unsigned index)
{
	const rlim_t before = limit(RLIMIT_AS, 0);
	const void *block = haul_alloc(target.engine, 64);
	const int error = errno;
	const int freed = haul_free(target.engine, buffer);

	(void)index;
	limit(RLIMIT_AS, before);
	check(!block && error == ENOMEM);
	check_int(freed, ==, 0);
}

TEST(a_new_thread_with_no_address_space_can_free_but_not_allocate, TCP)
{
	node_open(&target, TARGET, "arena_limit=2M");
	buffer = allocate(&target, 100 * KIB);
	in_threads(1, use_the_arena_with_no_address_space);
	allocate(&target, 2 * MIB);
}

#endif

/* ---- Giving memory back ---- */

TEST(messages_of_rising_length_leave_only_the_longest_one_s_memory, NATIVE)
{
	const size_t longest = 16 * MIB;

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	uint8_t *bytes = allocate(&initiator, longest);
	const uint64_t idle_use = counters(&target).arena_used;

	for (size_t length = 2 * MIB; length <= longest; length += 2 * MIB) {
		applied(run(&initiator,
			    OP(SEND, .method = METHOD_SINK, .buf = bytes, .len = length)));
		ok(haul_release(next(&target).message));
		eventually(counters(&target).arena_used == idle_use);
	}
	check_int(counters(&target).arena_mapped, <=, 2 * longest);
}

TEST(an_op_uses_the_new_memory_where_a_chunk_used_to_be, ANYWHERE)
{
	pair_open("arena_limit=12M");
	uint8_t *block = allocate(&initiator, 6 * MIB);

	applied(run(&initiator, OP(WRITE, .buf = block, .len = 64 * KIB)));
	ok(haul_free(initiator.engine, block));
	check(!haul_alloc(initiator.engine, 11 * MIB));
	check_int(counters(&initiator).arena_mapped, ==, POOL);
	check(mmap(block, MIB, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == block);
	fill(block, 64 * KIB, 1);
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = block, .len = 64 * KIB)));
	check(holds(pool, 64 * KIB, 1));
	not_applied(run(&initiator, OP(WRITE, .flags = HAUL_FREE, .buf = block, .len = 8)),
		    -EINVAL);
}
