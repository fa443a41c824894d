/* An op's state machine, and the exact times that docs/failure.md promises for its result. */
#include "fake_peer.h"
#include "memory/share.h"

#define TIMEOUT_MS 50
#define TIMEOUT (TIMEOUT_MS * MILLISECOND)
#define STOP_TIME (200 * MILLISECOND) /* the default */
#define DRAIN_TIME (10 * MILLISECOND)

static const struct haul_op transfers[] = {
	{ .kind = HAUL_OP_WRITE, .len = 64, .timeout_ms = TIMEOUT_MS },
	{ .kind = HAUL_OP_WRITE, .len = 64, .timeout_ms = TIMEOUT_MS, .flags = HAUL_VISIBLE },
	{ .kind = HAUL_OP_READ, .len = 64, .timeout_ms = TIMEOUT_MS },
};

static const struct haul_op messages[] = {
	{ .kind = HAUL_OP_SEND, .len = 64, .timeout_ms = TIMEOUT_MS },
	{ .kind = HAUL_OP_CALL, .len = 64, .timeout_ms = TIMEOUT_MS },
};

static const struct haul_op atomic = { .kind = HAUL_OP_FAA, .timeout_ms = TIMEOUT_MS };

static void check_result(struct haul_result result, int status, enum haul_outcome outcome)
{
	ck_assert_int_eq(result.status, status);
	ck_assert_int_eq(result.outcome, outcome);
	require(!has_result(&result));
}

START_TEST(an_op_with_nothing_posted_ends_at_its_deadline)
{
	fake_open("");
	submit(transfers[_i]);
	check_result(result_after(TIMEOUT), -ETIMEDOUT, HAUL_NOT_APPLIED);
	require(fake_lane_open()->slices == 0);
	fake_close();
}
END_TEST

START_TEST(a_message_of_one_frame_ends_at_its_deadline_and_keeps_its_lane)
{
	fake_open("");
	const struct fake_lane *lane = fake_lane_open();

	submit(messages[_i]);
	require(lane->frames == 1);
	check_result(result_after(TIMEOUT), -ETIMEDOUT, HAUL_UNKNOWN);
	require(lane->stopped == NEVER && fake_gate_is_open());
	fake_close();
}
END_TEST

/* The worst case is a worker that goes to sleep 1 ns before the deadline. */
START_TEST(a_sleeping_worker_is_less_than_1_ms_late)
{
	static const uint64_t awake_for[] = { 0, 1, MILLISECOND / 2, TIMEOUT - 1 };

	fake_open("");
	for (size_t i = 0; i < COUNT_OF(awake_for); i++) {
		const uint64_t deadline = fake_now() + TIMEOUT;

		submit(transfers[0]);
		run_for(awake_for[i]);
		check_result(sleep_until_result(), -ETIMEDOUT, HAUL_NOT_APPLIED);
		require(deadline <= fake_now() && fake_now() < deadline + MILLISECOND);
	}
	fake_close();
}
END_TEST

START_TEST(a_slice_that_never_comes_back_ends_210_ms_after_the_deadline)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	const uint64_t deadline = fake_now() + TIMEOUT;

	lane->never_drains = true;
	submit(transfers[_i]);
	check_result(result_after(TIMEOUT + STOP_TIME + DRAIN_TIME), -ETIMEDOUT, HAUL_UNKNOWN);
	require(lane->stopped == deadline + STOP_TIME && lane->detached == fake_now());
	require(fake_gate_is_open() == (transfers[_i].kind == HAUL_OP_READ));
	fake_close();
}
END_TEST

START_TEST(a_sleeping_worker_wakes_for_each_step_of_those_210_ms)
{
	fake_open("");
	const uint64_t deadline = fake_now() + TIMEOUT;

	fake_lane_open()->never_drains = true;
	submit(transfers[_i]);
	check_result(sleep_until_result(), -ETIMEDOUT, HAUL_UNKNOWN);
	require(fake_now() == deadline + STOP_TIME + DRAIN_TIME);
	fake_close();
}
END_TEST

START_TEST(a_cancel_starts_the_stop_time_at_once)
{
	fake_open("");
	fake_lane_open()->never_drains = true;
	submit(transfers[_i]);
	run_for(MILLISECOND);
	require(haul_cancel(fake.queue, NULL) == 1);
	check_result(result_after(STOP_TIME + DRAIN_TIME), -ECANCELED, HAUL_UNKNOWN);
	fake_close();
}
END_TEST

START_TEST(a_slice_that_comes_back_within_the_stop_time_succeeds)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	submit(transfers[_i]);
	run_for(TIMEOUT + STOP_TIME - 1);
	fake_complete(lane, 1);
	check_result(result_after(0), 0, HAUL_APPLIED);
	run_for(SECOND);
	require(lane->stopped == NEVER && fake_gate_is_open());
	fake_close();
}
END_TEST

START_TEST(no_op_or_fence_passes_a_write_or_atomic_in_its_stop_time)
{
	struct haul_op op = _i & 1 ? atomic : transfers[0];
	struct haul_result result;

	fake_open("");
	const struct fake_lane *lane = fake_lane_open();

	submit(op);
	if (_i & 2) /* the worker sees this only together with the fence */
		require(haul_cancel(fake.queue, NULL) == 1);
	else
		run_for(TIMEOUT);
	submit((struct haul_op){ .kind = HAUL_OP_FENCE });
	submit((struct haul_op){ .kind = HAUL_OP_READ, .len = 1 });
	require(lane->slices + lane->frames == 1);
	require(result_after(STOP_TIME).kind == op.kind && !has_result(&result));
	fake_confirm_fence();
	check_result(result_after(0), 0, HAUL_APPLIED);
	fake_close();
}
END_TEST

/* The gate is all that holds back the ops of another session, on a worker that runs sooner. */
START_TEST(closing_a_session_closes_the_gate_before_its_worker_has_noticed)
{
	fake_open("");
	fake_lane_open();
	submit(transfers[_i ? 0 : 2]);
	succeeds(haul_peer_close(fake.engine, fake.session->id));
	require(!fake_gate_is_open());
	run_for(DRAIN_TIME);
	if (_i) /* the write needs a fence */
		fake_confirm_fence();
	require(fake_gate_is_open());
	fake_close();
}
END_TEST

START_TEST(a_fence_succeeds_once_a_cancelled_write_has_finished)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	submit(transfers[0]);
	require(haul_cancel(fake.queue, NULL) == 1);
	submit((struct haul_op){ .kind = HAUL_OP_FENCE });
	fake_complete(lane, 1);
	require(result_after(0).kind == HAUL_OP_WRITE);
	check_result(result_after(0), 0, HAUL_APPLIED);
	fake_close();
}
END_TEST

START_TEST(an_abandoned_op_posts_no_more_slices)
{
	fake_open("slice_size=4K lane_bytes=4K");
	struct fake_lane *lane = fake_lane_open();

	submit((struct haul_op){
		.kind = HAUL_OP_WRITE, .len = FAKE_BUFFER, .timeout_ms = TIMEOUT_MS });
	run_for(TIMEOUT);
	fake_complete(lane, 1);
	check_result(result_after(0), -ETIMEDOUT, HAUL_UNKNOWN);
	require(lane->slices == 1 && lane->stopped == NEVER);
	fake_close();
}
END_TEST

START_TEST(an_atomic_in_a_frame_gets_the_stop_time_and_then_a_fence)
{
	fake_open("");
	const struct fake_lane *lane = fake_lane_open();

	submit(atomic);
	check_result(result_after(TIMEOUT + STOP_TIME), -ETIMEDOUT, HAUL_UNKNOWN);
	require(lane->stopped == fake_now() && !fake_gate_is_open());
	fake_close();
}
END_TEST

START_TEST(an_atomic_that_is_answered_within_the_stop_time_succeeds)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	uint8_t old[sizeof(uint64_t)];

	submit(atomic);
	run_for(TIMEOUT + STOP_TIME - 1);
	put64(old, 7);
	fake_send(lane,
		  (struct frame_header){ .type = FRAME_REPLY,
					 .class = CLASS_NONE,
					 .subject = lane->frame.header.call },
		  old, sizeof(old));
	const struct haul_result result = result_after(0);

	check_result(result, 0, HAUL_APPLIED);
	require(result.value == 7 && fake_gate_is_open());
	fake_close();
}
END_TEST

START_TEST(a_call_that_times_out_waits_for_a_copy_from_its_loan)
{
	fake_open("");
	const struct fake_lane *lane = fake_lane_open();
	const struct haul_loan loan = { fake.buffer, 64, HAUL_READ, 0 };
	struct memory *memory = fake.session->shared->memory;
	struct haul_result result;
	struct haul_share *share, *again;
	struct ticket ticket;

	submit((struct haul_op){
		.kind = HAUL_OP_CALL, .loans = &loan, .count = 1, .timeout_ms = TIMEOUT_MS });
	require(lane->frame.header.ticket_count == 1 &&
		ticket_decode(&ticket, lane->frame.tickets));
	succeeds(share_enter(memory, ticket.share, ticket.holder, HAUL_READ, 0, 64, &share));
	run_for(TIMEOUT);
	require(share_enter(memory, ticket.share, ticket.holder, HAUL_READ, 0, 64, &again) ==
		-ESTALE);
	require(!has_result(&result));
	share_leave(share);
	run_for(MILLISECOND);
	check_result(result_after(0), -ETIMEDOUT, HAUL_UNKNOWN);
	fake_close();
}
END_TEST

START_TEST(a_write_that_its_lane_has_not_posted_times_out_at_once_and_costs_no_lane)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	lane->is_full = true;
	submit((struct haul_op){ .kind = HAUL_OP_WRITE, .len = 1, .timeout_ms = TIMEOUT_MS });
	submit((struct haul_op){ .kind = HAUL_OP_WRITE, .len = 2 });
	check_result(result_after(TIMEOUT), -ETIMEDOUT, HAUL_NOT_APPLIED);
	lane->is_full = false;
	lane->io.user->writable(&lane->io);
	run_for(0);
	require(lane->slices == 1 && ledger_at(&lane->io.ledger, 0)->length == 2);
	fake_complete(lane, 1);
	check_result(result_after(0), 0, HAUL_APPLIED);
	require(lane->stopped == NEVER);
	fake_close();
}
END_TEST

START_TEST(a_lane_that_posts_nothing_has_stalled_even_if_its_ops_have_given_up)
{
	fake_open("lane_timeout=1s");
	struct fake_lane *lane = fake_lane_open();
	const uint64_t start = fake_now();

	lane->is_full = true;
	submit((struct haul_op){ .kind = HAUL_OP_WRITE, .len = 1, .timeout_ms = TIMEOUT_MS });
	check_result(result_after(TIMEOUT), -ETIMEDOUT, HAUL_NOT_APPLIED);
	if (_i) /* it has room after all */
		lane->io.user->writable(&lane->io);
	run_for(2 * SECOND);
	require(lane->stopped == (_i ? NEVER : start + SECOND));
	fake_close();
}
END_TEST

START_TEST(a_write_that_may_land_only_once_is_not_posted_again_from_a_lost_slice)
{
	fake_open("slice_size=4K");
	struct fake_lane *first = fake_lane_open();
	struct fake_lane *second = fake_lane_open();

	first->is_full = true;
	submit((struct haul_op){ .kind = HAUL_OP_WRITE, .flags = HAUL_ONCE, .len = FAKE_BUFFER });
	fake_complete(second, 1);
	fake_break(first);
	check_result(result_after(0), -ECONNRESET, HAUL_UNKNOWN);
	require(second->slices == 1);
	fake_close();
}
END_TEST

START_TEST(a_write_that_a_lost_lane_never_posted_needs_no_fence_and_is_no_replay)
{
	fake_open("");
	struct fake_lane *first = fake_lane_open();

	first->is_full = true;
	submit((struct haul_op){ .kind = HAUL_OP_WRITE, .flags = HAUL_ONCE, .len = 1 });
	fake_break(first);
	require(fake_gate_is_open());
	fake_complete(fake_lane_open(), 1);
	check_result(result_after(0), 0, HAUL_APPLIED);
	fake_close();
}
END_TEST

static void make_grant(struct haul_ticket *ticket)
{
	submit((struct haul_op){
		.kind = HAUL_OP_GRANT, .len = 64, .rights = HAUL_WRITE, .ticket_out = ticket });
	succeeds(result_after(0).status);
}

START_TEST(a_worker_gives_back_the_shares_of_its_ended_grants)
{
	static struct haul_ticket tickets[SHARES_MAX / 16];

	fake_open("");
	for (size_t i = 0; i < COUNT_OF(tickets); i++)
		make_grant(&tickets[i]);
	for (size_t i = 0; i < 2 * COUNT_OF(tickets); i++) { /* a repeat succeeds too */
		submit((struct haul_op){ .kind = HAUL_OP_REVOKE,
					 .ticket = &tickets[i % COUNT_OF(tickets)] });
		succeeds(result_after(0).status);
	}
	ck_assert_uint_le(fake.session->shared->workers[0]->grant_slots.count, SHARES_MAX / 32);
	fake_close();
}
END_TEST

START_TEST(a_revoke_that_reaches_the_worker_after_its_deadline_still_revokes)
{
	struct haul_ticket ticket;

	fake_open("");
	make_grant(&ticket);
	const struct haul_op ops[] = {
		{ .kind = HAUL_OP_REVOKE, .ticket = &ticket, .timeout_ms = TIMEOUT_MS }
	};

	succeeds(haul_submit(fake.queue, ops, COUNT_OF(ops)));
	stall_for(2 * TIMEOUT);
	check_result(result_after(0), 0, HAUL_APPLIED);
	fake_close();
}
END_TEST

START_TEST(a_revoke_behind_a_barrier_can_be_cancelled_before_the_worker_has_it)
{
	struct haul_ticket ticket;

	fake_open("");
	make_grant(&ticket);
	const struct haul_op ops[] = {
		{ .kind = HAUL_OP_CALL, .peer = fake.session->id, .timeout_ms = HAUL_FOREVER },
		{ .kind = HAUL_OP_REVOKE,
		  .flags = HAUL_BARRIER,
		  .ticket = &ticket,
		  .user = &ticket }
	};

	succeeds(haul_submit(fake.queue, ops, COUNT_OF(ops)));
	require(haul_cancel(fake.queue, &ticket) == 1);
	check_result(result_after(0), -ECANCELED, HAUL_NOT_APPLIED);
	fake_close();
}
END_TEST

START_TEST(ops_time_out_in_the_order_of_their_deadlines)
{
	static uint32_t timeouts_ms[] = { 30, 10, 50, 20, 40 };

	fake_open("");
	for (size_t i = 0; i < COUNT_OF(timeouts_ms); i++)
		submit((struct haul_op){ .kind = HAUL_OP_SEND,
					 .timeout_ms = timeouts_ms[i],
					 .user = &timeouts_ms[i] });
	for (uint32_t ms = 10; ms <= 50; ms += 10)
		ck_assert_uint_eq(*(uint32_t *)result_after(10 * MILLISECOND).user, ms);
	fake_close();
}
END_TEST

void op_states_tests(TCase *tests)
{
	const int each = COUNT_OF(transfers);

	tcase_add_loop_test(tests, an_op_with_nothing_posted_ends_at_its_deadline, 0, each);
	tcase_add_loop_test(tests, a_message_of_one_frame_ends_at_its_deadline_and_keeps_its_lane,
			    0, COUNT_OF(messages));
	tcase_add_test(tests, a_sleeping_worker_is_less_than_1_ms_late);
	tcase_add_loop_test(tests, a_slice_that_never_comes_back_ends_210_ms_after_the_deadline, 0,
			    each);
	tcase_add_loop_test(tests, a_sleeping_worker_wakes_for_each_step_of_those_210_ms, 0, each);
	tcase_add_loop_test(tests, a_cancel_starts_the_stop_time_at_once, 0, each);
	tcase_add_loop_test(tests, a_slice_that_comes_back_within_the_stop_time_succeeds, 0, each);
	tcase_add_loop_test(tests, no_op_or_fence_passes_a_write_or_atomic_in_its_stop_time, 0, 4);
	tcase_add_loop_test(tests, closing_a_session_closes_the_gate_before_its_worker_has_noticed,
			    0, 2);
	tcase_add_test(tests, a_fence_succeeds_once_a_cancelled_write_has_finished);
	tcase_add_test(tests, an_abandoned_op_posts_no_more_slices);
	tcase_add_test(tests, an_atomic_in_a_frame_gets_the_stop_time_and_then_a_fence);
	tcase_add_test(tests, an_atomic_that_is_answered_within_the_stop_time_succeeds);
	tcase_add_test(tests, a_call_that_times_out_waits_for_a_copy_from_its_loan);
	tcase_add_test(tests,
		       a_write_that_its_lane_has_not_posted_times_out_at_once_and_costs_no_lane);
	tcase_add_test(tests,
		       a_write_that_a_lost_lane_never_posted_needs_no_fence_and_is_no_replay);
	tcase_add_loop_test(
		tests, a_lane_that_posts_nothing_has_stalled_even_if_its_ops_have_given_up, 0, 2);
	tcase_add_test(tests,
		       a_write_that_may_land_only_once_is_not_posted_again_from_a_lost_slice);
	tcase_add_test(tests, a_worker_gives_back_the_shares_of_its_ended_grants);
	tcase_add_test(tests, a_revoke_that_reaches_the_worker_after_its_deadline_still_revokes);
	tcase_add_test(tests, a_revoke_behind_a_barrier_can_be_cancelled_before_the_worker_has_it);
	tcase_add_test(tests, ops_time_out_in_the_order_of_their_deadlines);
}
