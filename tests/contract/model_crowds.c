/* What the peers of one worker share on a device: its queues, windows and firmware. */
#include <sys/prctl.h>

#include "model.h"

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

#define CROWD 200

static _Atomic unsigned control_commands, worker_allocations;

static void take_5_ms(const char *verb)
{
	char thread[16];

	prctl(PR_GET_NAME, thread);
	control_commands += !strcmp(thread, "haul-control");
	worker_allocations += strstr(thread, "haul-worker") && !strcmp(verb, "alloc_mw");
	nap_us(5000);
}

/* Each end needs 6 s of commands for these lanes, which is longer than connect_timeout. */
static void connect_a_crowd(const char *bringup)
{
	static struct haul_op lookups[CROWD];
	static struct haul_ticket tickets[CROWD];
	struct nic_qp_info qp;

	target_open(text("devices=nic_a0 datagrams=no bringup=%s", bringup));
	node_open(&initiator, INITIATOR, text("devices=nic_b0 bringup=%s", bringup));
	nic_on_command(take_5_ms);
	for (size_t i = 0; i < CROWD; i++) {
		lookups[i] = OP(LOOKUP, .name = "pool", .ticket_out = &tickets[i]);
		ok(haul_connect(initiator.engine, target.address, &lookups[i].peer));
	}
	submit_batch(&initiator, lookups, CROWD);
	collect_applied(&initiator, CROWD);
	nic_on_command(NULL);
	check_int(control_commands, ==, 0);
	check_int(initiator.warnings + target.warnings, ==, 0);
	check_int(nic_qps("nic_a0", &qp, 1), ==, CROWD);
	check_int(qp.receives, >, CROWD);
}

TEST(a_crowd_connects_through_slow_firmware, MODEL | LONG)
{
	connect_a_crowd("cm");
}

TEST(a_crowd_connects_directly_through_slow_firmware, MODEL | LONG)
{
	connect_a_crowd("direct");
}

static _Atomic bool stuck, released;

static void stick_at_a_new_qp(const char *verb)
{
	for (; !strcmp(verb, "create_qp") && !released; nap_us(1000))
		stuck = true;
}

TEST(a_fence_passes_a_command_that_is_stuck, MODEL | THREADS)
{
	haul_peer newcomer;
	struct haul_ticket ticket;

	target_open(SLOW_TIMERS " devices=nic_a0 datagrams=no");
	initiator_open(SLOW_TIMERS " devices=nic_b0", target.address);
	struct node *other = node_view(&initiator, NULL);
	nic_on_command(stick_at_a_new_qp);
	ok(haul_connect(initiator.engine, target.address, &newcomer));
	submit(other, OP(LOOKUP, .peer = newcomer, .name = "pool", .ticket_out = &ticket));
	eventually(stuck);
	link_hold();
	time_out_in_flight(&initiator, OP(WRITE, .buf = buffer, .len = KIB, .timeout_ms = 20));
	applied(run(&initiator, OP(FENCE)));
	link_drain();
	released = true;
	applied(next(other));
	view_close(other);
}

TEST(no_worker_waits_for_a_window_to_be_allocated, MODEL | WINDOWS | THREADS)
{
	static struct haul_op grants[40];
	static struct haul_ticket tickets[COUNT(grants)];

	pair_open("");
	nic_on_command(take_5_ms);
	for (size_t i = 0; i < COUNT(grants); i++)
		grants[i] = OP(GRANT, .buf = buffer, .len = KIB, .rights = HAUL_READ,
			       .ticket_out = &tickets[i]);
	submit_batch(&initiator, grants, COUNT(grants));
	collect_applied(&initiator, COUNT(grants));
	nic_on_command(NULL);
	check_int(counters(&initiator).op_registrations, ==, 0);
	check_int(worker_allocations, ==, 0);
}
