/* Peers that die, freeze and come back. */
#include <signal.h>
#include <sys/wait.h>

#include "far.h"

static struct far *join_far_server(const char *options)
{
	struct far *server = far_serve(NULL, "");

	initiator_open(options, server->page->address);
	round_trip(&initiator, 64 * KIB);
	return server;
}

TEST(restart_the_target_on_the_same_port, ANYWHERE)
{
	struct far *server = join_far_server("");
	const uint64_t instance = peer_info(&initiator).instance;

	far_kill(server);
	next_event(&initiator, HAUL_GOT_PEER_DOWN);
	check_int(peer_info(&initiator).state, ==, HAUL_PEER_DOWN);
	not_applied(run(&initiator, OP(READ, .flags = HAUL_FAIL_FAST, .buf = buffer, .len = 8)),
		    -EHOSTUNREACH);
	fill(buffer, 64 * KIB, 1);
	submit(&initiator, OP(WRITE, .buf = buffer, .len = 64 * KIB));

	server = far_serve(server->page->address, "");
	const uint64_t successor = next_event(&initiator, HAUL_GOT_PEER_RESTARTED).value;
	check(successor != instance && successor == peer_info(&initiator).instance);
	not_applied(next(&initiator), -ESTALE);
	for (unsigned i = 0; i < 10; i++)
		not_applied(run(&initiator, OP(WRITE, .buf = buffer, .len = 64 * KIB)), -ESTALE);
	check(is_all(server->page->pool, POOL, 0));

	applied(run(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket)));
	round_trip(&initiator, 64 * KIB);
	applied(run(&initiator, OP(FENCE, .user = NULL)));
	check(is_quiet(initiator.events));
}

TEST(nothing_is_replayed_to_a_restarted_peer, ANYWHERE)
{
	struct far *server = join_far_server("");
	const struct haul_loan loan = { buffer, KIB, HAUL_READ, 0 };

	submit(&initiator, OP(CALL, .method = METHOD_LATE_READ, .loans = &loan, .count = 1));
	eventually(server->page->stalled);
	far_kill(server);
	server = far_serve(server->page->address, "");
	in_doubt(next(&initiator), -ECONNRESET);
	await_event(&initiator, HAUL_GOT_PEER_RESTARTED);
	applied(run(&initiator, OP(CALL, .method = METHOD_ECHO)));
	check(!server->page->freeze);
	ok(haul_free(initiator.engine, buffer));
}

TEST(kill_the_target_with_a_thousand_ops_queued_while_cancelling_them, ANYWHERE)
{
	enum {
		OPS = 1000,
		TIMEOUT_MS = 300
	};
	static const uint32_t kinds[] = { HAUL_OP_WRITE, HAUL_OP_READ, HAUL_OP_CALL, HAUL_OP_FAA };
	static struct haul_op ops[OPS];
	static struct haul_result results[OPS];
	const struct haul_queue_attr attr = { .depth = OPS, .peer_depth = OPS };
	struct far *server = join_far_server("");
	struct node *user = node_view(&initiator, &attr);

	for (size_t i = 0; i < OPS; i++)
		ops[i] = (struct haul_op){ .kind = kinds[i % COUNT(kinds)],
					   .timeout_ms = i % 3 ? HAUL_FOREVER : TIMEOUT_MS,
					   .method = METHOD_ECHO,
					   .buf = buffer + i % 4 * 64 * KIB,
					   .len = i % 5 ? 64 : 32 * KIB };
	far_freeze(server);
	submit_batch(user, ops, OPS);
	idle();
	for (size_t i = 0; i < OPS; i++) {
		if (i == OPS / 2)
			far_kill(server);
		if (i % 3)
			haul_cancel(user->queue, TAG(i));
	}
	const int64_t start = now_ms();
	collect(user, results, OPS);
	check_no_hang(start, TIMEOUT_MS);
	check(is_quiet(user->queue));
	view_close(user);
}

TEST(a_frozen_process_is_found_by_keepalives, PROCESSES)
{
	struct far *server = far_serve(NULL, "keepalive=50ms");

	initiator_open(text(SLOW_TIMERS " keepalive=50ms peer_timeout=%ums", rounds(400, 1500)),
		       server->page->address);
	round_trip(&initiator, 64);
	far_freeze(server);
	const int64_t start = now_ms();
	/* On a busy host, so short a time-out may also have passed once before the freeze. */
	await_event(&initiator, HAUL_GOT_PEER_DOWN);
	eventually(peer_info(&initiator).state == HAUL_PEER_DOWN &&
		   peer_info(&initiator).error == -ETIMEDOUT);
	check_no_hang(start, rounds(400, 1500));
	far_thaw(server);
	await_event(&initiator, HAUL_GOT_PEER_UP);
	round_trip(&initiator, 64 * KIB);
}

/* Releases the messages that far clients have sent, so that they get their credits back. */
static void drain_sink(void)
{
	struct haul_result result;

	for (unsigned i = 0; i < 256 && reap_within(target.queue, &result, 0); i++)
		ok(haul_release(result.message));
}

static void open_sink(const char *options)
{
	target_open(options);
	ok(haul_subscribe(target.queue, METHOD_SINK));
}

static void await_progress(const struct far *client, uint64_t ops)
{
	const uint64_t goal = client->page->ops + ops;

	eventually((drain_sink(), client->page->ops >= goal));
}

TEST(a_dead_dialler_goes_down_and_is_then_closed, PROCESSES)
{
	open_sink("session_timeout=200ms");
	struct far *client = far_client(target.address, "");
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	await_progress(client, 10);
	const int64_t start = now_ms();
	far_kill(client);
	next_event(&target, HAUL_GOT_PEER_DOWN);
	next_event(&target, HAUL_GOT_PEER_CLOSED);
	check_int(now_ms() - start, >=, 199);
	check_int(peer_count(&target), ==, 0);
}

TEST(a_dialler_that_the_acceptor_forgot_starts_afresh, PROCESSES)
{
	open_sink(text("keepalive=50ms peer_timeout=%ums session_timeout=50ms", rounds(400, 1500)));
	struct far *client = far_client(target.address, "keepalive=50ms");
	const haul_peer first = next_event(&target, HAUL_GOT_PEER_UP).peer;
	/* If a busy host stalls the client first, that does the work of the freeze. */
	eventually((drain_sink(), client->page->ops >= 10 || client->page->errors));
	far_freeze(client);
	await_event(&target, HAUL_GOT_PEER_CLOSED);
	far_thaw(client);
	check(next_event(&target, HAUL_GOT_PEER_UP).peer != first);
}

TEST(kill_one_of_sixteen_clients_at_random_moments, LONG)
{
	struct far *clients[16];
	const unsigned count = rounds(COUNT(clients), 4);
	uint32_t seed = 1;

	open_sink("workers=2 session_timeout=100ms");
	for (unsigned i = 0; i < count; i++)
		clients[i] = far_client(target.address, "");
	for (unsigned round = 0; round < rounds(24, 4); round++) {
		struct far **victim = &clients[draw(&seed, count)];

		await_progress(*victim, draw(&seed, 20));
		check_int((*victim)->page->errors, ==, 0);
		far_kill(*victim);
		*victim = far_client(target.address, "");
	}
	for (unsigned i = 0; i < count; i++) {
		await_progress(clients[i], 10);
		check_int(clients[i]->page->errors, ==, 0);
	}
	fars_kill();
}

/* A client that never pauses spends much of its time publishing, so some kills hit it there. */
TEST(kill_a_shared_memory_peer_in_the_middle_of_publishing, SHM)
{
	uint32_t seed = 1;

	open_sink("session_timeout=50ms");
	for (unsigned round = 0; round < 30; round++) {
		struct far *client = far_client(target.address, "");

		await_progress(client, 1 + draw(&seed, 100));
		nap_us(draw(&seed, 200));
		check_int(client->page->errors, ==, 0);
		far_kill(client);
	}
	initiator_open("", target.address);
	round_trip(&initiator, MIB);
}

TEST(a_frozen_peer_holds_up_no_other, ANYWHERE)
{
	struct far *server = join_far_server("");

	far_freeze(server);
	for (unsigned i = 0; i < 200; i++)
		submit(&initiator, OP(CALL, .method = METHOD_ECHO, .timeout_ms = HAUL_FOREVER,
				      .buf = buffer, .len = i % 2 ? MIB : KIB));
	target_open("");
	node_join(&initiator, target.address);
	verified_sweep(&initiator, 64 * KIB, NULL);
}

/* ---- A forked child keeps the sockets open ---- */

TEST(the_death_of_a_mapped_peer_is_seen_behind_its_child, SHM)
{
	struct far *server = join_far_server(SLOW_TIMERS);
	const struct haul_op op = OP(WRITE, .flags = HAUL_FAIL_FAST, .buf = buffer, .len = 8);

	ok(haul_lookup(initiator.queue, initiator.peer, "mapped", &initiator.ticket));
	applied(run(&initiator, op));
	far_fork(server);
	far_kill(server);
	next_event(&initiator, HAUL_GOT_PEER_DOWN);
	not_applied(run(&initiator, op), -EHOSTUNREACH);
}

TEST(an_eviction_ends_when_the_peer_that_maps_dies_behind_its_child, SHM)
{
	struct haul_share *share;

	node_open(&target, TARGET, SLOW_TIMERS);
	node_listen(&target);
	ok(haul_expose_mappable(target.engine, "pool", POOL, HAUL_READ | HAUL_WRITE, &share));
	struct far *client = far_client(target.address, "");
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	eventually(client->page->ops);
	far_fork(client);
	far_freeze(client);
	submit(&target, OP(EVICT, .timeout_ms = HAUL_FOREVER));
	check(is_quiet(target.queue));
	far_kill(client);
	applied(next(&target));
	next_event(&target, HAUL_GOT_PEER_CLOSED);
}

TEST(keepalives_find_a_death_behind_a_child, TCP)
{
	struct far *server = join_far_server(SLOW_TIMERS " keepalive=50ms peer_timeout=300ms");

	far_fork(server);
	far_kill(server);
	eventually(peer_info(&initiator).state == HAUL_PEER_DOWN);
	not_applied(run(&initiator, OP(WRITE, .flags = HAUL_FAIL_FAST, .buf = buffer, .len = 8)),
		    -EHOSTUNREACH);
}

TEST(a_child_keeps_neither_the_sessions_nor_the_address_of_a_closed_engine, STREAM)
{
	pair_open(SLOW_TIMERS);
	round_trip(&initiator, 64);
	const char *address = strdupa(target.address);
	const pid_t child = fork_idler();

	node_close(&target);
	next_event(&initiator, HAUL_GOT_PEER_DOWN);
	node_open(&target, TARGET, "");
	ok(haul_listen(target.engine, address));
	next_event(&initiator, HAUL_GOT_PEER_RESTARTED);
	check(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
}
