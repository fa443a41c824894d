/* Regions, and their registrations as devices come and go. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/rcu.h"
#include "fixture.h"
#include "memory/probe.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

START_TEST(a_region_is_found_only_for_ranges_inside_it)
{
	static const size_t order[] = { 2, 0, 3, 1 };
	char *pages = map_pages(MIB, READ_WRITE);
	struct haul_region *regions[COUNT_OF(order)];

	memory = open_memory("");
	for (size_t i = 0; i < COUNT_OF(order); i++)
		succeeds(region_register(memory, pages + 100 * order[i], 100, &regions[order[i]]));
	for (size_t i = 0; i < COUNT_OF(order); i++) {
		require(region_of(pages + 100 * i, 100) == regions[i]);
		require(region_of(pages + 100 * i + 99, 1) == regions[i]);
		require(!region_of(pages + 100 * i + 99, 2));
	}
	require(!region_of(pages, UINT64_MAX));
	succeeds(region_deregister(regions[1]));
	require(!region_of(pages + 100, 1) && region_of(pages + 200, 1) == regions[2]);
}
END_TEST

START_TEST(regions_come_and_go_in_any_order)
{
	static struct haul_region *regions[1000];
	static char bytes[COUNT_OF(regions)];
	unsigned seed = 1;

	memory = open_memory("");
	for (unsigned step = 0; step < 10 * COUNT_OF(regions); step++) {
		const size_t at = (size_t)rand_r(&seed) % COUNT_OF(regions);

		if (regions[at]) {
			succeeds(region_deregister(regions[at]));
			regions[at] = NULL;
		} else {
			succeeds(region_register(memory, bytes + at, 1, &regions[at]));
		}
		for (size_t i = step % 100; i < COUNT_OF(regions); i += 100)
			require(region_of(bytes + i, 1) == regions[i]);
	}
}
END_TEST

/* A reader that has lost its CPU would otherwise hold up each call. Here it would be a deadlock. */
START_TEST(a_change_of_regions_does_not_wait_for_readers)
{
	char buf[2];
	struct haul_region *regions[COUNT_OF(buf)];

	memory = open_memory("");
	urcu_bp_read_lock();
	for (size_t i = 0; i < COUNT_OF(buf); i++)
		succeeds(region_register(memory, buf + i, 1, &regions[i]));
	for (size_t i = 0; i < COUNT_OF(buf); i++)
		succeeds(region_deregister(regions[i]));
	urcu_bp_read_unlock();
}
END_TEST

START_TEST(bad_ranges_are_refused)
{
	char *pages = map_pages(MIB, READ_WRITE);
	struct haul_region *region;

	memory = open_memory("");
	fake_add(0);
	succeeds(region_register(memory, pages + 100, 100, &region));
	fails(region_register(memory, pages, 101, &region), -EEXIST, "overlap");
	fails(region_register(memory, pages + 199, 9, &region), -EEXIST, "overlap");
	fails(region_register(memory, allocate(64), 64, &region), -EEXIST, "arena");
	fails(region_register(memory, pages, 0, &region), -EINVAL, "length is 0");
	fails(region_register(memory, pages, SIZE_MAX, &region), -EINVAL, "not a range");
	fails(region_register(memory, map_pages(1, PROT_NONE), 1, &region), -EFAULT, "readable");
}
END_TEST

START_TEST(many_ranges_are_registered_all_or_not_at_all)
{
	char *pages = map_pages(MIB, READ_WRITE);
	struct haul_range ranges[] = { { pages + 200, 100 },
				       { map_pages(100, PROT_READ), 100 },
				       { pages, 100 } };
	struct haul_region *regions[COUNT_OF(ranges)] = { NULL };

	memory = open_memory("");
	const struct fake_device *first = fake_add(0);
	struct fake_device *second = fake_add(1);

	second->memlock = 299;
	fails(region_register_many(memory, ranges, 3, regions), -ENOMEM, "ranges[2]: beyond");
	require(!first->locked && !second->locked && !regions[0] && !region_of(pages + 200, 1));
	second->memlock = 300;
	succeeds(region_register_many(memory, ranges, 3, regions));
	for (size_t i = 0; i < COUNT_OF(ranges); i++) {
		require(region_of(ranges[i].base, 100) == regions[i]);
		require(request_on(&regions[i]->registered, 1)->read_only == (i == 1));
	}
}
END_TEST

static void *register_one_byte(void *byte)
{
	struct haul_region *region;

	succeeds(region_register(memory, byte, 1, &region));
	return region;
}

START_TEST(a_range_is_taken_but_not_used_while_it_is_being_registered)
{
	static char byte;
	struct haul_region *region;
	pthread_t thread;
	void *made;

	memory = open_memory("");
	struct fake_device *fake = fake_add(0);

	fake->stall = true;
	succeeds(pthread_create(&thread, NULL, register_one_byte, &byte));
	sem_wait(&fake->stalled);
	require(!region_of(&byte, 1));
	fails(region_register(memory, &byte, 1, &region), -EEXIST, "overlap");
	sem_post(&fake->resume);
	pthread_join(thread, &made);
	require(region_of(&byte, 1) == made);
}
END_TEST

START_TEST(read_only_memory_registers_as_such)
{
	struct haul_region *region;

	memory = open_memory("");
	fake_add(0);
	succeeds(region_register(memory, map_pages(MIB, PROT_READ), MIB, &region));
	require(request_on(&region->registered, 0)->read_only);
	succeeds(region_register(memory, map_pages(MIB, READ_WRITE), MIB, &region));
	require(!request_on(&region->registered, 0)->read_only);
}
END_TEST

START_TEST(the_kernel_s_query_and_its_list_say_the_same_of_a_range)
{
	const size_t page = (size_t)getpagesize();
	char *pages = map_pages(4 * page, READ_WRITE);
	const int queries[] = { map_query_open(), -1 };
	struct range_traits traits;

	memory = open_memory("");
	require(mmap(pages + page, page, READ_WRITE, MAP_SHARED | MAP_FIXED,
		     memfd_create("file", MFD_CLOEXEC), 0) == pages + page);
	succeeds(mprotect(pages + 2 * page, page, PROT_READ));
	succeeds(mprotect(pages + 3 * page, page, PROT_NONE));
	for (size_t i = 0; i < COUNT_OF(queries); i++) {
		for (size_t count = 1; count <= 3; count++) {
			succeeds(range_probe(queries[i], pages, count * page, &traits));
			require(traits.fragile == (count > 1) && traits.writable == (count < 3));
		}
		fails(range_probe(queries[i], pages, 3 * page + 1, &traits), -EFAULT, "readable");
	}
}
END_TEST

static uint64_t bytes_read(void)
{
	FILE *file = fopen("/proc/self/io", "re");
	uintmax_t bytes;

	require(file && fscanf(file, "rchar: %ju", &bytes) == 1 && !fclose(file));
	return bytes;
}

START_TEST(the_list_of_mappings_is_read_only_if_the_kernel_has_no_query)
{
	struct haul_region *region;
	char on_stack;

	memory = open_memory("");
	const uint64_t before = bytes_read();

	succeeds(region_register(memory, &on_stack, 1, &region));
	require((bytes_read() - before < KIB) == (map_query_open() >= 0));
}
END_TEST

START_TEST(a_region_in_use_stays)
{
	char buf[64];
	struct haul_region *region;

	memory = open_memory("");
	const struct fake_device *fake = fake_add(0);

	succeeds(region_register(memory, buf, sizeof(buf), &region));
	succeeds(region_get(memory, buf, 1, 5, &region));
	fails(region_deregister(region), -EBUSY, "reaped");
	require(region_of(buf, 1) == region);
	region_put(region, 5);
	succeeds(region_deregister(region));
	ck_assert_uint_eq(fake->locked, 0);
}
END_TEST

START_TEST(a_temporary_region_is_never_found)
{
	char buf[64];
	struct haul_region *region;

	memory = open_memory("");
	fake_add(0);
	succeeds(region_register_temporary(memory, buf, sizeof(buf), true, &region));
	require(request_on(&region->registered, 0)->read_only && !region_of(buf, 1));
	region_deregister_temporary(region);
	fake_add(1)->memlock = 0;
	fails(region_register_temporary(memory, buf, sizeof(buf), true, &region), -ENOMEM,
	      "RLIMIT_MEMLOCK");
}
END_TEST

START_TEST(a_dmabuf_is_kept_from_the_cpu)
{
	const int fd = memfd_create("dmabuf", MFD_CLOEXEC);
	struct haul_region *region;
	struct haul_region *found;
	struct haul_share *share;

	memory = open_memory("");
	fake_add(0);
	fails(region_register_dmabuf(memory, -1, 0, MIB, &region), -EBADF, "descriptor -1");
	succeeds(region_register_dmabuf(memory, fd, MIB + 8, MIB, &region));
	close(fd);
	require(request_on(&region->registered, 0)->iova % (4 * KIB) == 8);
	require(region_of(region->base + 1, MIB - 1) == region);
	fails(region_get(memory, region->base + 1, MIB, 0, &found), -EFAULT, "dmabuf");
	fails(region_get(memory, region->base - 1, 2, 0, &found), -EFAULT, "dmabuf");

	succeeds(exposure_add(memory, "gpu", region->base + 16, 64, HAUL_READ, NULL, &share));
	ck_assert_uint_eq(request_on(&share->registered, 0)->dmabuf_offset, MIB + 24);
	require(lseek(request_on(&share->registered, 0)->dmabuf, 0, SEEK_CUR) == 0);
	require(share_enter(memory, share->id, 1, HAUL_READ, 0, 1, &share) == -EOPNOTSUPP);
	succeeds(share_enter(memory, share->id, 1, 0, 0, 0, &share));
	share_leave(share);
	ck_assert_int_eq(region_deregister(region), -EBUSY);
}
END_TEST

START_TEST(a_device_that_cannot_register_everything_keeps_nothing)
{
	memory = open_memory("");
	allocate(2 * MIB);
	allocate(2 * MIB);
	struct fake_device *fake = fake_new(0);

	fake->memlock = 3 * MIB;
	fails(memory_add_device(memory, &fake->device), -ENOMEM, "RLIMIT_MEMLOCK");
	allocate(2 * MIB);
	require(!memory_device(memory, 0) && !fake->locked);
	ck_assert_uint_eq(fake_add(0)->locked, 6 * MIB);
}
END_TEST

static _Atomic bool stopping;
static _Atomic unsigned uses;

static void *keep_using(void *buf)
{
	struct haul_region *region;

	while (!load_relaxed(&stopping)) {
		succeeds(region_get(memory, buf, 1, 1, &region));
		if (region) {
			require(request_on(&region->registered, 0)->base == buf);
			region_put(region, 1);
			uses++;
		}
	}
	return NULL;
}

START_TEST(a_region_keeps_its_key_while_it_is_held)
{
	static char buf[64];
	struct haul_region *region;
	pthread_t thread;

	memory = open_memory("");
	fake_add(0);
	succeeds(pthread_create(&thread, NULL, keep_using, buf));
	for (int round = 0; round < 100; round++) {
		succeeds(region_register(memory, buf, sizeof(buf), &region));
		for (const unsigned before = uses; uses == before;)
			sched_yield();
		while (region_deregister(region))
			sched_yield();
	}
	stopping = true;
	pthread_join(thread, NULL);
}
END_TEST

void region_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, close_memory);
	tcase_add_test(tests, a_region_is_found_only_for_ranges_inside_it);
	tcase_add_test(tests, regions_come_and_go_in_any_order);
	tcase_add_test(tests, a_change_of_regions_does_not_wait_for_readers);
	tcase_add_test(tests, bad_ranges_are_refused);
	tcase_add_test(tests, many_ranges_are_registered_all_or_not_at_all);
	tcase_add_test(tests, a_range_is_taken_but_not_used_while_it_is_being_registered);
	tcase_add_test(tests, read_only_memory_registers_as_such);
	tcase_add_test(tests, a_region_in_use_stays);
	tcase_add_test(tests, a_temporary_region_is_never_found);
	tcase_add_test(tests, a_dmabuf_is_kept_from_the_cpu);
	tcase_add_test(tests, a_device_that_cannot_register_everything_keeps_nothing);
	tcase_add_test(tests, a_region_keeps_its_key_while_it_is_held);
	tcase_add_test(tests, the_kernel_s_query_and_its_list_say_the_same_of_a_range);
	tcase_add_test(tests, the_list_of_mappings_is_read_only_if_the_kernel_has_no_query);
}
