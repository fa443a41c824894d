/* The arena: every block has a key, and little more is pinned than is used. */
#include <pthread.h>
#include <unistd.h>

#include "fixture.h"

#define THREADS 16
#define POOL 64

static void require_key(struct memory *owner, const void *block, size_t size)
{
	struct haul_region *region;

	succeeds(region_get(owner, block, size, 0, &region));
	require(region && region->kind == REGION_CHUNK);
	require(!memory_device(owner, 0) || request_on(&region->registered, 0)->rights == 0);
}

static size_t next_size(unsigned *seed, unsigned bits)
{
	const size_t most = (size_t)1 << (unsigned)rand_r(seed) % bits;

	return most + (size_t)rand_r(seed) % most;
}

START_TEST(mixed_blocks_have_keys_and_never_overlap)
{
	struct {
		uint8_t *at;
		size_t size;
	} blocks[POOL] = { 0 };
	unsigned seed = 1;

	memory = open_memory("");
	fake_add(0);
	for (unsigned round = 0; round < 20000; round++) {
		const size_t i = (size_t)rand_r(&seed) % POOL;
		const size_t size = round % 500 ? next_size(&seed, 22) : 44000000;

		succeeds(arena_free(memory, blocks[i].at));
		blocks[i].size = 0;
		uint8_t *at = allocate(size);

		require((uintptr_t)at % CACHE_LINE == 0);
		require_key(memory, at, size);
		for (size_t j = 0; j < POOL; j++)
			require(!blocks[j].size || at + size <= blocks[j].at ||
				blocks[j].at + blocks[j].size <= at);
		blocks[i].at = at;
		blocks[i].size = size;
	}
	for (size_t i = 0; i < POOL; i++)
		succeeds(arena_free(memory, blocks[i].at));
	ck_assert_uint_eq(counters_now().arena_used, 0);
	ck_assert_uint_le(counters_now().arena_mapped, 256 * MIB);
}
END_TEST

START_TEST(alignment_is_honoured)
{
	void *block;

	memory = open_memory("");
	for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 2) {
		for (size_t size = 0; size < 4 * MIB; size = size * 20 + 100) {
			succeeds(arena_alloc(memory, alignment, size, &block));
			require((uintptr_t)block % alignment == 0);
			require_key(memory, block, size);
		}
	}
	fails(arena_alloc(memory, 48, 1, &block), -EINVAL, "power of two");
	fails(arena_alloc(memory, 0, SIZE_MAX, &block), -ENOMEM, "address space");
}
END_TEST

START_TEST(small_uses_fit_a_small_memlock)
{
	void *block;

	memory = open_memory("");
	struct fake_device *fake = fake_add(0);

	fake->memlock = 8 * MIB;
	allocate(100);
	allocate(MIB);
	ck_assert_uint_eq(fake->locked, 2 * MIB);
	allocate(4 * MIB);
	ck_assert_uint_eq(fake->locked, 6 * MIB);
	fails(arena_alloc(memory, 0, 3 * MIB, &block), -ENOMEM, "RLIMIT_MEMLOCK");
	fake->memlock = 7 * MIB;
	allocate(MIB);
	ck_assert_uint_eq(counters_now().arena_mapped, 7 * MIB);
}
END_TEST

START_TEST(a_huge_block_pins_little_more_than_its_size)
{
	memory = open_memory("");
	const struct fake_device *fake = fake_add(0);

	for (int round = 0; round < 3; round++) {
		void *block = allocate(GIB + 1);

		require_key(memory, block, GIB + 1);
		ck_assert_uint_le(fake->locked, GIB + 2 * MIB);
		succeeds(arena_free(memory, block));
	}
}
END_TEST

START_TEST(chunks_respect_the_largest_registration)
{
	memory = open_memory("chunk_size=1G");
	fake_add(0)->device.max_registration = 16 * MIB;
	for (int i = 0; i < 20; i++)
		require_key(memory, allocate(9 * MIB), 9 * MIB);
	require_key(memory, allocate(16 * MIB), 16 * MIB);
	require(region_of(allocate(16 * MIB + 1), 16 * MIB + 1)->registered.parts);
	succeeds(arena_reserve(memory, 400 * MIB));
}
END_TEST

START_TEST(the_limit_holds_and_freed_memory_serves_any_size)
{
	void *blocks[2 * MIB / (4 * KIB) + 1];
	size_t count = 0;

	memory = open_memory("arena_limit=2M");
	while (count < COUNT_OF(blocks) && !arena_alloc(memory, 0, 4 * KIB, &blocks[count]))
		count++;
	require(strstr(error_text(), "arena_limit"));
	ck_assert_uint_eq(count, COUNT_OF(blocks) - 1);
	ck_assert_uint_eq(counters_now().arena_used, 2 * MIB);
	while (count)
		succeeds(arena_free(memory, blocks[--count]));
	allocate(2 * MIB);
	ck_assert_uint_eq(counters_now().arena_mapped, 2 * MIB);
	fails(arena_reserve(memory, MIB), -ENOMEM, "arena_limit");
}
END_TEST

START_TEST(reserved_memory_needs_no_more_registrations)
{
	static const size_t sizes[] = { 64, 4097, 16 * KIB, 20 * KIB, 100000, MIB, 32 * MIB };

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		if (memory)
			close_memory();
		memory = open_memory("");
		fake_add(0);
		succeeds(arena_reserve(memory, 32 * MIB));
		succeeds(arena_reserve(memory, 32 * MIB));
		for (size_t n = 0; n < 32 * MIB / sizes[i]; n++)
			allocate(sizes[i]);
		ck_assert_msg(counters_now().registrations == 1, "blocks of %zu", sizes[i]);
	}
}
END_TEST

START_TEST(chunks_are_listed_in_order)
{
	struct haul_chunk_info info;

	memory = open_memory("huge_pages=no numa_node=0");
	ck_assert_int_eq(arena_chunk(memory, 0, &info), -ENOENT);
	void *first = allocate(2 * MIB);
	void *second = allocate(10 * MIB);

	succeeds(arena_chunk(memory, 0, &info));
	require(info.base == first && info.length == 2 * MIB);
	succeeds(arena_chunk(memory, 1, &info));
	require(info.base == second && info.length == 10 * MIB);
	ck_assert_int_eq(arena_chunk(memory, 2, &info), -ENOENT);
}
END_TEST

START_TEST(chunks_that_stay_empty_are_given_back)
{
	void *blocks[400];

	memory = open_memory("chunk_size=4M");
	const struct fake_device *fake = fake_add(0);

	for (size_t i = 0; i < COUNT_OF(blocks); i++)
		blocks[i] = allocate(i % 100 ? 100 * KIB : 10 * MIB);
	for (size_t i = 0; i < COUNT_OF(blocks); i++)
		succeeds(arena_free(memory, blocks[i]));
	while (counters_now().arena_mapped > 4 * MIB)
		usleep(1000);
	ck_assert_uint_le(fake->locked, 4 * MIB);
	require_key(memory, allocate(10 * MIB), 10 * MIB);
}
END_TEST

/* The last blocks to be freed lie in every chunk, and the thread then does nothing more. */
START_TEST(no_thread_s_cache_keeps_the_chunks_of_an_emptied_arena)
{
	static void *blocks[64 * KIB];
	const size_t stride = 4099; /* odd, so it visits each block once */

	memory = open_memory("chunk_size=4M");
	for (size_t i = 0; i < COUNT_OF(blocks); i++)
		blocks[i] = allocate(KIB);
	for (size_t i = 0; i < COUNT_OF(blocks); i++)
		succeeds(arena_free(memory, blocks[i * stride % COUNT_OF(blocks)]));
	while (counters_now().arena_mapped > 4 * MIB)
		usleep(1000);
}
END_TEST

START_TEST(empty_chunks_make_way_unless_they_were_listed_or_reserved)
{
	struct haul_chunk_info listed;
	struct haul_chunk_info again;

	memory = open_memory("chunk_size=2M arena_limit=40M");
	succeeds(arena_reserve(memory, 3 * MIB));
	succeeds(arena_free(memory, allocate(6 * MIB)));
	ck_assert_uint_eq(counters_now().arena_mapped, 10 * MIB);
	void *block = allocate(8 * MIB);

	succeeds(arena_chunk(memory, 1, &listed));
	succeeds(arena_free(memory, block));
	for (size_t size = 10 * MIB; size <= 28 * MIB; size += 2 * MIB)
		succeeds(arena_free(memory, allocate(size)));
	succeeds(arena_chunk(memory, 1, &again));
	require(listed.base == block && again.base == block && again.length == 8 * MIB);
}
END_TEST

START_TEST(only_live_blocks_can_be_freed)
{
	char local;

	memory = open_memory("");
	succeeds(arena_free(memory, NULL));
	fails(arena_free(memory, &local), -EINVAL, "not from");
	for (size_t size = 256; size <= 4 * MIB; size *= 128) {
		char *block = allocate(size);

		fails(arena_free(memory, block + 1), -EINVAL, "not the start");
		fails(arena_free(memory, block + 128), -EINVAL, "not the start");
		succeeds(arena_free(memory, block));
		fails(arena_free(memory, block), -EINVAL, "already free");
	}
}
END_TEST

static struct memory *engines[2];
static void *_Atomic pools[2][POOL];

static void *trade_blocks(void *arg)
{
	unsigned seed = (unsigned)(uintptr_t)arg;

	for (int round = 0; round < 3000; round++) {
		const size_t which = (size_t)rand_r(&seed) % 2;
		const size_t size = next_size(&seed, 21);
		void *volatile plain = malloc(size);
		void *block;

		succeeds(arena_alloc(engines[which], 0, size, &block));
		require_key(engines[which], block, size);
		require(arena_free(engines[!which], block) == -EINVAL);
		require(arena_free(engines[which], plain) == -EINVAL);
		free(plain);
		block = atomic_exchange(&pools[which][rand_r(&seed) % POOL], block);
		succeeds(arena_free(engines[which], block));
	}
	return NULL;
}

START_TEST(threads_and_engines_keep_their_blocks_apart)
{
	pthread_t threads[THREADS];

	engines[0] = memory = open_memory("");
	engines[1] = open_memory("");
	fake_add(0);
	for (uintptr_t i = 0; i < THREADS; i++)
		succeeds(pthread_create(&threads[i], NULL, trade_blocks, (void *)i));
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (size_t i = 0; i < POOL; i++)
		succeeds(arena_free(memory, pools[0][i]));
	ck_assert_uint_eq(counters_now().arena_used, 0);
	memory_close(engines[1]);
}
END_TEST

static void *use_and_exit(void *done)
{
	succeeds(arena_free(memory, allocate(4 * KIB)));
	sem_post(done);
	return NULL;
}

START_TEST(an_exiting_thread_gives_back_its_cache)
{
	pthread_t thread;
	sem_t done;

	memory = open_memory("arena_limit=2M");
	sem_init(&done, 0, 0);
	succeeds(pthread_create(&thread, NULL, use_and_exit, &done));
	pthread_join(thread, NULL);
	allocate(2 * MIB);
}
END_TEST

START_TEST(threads_may_exit_while_their_engine_closes)
{
	pthread_t thread;
	sem_t done;

	sem_init(&done, 0, 0);
	memory = open_memory("");
	for (int round = 0; round < 200; round++) {
		require_key(memory, allocate(4 * KIB), 4 * KIB);
		succeeds(pthread_create(&thread, NULL, use_and_exit, &done));
		sem_wait(&done);
		close_memory();
		memory = open_memory("");
		pthread_join(thread, NULL);
	}
}
END_TEST

void arena_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, close_memory);
	tcase_add_test(tests, mixed_blocks_have_keys_and_never_overlap);
	tcase_add_test(tests, alignment_is_honoured);
	tcase_add_test(tests, small_uses_fit_a_small_memlock);
	tcase_add_test(tests, a_huge_block_pins_little_more_than_its_size);
	tcase_add_test(tests, chunks_respect_the_largest_registration);
	tcase_add_test(tests, the_limit_holds_and_freed_memory_serves_any_size);
	tcase_add_test(tests, reserved_memory_needs_no_more_registrations);
	tcase_add_test(tests, chunks_are_listed_in_order);
	tcase_add_test(tests, only_live_blocks_can_be_freed);
	tcase_add_test(tests, threads_and_engines_keep_their_blocks_apart);
	tcase_add_test(tests, an_exiting_thread_gives_back_its_cache);
	tcase_add_test(tests, threads_may_exit_while_their_engine_closes);
	tcase_add_test(tests, chunks_that_stay_empty_are_given_back);
	tcase_add_test(tests, no_thread_s_cache_keeps_the_chunks_of_an_emptied_arena);
	tcase_add_test(tests, empty_chunks_make_way_unless_they_were_listed_or_reserved);
}
