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
	link_drain();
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

/* Returns how many ops the queue took. */
static unsigned fill_for(struct node *user, haul_peer peer)
{
	struct haul_op stuck = OP(WRITE, .peer = peer, .buf = buffer, .len = 8);
	unsigned accepted = 0;

	while (!try_submit(user, &stuck, 1))
		accepted++;
	refused(try_submit(user, &stuck, 1), -EAGAIN);
	check_text(haul_last_error(), text("peer %#jx (127.", (uintmax_t)peer));
	return accepted;
}

TEST(a_healthy_peer_is_served_however_many_are_frozen, ANYWHERE)
{
	enum {
		DEPTH = 16
	};
	struct haul_op ops[DEPTH / 2];
	haul_peer frozen[2 * DEPTH];
	unsigned stuck = 0;

	pair_open("");
	struct node *user = node_view(&initiator, &(struct haul_queue_attr){ .depth = DEPTH });
	for (size_t i = 0; i < COUNT(frozen); i++)
		frozen[i] = absent_peer();
	for (size_t i = 0; i < COUNT(frozen); i++)
		stuck += fill_for(user, frozen[i]);
	check_int(stuck, <=, DEPTH + COUNT(frozen));
	for (size_t i = 0; i < COUNT(ops); i++)
		ops[i] = OP(WRITE, .buf = buffer, .len = 8);
	submit_batch(user, ops, COUNT(ops));
	collect_applied(user, COUNT(ops));
	view_close(user);
}

TEST(a_healthy_peer_gets_an_equal_share_of_a_full_queue, TCP)
{
	pair_open("");
	struct node *user = node_view(&initiator, &(struct haul_queue_attr){ .depth = 16 });
	const haul_peer frozen[] = { absent_peer(), absent_peer(), absent_peer() };
	for (size_t i = 0; i < COUNT(frozen); i++)
		fill_for(user, frozen[i]);
	check_int(fill_for(user, user->peer), ==, 4);
	view_close(user);
}

TEST(a_queue_with_its_own_peer_depth_never_exceeds_its_depth, TCP)
{
	const struct haul_queue_attr attr = { .depth = 8, .peer_depth = 4 };

	pair_open("");
	struct node *user = node_view(&initiator, &attr);
	check_int(fill_for(user, absent_peer()) + fill_for(user, absent_peer()), ==, 8);
	check_int(fill_for(user, user->peer), ==, 0);
	view_close(user);
}

TEST(an_op_to_a_full_peer_can_fail_alone, ANYWHERE)
{
	enum {
		DEPTH = 8
	};
	struct haul_result results[2];

	pair_open("");
	struct node *user = node_view(&initiator, &(struct haul_queue_attr){ .depth = DEPTH });
	const haul_peer frozen = absent_peer();
	struct haul_op quorum[] = {
		OP(WRITE, .flags = HAUL_FAIL_IF_FULL, .peer = frozen, .buf = buffer, .len = 8),
		OP(WRITE, .flags = HAUL_FAIL_IF_FULL, .buf = buffer, .len = 8),
	};
	fill_for(user, frozen);
	for (unsigned round = 0; round < 3 * DEPTH; round++) {
		submit_batch(user, quorum, COUNT(quorum));
		collect(user, results, COUNT(quorum));
		check_text(not_applied(results[0], -EAGAIN).reason,
			   text("peer %#jx", (uintmax_t)frozen));
		applied(results[1]);
	}
	/* Failures that are never reaped are bounded too. */
	for (unsigned i = 0; i < DEPTH; i++)
		submit(user, quorum[0]);
	refused(try_submit(user, quorum, 1), -EAGAIN);
	view_close(user);
}
