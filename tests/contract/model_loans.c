/* When the memory windows of loans and grants are used again. */
#include "../nic/nic.h"
#include "far.h"

#define KEYS_AT 48 /* in a ticket */

/* Lends the buffer. The low 8 bits of a key are all that differ between uses of one window. */
static struct haul_message *lend_buffer(uint32_t *window)
{
	const struct haul_loan loan = { buffer, POOL, HAUL_WRITE, 0 };

	submit(&initiator, OP(CALL, .method = METHOD_ECHO, .loans = &loan, .count = 1));
	struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;

	memcpy(window, request->tickets[0].bytes + KEYS_AT, sizeof(*window));
	*window >>= 8;
	return request;
}

static void answer(struct haul_message *request)
{
	applied(run(&target, OP(REPLY, .request = request)));
	applied(next(&initiator));
}

static bool window_comes_back(uint32_t window, unsigned loans)
{
	for (uint32_t later; loans--;) {
		answer(lend_buffer(&later));
		if (later == window)
			return true;
	}
	return false;
}

/* Returns false if the write went wholly by the other rail, and has ended. */
static bool write_is_held(struct node *writer, const char *device)
{
	struct haul_result result;
	bool ended;

	submit(writer, OP(WRITE, .buf = pool, .len = POOL));
	eventually((ended = reap_within(writer->queue, &result, 0)) || nic_counts(device).pending);
	if (ended)
		applied(result);
	return !ended;
}

TEST(a_window_is_not_reused_while_its_holder_has_an_op_on_it, MODEL | WINDOWS)
{
	uint32_t window;

	pair_open(SLOW_TIMERS);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	eventually((round_trip(&initiator, POOL),
		    rail_counters(&initiator, 0).bytes && rail_counters(&initiator, 1).bytes));
	const uint64_t sends = nic_counts("nic_b0").sends;
	struct haul_message *request = lend_buffer(&window);
	struct node *writer = node_view(&target, NULL);

	/* Part of a write must be waiting, on the rail that carries no frames, before the reply. */
	const char *quiet = nic_counts("nic_b0").sends > sends ? "nic_a1" : "nic_a0";

	nic_set_link(quiet, &(struct nic_link){ .hold = true });
	writer->ticket = request->tickets[0];
	eventually(write_is_held(writer, quiet));
	answer(request);
	check(!window_comes_back(window, 100));

	nic_set_link(NULL, &(struct nic_link){ 0 });
	failed(next(writer), -ESTALE);
	eventually(window_comes_back(window, 1));
	view_close(writer);
}

TEST(a_holder_that_never_answers_keeps_a_bounded_number_of_windows, MODEL | WINDOWS | LONG)
{
	enum {
		BATCH = 100
	};
	struct far *server = far_serve(NULL, SLOW_TIMERS);
	struct haul_ticket tickets[BATCH];
	struct haul_op ops[BATCH];

	initiator_open(SLOW_TIMERS, server->page->address);
	far_freeze(server);
	for (unsigned round = 0; round < 20; round++) {
		for (size_t i = 0; i < BATCH; i++)
			ops[i] = OP(GRANT, .buf = buffer, .len = 64, .rights = HAUL_WRITE,
				    .ticket_out = &tickets[i]);
		submit_batch(&initiator, ops, BATCH);
		collect_applied(&initiator, BATCH);
		for (size_t i = 0; i < BATCH; i++)
			ops[i] = OP(REVOKE, .ticket = &tickets[i]);
		submit_batch(&initiator, ops, BATCH);
		collect_applied(&initiator, BATCH);
	}
	check_int(nic_counts(NULL).mws / 2, <, 1024 + 2 * BATCH); /* on each of two devices */
}

TEST(a_grant_whose_bind_fails_gets_a_registration, MODEL | WINDOWS)
{
	struct nic_qp_info qps[8];

	pair_open("");
	const struct haul_op op = OP(GRANT, .buf = buffer, .len = KIB, .rights = HAUL_WRITE,
				     .ticket_out = &target.ticket);
	applied(run(&initiator, op));
	for (size_t i = nic_qps("nic_b0", qps, COUNT(qps)); i--;)
		if (qps[i].attr.dest_qp_num == qps[i].qp_num)
			ok(nic_break_qp(qps[i].qp_num));
	applied(run(&initiator, op));
	check_int(counters(&initiator).op_registrations, ==, 1);
	fill(pool, KIB, 1);
	applied(run(&target, OP(WRITE, .flags = HAUL_VISIBLE, .buf = pool, .len = KIB)));
	check(holds(buffer, KIB, 1));
}
