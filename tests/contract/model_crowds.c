/* What the peers of one worker share on a device: the completion queue, and the windows. */
#include "../nic/nic.h"
#include "harness.h"

#define BLOCK (64 * KIB)
#define PEERS 64

/*
 * Gives each of `count` peers `each` reads that never finish, and then uses a healthy peer on the
 * same CQ. That one is on the initiator's own device, so it does not need the link. Returns how
 * many lanes were lost by then.
 */
static uint64_t serve_one_beside_stalled_peers(const char *options, unsigned count, unsigned each)
{
	static struct node healthy;
	struct node *users[PEERS];
	uint64_t lost = 0;

	target_open("devices=nic_a0");
	node_open(&healthy, TARGET, "devices=nic_b0");
	node_listen(&healthy);
	expose(&healthy, "pool", allocate(&healthy, POOL), POOL, HAUL_READ | HAUL_WRITE);
	initiator_open(text(SLOW_TIMERS " devices=nic_b0 %s", options), target.address);
	for (unsigned i = 0; i < count; i++) {
		users[i] = node_view(&initiator, NULL);
		node_join(users[i], target.address);
	}
	link_drop(true);
	for (unsigned i = 0; i < count; i++)
		for (unsigned read = 0; read < each; read++)
			submit(users[i], OP(READ, .user = TAG(read), .buf = buffer, .len = 8));
	node_join(&initiator, healthy.address);
	verified_sweep(&initiator, BLOCK, NULL);
	for (unsigned i = 0; i < count; i++)
		lost += lanes_lost(users[i]);
	link_drop(false);
	for (unsigned i = 0; i < count; i++) {
		collect_applied(users[i], each);
		view_close(users[i]);
	}
	return lost;
}

TEST(stalled_peers_leave_room_in_the_completion_queue, MODEL)
{
	check_int(serve_one_beside_stalled_peers("", PEERS, 256), ==, 0);
}

TEST(stalled_peers_that_fill_the_completion_queue_lose_their_lanes, MODEL)
{
	ok(nic_reset("mlx5")); /* with no SRQ, so small a CQ would not take so many lanes */
	serve_one_beside_stalled_peers("cq_depth=64 stop_time=20ms bringup=direct", 24, 8);
}

TEST(windows_that_are_no_longer_needed_are_given_back, MODEL | WINDOWS | LONG)
{
	enum {
		GRANTS = 500
	};
	static struct haul_ticket tickets[GRANTS];

	pair_open("");
	for (size_t i = 0; i < GRANTS; i++)
		applied(run(&initiator, OP(GRANT, .buf = buffer, .len = KIB, .rights = HAUL_WRITE,
					   .ticket_out = &tickets[i])));
	check_int(nic_counts("nic_b0").mws, >=, GRANTS);
	for (size_t i = 1; i < GRANTS; i++)
		applied(run(&initiator, OP(REVOKE, .ticket = &tickets[i])));
	eventually(nic_counts("nic_b0").mws < GRANTS / 10);
	target.ticket = tickets[0];
	applied(run(&target, OP(WRITE, .buf = pool, .len = KIB)));
}
