/* A received message's state machine: its order, its memory, its credit and its answer. */
#include "fake_peer.h"

static void peer_sends_short(struct fake_lane *lane, enum frame_type type)
{
	fake_send(lane,
		  (struct frame_header){ .type = type,
					 .call = type == FRAME_CALL,
					 .subject = frame_subject(FAKE_METHOD, HAUL_FOREVER) },
		  "short", sizeof("short"));
}

static void peer_sends_long(struct fake_lane *lane, uint32_t timeout_ms)
{
	fake_send(lane,
		  (struct frame_header){ .type = FRAME_SEND,
					 .flags = FRAME_LONG,
					 .ticket_count = 1,
					 .call = fake.sent + 1,
					 .subject = frame_subject(FAKE_METHOD, timeout_ms) },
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
	require(lane->frames == 1 && lane->frame.header.type == FRAME_REPLY);
	require(wire_to_error(lane->frame.header.error) == -ENOMSG && lane->credits_freed == 1);
	fake_close();
}
END_TEST

START_TEST(a_reply_ends_the_stop_time_after_its_caller_has_given_up)
{
	static const struct {
		uint32_t caller_ms, handler_ms, own_ms, lasts_ms;
	} cases[] = {
		{ 500, 100, 0, 600 },          { 500, 900, 0, 200 },   { 500, 100, 2000, 2000 },
		{ HAUL_FOREVER, 0, 0, 30000 }, { 60000, 0, 0, 30000 },
	};

	fake_open("lane_timeout=100s");
	fake_send(
		fake_lane_open(),
		(struct frame_header){ .type = FRAME_CALL,
				       .call = 1,
				       .subject = frame_subject(FAKE_METHOD, cases[_i].caller_ms) },
		NULL, 0);
	struct haul_message *request = take_message(0);

	run_for(cases[_i].handler_ms * MILLISECOND);
	submit((struct haul_op){
		.kind = HAUL_OP_REPLY, .request = request, .timeout_ms = cases[_i].own_ms });
	ck_assert_int_eq(result_after(cases[_i].lasts_ms * MILLISECOND).status, -ETIMEDOUT);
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

static void peer_becomes(enum haul_peer_state state)
{
	fake.snapshot.state = state;
	session_publish(fake.session, &fake.snapshot);
	run_for(0);
}

static uint64_t payload_bytes(void)
{
	return fake.session->shared->inbound.payload_bytes;
}

START_TEST(a_released_payload_is_freed_though_the_answer_is_unacknowledged)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	peer_sends_long(lane, HAUL_FOREVER);
	fake_complete(lane, 1);
	succeeds(haul_release(take_message(FAKE_BUFFER)));
	run_for(0);
	ck_assert_uint_eq(payload_bytes(), 0);
	fake_close();
}
END_TEST

/* With `_i`, the peer is back before its fetches have ended, and they succeed after all. */
START_TEST(a_peer_that_is_down_holds_no_payload_and_loses_no_message)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	peer_sends_long(lane, HAUL_FOREVER);
	peer_sends_long(lane, HAUL_FOREVER);
	peer_sends_short(lane, FRAME_SEND);
	peer_becomes(HAUL_PEER_DOWN);
	if (!_i) {
		fake_break(lane);
		ck_assert_uint_eq(payload_bytes(), 0);
	}
	peer_becomes(HAUL_PEER_UP);
	if (_i)
		fake_complete(lane, 2);
	else
		lane = fake_lane_open();
	fake_complete(lane, 2);
	succeeds(haul_release(take_message(FAKE_BUFFER)));
	succeeds(haul_release(take_message(FAKE_BUFFER)));
	succeeds(haul_release(take_message(sizeof("short"))));
	fake_close();
}
END_TEST

static bool subscribes_after_a_miss;

// NOLINTBEGIN(bugprone-reserved-identifier)
typeof(subscriptions_deliver) __real_subscriptions_deliver, __wrap_subscriptions_deliver;

bool __wrap_subscriptions_deliver(struct subscriptions *subscriptions,
				  const struct delivery *delivery, struct handoff *message,
				  struct subscriber *note)
{
	const bool found = __real_subscriptions_deliver(subscriptions, delivery, message, note);

	if (!found && subscribes_after_a_miss)
		succeeds(haul_subscribe(fake.queue, delivery->topic));
	return found;
}
// NOLINTEND(bugprone-reserved-identifier)

START_TEST(a_message_that_was_refused_is_not_delivered_to_a_new_subscriber)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	struct haul_result result;

	peer_sends_long(lane, HAUL_FOREVER);
	succeeds(haul_unsubscribe(fake.queue, FAKE_METHOD));
	subscribes_after_a_miss = true;
	fake_complete(lane, 1);
	subscribes_after_a_miss = false;
	require(wire_to_error(lane->frame.header.error) == -ENOSYS && !has_result(&result));
	fake_close();
}
END_TEST

/* Pushes one half of the payload of the peer's next frame. */
static void peer_pushes(struct fake_lane *lane, uint32_t offset, uint8_t fill)
{
	uint8_t half[FAKE_BUFFER / 2];

	memset(half, fill, sizeof(half));
	fake_send(lane,
		  (struct frame_header){ .type = FRAME_PART,
					 .class = CLASS_NONE,
					 .call = fake.sent + 1,
					 .subject = (uint64_t)FAKE_BUFFER << 32 | offset },
		  half, sizeof(half));
}

START_TEST(a_long_message_that_was_pushed_needs_no_fetch)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	peer_pushes(lane, 0, 1);
	peer_pushes(lane, FAKE_BUFFER / 2, 2);
	peer_sends_long(lane, HAUL_FOREVER);
	struct haul_message *message = take_message(FAKE_BUFFER);
	const uint8_t *data = message->data;

	require(!lane->slices && data[0] == 1 && data[FAKE_BUFFER - 1] == 2);
	require(lane->frames == 1 && !lane->frame.header.error);
	succeeds(haul_release(message));
	fake_close();
}
END_TEST

START_TEST(a_long_message_is_fetched_unless_all_of_its_own_parts_came)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	peer_pushes(lane, 0, 1);
	if (_i)
		peer_sends_short(lane, FRAME_SEND); /* so the first half was another frame's */
	peer_pushes(lane, FAKE_BUFFER / 2 - !_i, 2);
	peer_sends_long(lane, HAUL_FOREVER);
	require(lane->slices == 1);
	fake_close();
}
END_TEST

START_TEST(a_pushed_reply_ends_its_call_before_the_answer_goes)
{
	fake_open("");
	struct fake_lane *lane = fake_lane_open();

	submit((struct haul_op){ .kind = HAUL_OP_CALL,
				 .len = FAKE_BUFFER,
				 .reply_buf = fake.buffer,
				 .reply_len = FAKE_BUFFER });
	require(lane->parts == 2 && lane->frames == 1);
	peer_pushes(lane, 0, 1);
	peer_pushes(lane, FAKE_BUFFER / 2, 2);
	fake_send(lane,
		  (struct frame_header){ .type = FRAME_REPLY,
					 .flags = FRAME_LONG,
					 .class = CLASS_NONE,
					 .ticket_count = 1,
					 .call = 1,
					 .subject = lane->frame.header.call },
		  &fake.ticket, sizeof(fake.ticket));
	require(result_after(0).value == FAKE_BUFFER && fake.buffer[FAKE_BUFFER - 1] == 2);
	require(!lane->slices && lane->frames == 1);
	if (_i) { /* or else it must go as the session closes */
		run_for(ACK_DELAY);
		require(lane->frames == 2);
	}
	fake_close();
	require(lane->frames == 2 && lane->frame.header.subject == 1);
}
END_TEST

START_TEST(no_message_is_kept_spare_while_senders_wait_for_memory)
{
	static const uint8_t large[1024];
	const struct frame_header header = { .type = FRAME_SEND,
					     .class = 1,
					     .subject = frame_subject(FAKE_METHOD, HAUL_FOREVER) };

	fake_open("");
	struct fake_lane *lane = fake_lane_open();
	struct inbound *inbound = &fake.session->shared->inbound;

	peer_sends_short(lane, FRAME_SEND);
	peer_sends_short(lane, FRAME_SEND);
	struct haul_message *held = take_message(sizeof("short"));

	succeeds(haul_release(take_message(sizeof("short"))));
	run_for(0);
	inbound->frame_bytes += inbound->frame_limit;
	fake_send(lane, header, large, sizeof(large));
	inbound->frame_bytes -= inbound->frame_limit;
	succeeds(haul_release(held));
	run_for(0);
	require(!inbound->frame_bytes);

	run_for(SECOND);
	peer_sends_short(lane, FRAME_SEND);
	succeeds(haul_release(take_message(sizeof("short"))));
	run_for(0);
	require(inbound->frame_bytes);
	fake_close();
}
END_TEST

void message_states_tests(TCase *tests)
{
	tcase_add_test(tests, a_message_keeps_its_credit_until_it_is_released);
	tcase_add_test(tests, the_engine_answers_a_call_that_is_released_without_a_reply);
	tcase_add_loop_test(tests, a_reply_ends_the_stop_time_after_its_caller_has_given_up, 0, 5);
	tcase_add_test(tests, a_short_message_waits_behind_a_long_one);
	tcase_add_test(tests, a_long_message_waits_for_the_memory_of_the_one_before);
	tcase_add_test(tests, a_long_message_that_cannot_be_fetched_lets_the_next_one_through);
	tcase_add_test(tests, a_released_payload_is_freed_though_the_answer_is_unacknowledged);
	tcase_add_loop_test(tests, a_peer_that_is_down_holds_no_payload_and_loses_no_message, 0, 2);
	tcase_add_test(tests, a_message_that_was_refused_is_not_delivered_to_a_new_subscriber);
	tcase_add_test(tests, a_long_message_that_was_pushed_needs_no_fetch);
	tcase_add_loop_test(tests, a_long_message_is_fetched_unless_all_of_its_own_parts_came, 0,
			    2);
	tcase_add_loop_test(tests, a_pushed_reply_ends_its_call_before_the_answer_goes, 0, 2);
	tcase_add_test(tests, no_message_is_kept_spare_while_senders_wait_for_memory);
}
