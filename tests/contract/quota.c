/* Connected lanes that close to make room for others. */
#include "crowd.h"
#include "far.h"

#define PEERS 40

static haul_peer peers[PEERS];

static void open_with_quotas(unsigned at_target, unsigned at_initiator, const char *options)
{
	crowd_open(text("max_lanes=%u %s", at_target, options),
		   text("max_lanes=%u %s", at_initiator, options));
}

static void write_and_call(void)
{
	const unsigned count = rounds(PEERS, 8);

	crowd_connect(peers, count);
	crowd_write(peers, count, rounds(200, 5));
	crowd_call(peers, count, rounds(20, 2), 4 * KIB);
}

/* A QP that is slow to destroy may outlast its place. */
TEST(more_active_peers_than_lanes_all_make_progress, MODEL)
{
	open_with_quotas(4, 4, "datagrams=no");
	check_int(crowd_most_qps_during(write_and_call), <=, 4 + 4);
	crowd_check_no_lane_was_lost();
}

TEST(the_end_that_was_asked_keeps_to_its_quota, VERBS | RAILS)
{
	open_with_quotas(3, 1024, "datagrams=no");
	write_and_call();
	eventually(fabric_connected_qps(TARGET) <= 3 || !setting_has(MODEL));
	crowd_check_no_lane_was_lost();
}

TEST(both_ends_ask_for_lanes_at_once, VERBS | RAILS)
{
	const unsigned count = rounds(PEERS, 6);
	unsigned theirs = 0;

	open_with_quotas(2, 2, "");
	crowd_connect(peers, count);
	target.ticket = expose(&initiator, "back", buffer, KIB, HAUL_READ);
	for (haul_peer peer = 0; !haul_peer_next(target.engine, &peer); theirs++)
		submit(&target,
		       OP(READ, .peer = peer, .buf = pool + MIB + theirs * KIB, .len = KIB));
	for (unsigned i = count; i--;)
		submit(&initiator,
		       OP(READ, .peer = peers[i], .buf = buffer + MIB + i * KIB, .len = KIB));
	while (theirs--)
		applied(next(&target));
	for (unsigned i = 0; i < count; i++)
		applied(next(&initiator));
	crowd_check_no_lane_was_lost();
}

TEST(a_long_write_outlasts_several_lanes, MODEL | LONG)
{
	enum {
		WRITERS = 4
	};
	const size_t part = POOL / WRITERS;

	open_with_quotas(2, 2, "slice_size=4K lane_bytes=8K");
	crowd_connect(peers, WRITERS);
	link_delay(2000);
	fill(buffer, POOL, 1);
	for (unsigned i = 0; i < WRITERS; i++)
		submit(&initiator, OP(WRITE, .flags = HAUL_ONCE | HAUL_VISIBLE, .peer = peers[i],
				      .offset = i * part, .buf = buffer + i * part, .len = part));
	for (unsigned i = 0; i < WRITERS; i++)
		applied(next(&initiator));
	check(holds(pool, POOL, 1));
	check_int(counters(&initiator).replays, ==, 0);
	crowd_check_no_lane_was_lost();
}

static bool has_lane(haul_peer peer)
{
	uint64_t mtu;

	return !haul_rail_setting(initiator.engine, peer, 0, "mtu", &mtu);
}

static void use(haul_peer peer)
{
	applied(run(&initiator, OP(WRITE, .peer = peer, .buf = buffer, .len = 8)));
	idle_for(QUIET_MS);
}

/* A loaded machine may be slow to answer for stop_time, and a second lane would then be closed. */
static void check_least_used_goes(unsigned at_target, unsigned at_initiator)
{
	open_with_quotas(at_target, at_initiator, "stop_time=1m");
	peers[0] = initiator.peer;
	for (unsigned i = 1; i < 6; i++)
		ok(haul_connect(initiator.engine, target.address, &peers[i]));
	for (const char *order = "0123024"; *order; order++)
		use(peers[*order - '0']);
	eventually(!has_lane(peers[1]));
	check(has_lane(peers[0]) && has_lane(peers[2]) && has_lane(peers[3]));
	use(peers[5]);
	eventually(!has_lane(peers[3]));
	check(has_lane(peers[0]) && has_lane(peers[2]) && has_lane(peers[4]));
	crowd_check_no_lane_was_lost();
}

TEST(the_least_recently_used_lane_is_closed, MODEL)
{
	check_least_used_goes(1024, 4);
}

TEST(a_target_learns_which_lane_its_peers_used_least, MODEL)
{
	check_least_used_goes(4, 1024);
}

TEST(closed_lanes_stay_closed_while_nothing_needs_them, MODEL)
{
	open_with_quotas(2, 2, "datagrams=no");
	crowd_connect(peers, 6);
	crowd_call(peers, 6, 3, KIB);
	for (uint64_t before = 0; before != counters(&initiator).wrs + counters(&target).wrs;) {
		before = counters(&initiator).wrs + counters(&target).wrs;
		idle_for(STOP_TIME_MS);
	}
}

TEST(a_frozen_peers_lane_holds_up_no_other, MODEL | THREADS)
{
	struct far *frozen = far_serve(NULL, first_rail(TARGET));

	target_open(first_rail(TARGET));
	initiator_open(text(SLOW_TIMERS " %s max_lanes=2", first_rail(INITIATOR)),
		       frozen->page->address);
	round_trip(&initiator, KIB);
	far_freeze(frozen);
	node_join(&initiator, target.address);
	crowd_connect(peers, 4);
	crowd_write(peers, 4, 3);
	far_thaw(frozen);
}

/* Their lanes can never open, and no time-out is short enough to help. */
TEST(lanes_that_cannot_open_hold_up_no_other, MODEL | THREADS)
{
	struct far *frozen = far_serve(NULL, first_rail(TARGET));

	target_open(first_rail(TARGET));
	initiator_open(text(SLOW_TIMERS " %s max_lanes=2 datagrams=no", first_rail(INITIATOR)),
		       frozen->page->address);
	for (unsigned i = 0; i < 3; i++) {
		ok(haul_connect(initiator.engine, frozen->page->address, &peers[i]));
		await_event(&initiator, HAUL_GOT_PEER_UP);
	}
	far_freeze(frozen);
	struct node *stuck = node_view(&initiator, NULL);

	for (unsigned i = 0; i < 3; i++)
		submit(stuck, OP(WRITE, .peer = peers[i], .buf = buffer + MIB, .len = 8,
				 .timeout_ms = HAUL_FOREVER));
	node_join(&initiator, target.address);
	crowd_connect(peers + 3, 4);
	crowd_write(peers + 3, 4, 3);
	far_thaw(frozen);
	for (unsigned i = 0; i < 3; i++)
		applied(next(stuck));
	eventually(fabric_connected_qps(INITIATOR) <= 2);
	view_close(stuck);
}

TEST(a_drain_waits_for_senders_that_wait_for_a_lane, MODEL | THREADS | LONG)
{
	struct haul_result result;

	open_with_quotas(2, 1024, "datagrams=no stop_time=2s");
	crowd_connect(peers, PEERS);
	ok(haul_subscribe(target.queue, METHOD_SINK));
	link_delay(20000);
	for (unsigned i = 0; i < PEERS; i++)
		submit(&initiator, OP(SEND, .peer = peers[i], .method = METHOD_SINK,
				      .timeout_ms = HAUL_FOREVER));
	submit(&target, OP(DRAIN));
	while ((result = next(&target)).kind != HAUL_OP_DRAIN)
		ok(haul_release(result.message));
	applied(result);
	node_close(&target);
	for (unsigned i = 0; i < PEERS; i++) {
		check(next(&initiator).outcome != HAUL_UNKNOWN);
	}
}
