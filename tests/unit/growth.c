/* Calls and events that must not look at every peer, slot or waiting op. */
#include <sys/mman.h>

#include "fake_peer.h"
#include "memory/mapping.h"
#include "queue/queue.h"

#define DEEP 6000

START_TEST(the_engine_s_counters_are_read_without_the_table_of_peers)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	struct haul_counters counters;

	submit((struct haul_op){ .kind = HAUL_OP_WRITE, .len = 64 });
	fake_complete(lane, 1);
	succeeds(result_after(0).status);
	pthread_mutex_lock(&fake.session->shared->sessions.lock);
	succeeds(haul_engine_counters(fake.engine, &counters, sizeof(counters)));
	pthread_mutex_unlock(&fake.session->shared->sessions.lock);
	require(counters.ops == 1 && counters.bytes == 64);
	fake_close();
}
END_TEST

static struct haul_queue *open_deep_queue(unsigned waiting)
{
	struct haul_queue *queue;

	fake_open("");
	succeeds(haul_queue_open(fake.engine, &(struct haul_queue_attr){ .depth = 2 * DEEP },
				 &queue));
	for (unsigned i = 0; i < waiting; i++) {
		const struct haul_op op = { .kind = HAUL_OP_SEND,
					    .peer = fake.session->id,
					    .user = fake.buffer + i };

		succeeds(haul_submit(queue, &op, 1));
	}
	return queue;
}

/* Protects the pages that lie wholly within so many slots. */
static void protect_slots(struct op *first, size_t count, int protection)
{
	char *const page = (char *)first + -(uintptr_t)first % page_size();

	succeeds(mprotect(page, count * sizeof(*first) - 2 * page_size(), protection));
}

START_TEST(a_first_cancel_does_not_read_slots_that_were_never_used)
{
	struct haul_queue *queue = open_deep_queue(10);

	protect_slots(&queue->slots->ops[11], DEEP, PROT_NONE);
	ck_assert_int_eq(haul_cancel(queue, fake.buffer), 1);
	protect_slots(&queue->slots->ops[11], DEEP, PROT_READ | PROT_WRITE);
	haul_queue_close(queue, NULL, NULL);
	fake_close();
}
END_TEST

START_TEST(a_first_cancel_does_not_index_the_ops_of_a_deep_queue)
{
	struct haul_queue *queue = open_deep_queue(DEEP);

	protect_slots(queue->slots->ops, DEEP - 1, PROT_READ);
	ck_assert_int_eq(haul_cancel(queue, fake.buffer + DEEP - 1), 1);
	protect_slots(queue->slots->ops, DEEP - 1, PROT_READ | PROT_WRITE);
	haul_queue_close(queue, NULL, NULL);
	fake_close();
}
END_TEST

START_TEST(a_cancel_finds_ops_from_before_and_after_a_queue_became_deep)
{
	struct haul_queue *queue = open_deep_queue(DEEP);

	for (unsigned i = 0; i < DEEP; i++)
		ck_assert_int_eq(haul_cancel(queue, fake.buffer + i), 1);
	haul_queue_close(queue, NULL, NULL);
	fake_close();
}
END_TEST

START_TEST(a_queue_s_index_has_only_its_live_ops_and_is_never_resized)
{
	struct haul_queue *queue = open_deep_queue(DEEP - 1000);
	const struct list *buckets = queue->by_user.buckets;
	struct haul_result result;

	require(queue->by_user.most >= 2 * DEEP);
	for (unsigned i = 0; i < DEEP - 1000; i++) {
		ck_assert_int_eq(haul_cancel(queue, fake.buffer + i), 1);
		ck_assert_int_eq(haul_reap(queue, &result, 1, -1), 1);
	}
	require(!queue->by_user.count && queue->by_user.buckets == buckets);
	haul_queue_close(queue, NULL, NULL);
	fake_close();
}
END_TEST

static struct fake_lane *refuse_first_slice(struct fake_lane *lane)
{
	ledger_at(&lane->io.ledger, lane->io.ledger.done)->error = -ESTALE;
	fake_break(lane);
	return fake_lane_open();
}

START_TEST(a_long_call_does_not_keep_refused_tickets)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	struct haul_ticket stale = fake.ticket;

	submit((struct haul_op){ .kind = HAUL_OP_CALL, .timeout_ms = HAUL_FOREVER });
	for (unsigned i = 0; i < 3; i++) {
		stale.bytes[offsetof(struct ticket, share)]++;
		run_for(MILLISECOND);
		submit((struct haul_op){ .kind = HAUL_OP_READ, .ticket = &stale, .len = 8 });
		lane = refuse_first_slice(lane);
		ck_assert_int_eq(result_after(0).status, -ESTALE);
		ck_assert_uint_eq(fake.queue->worker->stale_tickets.count, 1);
	}
	fake_close();
}
END_TEST

/* The simulated clock stands still, so all of these count as submitted before the refusal. */
START_TEST(ops_with_a_refused_ticket_are_not_posted_and_fail_a_few_at_a_time)
{
	struct haul_queue *queue = open_deep_queue(0);
	const struct haul_op read = { .kind = HAUL_OP_READ,
				      .peer = fake.session->id,
				      .ticket = &fake.ticket,
				      .buf = fake.buffer,
				      .len = 8 };
	static struct haul_result results[DEEP];
	struct fake_lane *lane = fake_lane_open();

	lane->is_full = true;
	for (unsigned i = 0; i < DEEP; i++)
		succeeds(haul_submit(queue, &read, 1));
	run_for(0);
	lane->io.ledger.posted++;
	ledger_at(&lane->io.ledger, 0)->error = -ESTALE;
	lane->io.user->failed(&lane->io, -EIO, false, "refused");
	for (int left = DEEP, count; left; left -= count) {
		count = haul_reap(queue, results, DEEP, 0);
		require(count < DEEP / 2);
	}
	lane = fake_lane_open();
	submit(read);
	require(result_after(0).status == -ESTALE && !lane->slices);
	haul_queue_close(queue, NULL, NULL);
	fake_close();
}
END_TEST

/* The lane takes 8 slices, so the last 4 of these writes wait. Every other one is stale. */
START_TEST(a_waiting_op_learns_in_its_turn_that_its_ticket_was_refused)
{
	fake_open("lane_bytes=64K");
	struct fake_lane *lane = fake_lane_open();
	struct haul_ticket stale = fake.ticket;
	struct haul_result result;
	unsigned failed = 0;

	stale.bytes[offsetof(struct ticket, share)]++;
	for (unsigned i = 0; i < 12; i++)
		submit((struct haul_op){ .kind = HAUL_OP_READ,
					 .ticket = i % 2 ? NULL : &stale,
					 .len = FAKE_BUFFER });
	ck_assert_uint_eq(lane->slices, 8);
	ledger_at(&lane->io.ledger, 0)->error = -ESTALE;
	fake_break(lane);
	for (; has_result(&result); failed++)
		ck_assert_int_eq(result.status, -ESTALE);
	ck_assert_uint_eq(failed, 4);

	lane = fake_lane_open();
	for (; has_result(&result); failed++)
		ck_assert_int_eq(result.status, -ESTALE);
	require(failed == 6 && lane->slices == 6);
	fake_complete(lane, 6);
	for (unsigned i = 0; i < 6; i++)
		require(has_result(&result) && !result.status);
	fake_close();
}
END_TEST

void growth_tests(TCase *tests)
{
	tcase_add_test(tests, the_engine_s_counters_are_read_without_the_table_of_peers);
	tcase_add_test(tests, a_first_cancel_does_not_read_slots_that_were_never_used);
	tcase_add_test(tests, a_first_cancel_does_not_index_the_ops_of_a_deep_queue);
	tcase_add_test(tests, a_cancel_finds_ops_from_before_and_after_a_queue_became_deep);
	tcase_add_test(tests, a_queue_s_index_has_only_its_live_ops_and_is_never_resized);
	tcase_add_test(tests, a_long_call_does_not_keep_refused_tickets);
	tcase_add_test(tests, ops_with_a_refused_ticket_are_not_posted_and_fail_a_few_at_a_time);
	tcase_add_test(tests, a_waiting_op_learns_in_its_turn_that_its_ticket_was_refused);
}
