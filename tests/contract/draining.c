/* What a server needs to restart without failing a request. */
#include "relay.h"

TEST(draining_finishes_old_calls_and_refuses_new_ones, ANYWHERE)
{
	pair_open("workers=2");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	struct node *drainer = node_view(&target, NULL), *late = node_view(&initiator, NULL);
	const struct haul_loan loan = { buffer, 64 * KIB, HAUL_READ, 0 };
	struct haul_message *call =
		call_target(OP(CALL, .method = METHOD_ECHO, .loans = &loan, .count = 1));

	time_out_in_flight(drainer, OP(DRAIN, .timeout_ms = 20));
	submit(drainer, OP(DRAIN));
	for (size_t length = 8; length <= MIB; length *= 1024) {
		check_text(not_applied(run(late, OP(CALL, .method = METHOD_ECHO, .buf = buffer,
						    .len = length)),
				       -ESHUTDOWN)
				   .reason,
			   "draining");
		not_applied(
			run(late, OP(SEND, .method = METHOD_ECHO, .buf = buffer, .len = length)),
			-ESHUTDOWN);
	}
	/* This needs a lane that does not exist yet. */
	applied(run(&target, OP(READ, .flags = HAUL_PRIORITY_LOW, .ticket = call->tickets,
				.buf = pool, .len = loan.len)));
	check(is_quiet(drainer->queue));
	applied(run(&target, OP(REPLY, .request = call)));
	applied(next(drainer));
	applied(next(&initiator));
	applied(run(drainer, OP(DRAIN)));
	round_trip(&initiator, KIB);
	view_close(drainer);
	view_close(late);
}

TEST(a_draining_engine_takes_no_new_peer_and_can_give_up_its_port, ANYWHERE)
{
	struct node successor;
	char address[HAUL_ADDRESS_MAX];

	pair_open("max_redial_wait=20ms");
	applied(run(&target, OP(DRAIN)));
	struct node *second = node_view(&initiator, NULL);

	ok(haul_connect(initiator.engine, target.address, &second->peer));
	const struct haul_result down = next_event(&initiator, HAUL_GOT_PEER_DOWN);

	check_int(down.status, ==, -ESHUTDOWN);
	check_text(down.reason, "draining");
	ok(haul_unlisten(target.engine));
	refused(haul_engine_address(target.engine, 0, address), -ENOENT);
	node_open(&successor, TARGET, "");
	ok(haul_listen(successor.engine, target.address));
	check(next_event(&initiator, HAUL_GOT_PEER_UP).peer == second->peer);
	applied(run(&initiator, OP(FAA, .operand = 1)));
	view_close(second);
	node_close(&successor);
}

TEST(closing_the_engine_ends_a_drain, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	struct haul_message *call = call_target(OP(CALL, .method = METHOD_ECHO));

	submit(&target, OP(DRAIN, .timeout_ms = HAUL_FOREVER));
	haul_engine_close(target.engine);
	target.engine = NULL;
	failed(next(&target), -ECANCELED);
	ok(haul_release(call));
}

TEST(a_dismissed_peer_dials_again_and_can_still_be_evicted, ANYWHERE)
{
	pair_open("");
	refused(haul_peer_dismiss(initiator.engine, initiator.peer), -EINVAL);
	ok(haul_peer_dismiss(target.engine, target.peer));
	refused(haul_peer_dismiss(target.engine, target.peer), -ENOTCONN);
	check_text(next_event(&initiator, HAUL_GOT_PEER_DOWN).reason, "dismissed");
	next_event(&initiator, HAUL_GOT_PEER_RESTARTED);
	round_trip(&initiator, 64 * KIB);
	applied(run(&target, OP(EVICT)));
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
}

/* With the default, so many attempts take minutes. */
TEST(the_wait_between_redials_has_a_limit, TCP)
{
	target_open("");
	applied(run(&target, OP(DRAIN)));
	node_open(&initiator, INITIATOR, "max_redial_wait=1ms");
	const char *address = relay_start(target.address);

	ok(haul_connect(initiator.engine, address, &initiator.peer));
	eventually(relay_connections() > 200);
}

/* The server closes at once, while a full window of sends and calls is coming. */
TEST(closing_after_a_drain_leaves_no_request_in_doubt, ANYWHERE)
{
	struct haul_op requests[200];
	static struct haul_result results[COUNT(requests)];
	struct haul_result got;
	unsigned served = 0;

	pair_open("credits=64 stop_time=60s");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(requests); i++)
		requests[i] = i % 2 ? OP(SEND, .flags = HAUL_FAIL_FAST, .method = METHOD_ECHO)
				    : OP(CALL, .flags = HAUL_FAIL_FAST, .method = METHOD_ECHO);
	submit_batch(&initiator, requests, COUNT(requests));
	while ((got = next(&target)).kind != HAUL_OP_DRAIN) {
		if (got.message && !served++)
			submit(&target, OP(DRAIN));
		if (got.kind == HAUL_GOT_CALL)
			submit(&target, OP(REPLY, .request = got.message));
		else if (got.message)
			ok(haul_release(got.message));
	}
	node_close(&target);
	collect(&initiator, results, COUNT(requests));
	for (size_t i = 0; i < COUNT(requests); i++) {
		const int status = results[i].status;

		/* An op that its worker starts only after the close finds the peer down. */
		if (status)
			not_applied(results[i], status == -EHOSTUNREACH ? status : -ESHUTDOWN);
		served -= !status;
	}
	check_int(served, ==, 0);
}

TEST(a_frozen_peer_does_not_hold_up_a_drain, LINKS | NATIVE)
{
	pair_open_via(SLOW_TIMERS, link_route);
	link_drop(true);
	applied(run(&target, OP(DRAIN)));
	link_drop(false);
}
