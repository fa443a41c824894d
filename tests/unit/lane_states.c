/* A lane's state machine on its worker: when it is retired, and what becomes of its ops. */
#include "fake_peer.h"

#define LANE_TIMEOUT (5 * SECOND) /* the default */

static const struct haul_op a_write = { .kind = HAUL_OP_WRITE,
					.len = 64,
					.timeout_ms = HAUL_FOREVER };
static const struct haul_op a_read = { .kind = HAUL_OP_READ,
				       .len = 64,
				       .timeout_ms = HAUL_FOREVER };

START_TEST(a_lost_write_is_replayed_only_after_the_fence)
{
	fake_open("");
	struct fake_lane *first = fake_lane_open();

	submit(a_write);
	struct fake_lane *second = fake_lane_open();

	fake_break(first);
	run_for(SECOND);
	require(first->slices == 1 && !second->slices && !fake_gate_is_open());
	fake_confirm_fence();
	fake_complete(second, 1);
	succeeds(result_after(0).status);
	fake_close();
}
END_TEST

START_TEST(a_lost_read_is_replayed_only_after_its_lane_is_detached)
{
	fake_open("");
	struct fake_lane *first = fake_lane_open();

	submit(a_read);
	struct fake_lane *second = fake_lane_open();

	first->never_drains = true;
	fake_break(first);
	run_for(10 * MILLISECOND - 1);
	require(first->detached == NEVER && !second->slices);
	run_for(1);
	require(first->detached == fake_now() && fake_gate_is_open());
	fake_complete(second, 1);
	succeeds(result_after(0).status);
	fake_close();
}
END_TEST

START_TEST(a_slice_that_completes_while_its_lane_drains_needs_no_fence)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	submit(a_write);
	lane->never_drains = true;
	fake_break(lane);
	fake_complete(lane, 1);
	succeeds(result_after(0).status);
	run_for(SECOND);
	require(lane->detached != NEVER && fake_gate_is_open());
	fake_close();
}
END_TEST

START_TEST(a_result_waits_for_a_device_that_will_not_detach)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	struct haul_result result;

	lane->refuses_detach = true;
	submit((struct haul_op){ .kind = HAUL_OP_READ, .len = 64, .timeout_ms = 1 });
	run_for(60 * SECOND);
	require(lane->stopped != NEVER && !has_result(&result));
	lane->refuses_detach = false;
	ck_assert_int_eq(result_after(0).status, -ETIMEDOUT);
	fake_close();
}
END_TEST

/* The stall is noticed soonest after progress just before a check, and latest just after one. */
START_TEST(a_stalled_lane_is_retired_within_a_quarter_of_lane_timeout_more)
{
	static const uint64_t progress_after[] = { 0, LANE_TIMEOUT / 4 - 1, LANE_TIMEOUT / 4 };

	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	submit(a_read);
	submit(a_read);
	run_for(progress_after[_i]);
	fake_complete(lane, 1);
	succeeds(result_after(0).status);
	run_for(LANE_TIMEOUT - 1);
	require(lane->stopped == NEVER);
	run_for(1 + LANE_TIMEOUT / 4);
	require(lane->stopped != NEVER);
	fake_close();
}
END_TEST

START_TEST(an_idle_lane_is_never_retired)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	submit(a_read);
	fake_complete(lane, 1);
	succeeds(result_after(0).status);
	run_for(100 * LANE_TIMEOUT);
	require(lane->stopped == NEVER);
	fake_close();
}
END_TEST

START_TEST(an_unacknowledged_frame_goes_again_with_the_same_number)
{
	fake_open("");
	struct fake_lane *first = fake_lane_open();

	submit((struct haul_op){ .kind = HAUL_OP_SEND });
	struct fake_lane *second = fake_lane_open();

	fake_break(first);
	require(first->frames == 1 && second->frames == 1);
	require(second->number == first->number && fake_gate_is_open());
	fake_acknowledge(second);
	succeeds(result_after(0).status);
	fake_close();
}
END_TEST

void lane_states_tests(TCase *tests)
{
	tcase_add_test(tests, a_lost_write_is_replayed_only_after_the_fence);
	tcase_add_test(tests, a_lost_read_is_replayed_only_after_its_lane_is_detached);
	tcase_add_test(tests, a_slice_that_completes_while_its_lane_drains_needs_no_fence);
	tcase_add_test(tests, a_result_waits_for_a_device_that_will_not_detach);
	tcase_add_loop_test(tests, a_stalled_lane_is_retired_within_a_quarter_of_lane_timeout_more,
			    0, 3);
	tcase_add_test(tests, an_idle_lane_is_never_retired);
	tcase_add_test(tests, an_unacknowledged_frame_goes_again_with_the_same_number);
}
