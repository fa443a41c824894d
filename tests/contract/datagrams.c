/* Datagram lanes, on the model and on Soft-RoCE. */
#include "crowd.h"

#define YES "datagrams=yes "
#define CROWD 200

static haul_peer peers[CROWD];

static uint64_t of_both(size_t offset)
{
	const struct haul_counters ends[] = { counters(&initiator), counters(&target) };

	return *(const uint64_t *)((const char *)&ends[0] + offset) +
	       *(const uint64_t *)((const char *)&ends[1] + offset);
}

#define BOTH(field) of_both(offsetof(struct haul_counters, field))

static void write_once_each(void)
{
	crowd_write(peers, 150, 2);
}

TEST(callers_need_no_queue_pair_and_writers_share_a_few, VERBS | RAILS | LONG)
{
	crowd_open(YES "max_lanes=16", YES "max_lanes=16");
	crowd_connect(peers, 150);
	crowd_call(peers, 150, 3, KIB);
	check_int(fabric_connected_qps(TARGET) + fabric_connected_qps(INITIATOR), ==, 0);
	const unsigned most = crowd_most_qps_during(write_once_each);

	check(most >= 8);
	check_int(most, <=, 20);
	crowd_check_no_lane_was_lost();
}

TEST(calls_verify_when_datagrams_are_lost_repeated_and_reordered, VERBS | LINKS)
{
	crowd_open(YES "mtu=1024", YES);
	crowd_connect(peers, 8);
	link_garble(5);
	crowd_call(peers, 8, rounds(200, 40), 4 * KIB);
	check(BOTH(resends) > 0);
	check_int(BOTH(resends), <, BOTH(datagrams) / 5);
	check_int(BOTH(replays) + fabric_connected_qps(TARGET), ==, 0);
	crowd_check_no_lane_was_lost();
}

/* `meanwhile` runs after every so many. */
static void send_in_order(unsigned total, unsigned every, void (*meanwhile)(unsigned step))
{
	enum {
		DEPTH = 64
	};
	unsigned done = 0;

	ok(haul_subscribe(target.queue, METHOD_SINK));
	for (unsigned sent = 0, got = 0; got < total; got++) {
		for (; sent < total && sent - got < DEPTH; sent++) {
			uint8_t *bytes = buffer + (size_t)(sent % (2 * DEPTH)) * 4 * KIB;

			for (; sent - done >= 2 * DEPTH; done++)
				applied(next(&initiator));
			fill(bytes, sent * 97 % (4 * KIB), sent);
			submit(&initiator, OP(SEND, .method = METHOD_SINK, .buf = bytes,
					      .len = sent * 97 % (4 * KIB)));
		}
		if (meanwhile && got % every == every - 1)
			meanwhile(got / every);
		struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

		check(message->len == got * 97 % (4 * KIB) &&
		      holds(message->data, message->len, got));
		ok(haul_release(message));
	}
	for (; done < total; done++)
		applied(next(&initiator));
	check(is_quiet(target.queue));
}

/* Each credit comes back in a bare receipt. No time-out of a lane is short enough to help. */
TEST(messages_keep_their_order_and_credits_under_loss, VERBS | LINKS)
{
	crowd_open(YES SLOW_TIMERS " credits=3 mtu=256", YES SLOW_TIMERS);
	link_garble(10);
	send_in_order(rounds(200, 40), 0, NULL);
	crowd_check_no_lane_was_lost();
}

/* Gives the channel something to do, so that it looks at its lanes. */
static void nudge(void)
{
	struct node *view = node_view(&initiator, NULL);
	struct haul_ticket ticket;

	applied(run(view, OP(LOOKUP, .name = "pool", .ticket_out = &ticket)));
	view_close(view);
}

/* The rail goes down and comes back, and after that the QPs for datagrams fail. */
static void change_the_way(unsigned step)
{
	const uint64_t before = rail_counters(&initiator, 0).errors;

	if (step % 3 < 2) {
		rail_set_up(0, step % 3);
		eventually((nudge(), rail_info(&initiator, 0).up == step % 3));
	} else {
		link_flake(1);
		eventually((nudge(), rail_counters(&initiator, 0).errors != before));
		link_flake(0);
	}
}

TEST(messages_keep_their_order_between_datagrams_a_connection_and_tcp, MODEL | LONG)
{
	crowd_open(YES "transports=verbs,tcp", YES "transports=verbs,tcp");
	link_garble(2);
	link_delay(200);
	send_in_order(2000, 200, change_the_way);
	check(BOTH(replays) && BOTH(datagrams) && rail_counters(&initiator, 1).bytes);
}

TEST(a_crowd_that_overruns_a_receive_queue_resends_little, VERBS | RAILS | LONG)
{
	crowd_open(YES "receive_depth=64", YES);
	crowd_connect(peers, CROWD);
	const uint64_t resends = BOTH(resends), datagrams = BOTH(datagrams);

	crowd_call(peers, CROWD, rounds(100, 15), 256);
	check(fabric_overruns() || !setting_has(MODEL));
	check_int(BOTH(resends) - resends, <, (BOTH(datagrams) - datagrams) / 10);
	crowd_check_no_lane_was_lost();
}

static bool calls_by_datagram(haul_peer peer)
{
	const uint64_t before = counters(&initiator).datagrams;

	crowd_call(&peer, 1, 1, KIB);
	return counters(&initiator).datagrams != before;
}

TEST(one_end_that_says_yes_is_enough, VERBS | RAILS)
{
	crowd_open(YES, "datagrams=auto");
	check(calls_by_datagram(initiator.peer));
	check_int(fabric_connected_qps(TARGET), ==, 0);
}

TEST(one_end_that_says_no_is_enough, VERBS | RAILS)
{
	crowd_open("datagrams=no", YES);
	check(!calls_by_datagram(initiator.peer));
	crowd_check_no_lane_was_lost();
}

/* The initiator never has many peers by its own measure. */
TEST(a_server_with_many_peers_has_them_use_datagrams, MODEL)
{
	crowd_open("datagrams=auto max_lanes=4", "datagrams=auto");
	crowd_connect(peers, 3);
	check(!calls_by_datagram(initiator.peer) && !calls_by_datagram(peers[2]));
	crowd_connect(peers + 3, 4);
	check(calls_by_datagram(peers[6]));
	crowd_write(peers + 3, 4, 1);
	eventually((crowd_write(peers + 3, 4, 1), calls_by_datagram(peers[0])));
	crowd_check_no_lane_was_lost();
}
