/* Two rails: spreading, failover, and coming back. */
#include "harness.h"

#define BLOCK (256 * KIB)

/* The rail whose local port is the initiator's device of that number. */
static unsigned rail_of(unsigned device)
{
	for (unsigned rail = 0;; rail++)
		if (strstr(rail_info(&initiator, rail).name, text("_b%u:", device)))
			return rail;
}

static uint64_t bytes_on(unsigned device)
{
	return rail_counters(&initiator, rail_of(device)).bytes;
}

static void await_traffic_on(unsigned device)
{
	const uint64_t before = bytes_on(device);

	eventually((verified_sweep(&initiator, BLOCK, NULL), bytes_on(device) > before));
	check(rail_info(&initiator, rail_of(device)).up);
}

static void open_both_rails(const char *options)
{
	pair_open(options);
	await_traffic_on(0);
	await_traffic_on(1);
}

TEST(ports_pair_up_by_themselves, RAILS)
{
	struct haul_rail_info none;

	pair_open("");
	check_text(rail_info(&initiator, rail_of(0)).name, "_a0:");
	check_text(rail_info(&initiator, rail_of(1)).name, "_a1:");
	refused(haul_rail_describe(initiator.engine, initiator.peer, 2, &none, sizeof(none)),
		-ENOENT);
}

/* Runs writes of 1 MiB, and returns whether each rail carried 30% of them or more. */
static bool writes_are_spread(unsigned writes, unsigned depth)
{
	const uint64_t before[] = { bytes_on(0), bytes_on(1) }, least = writes * MIB * 3 / 10;

	run_many(&initiator, OP(WRITE, .buf = buffer, .len = MIB), writes, depth);
	return bytes_on(0) - before[0] >= least && bytes_on(1) - before[1] >= least;
}

TEST(each_rail_carries_its_part_of_large_writes, RAILS)
{
	open_both_rails("");
	if (setting_has(NATIVE))
		check(writes_are_spread(100, 4));
	else /* A busy host can stall one of the guest's rails, which then rightly gets less. */
		eventually(writes_are_spread(24, 4));
}

TEST(lone_large_writes_are_spread_after_a_burst, RAILS)
{
	enum {
		BURST = 4
	};

	open_both_rails(SLOW_TIMERS);
	link_hold();
	const uint64_t posted = counters(&initiator).wrs;
	for (unsigned i = 0; i < BURST; i++)
		submit(&initiator, OP(WRITE, .user = TAG(i), .buf = buffer, .len = MIB));
	eventually(counters(&initiator).wrs >= posted + BURST * MIB / BLOCK);
	link_drain();
	collect_applied(&initiator, BURST);
	check(writes_are_spread(8, 1));
}

static void second_rail_down(void)
{
	struct node *bystander = node_view(&initiator, NULL);

	rail_set_up(1, false);
	link_drop(false);
	const int64_t start = now_ms();
	eventually(!rail_info(&initiator, rail_of(1)).up);
	applied(run(bystander, OP(FENCE, .user = NULL)));
	applied(run(bystander, OP(READ, .buf = buffer, .len = 8)));
	check_no_hang(start, 1000);
	view_close(bystander);
}

static void first_rail_down(void)
{
	rail_set_up(0, false);
	link_drop(false);
}

/* No write of the sweep can finish until `fault` has struck, and has lifted the drop. */
static void sweep_through(void (*fault)(void))
{
	link_drop(true);
	verified_sweep(&initiator, BLOCK, fault);
}

TEST(a_rail_fails_under_load_and_is_taken_back, RAILS)
{
	/* With lane_timeout this far off, only the port's event can explain the failover. */
	open_both_rails("lane_timeout=100s");
	sweep_through(second_rail_down);
	eventually(strstr(rail_info(&initiator, rail_of(1)).reason, "port is down"));

	rail_set_up(1, true);
	await_traffic_on(1);
	sweep_through(first_rail_down);
	check(is_quiet(initiator.events));
}

TEST(messages_and_loans_fail_over_too, RAILS)
{
	open_both_rails("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	const struct haul_loan loan = { buffer, MIB, HAUL_WRITE, 0 };
	for (unsigned device = 0; device < 2; device++) {
		submit(&initiator, OP(CALL, .method = METHOD_ECHO, .loans = &loan, .count = 1));

		struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;
		rail_set_up(device, false);
		fill(pool, MIB, device);
		applied(run(&target,
			    OP(WRITE, .ticket = request->tickets, .buf = pool, .len = MIB)));
		applied(run(&target, OP(REPLY, .request = request)));
		applied(next(&initiator));
		check(holds(buffer, MIB, device));
		rail_set_up(device, true);
		await_traffic_on(device);
	}
}

static void both_rails_down(void)
{
	link_cut(true);
	link_drop(false);
}

TEST(with_the_last_rail_gone_tcp_carries_on, RAILS)
{
	open_both_rails("transports=verbs,tcp");
	sweep_through(both_rails_down);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_TCP);
	check_text(explanation(&initiator, HAUL_TRANSPORT_VERBS), "down");
	link_cut(false);
	await_traffic_on(0);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_VERBS);
}

TEST(with_the_last_rail_gone_and_tcp_forbidden_ops_wait, RAILS)
{
	open_both_rails("");
	link_cut(true);
	eventually(!rail_info(&initiator, 0).up && !rail_info(&initiator, 1).up);
	not_applied(run(&initiator, OP(WRITE, .timeout_ms = 50, .buf = buffer, .len = 8)),
		    -ETIMEDOUT);
	submit(&initiator, OP(WRITE, .buf = buffer, .len = 8));
	link_cut(false);
	applied(next(&initiator));
}

static void second_device_removed(void)
{
	rail_set_present(1, false);
	link_drop(false);
}

TEST(a_device_is_deleted_and_added_again, RAILS)
{
	open_both_rails("");
	sweep_through(second_device_removed);
	verified_sweep(&initiator, BLOCK, NULL);
	rail_set_present(1, true);
	await_traffic_on(1);
	rail_set_up(0, false);
	verified_sweep(&initiator, BLOCK, NULL);
}
