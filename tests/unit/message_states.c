/* A received message's state machine: its order, its memory, its credit and its answer. */
#include "fake_peer.h"

static void peer_sends_short(struct fake_lane *lane, enum frame_type type)
{
	fake_send(lane,
		  (struct frame){ .type = type,
				  .method = FAKE_METHOD,
				  .call = type == FRAME_CALL,
				  .timeout_ms = HAUL_FOREVER },
		  "short", sizeof("short"));
}

static void peer_sends_long(struct fake_lane *lane, uint32_t timeout_ms)
{
	fake_send(lane,
		  (struct frame){ .type = FRAME_SEND,
				  .method = FAKE_METHOD,
				  .rendezvous = true,
				  .ticket_count = 1,
				  .call = fake.sent + 1,
				  .timeout_ms = timeout_ms },
		  &fake.ticket, sizeof(fake.ticket));
}

static struct haul_message *take_message(uint64_t length)
{
	struct haul_message *message = result_after(0).message;

	require(message && message_of(message)->state == MESSAGE_HELD);
	ck_assert_uint_eq(message->len, length);
	return message;
}

START_TEST(a_message_keeps_its_credit_until_it_is_released)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	peer_sends_short(lane, FRAME_SEND);
	struct haul_message *message = take_message(sizeof("short"));

	run_for(SECOND);
	require(lane->credits_freed == 0);
	succeeds(haul_release(message));
	run_for(MILLISECOND);
	require(lane->credits_freed == 1);
	fake_close();
}
END_TEST

START_TEST(the_engine_answers_a_call_that_is_released_without_a_reply)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	peer_sends_short(lane, FRAME_CALL);
	succeeds(haul_release(take_message(sizeof("short"))));
	run_for(0);
	require(lane->frames == 1 && lane->frame.type == FRAME_REPLY);
	require(wire_to_error(lane->frame.error) == -ENOMSG && lane->credits_freed == 1);
	fake_close();
}
END_TEST

START_TEST(a_short_message_waits_behind_a_long_one)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	struct haul_result result;

	peer_sends_long(lane, HAUL_FOREVER);
	peer_sends_short(lane, FRAME_SEND);
	require(lane->slices == 1 && !has_result(&result));
	fake_complete(lane, 1);
	succeeds(haul_release(take_message(FAKE_BUFFER)));
	succeeds(haul_release(take_message(sizeof("short"))));
	fake_close();
}
END_TEST

START_TEST(a_long_message_waits_for_the_memory_of_the_one_before)
{
	fake_open("message_memory=8K");
	struct fake_lane *lane = fake_lane_open();

	peer_sends_long(lane, HAUL_FOREVER);
	peer_sends_long(lane, HAUL_FOREVER);
	fake_complete(lane, 1);
	struct haul_message *first = take_message(FAKE_BUFFER);

	fake_acknowledge(lane);
	require(lane->slices == 1);
	succeeds(haul_release(first));
	run_for(0);
	fake_complete(lane, 1);
	succeeds(haul_release(take_message(FAKE_BUFFER)));
	fake_close();
}
END_TEST

START_TEST(a_long_message_that_cannot_be_fetched_lets_the_next_one_through)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	lane->never_drains = true;
	peer_sends_long(lane, 50);
	peer_sends_short(lane, FRAME_SEND);
	struct haul_message *message = result_after((50 + 210) * MILLISECOND).message;

	require(message && message->len == sizeof("short"));
	succeeds(haul_release(message));
	fake_close();
}
END_TEST

void message_states_tests(TCase *tests)
{
	tcase_add_test(tests, a_message_keeps_its_credit_until_it_is_released);
	tcase_add_test(tests, the_engine_answers_a_call_that_is_released_without_a_reply);
	tcase_add_test(tests, a_short_message_waits_behind_a_long_one);
	tcase_add_test(tests, a_long_message_waits_for_the_memory_of_the_one_before);
	tcase_add_test(tests, a_long_message_that_cannot_be_fetched_lets_the_next_one_through);
}
