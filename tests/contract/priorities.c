/* Priorities, limits, and which queue gets a message. */
#include "harness.h"

static const enum haul_priority priorities[] = { HAUL_PRIORITY_HIGH, HAUL_PRIORITY_NORMAL,
						 HAUL_PRIORITY_LOW };

static struct node *view_with(struct node *node, uint32_t flags)
{
	return node_view(node, &(struct haul_queue_attr){ .flags = flags });
}

TEST(every_priority_moves_data, ANYWHERE)
{
	pair_open("");
	for (size_t i = 0; i < COUNT(priorities); i++) {
		struct node *view = view_with(&initiator, priorities[i]);

		round_trip(view, 600 * KIB);
		applied(run(view, OP(FAA, .operand = 1)));
		applied(run(view, OP(FENCE)));
		view_close(view);
	}
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_message_has_its_op_s_priority_or_else_its_queue_s, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct node *low = view_with(&initiator, HAUL_PRIORITY_LOW);

	for (size_t i = 0; i <= COUNT(priorities); i++) {
		const uint32_t own = i < COUNT(priorities) ? priorities[i] : 0;

		applied(run(low, OP(SEND, .flags = own, .method = METHOD_SINK)));
		struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

		check_int(message->priority, ==, own ? own : HAUL_PRIORITY_LOW);
		ok(haul_release(message));
	}
	view_close(low);
}

TEST(a_server_inherits_a_call_s_priority_on_any_worker, ANYWHERE)
{
	pair_open("workers=2");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (uint32_t worker = 0; worker < 2; worker++) {
		struct node *server = node_view(
			&target, &(struct haul_queue_attr){ .flags = HAUL_QUEUE_ON_WORKER |
								     HAUL_PRIORITY_HIGH,
							    .worker = worker });
		const struct haul_loan loan = { buffer, 64 * KIB, HAUL_READ, 0 };

		fill(buffer, loan.len, worker);
		struct haul_message *call = call_target(
			OP(CALL, .flags = HAUL_PRIORITY_LOW, .method = METHOD_ECHO, .loans = &loan,
			   .count = 1, .reply_buf = buffer + MIB, .reply_len = loan.len));

		applied(run(server, OP(READ, .flags = call->priority, .ticket = call->tickets,
				       .buf = pool, .len = loan.len)));
		applied(run(server, OP(REPLY, .request = call, .buf = pool, .len = loan.len)));
		applied(next(&initiator));
		check(holds(buffer + MIB, loan.len, worker));
		view_close(server);
	}
}

TEST(a_read_passes_a_write_of_lower_priority_that_is_stuck, TCP)
{
	pair_open_via(SLOW_TIMERS, link_route);
	applied(run(&initiator, OP(READ, .flags = HAUL_PRIORITY_LOW, .buf = buffer, .len = 8)));
	link_hold();
	submit(&initiator, OP(WRITE, .flags = HAUL_PRIORITY_LOW, .buf = buffer, .len = MIB));
	eventually(link_holds_write());
	link_overtake();
	applied(run(&initiator, OP(READ, .buf = buffer + MIB, .len = 4 * KIB)));
	link_drain();
	applied(next_of(&initiator, HAUL_OP_WRITE));
}

TEST(messages_of_lower_priority_cannot_use_up_the_credits, ANYWHERE)
{
	const struct haul_op low = OP(SEND, .flags = HAUL_PRIORITY_LOW, .method = METHOD_SINK);

	pair_open("credits=1");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	applied(run(&initiator, low));
	struct haul_message *held = next_of(&target, HAUL_GOT_MESSAGE).message;

	submit(&initiator, low);
	applied(run(&initiator, OP(SEND, .user = TAG(1), .method = METHOD_SINK)));
	ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
	ok(haul_release(held));
	applied(next(&initiator));
}

/* An op with no peer gets its result as soon as the worker takes it. */
TEST(a_worker_takes_the_ops_of_a_higher_queue_first_and_some_of_each, TCP)
{
	static struct haul_op ops[600];
	static struct haul_result results[COUNT(ops)];
	struct haul_worker *worker;

	node_open(&initiator, INITIATOR, "workers=1 reactor=yes");
	struct node *low = view_with(&initiator, HAUL_PRIORITY_LOW);
	struct node *high = view_with(&initiator, HAUL_PRIORITY_HIGH);

	for (size_t i = 0; i < COUNT(ops); i++)
		ops[i] = OP(FENCE);
	ok(haul_submit(low->queue, ops, COUNT(ops)));
	ok(haul_submit(high->queue, ops, COUNT(ops)));
	ok(haul_worker_get(initiator.engine, 0, &worker));
	check_int(haul_worker_poll(worker, 256), >, 0);
	check_int(haul_reap(high->queue, results, COUNT(results), 0), ==, 256);
	check_int(haul_reap(low->queue, results, COUNT(results), 0), <, 256);
	check_int(counters(&initiator).ops, >, 256);
	view_close(low);
	view_close(high);
}

TEST(a_limit_holds_ops_back_until_it_is_lifted, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct node *slow = view_with(&initiator, 0);

	round_trip(&initiator, 8); /* so that the write need not wait for a lane, and goes first */
	fill(buffer, MIB, 1);
	ok(haul_queue_set_limit(slow->queue, 1));
	submit(slow, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = MIB));
	check_text(not_applied(run(slow, OP(SEND, .method = METHOD_SINK, .timeout_ms = 50,
					    .buf = buffer, .len = 8)),
			       -ETIMEDOUT)
			   .reason,
		   "limit");
	applied(run(&initiator, OP(READ, .buf = buffer + MIB, .len = MIB)));
	check(!holds(buffer + MIB, MIB, 1) && is_quiet(slow->queue));
	ok(haul_queue_set_limit(slow->queue, 0));
	applied(next(slow));
	check(holds(pool, MIB, 1));
	view_close(slow);
}

/* Each of the large things here would take more than PATIENCE_MS at the limit. */
TEST(a_limit_charges_for_what_moves_and_has_a_line_for_each_priority, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	struct node *slow = view_with(&initiator, 0);

	ok(haul_queue_set_limit(slow->queue, 32 * KIB));
	not_applied(run(slow, OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = POOL)),
		    -ENOSYS);
	submit(slow, OP(CALL, .method = METHOD_ECHO, .reply_buf = buffer, .reply_len = POOL));
	struct haul_message *unanswered = next_of(&target, HAUL_GOT_CALL).message;

	submit(slow, OP(WRITE, .flags = HAUL_PRIORITY_LOW, .offset = 8, .buf = buffer + 8,
			.len = POOL - 8));
	applied(run(slow, OP(READ, .flags = HAUL_PRIORITY_HIGH, .buf = buffer, .len = 8)));
	view_close(slow);
	ok(haul_release(unanswered));
}

TEST(a_queue_closes_while_its_limit_holds_ops_back, ANYWHERE)
{
	pair_open("");
	struct node *slow = view_with(&initiator, 0);

	ok(haul_queue_set_limit(slow->queue, 1));
	for (unsigned i = 0; i < 4; i++)
		submit(slow, OP(READ, .buf = buffer, .len = MIB));
	view_close(slow);
	idle_for(QUIET_MS);
	round_trip(&initiator, KIB);
}

TEST(a_call_goes_to_a_queue_of_its_own_priority, ANYWHERE)
{
	pair_open("");
	struct node *low = view_with(&target, HAUL_PRIORITY_LOW);

	ok(haul_subscribe(low->queue, METHOD_ECHO));
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(priorities); i++) {
		submit(&initiator, OP(CALL, .flags = priorities[i], .method = METHOD_ECHO));
		echo_once(priorities[i] == HAUL_PRIORITY_LOW ? low : &target);
		applied(next(&initiator));
	}
	view_close(low);
}

TEST(calls_are_dealt_in_turn_and_sends_are_not, ANYWHERE)
{
	struct node *handlers[4];
	struct haul_result result;
	unsigned with_sends = 0;

	pair_open("workers=2");
	ok(haul_subscribe(target.queue, METHOD_ECHO)); /* those that take turns come before it */
	for (size_t i = 0; i < COUNT(handlers); i++) {
		handlers[i] = view_with(&target, 0);
		ok(haul_subscribe_with(handlers[i]->queue, METHOD_ECHO, HAUL_IN_TURN, NULL));
	}
	for (size_t i = 0; i < 16 * COUNT(handlers); i++)
		submit(&initiator, OP(CALL, .method = METHOD_ECHO));
	for (size_t i = 0; i < COUNT(handlers); i++)
		for (unsigned each = 0; each < 16; each++)
			ok(haul_release(next_of(handlers[i], HAUL_GOT_CALL).message));
	for (size_t i = 0; i < 16 * COUNT(handlers); i++)
		check_int(next(&initiator).status, ==, -ENOMSG);
	run_many(&initiator, OP(SEND, .method = METHOD_ECHO), 8, 1);
	for (size_t i = 0; i < COUNT(handlers); i++) {
		if (reap_within(handlers[i]->queue, &result, QUIET_MS))
			with_sends += !haul_release(result.message);
		view_close(handlers[i]);
	}
	check_int(with_sends, <=, 1);
	refused(haul_subscribe_with(target.queue, METHOD_ECHO, 2, NULL), -EINVAL);
	refused(haul_subscribe_with(target.queue, HAUL_TOPIC_PEERS, HAUL_IN_TURN, NULL), -EINVAL);
}
