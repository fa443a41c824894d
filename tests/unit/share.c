/* Shares and exposures: who gets in, what devices are told, and what never waits. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"

#define SESSION 7
#define BOTH (HAUL_READ | HAUL_WRITE)

static _Alignas(8) char buf[256];

static int try_enter(uint64_t id, uint64_t session, uint32_t rights, uint64_t offset,
		     uint64_t length)
{
	struct haul_share *share;
	const int error = share_enter(memory, id, session, rights, offset, length, &share);

	if (!error)
		share_leave(share);
	return error;
}

static struct haul_share *grant(void *base, size_t length, uint32_t rights)
{
	struct haul_share *share;

	succeeds(share_new(memory, &share));
	succeeds(share_open(share, base, length, rights, SESSION));
	return share;
}

static struct ticket ticket_of(const char *name)
{
	struct ticket ticket;

	succeeds(exposure_find(memory, name, "", &ticket));
	return ticket;
}

START_TEST(a_share_admits_only_what_was_granted)
{
	memory = open_memory("");
	struct haul_share *share = grant(buf, 100, HAUL_READ);
	const uint64_t id = share->id;

	succeeds(try_enter(id, SESSION, HAUL_READ, 0, 100));
	require(try_enter(id, SESSION + 1, HAUL_WRITE, 0, 101) == -ESTALE);
	require(try_enter(id, SESSION, BOTH, 0, 101) == -EACCES);
	require(try_enter(id, SESSION, HAUL_READ, 1, 100) == -ERANGE);
	require(try_enter(id, SESSION, HAUL_READ, UINT64_MAX, 2) == -ERANGE);
	require(try_enter(id + 1, SESSION, 0, 0, 0) == -ESTALE);
	require(try_enter(UINT64_MAX, SESSION, 0, 0, 0) == -ESTALE);

	succeeds(share_enter(memory, id, SESSION, 0, 0, 0, &share));
	share_close(share);
	require(!share_is_quiet(share) && try_enter(id, SESSION, 0, 0, 0) == -ESTALE);
	share_leave(share);
	require(share_is_quiet(share));
	share_clear(share);
	succeeds(share_open(share, buf, 100, HAUL_READ, SESSION));
	require(try_enter(id, SESSION, 0, 0, 0) == -ESTALE);
	succeeds(try_enter(share->id, SESSION, 0, 0, 0));
}
END_TEST

START_TEST(a_shared_block_cannot_be_freed_but_its_neighbours_can)
{
	memory = open_memory("");
	for (size_t size = 64; size <= 4 * MIB; size *= 16) {
		char *before = allocate(size);
		char *block = allocate(size);
		char *after = allocate(size);
		struct haul_share *share = grant(block + size - 1, 1, HAUL_READ);

		succeeds(arena_free(memory, before));
		succeeds(arena_free(memory, after));
		fails(arena_free(memory, block), -EBUSY, "granted");
		share_close(share);
		share_clear(share);
		succeeds(arena_free(memory, block));
	}
}
END_TEST

static void *page_of(const void *address)
{
	return (char *)address - (uintptr_t)address % (size_t)getpagesize();
}

START_TEST(a_free_looks_at_no_share)
{
	static struct haul_share *shares[1000];

	memory = open_memory("");
	char *block = allocate(64);
	char *neighbour = allocate(64);

	require(page_of(block) == page_of(neighbour));
	for (size_t i = 0; i < COUNT_OF(shares); i++)
		shares[i] = grant(block, 64, HAUL_READ);
	succeeds(mprotect(page_of(shares[420]), 1, PROT_NONE));
	succeeds(arena_free(memory, neighbour));
	fails(arena_free(memory, block), -EBUSY, "granted");
	succeeds(mprotect(page_of(shares[420]), 1, PROT_READ | PROT_WRITE));
}
END_TEST

START_TEST(free_slots_give_up_their_pages_but_never_repeat_an_id)
{
	static struct haul_share *shares[4096];
	static uint64_t ids[COUNT_OF(shares)];

	memory = open_memory("");
	for (int round = 0; round < 3; round++) {
		size_t resident = 0;
		unsigned char state;

		for (size_t i = 0; i < COUNT_OF(shares); i++) {
			shares[i] = grant(buf, 8, HAUL_READ);
			uint64_t *id = &ids[share_slot(shares[i]->id)];

			require(id < ids + COUNT_OF(ids) && shares[i]->id > *id);
			*id = shares[i]->id;
		}
		for (size_t i = 0; i < COUNT_OF(shares); i++) {
			share_close(shares[i]);
			share_clear(shares[i]);
			share_delete(shares[i]);
		}
		for (size_t i = 0; i < COUNT_OF(shares); i++) {
			succeeds(mincore(page_of(shares[i]), 1, &state));
			resident += state & 1;
		}
		ck_assert_uint_le(resident, COUNT_OF(shares) / 10);
		for (size_t i = 0; i < COUNT_OF(ids); i++)
			require(try_enter(ids[i], SESSION, 0, 0, 0) == -ESTALE);
	}
}
END_TEST

START_TEST(bad_exposures_are_refused)
{
	char name[HAUL_NAME_MAX + 1] = "";
	struct haul_share *share;
	struct ticket ticket;

	memory = open_memory("");
	memset(name, 'n', HAUL_NAME_MAX);
	fails(exposure_add(memory, name, buf, 8, BOTH, NULL, &share), -EINVAL, "name");
	fails(exposure_add(memory, "", buf, 8, BOTH, NULL, &share), -EINVAL, "name");
	fails(exposure_add(memory, "a", buf, 0, BOTH, NULL, &share), -EINVAL, "length");
	fails(exposure_add_mappable(memory, "a", 0, BOTH, &share), -EINVAL, "length");
	fails(exposure_add(memory, "a", buf, 8, 0, NULL, &share), -EINVAL, "rights");
	fails(exposure_add(memory, "a", buf, 8, 0x100, NULL, &share), -EINVAL, "rights");
	fails(exposure_add(memory, "a", buf, 8, RIGHTS_ALL, NULL, &share), -EINVAL, "one home");
	fails(exposure_add(memory, "a", buf + 4, 8, HAUL_ATOMIC, NULL, &share), -EINVAL, "aligned");
	fails(exposure_add(memory, "a", buf, 8, HAUL_ATOMIC_NIC, NULL, &share), -EOPNOTSUPP,
	      "atomics");
	fails(exposure_add(memory, "a", map_pages(8, PROT_READ), 8, BOTH, NULL, &share), -EFAULT,
	      "read-only");
	ck_assert_int_eq(exposure_find(memory, "a", "", &ticket), -ENOENT);
	succeeds(exposure_add(memory, name + 1, buf, 8, BOTH, NULL, &share));
	fails(exposure_add(memory, name + 1, buf, 8, BOTH, NULL, &share), -EEXIST, "already");
}
END_TEST

START_TEST(many_names_come_and_go)
{
	struct haul_share *shares[3000];
	struct ticket ticket;
	char name[16];

	memory = open_memory("");
	char *block = allocate(COUNT_OF(shares));

	for (size_t i = 0; i < COUNT_OF(shares); i++) {
		text_format(name, sizeof(name), "%zu", i);
		succeeds(exposure_add(memory, name, block, i + 1, BOTH, NULL, &shares[i]));
	}
	for (size_t i = 0; i < COUNT_OF(shares); i += 3)
		succeeds(exposure_remove(shares[i]));
	for (size_t i = 0; i < COUNT_OF(shares); i++) {
		text_format(name, sizeof(name), "%zu", i);
		require(i % 3 ? ticket_of(name).length == i + 1
			      : exposure_find(memory, name, "", &ticket) == -ENOENT);
	}
}
END_TEST

START_TEST(an_iova_is_never_used_again)
{
	struct haul_share *share;
	uint64_t end = 0;

	memory = open_memory("");
	fake_add(2);
	for (int round = 0; round < 3; round++) {
		succeeds(exposure_add(memory, "a", buf + 1, 99, HAUL_READ, NULL, &share));
		const struct registration_request *request = request_on(&share->registered, 2);
		const struct ticket ticket = ticket_of("a");

		require(request->base == buf + 1 && request->length == 99 && request->read_only);
		require(request->iova > end &&
			(request->iova - (uintptr_t)(buf + 1)) % (2 * MIB) == 0);
		require(ticket.address == request->iova && ticket.instance == INSTANCE);
		require(ticket.key_mask == 1 << 2 &&
			ticket.keys[2] == share->registered.on[2]->rkey);
		end = request->iova + request->length;
		succeeds(exposure_remove(share));
	}
}
END_TEST

START_TEST(atomics_have_one_home)
{
	struct haul_share *share;

	memory = open_memory("");
	fake_add(0);
	fake_add(1)->device.atomics = true;
	fake_add(2)->device.atomics = true;
	succeeds(exposure_add(memory, "nic", buf, 8, HAUL_READ | HAUL_ATOMIC_NIC, NULL, &share));
	require(ticket_of("nic").atomic_slot == 1);
	for (unsigned slot = 0; slot < 3; slot++)
		require(request_on(&share->registered, slot)->rights ==
			(slot == 1 ? HAUL_READ | HAUL_ATOMIC_NIC : HAUL_READ));
	succeeds(exposure_add(memory, "cpu", buf, 8, HAUL_READ | HAUL_ATOMIC, NULL, &share));
	require(request_on(&share->registered, 1)->rights == HAUL_READ);
}
END_TEST

START_TEST(tickets_follow_the_devices)
{
	struct haul_share *share;

	memory = open_memory("");
	succeeds(exposure_add(memory, "a", buf, 8, BOTH, NULL, &share));
	require(ticket_of("a").epoch == 0 && ticket_of("a").key_mask == 0);
	struct fake_device *old = fake_add(0);
	const struct ticket first = ticket_of("a");

	require(first.epoch == 1 && first.key_mask == 1);
	old->device.removed = true;
	require(ticket_of("a").key_mask == 0);
	allocate(1);
	ck_assert_uint_eq(old->locked, 2 * 8) /* the exposure and its region */;
	fake_add(0);
	const struct ticket second = ticket_of("a");

	require(second.epoch == 2 && second.key_mask == 1 && second.keys[0] != first.keys[0]);
	require(second.address == first.address && !old->locked);
}
END_TEST

START_TEST(a_refused_unpin_keeps_the_block)
{
	struct haul_share *share;

	memory = open_memory("");
	struct fake_device *fake = fake_add(0);
	void *block = allocate(8);

	succeeds(exposure_add(memory, "a", block, 8, BOTH, NULL, &share));
	fake->refuse_unpin = true;
	fails(exposure_remove(share), -EIO, "refused");
	ck_assert_int_eq(arena_free(memory, block), -EBUSY);
	fake->refuse_unpin = false;
	succeeds(exposure_remove(share));
	succeeds(arena_free(memory, block));
}
END_TEST

START_TEST(a_mappable_exposure_is_sealed_and_says_when_it_ends)
{
	struct haul_share *share;

	memory = open_memory("");
	succeeds(exposure_add_mappable(memory, "m", 100, BOTH, &share));
	const int fd = (int)ticket_of("m").map - 1;
	char *theirs = mmap(NULL, MAPPABLE_OFFSET + 100, PROT_READ, MAP_SHARED, fd, 0);
	const struct mappable_header *header = (void *)theirs;

	require(theirs != MAP_FAILED && ftruncate(fd, 0) == -1);
	require(header->live && header->instance == INSTANCE && header->share == share->id);
	require(header->length == 100 && header->rights == BOTH);
	share->base[99] = 'x';
	require(theirs[MAPPABLE_OFFSET + 99] == 'x');
	succeeds(exposure_remove(share));
	require(!header->live && !theirs[MAPPABLE_OFFSET + 99] && close(fd) == -1);
}
END_TEST

static void *add_device(void *fake)
{
	succeeds(memory_add_device(memory, &((struct fake_device *)fake)->device));
	return NULL;
}

static void *pin_share(void *share)
{
	succeeds(share_register(share));
	return NULL;
}

START_TEST(a_device_that_is_being_added_holds_up_no_revoke)
{
	pthread_t thread;

	memory = open_memory("");
	struct haul_share *leaving = grant(buf, 8, BOTH);
	struct fake_device *fake = fake_new(0);

	succeeds(share_register(leaving));
	fake->stall = true;
	succeeds(pthread_create(&thread, NULL, add_device, fake));
	sem_wait(&fake->stalled);
	succeeds(share_deregister(leaving));
	succeeds(share_register(grant(buf, 100, BOTH)));
	require(!memory_device(memory, 0));
	sem_post(&fake->resume);
	pthread_join(thread, NULL);
	ck_assert_uint_eq(fake->locked, 100);
}
END_TEST

START_TEST(a_slow_registration_holds_up_nothing_and_misses_no_device)
{
	pthread_t thread;

	memory = open_memory("");
	struct fake_device *slow = fake_add(0);
	struct haul_share *share = grant(buf, 100, BOTH);

	slow->stall = true;
	succeeds(pthread_create(&thread, NULL, pin_share, share));
	sem_wait(&slow->stalled);
	struct haul_share *other = grant(buf, 8, BOTH);

	succeeds(share_register(other));
	succeeds(share_deregister(other));
	const struct fake_device *late = fake_add(1);

	sem_post(&slow->resume);
	pthread_join(thread, NULL);
	ck_assert_uint_eq(late->locked, 100);
}
END_TEST

static _Atomic bool stopping;
static _Atomic unsigned writes;

static void *keep_writing(void *unused)
{
	struct haul_share *share;
	struct ticket ticket;

	while (!load_relaxed(&stopping)) {
		if (exposure_find(memory, "a", "", &ticket) ||
		    share_enter(memory, ticket.share, SESSION, HAUL_WRITE, 0, 1, &share))
			continue;
		atomic_fetch_add_explicit(&writes, 1, memory_order_relaxed);
		share->base[0] = 1;
		share_leave(share);
	}
	return unused;
}

/* The memory is unmapped with the share, so a late write would fault. */
START_TEST(nothing_touches_an_exposure_after_its_removal)
{
	struct haul_share *share;
	pthread_t thread;

	memory = open_memory("");
	succeeds(pthread_create(&thread, NULL, keep_writing, NULL));
	for (int round = 0; round < 50; round++) {
		const unsigned before = load_relaxed(&writes);

		succeeds(exposure_add_mappable(memory, "a", 1, BOTH, &share));
		while (load_relaxed(&writes) == before)
			sched_yield();
		succeeds(exposure_remove(share));
	}
	stopping = true;
	pthread_join(thread, NULL);
}
END_TEST

void share_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, close_memory);
	tcase_add_test(tests, a_share_admits_only_what_was_granted);
	tcase_add_test(tests, a_shared_block_cannot_be_freed_but_its_neighbours_can);
	tcase_add_test(tests, bad_exposures_are_refused);
	tcase_add_test(tests, many_names_come_and_go);
	tcase_add_test(tests, an_iova_is_never_used_again);
	tcase_add_test(tests, atomics_have_one_home);
	tcase_add_test(tests, tickets_follow_the_devices);
	tcase_add_test(tests, a_refused_unpin_keeps_the_block);
	tcase_add_test(tests, a_mappable_exposure_is_sealed_and_says_when_it_ends);
	tcase_add_test(tests, a_device_that_is_being_added_holds_up_no_revoke);
	tcase_add_test(tests, a_slow_registration_holds_up_nothing_and_misses_no_device);
	tcase_add_test(tests, nothing_touches_an_exposure_after_its_removal);
	tcase_add_test(tests, a_free_looks_at_no_share);
	tcase_add_test(tests, free_slots_give_up_their_pages_but_never_repeat_an_id);
}
