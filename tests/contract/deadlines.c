/* A result returns the buffer, and no write that was given up lands late. */
#include "far.h"

#define SIZE (8 * KIB)
#define DEADLINE_MS 100

/* The model sends a write halfway through its delay. This one is given up after that, and before it
 * lands. */
#define SLOW_LINK_MS 1000
#define WRITE_DEADLINE_MS (SLOW_LINK_MS / 2)

static void open_slow_link(const char *options, unsigned delay_ms)
{
	pair_open_via(options, link_route);
	verified_sweep(&initiator, 256 * KIB, NULL);
	memset(pool, 0, POOL);
	link_delay(delay_ms);
}

TEST(delay_the_link_by_two_seconds_and_the_fill_survives, LINKS)
{
	open_slow_link("", 2000);
	uint8_t *const targets[] = { buffer, map(SIZE), map(SIZE) };
	struct haul_op ops[] = {
		OP(READ, .timeout_ms = DEADLINE_MS, .buf = targets[0], .len = SIZE),
		OP(READ, .timeout_ms = DEADLINE_MS, .buf = targets[1], .len = SIZE),
		OP(READ, .timeout_ms = DEADLINE_MS, .buf = targets[2], .len = 64),
	};
	const int64_t start = now_ms();

	submit_batch(&initiator, ops, COUNT(ops));
	for (size_t i = 0; i < COUNT(ops); i++)
		fill(targets[TAG_OF(failed(next(&initiator), -ETIMEDOUT))], SIZE, 1);
	check_in_time(start, DEADLINE_MS);
	link_delay(0);
	link_drain();
	round_trip(&initiator, SIZE);
	for (size_t i = 0; i < COUNT(ops); i++)
		check(holds(targets[i], SIZE, 1));
}

/* Returns with the link fast again, and the write still on its way. */
static void abandon_a_write(struct node *node)
{
	fill(buffer, SIZE, 1);
	in_doubt(run(node, OP(WRITE, .timeout_ms = WRITE_DEADLINE_MS, .buf = buffer, .len = SIZE)),
		 -ETIMEDOUT);
	memset(buffer, 0xee, SIZE);
	link_overtake();
}

static void overwrite_and_check(struct node *node)
{
	fill(buffer + MIB, SIZE, 2);
	applied(run(node, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer + MIB, .len = SIZE)));
	link_drain();
	check(holds(pool, SIZE, 2));
}

TEST(a_write_times_out_on_a_slow_link_and_the_newer_bytes_stay, LINKS)
{
	open_slow_link("", SLOW_LINK_MS);
	abandon_a_write(&initiator);
	overwrite_and_check(&initiator);
}

TEST(the_newer_bytes_stay_when_another_worker_writes_them, LINKS)
{
	struct node *views[2];

	open_slow_link("workers=2", 0);
	for (uint32_t i = 0; i < 2; i++) {
		const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER, .worker = i };

		views[i] = node_view(&initiator, &attr);
		round_trip(views[i], MIB);
	}
	link_delay(SLOW_LINK_MS);
	abandon_a_write(views[0]);
	overwrite_and_check(views[1]);
	view_close(views[0]);
	view_close(views[1]);
}

TEST(reconnecting_does_not_bypass_a_fence, LINKS)
{
	open_slow_link("", SLOW_LINK_MS);
	abandon_a_write(&initiator);
	ok(haul_peer_close(initiator.engine, initiator.peer));
	node_join(&initiator, target.address);
	overwrite_and_check(&initiator);
}

TEST(after_a_fence_no_abandoned_write_lands, LINKS)
{
	open_slow_link("", SLOW_LINK_MS);
	abandon_a_write(&initiator);
	applied(run(&initiator, OP(FENCE, .user = NULL)));
	check(!is_all(pool, 64, 0xee));
	fill(pool, SIZE, 2);
	link_drain();
	check(holds(pool, SIZE, 2));
}

TEST(after_an_eviction_no_write_lands, LINKS)
{
	open_slow_link("", SLOW_LINK_MS);
	fill(buffer, SIZE, 1);
	submit(&initiator, OP(WRITE, .buf = buffer, .len = SIZE));
	idle_for(QUIET_MS);
	applied(run(&target, OP(EVICT, .user = NULL)));
	fill(pool, SIZE, 2);
	link_overtake();
	next_of(&initiator, HAUL_OP_WRITE);
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
	link_drain();
	check(holds(pool, SIZE, 2));
}

TEST(an_eviction_holds_for_a_session_that_was_closed_already, LINKS)
{
	open_slow_link("", SLOW_LINK_MS);
	fill(buffer, SIZE, 1);
	submit(&initiator, OP(WRITE, .buf = buffer, .len = SIZE));
	idle_for(QUIET_MS);
	ok(haul_peer_close(target.engine, target.peer));
	applied(run(&target, OP(EVICT, .user = NULL)));
	fill(pool, SIZE, 2);
	link_overtake();
	next_of(&initiator, HAUL_OP_WRITE);
	link_drain();
	check(holds(pool, SIZE, 2));

	await_event(&target, HAUL_GOT_PEER_CLOSED);
	applied(run(&target, OP(EVICT, .user = NULL)));
	not_applied(run(&target, OP(EVICT, .peer = UINT64_MAX)), -ENOTCONN);
}

TEST(an_eviction_needs_nothing_from_the_peer, ANYWHERE)
{
	target_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct far *client = far_client(target.address, "");
	struct node *evictor = node_view(&target, NULL);
	evictor->peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	for (unsigned i = 0; i < 10; i++)
		ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
	far_freeze(client);

	const int64_t start = now_ms();
	applied(run(evictor, OP(EVICT, .user = NULL)));
	check_in_time(start, 0);
	fill(pool, 64 * KIB, 1);
	far_thaw(client);
	eventually(client->page->errors);
	check(holds(pool, 64 * KIB, 1));
	view_close(evictor);
}

TEST(a_write_that_a_frozen_target_holds_is_fenced, STREAM)
{
	struct far *server = far_serve(NULL, "");

	initiator_open("", server->page->address);
	round_trip(&initiator, 64);
	far_freeze(server);
	fill(buffer, MIB, 1);
	in_doubt(run(&initiator, OP(WRITE, .timeout_ms = 20, .buf = buffer, .len = MIB)),
		 -ETIMEDOUT);
	failed(run(&initiator, OP(FENCE, .timeout_ms = 20)), -ETIMEDOUT);
	fill(buffer, MIB, 2);
	submit(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = MIB));
	far_thaw(server);
	applied(next(&initiator));
	idle_for(QUIET_MS);
	check(holds(server->page->pool, MIB, 2));
}

TEST(an_atomic_that_a_frozen_target_holds_is_fenced, ANYWHERE)
{
	struct far *server = far_serve(NULL, "");

	initiator_open("", server->page->address);
	round_trip(&initiator, MIB);
	far_freeze(server);
	in_doubt(run(&initiator, OP(FAA, .timeout_ms = DEADLINE_MS, .operand = 1)), -ETIMEDOUT);
	fill(buffer, 8, 1);
	submit(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = 8));
	idle_for(QUIET_MS);
	far_thaw(server);
	applied(next(&initiator));
	applied(run(&initiator, OP(CALL, .method = METHOD_ECHO)));
	check(holds(server->page->pool, 8, 1));
}

TEST(a_read_from_a_frozen_target_returns_its_buffer, STREAM)
{
	struct far *server = far_serve(NULL, "");

	initiator_open("", server->page->address);
	round_trip(&initiator, MIB);
	far_freeze(server);
	submit(&initiator, OP(READ, .buf = buffer, .len = MIB));
	idle_for(QUIET_MS);
	const int64_t start = now_ms();
	check_int(haul_cancel(initiator.queue, NULL), ==, 1);
	failed(next(&initiator), -ECANCELED);
	check_in_time(start, 0);
	fill(buffer, MIB, 1);
	far_thaw(server);
	round_trip(&initiator, MIB);
	check(holds(buffer, MIB, 1));
}

TEST(a_large_send_that_times_out_is_not_read_afterwards, LINKS)
{
	struct haul_result result;

	open_slow_link("", 0);
	ok(haul_subscribe(target.queue, METHOD_SINK));
	link_delay(SLOW_LINK_MS);
	fill(buffer, MIB, 1);
	failed(run(&initiator, OP(SEND, .method = METHOD_SINK, .timeout_ms = DEADLINE_MS,
				  .buf = buffer, .len = MIB)),
	       -ETIMEDOUT);
	fill(buffer, MIB, 2);
	link_delay(0);
	applied(run(&initiator, OP(SEND, .method = METHOD_SINK)));
	while ((result = next_of(&target, HAUL_GOT_MESSAGE)).message->len) {
		check(holds(result.message->data, MIB, 1));
		ok(haul_release(result.message));
	}
	ok(haul_release(result.message));
}

TEST(an_op_that_ends_within_the_stop_time_costs_no_lane, LINKS)
{
	open_slow_link("stop_time=10s", 100);
	applied(run(&initiator, OP(WRITE, .timeout_ms = 50, .buf = buffer, .len = 64)));
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(bystanders_outlive_a_lane_that_overstayed, LINKS)
{
	struct haul_result results[4];

	open_slow_link("", SLOW_LINK_MS);
	fill(buffer, SIZE, 1);
	fill(pool + MIB, SIZE, 2);
	struct haul_op ops[] = {
		OP(READ, .timeout_ms = DEADLINE_MS, .buf = buffer + MIB + SIZE, .len = 64),
		OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = SIZE),
		OP(READ, .offset = MIB, .buf = buffer + MIB, .len = SIZE),
		OP(LOOKUP, .name = "pool", .ticket_out = &target.ticket),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	eventually(lanes_lost(&initiator));
	link_delay(0);
	collect(&initiator, results, COUNT(ops));
	failed(results[0], -ETIMEDOUT);
	for (size_t i = 1; i < COUNT(ops); i++)
		applied(results[i]);
	check(holds(pool, SIZE, 1) && holds(buffer + MIB, SIZE, 2));
}
