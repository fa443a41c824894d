/* The order in which a channel posts its slices and sends its frames. */
#include "api/engine.h"
#include "fake_peer.h"

#define SLICE 4096 /* one at a time, by the options below */
#define ONE_SLICE "slice_size=4K lane_bytes=4K"

static void submit_read(uintptr_t tag, uint64_t length)
{
	submit((struct haul_op){ .kind = HAUL_OP_READ, .user = (void *)tag, .len = length });
}

/* Completes all that the lane holds. Returns the tag of the op that its first slice was for. */
static uintptr_t complete_turn(struct fake_lane *lane)
{
	const struct ledger *ledger = &lane->io.ledger;
	const struct op *op = ledger_at(ledger, ledger->head)->op;

	require(ledger_count(ledger));
	fake_complete(lane, ledger_count(ledger));
	return (uintptr_t)op->user;
}

START_TEST(large_ops_go_oldest_first)
{
	fake_open(ONE_SLICE);
	struct fake_lane *lane = fake_lane_open();

	for (uintptr_t tag = 0; tag < 4; tag++)
		submit_read(tag, 2 * SLICE);
	for (uintptr_t turn = 0; turn < 8; turn++)
		ck_assert_uint_eq(complete_turn(lane), turn / 2);
	fake_close();
}
END_TEST

START_TEST(a_replay_goes_ahead_of_the_ops_that_have_not_begun)
{
	fake_open(ONE_SLICE);
	struct fake_lane *lane = fake_lane_open();

	submit_read(1, 2 * SLICE);
	submit_read(2, 2 * SLICE);
	complete_turn(lane);
	fake_break(lane);
	ck_assert_uint_eq(complete_turn(fake_lane_open()), 1);
	fake_close();
}
END_TEST

START_TEST(small_ops_share_the_lane_with_large_ones_by_bytes)
{
	static const uintptr_t turns[] = { 1, 1, 0, 2, 0, 2, 3, 3 };

	fake_open(ONE_SLICE);
	struct fake_lane *lane = fake_lane_open();

	for (uintptr_t tag = 1; tag <= 3; tag++)
		submit_read(tag, 2 * SLICE);
	for (unsigned i = 0; i < 8; i++)
		submit_read(0, SLICE / 4);
	for (size_t i = 0; i < COUNT_OF(turns); i++)
		ck_assert_uint_eq(complete_turn(lane), turns[i]);
	fake_close();
}
END_TEST

START_TEST(a_message_that_is_held_up_holds_up_only_its_own_queue)
{
	struct haul_queue *other;

	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	const haul_peer peer = fake.session->id;
	const struct haul_op ops[] = {
		{ .kind = HAUL_OP_READ,
		  .peer = peer,
		  .ticket = &fake.ticket,
		  .buf = fake.buffer,
		  .len = 1 },
		{ .kind = HAUL_OP_SEND, .peer = peer, .method = 1, .flags = HAUL_BARRIER },
		{ .kind = HAUL_OP_SEND, .peer = peer, .method = 2 },
		{ .kind = HAUL_OP_SEND, .peer = peer, .method = 3 },
	};

	succeeds(haul_queue_open(fake.engine, NULL, &other));
	succeeds(haul_submit(fake.queue, ops, 3));
	succeeds(haul_submit(other, &ops[3], 1));
	submit((struct haul_op){ .kind = HAUL_OP_SEND, .method = 4 });
	require(lane->frames == 1 && frame_method(&lane->frame.header) == 3);
	/* The next search will not look at the held frames. */
	require(list_empty(
		&fake.engine->shared.workers[0]->peers[0]->homes[0]->schedule.frames[0]));
	fake_complete(lane, 1);
	require(lane->frames == 4 && frame_method(&lane->frame.header) == 4);
	fake_acknowledge(lane);
	haul_queue_close(other, NULL, NULL);
	fake_close();
}
END_TEST

START_TEST(a_sender_that_waits_for_credit_notices_a_silent_lane)
{
	fake_open("lane_timeout=1s");
	struct fake_lane *lane = fake_lane_open();

	for (unsigned i = 0; i <= FAKE_CREDITS; i++)
		submit((struct haul_op){ .kind = HAUL_OP_SEND });
	for (unsigned probes = 0; probes < 10; probes++) {
		require(lane->frames == FAKE_CREDITS + probes);
		fake_acknowledge(lane);
		run_for(SECOND / 4);
	}
	require(lane->frame.header.type == FRAME_VOID && lane->stopped == NEVER);
	run_for(SECOND + SECOND / 4);
	require(lane->stopped != NEVER);
	fake_close();
}
END_TEST

/* Completes whatever is posted for a second, with four reads always under way. */
static uint64_t bytes_in_a_second(struct fake_lane *lane)
{
	const struct ledger *ledger = &lane->io.ledger;
	struct haul_result result;
	uint64_t bytes = 0;

	for (const uint64_t end = fake_now() + SECOND; fake_now() < end;) {
		if (!ledger_count(ledger))
			run_for(MILLISECOND);
		if (!ledger_count(ledger))
			continue;
		bytes += ledger_at(ledger, ledger->head)->length;
		fake_complete(lane, 1);
		while (has_result(&result))
			submit_read(0, FAKE_BUFFER);
	}
	return bytes;
}

START_TEST(a_limit_holds_and_can_be_changed)
{
	static const uint64_t rates[] = { 100000, 5000000, 300000 };

	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	succeeds(haul_queue_set_limit(fake.queue, rates[0]));
	for (unsigned i = 0; i < 4; i++)
		submit_read(0, FAKE_BUFFER);
	for (size_t i = 0; i < COUNT_OF(rates); i++) {
		succeeds(haul_queue_set_limit(fake.queue, rates[i]));
		ck_assert_double_eq_tol((double)bytes_in_a_second(lane) / (double)rates[i], 1,
					0.04);
	}
	fake_close();
}
END_TEST

void scheduling_tests(TCase *tests)
{
	tcase_add_test(tests, a_limit_holds_and_can_be_changed);
	tcase_add_test(tests, large_ops_go_oldest_first);
	tcase_add_test(tests, a_replay_goes_ahead_of_the_ops_that_have_not_begun);
	tcase_add_test(tests, small_ops_share_the_lane_with_large_ones_by_bytes);
	tcase_add_test(tests, a_message_that_is_held_up_holds_up_only_its_own_queue);
	tcase_add_test(tests, a_sender_that_waits_for_credit_notices_a_silent_lane);
}
