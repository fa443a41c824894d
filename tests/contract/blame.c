/* A fault of one op fails that op, and does no harm to its rail or to other peers. */
#include "harness.h"

#include <sys/mman.h>

#define REPEATS rounds(10, 3)

static void open_with_fallback(const char *options)
{
	pair_open_via(text("%s %s", setting_has(VERBS) ? "transports=verbs,tcp" : "", options),
		      link_route);
	target.ticket = expose(&initiator, "buffer", buffer, POOL, HAUL_READ);
}

static void check_no_rail_was_blamed(void)
{
	round_trip(&initiator, 64);
	require(!node_logged(&target, " is down"), "the target said: %s", target.log);
	require(!node_logged(&initiator, " is down"), "the initiator said: %s", initiator.log);
	check_int(peer_info(&initiator).transport, ==, setting_transport());
	check_int(peer_info(&target).transport, ==, setting_transport());
}

/* The guest is slow enough for a read to be caught in flight without a hold. */
static void hold(bool on)
{
	if (setting_has(LINKS | NATIVE))
		(on ? link_hold : link_drain)();
}

TEST(cancelling_a_call_whose_loan_is_being_read_harms_no_rail, ANYWHERE)
{
	struct haul_result results[2];

	/* Soft-RoCE can miss a refusal in the middle of a read, and then the lane stalls. */
	open_with_fallback(setting_has(NATIVE) ? "" : "lane_timeout=2s");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	const struct haul_loan loan = { buffer, POOL, HAUL_READ, 0 };
	for (unsigned i = 0; i < REPEATS; i++) {
		submit(&initiator,
		       OP(CALL, .user = TAG(1), .method = METHOD_SINK, .loans = &loan, .count = 1));
		struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;
		struct haul_op reads[] = {
			OP(READ, .ticket = request->tickets, .buf = pool, .len = POOL),
			OP(READ, .buf = pool, .len = KIB),
		};

		hold(true);
		const uint64_t posted = counters(&target).wrs;
		submit_batch(&target, reads, COUNT(reads));
		eventually(counters(&target).wrs > posted);
		check_int(haul_cancel(initiator.queue, TAG(1)), ==, 1);
		failed(next(&initiator), -ECANCELED);
		hold(false);
		collect(&target, results, COUNT(results));
		if (results[0].status)
			failed(results[0], -ESTALE);
		applied(results[1]);
		ok(haul_release(request));
	}
	check_no_rail_was_blamed();
}

TEST(a_stale_ticket_harms_no_rail_while_its_owner_is_reading, ANYWHERE)
{
	open_with_fallback("");
	ok(haul_unexpose(pool_share));
	for (unsigned i = 0; i < REPEATS; i++) {
		hold(true);
		for (unsigned read = 0; read < 4; read++)
			submit(&target, OP(READ, .user = TAG(read), .buf = pool, .len = 256 * KIB));
		submit(&initiator, OP(WRITE, .buf = buffer, .len = KIB));
		hold(false);
		failed(next(&initiator), -ESTALE);
		collect_applied(&target, 4);
	}
	initiator.ticket = expose(&target, "again", pool, POOL, HAUL_READ | HAUL_WRITE);
	check_no_rail_was_blamed();
}

/* The model lets lanes connect during a hold, so one new lane after another does nothing. */
TEST(ops_that_outlast_the_stop_time_harm_no_rail, MODEL)
{
	open_with_fallback(SLOW_TIMERS " stop_time=5ms");
	link_hold();
	submit(&target, OP(READ, .buf = pool, .len = KIB));
	for (unsigned i = 0; i < REPEATS; i++)
		failed(run(&initiator, OP(READ, .timeout_ms = 20, .buf = buffer, .len = MIB)),
		       -ETIMEDOUT);
	check_int(lanes_lost(&initiator), >, 0);
	link_drain();
	applied(next(&target));
	check_no_rail_was_blamed();
}

TEST(a_buffer_that_the_kernel_cannot_read_harms_no_rail, TCP)
{
	void *unreadable = map(MIB);

	open_with_fallback("");
	ok(mprotect(unreadable, MIB, PROT_NONE));
	for (unsigned i = 0; i < 3; i++)
		check(run(&initiator, OP(WRITE, .timeout_ms = 30, .buf = unreadable, .len = MIB))
			      .status);
	check_no_rail_was_blamed();
}

TEST(a_rail_whose_lanes_open_and_then_fail_is_given_up, MODEL)
{
	open_with_fallback("");
	link_flake(1);
	round_trip(&initiator, MIB);
	check(node_logged(&initiator, " is down"));
}
