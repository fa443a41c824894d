/* The regions that exposures give to the engine's own ops. */
#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fixture.h"

static char buf[1000];

static struct haul_share *expose(void *base, size_t length)
{
	static unsigned serial;
	struct haul_share *share;
	char name[16];

	text_format(name, sizeof(name), "%u", serial++);
	succeeds(exposure_add(memory, name, base, length, HAUL_READ, NULL, &share));
	return share;
}

static struct haul_region *hold(const void *base, unsigned stripe)
{
	struct haul_region *region;

	succeeds(region_get(memory, base, 1, stripe, &region));
	require(region);
	return region;
}

START_TEST(an_exposure_has_a_region_with_no_remote_rights)
{
	memory = open_memory("");
	const struct fake_device *fake = fake_add(0);
	struct haul_share *share = expose(buf + 10, 100);
	const struct haul_region *region = region_of(buf + 10, 100);

	require(region && !region_of(buf + 9, 2) && !region_of(buf + 109, 2));
	require(!region_of(buf + 10, UINT64_MAX));
	const struct registration_request *request = request_on(&region->registered, 0);

	require(!request->rights && !request->read_only && request->iova == (uintptr_t)(buf + 10));
	succeeds(exposure_remove(share));
	require(!region_of(buf + 10, 1) && !fake->locked);
}
END_TEST

START_TEST(a_range_is_found_while_any_of_the_overlapping_exposures_has_it)
{
	struct haul_share *shares[50] = { NULL };
	unsigned seed = 1;

	memory = open_memory("");
	for (unsigned step = 0; step < 2000; step++) {
		struct haul_share **share = &shares[(size_t)rand_r(&seed) % COUNT_OF(shares)];
		const char *wanted = buf + rand_r(&seed) % 900;
		const size_t length = 1 + (size_t)rand_r(&seed) % 50;
		bool exposed = false;

		if (*share)
			succeeds(exposure_remove(*share));
		*share = *share ? NULL
				: expose(buf + rand_r(&seed) % 90 * 10,
					 1 + (size_t)rand_r(&seed) % 100);
		for (size_t i = 0; i < COUNT_OF(shares); i++)
			exposed |= shares[i] && range_fits((uintptr_t)(wanted - shares[i]->base),
							   length, shares[i]->length);
		const struct haul_region *region = region_of(wanted, length);

		require(exposed ? region && region_contains(region, wanted, length) : !region);
	}
}
END_TEST

START_TEST(exposed_memory_may_be_registered_and_either_may_end_first)
{
	struct haul_region *own;

	memory = open_memory("");
	struct haul_share *share = expose(buf, 100);
	const struct haul_region *exposed = region_of(buf, 1);

	succeeds(region_register(memory, buf, 100, &own));
	require(region_of(buf, 1) == own);
	succeeds(region_deregister(own));
	require(exposed && region_of(buf, 1) == exposed);
	succeeds(region_register(memory, buf, 100, &own));
	succeeds(exposure_remove(share));
	require(region_of(buf, 1) == own);
	succeeds(region_deregister(own));
}
END_TEST

START_TEST(memory_that_is_registered_already_gets_no_second_region)
{
	struct haul_region *own;

	memory = open_memory("");
	void *block = allocate(100);

	succeeds(region_register(memory, buf, 100, &own));
	const struct fake_device *fake = fake_add(0);
	const uint64_t before = fake->locked;

	expose(buf, 100);
	expose(block, 100);
	ck_assert_uint_eq(fake->locked - before, 200);
}
END_TEST

START_TEST(a_region_outlasts_its_exposure_until_its_last_user_goes)
{
	memory = open_memory("");
	const struct fake_device *fake = fake_add(0);
	struct haul_share *share = expose(buf, 100);
	struct haul_region *region = hold(buf, 1);

	require(hold(buf, 2) == region);
	succeeds(exposure_remove(share));
	require(region->closing && !region_of(buf, 1));
	region_put(region, 1);
	succeeds(exposure_remove(expose(buf, 1))); /* which also releases any unused region */
	require(fake->locked == 100 && request_on(&region->registered, 0)->base == buf);
	region_put(region, 2);
	while (fake->locked)
		sched_yield();
}
END_TEST

START_TEST(a_region_gives_way_to_every_other_registration)
{
	struct haul_region *own;

	memory = open_memory("");
	struct fake_device *fake = fake_add(0);

	fake->memlock = 250;
	struct haul_share *first = expose(buf, 100);

	require(region_of(buf, 1));
	expose(buf + 100, 100);
	require(fake->locked == 200 && !region_of(buf, 1) && !region_of(buf + 100, 1));
	succeeds(exposure_remove(first));
	expose(buf, 50);
	require(region_of(buf, 1));
	succeeds(region_register(memory, buf + 200, 100, &own));
	fails(region_register(memory, buf + 300, 1, &own), -ENOMEM, "RLIMIT_MEMLOCK");
}
END_TEST

START_TEST(regions_leave_half_of_the_memlock_limit_free)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	const struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	memory = open_memory("");
	const struct fake_device *fake = fake_add(0);

	expose(buf, 100);
	require(region_of(buf, 1));
	succeeds(syscall(SYS_capset, &header, none));
	succeeds(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0 }));
	expose(buf + 100, 100);
	require(fake->locked == 200 && !region_of(buf, 1) && !region_of(buf + 100, 1));
}
END_TEST

START_TEST(a_new_device_registers_the_regions_that_it_has_room_for)
{
	memory = open_memory("");
	expose(buf, 100);
	expose(buf + 100, 100);
	fake_add(0);
	require(request_on(&region_of(buf + 100, 1)->registered, 0)->base == buf + 100);
	struct fake_device *fake = fake_new(1);

	fake->memlock = 300;
	succeeds(memory_add_device(memory, &fake->device));
	require(request_on(&region_of(buf, 1)->registered, 1)->base == buf);
	require(!region_of(buf + 100, 1));
	fake = fake_new(2);
	fake->memlock = 200;
	succeeds(memory_add_device(memory, &fake->device));
	require(!region_of(buf, 1));
}
END_TEST

START_TEST(a_closed_region_does_not_keep_a_new_device_out)
{
	memory = open_memory("");
	struct haul_share *share = expose(buf, 100);

	hold(buf, 0);
	succeeds(exposure_remove(share));
	expose(buf + 100, 10);
	struct fake_device *fake = fake_new(0);

	fake->device.max_registration = 10; /* stands for the range's having been unmapped */
	succeeds(memory_add_device(memory, &fake->device));
	require(region_of(buf + 100, 10));
}
END_TEST

static _Atomic bool stopping;
static _Atomic unsigned uses;

static void *keep_using(void *unused)
{
	while (!load_relaxed(&stopping)) {
		struct haul_region *region = hold(buf + 10, 1);

		require(request_on(&region->registered, 0)->base == region->base);
		uses += region->base == buf;
		region_put(region, 1);
	}
	return unused;
}

START_TEST(a_range_always_has_a_region_while_another_exposure_of_it_comes_and_goes)
{
	pthread_t thread;

	memory = open_memory("");
	const struct fake_device *fake = fake_add(0);

	expose(buf + 10, 10);
	succeeds(pthread_create(&thread, NULL, keep_using, NULL));
	for (int round = 0; round < 300; round++) {
		struct haul_share *share = expose(buf, 100);

		for (const unsigned before = uses; uses == before;)
			sched_yield();
		succeeds(exposure_remove(share));
	}
	stopping = true;
	pthread_join(thread, NULL);
	while (fake->locked != 2 * 10)
		sched_yield();
}
END_TEST

void exposed_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, close_memory);
	tcase_add_test(tests, an_exposure_has_a_region_with_no_remote_rights);
	tcase_add_test(tests, a_range_is_found_while_any_of_the_overlapping_exposures_has_it);
	tcase_add_test(tests, exposed_memory_may_be_registered_and_either_may_end_first);
	tcase_add_test(tests, memory_that_is_registered_already_gets_no_second_region);
	tcase_add_test(tests, a_region_outlasts_its_exposure_until_its_last_user_goes);
	tcase_add_test(tests, a_region_gives_way_to_every_other_registration);
	tcase_add_test(tests, regions_leave_half_of_the_memlock_limit_free);
	tcase_add_test(tests, a_new_device_registers_the_regions_that_it_has_room_for);
	tcase_add_test(tests, a_closed_region_does_not_keep_a_new_device_out);
	tcase_add_test(tests,
		       a_range_always_has_a_region_while_another_exposure_of_it_comes_and_goes);
}
