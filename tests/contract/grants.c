/* Grants, and calls that lend buffers. Here the initiator lends, and the target borrows. */
#include "far.h"

#define LOAN (64 * KIB)

/* Grants the start of `buffer`, as the target's ticket. */
static void grant(uint32_t rights, uint32_t expiry_ms)
{
	applied(run(&initiator, OP(GRANT, .buf = buffer, .len = LOAN, .rights = rights,
				   .expiry_ms = expiry_ms, .ticket_out = &target.ticket)));
}

static struct haul_result revoke_grant(void)
{
	return run(&initiator, OP(REVOKE, .ticket = &target.ticket));
}

static void check_grant_is_stale(void)
{
	fill(buffer, LOAN, 1);
	fill(pool, LOAN, 2);
	failed(run(&target, OP(WRITE, .buf = pool, .len = LOAN)), -ESTALE);
	failed(run(&target, OP(READ, .buf = pool, .len = LOAN)), -ESTALE);
	check(holds(buffer, LOAN, 1) && holds(pool, LOAN, 2));
}

static void grant_use_and_revoke(void)
{
	grant(HAUL_READ | HAUL_WRITE, 0);
	check_int(haul_ticket_length(&target.ticket), ==, LOAN);
	round_trip(&target, LOAN);
	not_applied(run(&target, OP(WRITE, .offset = LOAN, .buf = pool, .len = 1)), -ERANGE);
	applied(revoke_grant());
	check_grant_is_stale();
	applied(revoke_grant());
}

TEST(a_grant_lasts_until_it_is_revoked, ANYWHERE)
{
	pair_open("");
	grant_use_and_revoke();
}

TEST(a_grant_may_be_of_ordinary_memory, ANYWHERE)
{
	pair_open("");
	buffer = (uint8_t *)map(2 * LOAN) + 3;
	grant_use_and_revoke();
}

TEST(a_grant_works_without_memory_windows, WINDOWS)
{
	pair_open("windows=no");
	grant_use_and_revoke();
	check_int(counters(&initiator).op_registrations, >, 0);
}

TEST(a_grant_gives_only_its_rights, ANYWHERE)
{
	pair_open("");
	grant(HAUL_READ, 0);
	not_applied(run(&target, OP(WRITE, .buf = pool, .len = 8)), -EACCES);
	grant(HAUL_WRITE, 0);
	not_applied(run(&target, OP(READ, .buf = pool, .len = 8)), -EACCES);
	applied(run(&target, OP(WRITE, .flags = HAUL_VISIBLE, .buf = pool, .len = 8)));
	grant(HAUL_ATOMIC, 0);
	applied(run(&target, OP(FAA, .operand = 3)));
	check_int(*(uint64_t *)buffer, ==, 3);
	not_applied(run(&initiator, OP(GRANT, .buf = buffer, .len = 8, .rights = HAUL_ATOMIC_NIC,
				       .ticket_out = &target.ticket)),
		    -EINVAL);
}

TEST(a_grant_ends_at_its_expiry, ANYWHERE)
{
	pair_open("");
	const int64_t start = now_ms();
	grant(HAUL_READ | HAUL_WRITE, 100);
	eventually(run(&target, OP(READ, .buf = pool, .len = 8)).status);
	check_int(now_ms() - start, >=, 99);
	check_no_hang(start, 100);
	check_grant_is_stale();
	eventually(!haul_free(initiator.engine, buffer));
	applied(revoke_grant());
}

TEST(a_grant_is_for_one_session_and_ends_with_it, ANYWHERE)
{
	pair_open("");
	grant(HAUL_READ | HAUL_WRITE, 0);
	const haul_peer first = initiator.peer;
	node_join(&initiator, target.address);
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	check_grant_is_stale();

	refused(haul_free(initiator.engine, buffer), -EBUSY);
	ok(haul_peer_close(initiator.engine, first));
	eventually(!haul_free(initiator.engine, buffer));
	applied(revoke_grant());
}

TEST(a_revoke_belongs_on_the_worker_that_granted, ANYWHERE)
{
	struct node *views[2];

	pair_open("workers=2");
	for (uint32_t i = 0; i < 2; i++)
		views[i] = node_view(
			&initiator,
			&(struct haul_queue_attr){ .flags = HAUL_QUEUE_ON_WORKER, .worker = i });
	applied(run(views[0], OP(GRANT, .buf = buffer, .len = LOAN, .rights = HAUL_READ,
				 .ticket_out = &target.ticket)));
	not_applied(run(views[1], OP(REVOKE, .ticket = &target.ticket)), -EINVAL);
	applied(run(&target, OP(READ, .buf = pool, .len = LOAN)));
	view_close(views[0]);
	view_close(views[1]);
}

TEST(closing_a_queue_revokes_its_grants, ANYWHERE)
{
	pair_open("");
	grant(HAUL_READ | HAUL_WRITE, 0);
	haul_queue_close(initiator.queue, NULL, NULL);
	initiator.queue = NULL;
	check_grant_is_stale();
	ok(haul_free(initiator.engine, buffer));
}

/* A window's key has only eight bits, so the same key is used again after 256 grants. */
TEST(an_old_grant_stays_stale_as_keys_come_round, NATIVE)
{
	pair_open("");
	grant(HAUL_READ | HAUL_WRITE, 0);
	applied(revoke_grant());
	const struct haul_ticket old = target.ticket;
	for (unsigned i = 1; i <= 2 * 256; i++) {
		grant(HAUL_READ | HAUL_WRITE, 0);
		if (i % 256 < 2 || i % 256 == 255)
			not_applied(run(&target, OP(WRITE, .ticket = &old, .buf = pool, .len = 8)),
				    -ESTALE);
		applied(revoke_grant());
	}
}

TEST(a_revoke_needs_nothing_from_the_peer_and_no_room, ANYWHERE)
{
	const struct haul_queue_attr attr = { .depth = 2, .peer_depth = 2 };
	struct far *server = far_serve(NULL, "");
	struct haul_op call = OP(CALL, .method = METHOD_ECHO);
	struct haul_ticket ticket;

	initiator_open(SLOW_TIMERS, server->page->address);
	struct node *lender = node_view(&initiator, &attr);
	applied(run(lender, OP(GRANT, .buf = buffer, .len = LOAN, .rights = HAUL_WRITE,
			       .ticket_out = &ticket)));
	far_freeze(server);
	while (!try_submit(lender, &call, 1))
		;
	applied(run(lender, OP(REVOKE, .ticket = &ticket)));
	ok(haul_free(initiator.engine, buffer));
	view_close(lender);
}

static struct haul_message *lend(const struct haul_loan *loans, uint32_t count)
{
	submit(&initiator, OP(CALL, .method = METHOD_ECHO, .loans = loans, .count = count));
	return next_of(&target, HAUL_GOT_CALL).message;
}

static void reply(struct haul_message *request)
{
	applied(run(&target, OP(REPLY, .request = request)));
	applied(next_of(&initiator, HAUL_OP_CALL));
}

TEST(a_call_lends_buffers_until_its_result, ANYWHERE)
{
	pair_open("");
	link_hide_writes();
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	const struct haul_loan loans[] = { { buffer, LOAN, HAUL_READ | HAUL_WRITE, 0 },
					   { map(LOAN), LOAN - 1, HAUL_WRITE, 0 } };
	fill(buffer, LOAN, 7);
	struct haul_message *request = lend(loans, COUNT(loans));
	check_int(request->count, ==, 2);
	check_int(haul_ticket_rights(&request->tickets[1]), ==, HAUL_WRITE);
	target.ticket = request->tickets[0];
	applied(run(&target, OP(READ, .buf = pool, .len = LOAN)));
	applied(run(&target,
		    OP(WRITE, .ticket = &request->tickets[1], .buf = pool, .len = LOAN - 1)));
	reply(request);
	check(holds(loans[1].buf, LOAN - 1, 7));
	check_grant_is_stale();
	ok(haul_free(initiator.engine, buffer));
}

TEST(a_call_may_lend_the_most_buffers_beside_any_payload, ANYWHERE)
{
	static const size_t payloads[] = { 0, EAGER_MAX, 100 * KIB };
	struct haul_loan loans[HAUL_LOANS_MAX];

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(loans); i++) {
		loans[i] = (struct haul_loan){ buffer + i * KIB, 100 + i, HAUL_READ, 0 };
		fill(loans[i].buf, loans[i].len, i);
	}
	for (size_t round = 0; round < COUNT(payloads); round++) {
		fill(buffer + MIB, payloads[round], round);
		submit(&initiator,
		       OP(CALL, .method = METHOD_ECHO, .buf = buffer + MIB, .len = payloads[round],
			  .loans = loans, .count = COUNT(loans)));

		struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;
		check(request->count == COUNT(loans) && request->len == payloads[round]);
		check(holds(request->data, request->len, round));
		for (size_t i = 0; i < COUNT(loans); i++) {
			applied(run(&target, OP(READ, .ticket = &request->tickets[i], .buf = pool,
						.len = haul_ticket_length(&request->tickets[i]))));
			check(holds(pool, loans[i].len, i));
		}
		reply(request);
	}
}

static void lend_many(unsigned calls)
{
	const struct haul_loan loan = { buffer, 8 * KIB, HAUL_READ, 0 };

	for (unsigned i = 0; i < calls; i++) {
		struct haul_message *request = lend(&loan, 1);

		fill(buffer, loan.len, i);
		applied(run(&target,
			    OP(READ, .ticket = request->tickets, .buf = pool, .len = loan.len)));
		check(holds(pool, loan.len, i));
		reply(request);
	}
}

TEST(lending_registers_no_memory_in_steady_state, WINDOWS)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	lend_many(8);
	const uint64_t before = counters(&initiator).registrations;
	lend_many(rounds(600, 100));
	check_int(counters(&initiator).registrations, ==, before);
	check_int(counters(&initiator).op_registrations, ==, 0);
}

TEST(a_loan_stays_stale_while_its_buffer_is_lent_again_and_again, NATIVE | LONG)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	const struct haul_loan loan = { buffer, KIB, HAUL_WRITE, 0 };
	struct haul_message *request = lend(&loan, 1);
	target.ticket = request->tickets[0];
	reply(request);
	fill(pool, 8, 1);
	for (unsigned i = 1; i <= 5000; i++) {
		request = lend(&loan, 1);
		if (i % 256 < 2 || i % 256 == 255)
			not_applied(run(&target, OP(WRITE, .buf = pool, .len = 8)), -ESTALE);
		reply(request);
	}
	check(is_all(buffer, KIB, 0));
}

static void lend_to_a_server_that_freezes(enum method method)
{
	struct far *server = far_serve(NULL, "");

	initiator_open(SLOW_TIMERS, server->page->address);
	applied(run(&initiator, OP(CALL, .method = METHOD_ECHO)));
	fill(server->page->pool, LOAN, 1);

	const struct haul_loan loan = { buffer, LOAN, HAUL_READ | HAUL_WRITE, 0 };
	struct haul_op call =
		OP(CALL, .method = method, .timeout_ms = 200, .loans = &loan, .count = 1);
	struct haul_result result;
	bool ended;

	/* The deadline may pass before the call is sent, and then the server never hears of it. */
	for (;; call.timeout_ms = longer(call.timeout_ms)) {
		submit(&initiator, call);
		eventually((ended = reap_within(initiator.queue, &result, 0)) ||
			   server->page->stalled);
		if (!ended || result.outcome != HAUL_NOT_APPLIED)
			break;
	}
	eventually(server->page->stalled);
	far_freeze(server);
	const int64_t start = now_ms();
	in_doubt(ended ? result : next(&initiator), -ETIMEDOUT);
	check_no_hang(start, call.timeout_ms);

	fill(buffer, LOAN, 2);
	far_thaw(server);
	eventually(server->page->late_done);
	check_int(server->page->late_status, ==, -ESTALE);
	check(holds(buffer, LOAN, 2) && holds(server->page->pool, LOAN, 1));
	applied(run(&initiator, OP(CALL, .method = METHOD_ECHO)));
}

TEST(lend_freeze_time_out_refill_thaw_and_the_late_read_is_refused, ANYWHERE)
{
	lend_to_a_server_that_freezes(METHOD_LATE_READ);
}

TEST(lend_freeze_time_out_refill_thaw_and_the_late_write_is_refused, ANYWHERE)
{
	lend_to_a_server_that_freezes(METHOD_LATE_WRITE);
}

TEST(a_revoke_stops_a_write_that_is_on_its_way, LINKS)
{
	pair_open_via(SLOW_TIMERS, link_route);
	grant(HAUL_READ | HAUL_WRITE, 0);
	round_trip(&target, LOAN);
	link_hold();
	memset(pool, 0xee, LOAN);
	submit(&target, OP(WRITE, .buf = pool, .len = LOAN));
	eventually(link_holds_write());
	applied(revoke_grant());
	fill(buffer, LOAN, 1);
	link_drain();
	failed(next_of(&target, HAUL_OP_WRITE), -ESTALE);
	check(holds(buffer, LOAN, 1));
}
