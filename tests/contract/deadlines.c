/* A result returns the buffer, and no write that was given up lands late. */
#include "far.h"

#define SIZE (8 * KIB)
#define DEADLINE_MS 20 /* for the first try */

static void open_link(const char *options)
{
	pair_open_via(text(SLOW_TIMERS " %s", options), link_route);
	verified_sweep(&initiator, 256 * KIB, NULL);
	memset(pool, 0, POOL);
}

/* Returns whether every read had been posted when its deadline passed. */
static bool refill_after_reads_time_out(uint8_t *const targets[3], uint32_t timeout_ms)
{
	struct haul_op ops[] = {
		OP(READ, .timeout_ms = timeout_ms, .buf = targets[0], .len = SIZE),
		OP(READ, .timeout_ms = timeout_ms, .buf = targets[1], .len = SIZE),
		OP(READ, .timeout_ms = timeout_ms, .buf = targets[2], .len = 64),
	};
	bool posted = true;

	link_hold();
	const int64_t start = now_ms();
	submit_batch(&initiator, ops, COUNT(ops));
	for (size_t i = 0; i < COUNT(ops); i++) {
		const struct haul_result result = failed(next(&initiator), -ETIMEDOUT);

		fill(targets[TAG_OF(result)], SIZE, 1);
		posted &= result.outcome == HAUL_UNKNOWN;
	}
	check_no_hang(start, timeout_ms);
	link_drain();
	round_trip(&initiator, SIZE);
	for (size_t i = 0; i < COUNT(ops); i++)
		check(holds(targets[i], SIZE, 1));
	return posted;
}

TEST(reads_time_out_on_a_held_link_and_the_fill_survives, LINKS)
{
	open_link("");
	uint8_t *const targets[] = { buffer, map(SIZE), map(SIZE) };
	for (uint32_t timeout_ms = DEADLINE_MS; !refill_after_reads_time_out(targets, timeout_ms);)
		timeout_ms = longer(timeout_ms);
}

/* Returns with the link open to new traffic, and the write still held in the network. */
static void abandon_a_write(struct node *node)
{
	link_hold();
	fill(buffer, SIZE, 1);
	time_out_in_flight(node, OP(WRITE, .timeout_ms = DEADLINE_MS, .buf = buffer, .len = SIZE));
	eventually(link_holds_write());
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

TEST(a_write_times_out_on_a_held_link_and_the_newer_bytes_stay, LINKS)
{
	open_link("");
	abandon_a_write(&initiator);
	overwrite_and_check(&initiator);
}

TEST(the_newer_bytes_stay_when_another_worker_writes_them, LINKS)
{
	struct node *views[2];

	open_link("workers=2");
	for (uint32_t i = 0; i < 2; i++) {
		const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER, .worker = i };

		views[i] = node_view(&initiator, &attr);
		round_trip(views[i], MIB);
	}
	abandon_a_write(views[0]);
	overwrite_and_check(views[1]);
	view_close(views[0]);
	view_close(views[1]);
}

TEST(reconnecting_does_not_bypass_a_fence, LINKS)
{
	open_link("");
	abandon_a_write(&initiator);
	ok(haul_peer_close(initiator.engine, initiator.peer));
	node_join(&initiator, target.address);
	overwrite_and_check(&initiator);
}

/* Soft-RoCE cannot destroy a queue pair while the network has one of its packets. */
TEST(a_worker_runs_on_when_a_lane_is_given_up_with_its_first_packet_held, GUEST | LINKS)
{
	struct haul_ticket ticket;
	haul_peer second;

	open_link("bringup=direct");
	link_hold();
	ok(haul_connect(initiator.engine, target.address, &second));
	submit(&initiator, OP(LOOKUP, .peer = second, .name = "pool", .ticket_out = &ticket));
	eventually(!system("tc -s qdisc show dev b0 | grep -q 'backlog [1-9]'"));
	ok(haul_peer_close(initiator.engine, second));
	failed(next(&initiator), -ECANCELED);
	for (unsigned i = 0; i < 10; i++)
		not_applied(
			run(&initiator, OP(SEND, .peer = absent_peer(), .timeout_ms = QUIET_MS)),
			-ETIMEDOUT);
	link_drain();
}

TEST(after_a_fence_no_abandoned_write_lands, LINKS)
{
	open_link("");
	abandon_a_write(&initiator);
	applied(run(&initiator, OP(FENCE, .user = NULL)));
	check(is_all(pool, SIZE, 0));
	fill(pool, SIZE, 2);
	link_drain();
	check(holds(pool, SIZE, 2));
}

static void hold_a_write(void)
{
	open_link("");
	link_hold();
	fill(buffer, SIZE, 1);
	submit(&initiator, OP(WRITE, .buf = buffer, .len = SIZE));
	eventually(link_holds_write());
}

static void evict_and_release_the_write(void)
{
	applied(run(&target, OP(EVICT, .user = NULL)));
	check(is_all(pool, SIZE, 0));
	fill(pool, SIZE, 2);
	link_drain();
	in_doubt(next_of(&initiator, HAUL_OP_WRITE), -ECONNRESET);
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
	check(holds(pool, SIZE, 2));
}

TEST(after_an_eviction_no_write_lands, LINKS)
{
	hold_a_write();
	evict_and_release_the_write();
}

TEST(an_eviction_holds_for_a_session_that_was_closed_already, LINKS)
{
	hold_a_write();
	ok(haul_peer_close(target.engine, target.peer));
	evict_and_release_the_write();

	await_event(&target, HAUL_GOT_PEER_CLOSED);
	applied(run(&target, OP(EVICT, .user = NULL)));
	not_applied(run(&target, OP(EVICT, .peer = UINT64_MAX)), -ENOTCONN);
}

TEST(an_eviction_needs_nothing_from_the_peer, ANYWHERE)
{
	target_open(SLOW_TIMERS);
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct far *client = far_client(target.address, "");
	struct node *evictor = node_view(&target, NULL);
	evictor->peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	for (unsigned i = 0; i < 10; i++)
		ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
	far_freeze(client);

	const int64_t start = now_ms();
	applied(run(evictor, OP(EVICT, .user = NULL)));
	check_no_hang(start, 0);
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
	time_out_in_flight(&initiator,
			   OP(WRITE, .timeout_ms = DEADLINE_MS, .buf = buffer, .len = MIB));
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
	time_out_in_flight(&initiator, OP(FAA, .timeout_ms = DEADLINE_MS, .operand = 1));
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

	initiator_open(SLOW_TIMERS " slice_size=128K", server->page->address);
	round_trip(&initiator, MIB);
	far_freeze(server);
	const uint64_t posted = counters(&initiator).wrs;
	submit(&initiator, OP(READ, .buf = buffer, .len = MIB));
	eventually(counters(&initiator).wrs >= posted + MIB / (128 * KIB));
	const int64_t start = now_ms();
	check_int(haul_cancel(initiator.queue, NULL), ==, 1);
	in_doubt(next(&initiator), -ECANCELED);
	check_no_hang(start, 0);
	fill(buffer, MIB, 1);
	far_thaw(server);
	round_trip(&initiator, MIB);
	check(holds(buffer, MIB, 1));
}

static void hold_the_link_to_a_sink(void)
{
	open_link("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	fill(buffer, MIB, 1);
	link_hold();
}

/* Call it once a large send has ended in doubt, while the hold keeps its offer from the target. */
static void check_the_late_pull_fails(void)
{
	fill(buffer, MIB, 2);
	check_int(lanes_lost(&initiator), ==, 0); /* or the offer would have been withdrawn */
	link_drain();

	/* Messages keep their order, so the large one would come ahead of this empty one. */
	applied(run(&initiator, OP(SEND, .method = METHOD_SINK)));
	struct haul_message *first = next_of(&target, HAUL_GOT_MESSAGE).message;
	check_int(first->len, ==, 0);
	ok(haul_release(first));
}

/* The target counts the time that the send had left from when the offer arrives. */
TEST(a_large_send_that_times_out_is_not_read_afterwards, LINKS)
{
	hold_the_link_to_a_sink();
	time_out_in_flight(&initiator, OP(SEND, .method = METHOD_SINK, .timeout_ms = 500,
					  .buf = buffer, .len = MIB));
	check_the_late_pull_fails();
}

/* Returns whether the send had been posted. */
static bool cancel_a_large_send(void)
{
	const uint64_t posted = counters(&initiator).wrs;

	submit(&initiator, OP(SEND, .method = METHOD_SINK, .timeout_ms = HAUL_FOREVER,
			      .buf = buffer, .len = MIB));
	eventually(counters(&initiator).wrs > posted);
	check_int(haul_cancel(initiator.queue, NULL), ==, 1);
	return failed(next(&initiator), -ECANCELED).outcome == HAUL_UNKNOWN;
}

/* With no deadline, the target tries to pull the message however late it hears of it. */
TEST(a_large_send_that_is_cancelled_is_not_read_afterwards, LINKS)
{
	hold_the_link_to_a_sink();
	eventually(cancel_a_large_send());
	check_the_late_pull_fails();
}

/* Holds a write until its worker has seen the deadline pass, and then lets it finish. */
static struct haul_result release_after_deadline(uint32_t timeout_ms)
{
	struct node *witness = node_view(&initiator, NULL);

	link_hold();
	submit(&initiator, OP(WRITE, .timeout_ms = timeout_ms, .buf = buffer, .len = 64));
	not_applied(run(witness, OP(SEND, .peer = absent_peer(), .timeout_ms = timeout_ms + 1)),
		    -ETIMEDOUT);
	view_close(witness);
	link_drain();
	return next(&initiator);
}

TEST(an_op_that_ends_within_the_stop_time_costs_no_lane, LINKS)
{
	struct haul_result result;

	open_link("stop_time=100s");
	for (uint32_t timeout_ms = DEADLINE_MS;
	     (result = release_after_deadline(timeout_ms)).outcome == HAUL_NOT_APPLIED;)
		timeout_ms = longer(timeout_ms);
	applied(result);
	check_int(lanes_lost(&initiator), ==, 0);
}

/* Returns whether the read that times out had been posted, so that it cost its lane. */
static bool time_out_among_bystanders(uint32_t timeout_ms)
{
	struct haul_op ops[] = {
		OP(READ, .timeout_ms = timeout_ms, .buf = buffer + MIB + SIZE, .len = 64),
		OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = SIZE),
		OP(READ, .offset = MIB, .buf = buffer + MIB, .len = SIZE),
		OP(LOOKUP, .name = "pool", .ticket_out = &target.ticket),
	};

	fill(buffer, SIZE, timeout_ms);
	fill(pool + MIB, SIZE, timeout_ms + 1);
	link_hold();
	submit_batch(&initiator, ops, COUNT(ops));
	const struct haul_result first = failed(next(&initiator), -ETIMEDOUT);
	check_int(TAG_OF(first), ==, 0);
	link_drain();
	for (size_t i = 1; i < COUNT(ops); i++)
		applied(next(&initiator));
	check(is_quiet(initiator.queue));
	check(holds(pool, SIZE, timeout_ms) && holds(buffer + MIB, SIZE, timeout_ms + 1));
	return first.outcome == HAUL_UNKNOWN;
}

TEST(bystanders_outlive_a_lane_that_overstayed, LINKS)
{
	open_link("");
	for (uint32_t timeout_ms = DEADLINE_MS; !time_out_among_bystanders(timeout_ms);)
		timeout_ms = longer(timeout_ms);
	check_int(lanes_lost(&initiator), >, 0);
}

TEST(a_cancelled_write_cannot_land_after_a_fence_on_another_worker, LINKS)
{
	open_link("workers=2");
	struct node *writer =
		node_view(&initiator, &(struct haul_queue_attr){ .flags = HAUL_QUEUE_ON_WORKER });
	struct node *fencer =
		node_view(&initiator,
			  &(struct haul_queue_attr){ .flags = HAUL_QUEUE_ON_WORKER, .worker = 1 });

	round_trip(writer, SIZE);
	round_trip(fencer, SIZE);
	memset(pool, 0, SIZE);
	link_hold();
	fill(buffer, SIZE, 1);
	submit(writer, OP(WRITE, .buf = buffer, .len = SIZE));
	eventually(link_holds_write());
	check_int(haul_cancel(writer->queue, NULL), ==, 1);
	submit(fencer, OP(FENCE, .user = NULL));
	applied(next(fencer));
	fill(pool, SIZE, 2);
	link_drain();
	in_doubt(next(writer), -ECANCELED);
	check(holds(pool, SIZE, 2));
	view_close(writer);
	view_close(fencer);
}
