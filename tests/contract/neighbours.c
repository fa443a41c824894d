/* One peer, or one op, does not hold up the others. */
#include "harness.h"

TEST(a_reply_to_a_caller_that_has_gone_ends_with_the_call_s_deadline, LINKS)
{
	struct haul_result call;

	pair_open_via(SLOW_TIMERS " timeout=100s", link_route);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	uint32_t timeout_ms = 25;
	do {
		timeout_ms = longer(timeout_ms);
		call = run(&initiator, OP(CALL, .method = METHOD_ECHO, .timeout_ms = timeout_ms));
	} while (call.outcome == HAUL_NOT_APPLIED);
	struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;

	link_hold();
	failed(run(&target, OP(REPLY, .request = request)), -ETIMEDOUT);
}

TEST(credits_that_are_lost_with_their_lane_are_returned_again, LINKS | NATIVE)
{
	const struct haul_op send = OP(SEND, .method = METHOD_SINK);

	pair_open_via("credits=1 lane_timeout=200ms", link_route);
	ok(haul_subscribe(target.queue, METHOD_SINK));
	applied(run(&initiator, send));
	struct haul_message *held = next_of(&target, HAUL_GOT_MESSAGE).message;
	const uint64_t lost = lanes_lost(&initiator);

	link_hold();
	ok(haul_release(held));
	submit(&initiator, send);
	eventually(lanes_lost(&initiator) > lost);
	link_drain();
	applied(next(&initiator));
}
