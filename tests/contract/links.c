/* Links that fail while both engines live. */
#include "far.h"
#include "relay.h"

static const char *quick_lanes(void)
{
	return setting_has(NATIVE) ? "keepalive=50ms lane_timeout=400ms"
				   : "keepalive=200ms lane_timeout=2s";
}

static void open_and_warm(const char *options)
{
	pair_open_via(options, link_route);
	verified_sweep(&initiator, 64 * KIB, NULL);
}

static void check_recovered(void)
{
	verified_sweep(&initiator, 64 * KIB, NULL);
	check_int(peer_info(&initiator).state, ==, HAUL_PEER_UP);
	eventually(peer_info(&initiator).transport == setting_transport());
	check_int(peer_count(&target), ==, 1);
}

/* Call it with the link dropping, so that ops are in flight when it is cut. */
static void cut_for_a_second(void)
{
	link_cut(true);
	link_drop(false);
	idle_for(1000);
	link_cut(false);
}

TEST(a_link_goes_down_for_a_second, LINKS)
{
	open_and_warm("");
	link_drop(true);
	verified_sweep(&initiator, 64 * KIB, cut_for_a_second);
	check_int(counters(&initiator).replays, >, 0);
	check_recovered();
}

static uint64_t replays_before;

static void lift_once_a_lane_is_lost(void)
{
	eventually(counters(&initiator).replays > replays_before);
	link_drop(false);
}

TEST(a_link_is_silent_for_longer_than_the_keepalive, LINKS)
{
	open_and_warm(quick_lanes());
	replays_before = counters(&initiator).replays;
	link_drop(true);
	verified_sweep(&initiator, 64 * KIB, lift_once_a_lane_is_lost);
	check_recovered();
}

TEST(what_is_in_doubt_is_not_replayed_if_it_could_count_twice, LINKS)
{
	struct haul_result results[2];

	open_and_warm(quick_lanes());
	memset(pool, 0, POOL);
	fill(buffer, 64, 1);
	link_drop(true);
	struct haul_op ops[] = {
		OP(WRITE, .flags = HAUL_VISIBLE, .offset = 128, .buf = buffer, .len = 64),
		OP(FAA, .operand = 1),
		OP(WRITE, .flags = HAUL_ONCE, .offset = 64, .buf = buffer, .len = 64),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	/* The link stays silent until the lane is lost, which only the last op may not outlive. */
	check_int(TAG_OF(in_doubt(next(&initiator), -ECONNRESET)), ==, 2);
	link_drop(false);
	collect(&initiator, results, COUNT(results));
	applied(results[0]);
	check(holds(pool + 128, 64, 1));
	if (results[1].status)
		in_doubt(results[1], -ECONNRESET);
	applied(run(&initiator, OP(FENCE, .user = NULL)));
	check_int(*(uint64_t *)pool, <=, 1);
	check(results[1].status || *(uint64_t *)pool == 1);
}

TEST(messages_arrive_once_and_in_order_as_lanes_break, LINKS | NATIVE)
{
	enum {
		SENDS = 400,
		SIZE = 4 * KIB
	};

	open_and_warm("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	link_flake(100);
	for (unsigned i = 0; i < SENDS; i++)
		fill(buffer + i * SIZE, SIZE, i);
	for (unsigned i = 0; i < SENDS; i++)
		submit(&initiator, OP(SEND, .user = TAG(i), .method = METHOD_SINK,
				      .buf = buffer + i * SIZE, .len = SIZE + (i % 16 == 0)));
	for (unsigned i = 0; i < SENDS; i++) {
		struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

		require(holds(message->data, SIZE, i), "message %u is not the one that came", i);
		ok(haul_release(message));
	}
	collect_applied(&initiator, SENDS);
	check(is_quiet(target.queue) && lanes_lost(&initiator));
}

TEST(a_peer_accepts_and_then_fails_every_first_op, LINKS | NATIVE)
{
	pair_open_via("", link_route);
	link_flake(1);
	const int64_t start = now_ms();
	submit(&initiator, OP(WRITE, .user = TAG(0), .buf = buffer, .len = MIB));
	idle_for(1000);
	eventually(lanes_lost(&initiator) > 1);
	check_int(haul_cancel(initiator.queue, TAG(0)), ==, 1);
	check_text(failed(next(&initiator), -ECANCELED).reason, "lane");

	const uint64_t lost = lanes_lost(&initiator), warnings = initiator.warnings;
	const int64_t seconds = (now_ms() - start) / 1000;
	check_int(lost, <, 50 * seconds);
	check_int(warnings, <=, 12 * seconds);
	link_flake(0);
	check_recovered();
}

TEST(break_lanes_with_full_send_queues_a_thousand_times, LINKS | NATIVE | LONG)
{
	open_and_warm("lane_depth=8 lanes_per_rail=8");
	verified_sweep(&initiator, 4 * KIB, NULL);
	const uint64_t objects = fabric_objects(), used = counters(&initiator).arena_used;

	link_flake(16);
	for (uint64_t lost; (lost = lanes_lost(&initiator)) < 1000;)
		eventually(
			(run_many(&initiator, OP(WRITE, .buf = buffer, .len = 4 * KIB), 512, 256),
			 lanes_lost(&initiator) > lost));
	link_flake(0);
	verified_sweep(&initiator, 4 * KIB, NULL);
	/* Lanes open as they are needed, so their number varies. One leak in ten would show. */
	eventually(fabric_objects() < objects + 100);
	check_int(counters(&initiator).arena_used, <=, used);
}

/*
 * The bad peer's kernel accepts each dial, and nothing ever answers. A worker that waited on that
 * peer would wait for connect_timeout, which is longer than the test's patience.
 */
TEST(one_worker_two_peers_and_one_drops_every_packet, TCP)
{
	struct far *bad = far_serve(NULL, "");

	initiator_open(SLOW_TIMERS " keepalive=50ms peer_timeout=600ms lane_timeout=400ms",
		       relay_start(bad->page->address));
	round_trip(&initiator, 64);
	relay_drop(true);
	far_freeze(bad);
	for (unsigned i = 0; i < 64; i++)
		submit(&initiator,
		       OP(WRITE, .timeout_ms = HAUL_FOREVER, .buf = buffer, .len = MIB));
	eventually(peer_info(&initiator).state == HAUL_PEER_DOWN);

	target_open("");
	node_join(&initiator, target.address);
	for (unsigned i = 0; i < 400; i++) {
		applied(run(&initiator, OP(READ, .buf = buffer + MIB, .len = 64)));
		nap_us(2000);
	}
}

TEST(a_session_survives_losing_its_control_connection, ANYWHERE)
{
	pair_open_via("", relay_start);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	const struct haul_loan loan = { buffer, KIB, HAUL_WRITE, 0 };
	submit(&initiator, OP(CALL, .method = METHOD_ECHO, .loans = &loan, .count = 1));
	struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;

	relay_cut(true);
	relay_cut(false);
	fill(pool, KIB, 1);
	applied(run(&target, OP(WRITE, .ticket = request->tickets, .buf = pool, .len = KIB)));
	applied(run(&target, OP(REPLY, .request = request)));
	applied(next(&initiator));
	check(holds(buffer, KIB, 1));
	check_recovered();
}

TEST(an_eviction_reaches_a_dialler_that_was_cut_off, ANYWHERE)
{
	pair_open_via("", relay_start);
	relay_drop(true);
	applied(run(&target, OP(EVICT, .user = NULL)));
	fill(buffer, 64, 1);
	submit(&initiator, OP(WRITE, .buf = buffer, .len = 64));
	relay_cut(true);
	relay_drop(false);
	relay_cut(false);
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
	failed(next(&initiator), -ECONNRESET);
	check(is_all(pool, 64, 0) && !peer_count(&target));
}

TEST(a_session_moves_to_another_address_of_its_acceptor, ANYWHERE)
{
	struct haul_result event;
	bool up = false;

	target_open("");
	node_open(&initiator, INITIATOR,
		  setting_has(NATIVE) ? "keepalive=50ms peer_timeout=600ms connect_timeout=600ms"
				      : "keepalive=200ms peer_timeout=2s connect_timeout=2s");
	node_join(&initiator, relay_start(target.address));
	round_trip(&initiator, 64);
	const unsigned sessions = peer_count(&target);

	relay_drop(true);
	eventually(relay_is_abandoned() && peer_info(&initiator).state == HAUL_PEER_UP);
	verified_sweep(&initiator, 64 * KIB, NULL);
	eventually(peer_info(&initiator).transport == setting_transport());
	check_int(peer_count(&target), ==, sessions);

	ok(haul_peer_close(initiator.engine, initiator.peer));
	while ((event = next_event(&initiator, 0)).kind != HAUL_GOT_PEER_CLOSED) {
		check_int(event.kind, !=, HAUL_GOT_PEER_RESTARTED);
		up = event.kind == HAUL_GOT_PEER_UP;
	}
	/* A busy host can outlast peer_timeout again, and a peer that is down hears no farewell. */
	if (up)
		await_event(&target, HAUL_GOT_PEER_CLOSED);
}
