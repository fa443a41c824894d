/* Datagrams that must be dropped, devices on which they do not work, and ten thousand peers. */
#include <sys/resource.h>

#include "crowd.h"
#include "model.h"

#define YES "datagrams=yes "

static struct nic_datagram caught;
static char caught_bytes[4 * KIB];

static void catch_the_long_one(const struct nic_datagram *datagram)
{
	if (datagram->length < KIB / 2)
		return;
	caught = *datagram;
	caught.bytes = memcpy(caught_bytes, datagram->bytes, datagram->length);
	nic_on_datagram(NULL);
}

/* Catches a message on its way, and lets it time out. */
static void catch_a_message(void)
{
	ok(haul_subscribe(target.queue, METHOD_SINK));
	link_drop(true);
	nic_on_datagram(catch_the_long_one);
	time_out_in_flight(&initiator, OP(SEND, .method = METHOD_SINK, .buf = buffer,
					  .len = KIB / 2, .timeout_ms = 20));
	nic_counts(NULL); /* waits for the tap */
}

TEST(a_datagram_from_a_stranger_is_dropped, MODEL | THREADS)
{
	crowd_open(YES SLOW_TIMERS, YES SLOW_TIMERS);
	catch_a_message();
	caught.from_qp++;
	nic_inject(&caught);
	caught.from_qp--;
	caught_bytes[0] ^= 1;
	nic_inject(&caught);
	caught_bytes[0] ^= 1;
	for (uint32_t length = 0; length < 32; length++)
		nic_inject(&(struct nic_datagram){ caught.from_qp, caught.to_qp, caught_bytes,
						   length });
	check(is_quiet(target.queue));

	nic_inject(&caught);
	nic_inject(&caught);
	ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
	link_drop(false);
	check(is_quiet(target.queue));
	crowd_check_no_lane_was_lost();
}

/* Another session keeps both QPs, and the newer one's numbers start where the old one's did. */
TEST(a_datagram_from_an_earlier_session_is_dropped, MODEL | THREADS)
{
	haul_peer other;

	crowd_open(YES SLOW_TIMERS, YES SLOW_TIMERS);
	crowd_connect(&other, 1);
	catch_a_message();
	ok(haul_peer_close(initiator.engine, initiator.peer));
	await_event(&target, HAUL_GOT_PEER_CLOSED);
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
	link_drop(false);
	node_join(&initiator, target.address);
	nic_inject(&caught);
	check(is_quiet(target.queue));
	crowd_call(&initiator.peer, 1, 10, KIB);
}

static void check_falls_back_to_a_connection(const char *why)
{
	crowd_call(&initiator.peer, 1, 10, 4 * KIB);
	check(fabric_connected_qps(TARGET) && rail_info(&initiator, 0).up);
	eventually(node_logged(&initiator, why));
	check(!node_logged(&initiator, "is down") && !node_logged(&target, "is down"));
}

TEST(a_peer_that_can_have_no_address_handle_gets_a_connection, MODEL)
{
	nic_fail_randomly("nic_b0", NIC_FAULT_CREATE_AH, 1);
	crowd_open(YES SLOW_TIMERS, YES SLOW_TIMERS);
	check_falls_back_to_a_connection("address handle");
}

TEST(a_path_that_drops_every_datagram_gets_a_connection, MODEL)
{
	nic_fail_randomly("nic_b0", NIC_FAULT_DATAGRAM_LOST, 1);
	crowd_open(YES "lane_timeout=1s", YES "lane_timeout=1s");
	check_falls_back_to_a_connection("in place of datagrams");
}

/* Messages may stay on a connection while it lasts. So the other two peers take its place first. */
static bool is_answered_by_datagram(const haul_peer peers[3])
{
	crowd_write(&peers[1], 2, 1);
	const uint64_t before = counters(&target).datagrams;

	crowd_call(peers, 1, 1, KIB);
	return counters(&target).datagrams != before;
}

TEST(a_queue_pair_for_datagrams_that_fails_is_replaced, MODEL | LONG)
{
	struct nic_qp_info qp;
	haul_peer peers[3];

	crowd_open(YES SLOW_TIMERS, YES "max_lanes=2 " SLOW_TIMERS);
	crowd_connect(peers, COUNT(peers));
	check(nic_qps("nic_a0", &qp, 1) == 1 && qp.ud);
	ok(nic_break_qp(qp.qp_num));
	crowd_call(peers, COUNT(peers), 10, KIB);
	eventually(is_answered_by_datagram(peers));
	eventually(nic_counts("nic_a0").ud_qps == 1);
}

TEST(the_datagrams_for_many_peers_share_doorbells_and_completions, MODEL)
{
	enum {
		PEERS = 64
	};
	struct haul_op sends[PEERS];
	haul_peer peers[PEERS];

	crowd_open(YES, YES);
	crowd_connect(peers, PEERS);
	ok(haul_subscribe(target.queue, METHOD_SINK));
	for (unsigned i = 0; i < PEERS; i++)
		sends[i] = OP(SEND, .peer = peers[i], .method = METHOD_SINK);
	const struct nic_counts before = nic_counts("nic_b0");

	submit_batch(&initiator, sends, PEERS);
	collect_applied(&initiator, PEERS);
	const struct nic_counts after = nic_counts("nic_b0");

	check_int(after.sends - before.sends, >=, PEERS);
	check_int(after.doorbells - before.doorbells, <=, (after.sends - before.sends) / 2);
	check_int(after.signaled - before.signaled, <=, (after.sends - before.sends) / 8);
}

/* The engine has both ends of each session, so it needs only one descriptor for each peer. */
TEST(ten_thousand_idle_peers_take_32_kib_each, MODEL | LONG)
{
	enum {
		PEERS = 10000
	};
	static haul_peer peers[PEERS / 2];
	struct rlimit limit;

	check(!getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < PEERS + 100)
		skip_test("it needs 10,100 descriptors");
	limit.rlim_cur = limit.rlim_max;
	check(!setrlimit(RLIMIT_NOFILE, &limit));
	target_open(text("%s " SLOW_TIMERS, first_rail(TARGET)));
	ok(haul_unsubscribe(target.events, HAUL_TOPIC_PEERS));
	initiator.engine = target.engine;
	ok(haul_queue_open(target.engine, NULL, &initiator.queue));
	const size_t before = resident_bytes() + fabric_pinned_bytes();

	crowd_connect(peers, COUNT(peers));
	check_int(peer_count(&target), ==, PEERS);
	check_int((resident_bytes() + fabric_pinned_bytes() - before) / PEERS, <=, 32 * KIB);
	haul_queue_close(initiator.queue, NULL, NULL);
}
