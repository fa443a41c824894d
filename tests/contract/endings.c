/* Once a session has ended, nothing more comes of it. */
#include "far.h"
#include "relay.h"

/* ---- Evictions ---- */

/* Returns a frozen client whose session, target.peer, has timed out. */
static struct far *time_out_a_client(void)
{
	target_open("session_timeout=1ms");
	struct far *client = far_client(relay_start(target.address), "");

	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	eventually(client->page->ops);
	far_freeze(client);
	relay_cut(true);
	check_int(await_event(&target, HAUL_GOT_PEER_CLOSED).status, ==, -ETIMEDOUT);
	relay_cut(false);
	return client;
}

TEST(a_dialler_that_is_evicted_after_its_time_out_cannot_return, PROCESSES)
{
	struct far *client = time_out_a_client();

	refused(haul_peer_close(target.engine, target.peer), -ENOTCONN);
	applied(run(&target, OP(EVICT, .user = NULL)));
	fill(pool, 64 * KIB, 1);
	far_thaw(client);
	eventually(client->page->closed || peer_count(&target));
	check(!peer_count(&target) && holds(pool, 64 * KIB, 1));
}

TEST(a_late_eviction_ends_the_session_that_the_dialler_has_begun_since, PROCESSES)
{
	struct far *client = time_out_a_client();

	far_thaw(client);
	const haul_peer successor = next_event(&target, HAUL_GOT_PEER_UP).peer;
	applied(run(&target, OP(EVICT, .user = NULL)));
	check_int(peer_count(&target), ==, 0);
	check(await_event(&target, HAUL_GOT_PEER_CLOSED).peer == successor);
	eventually(client->page->closed);
}

TEST(an_eviction_spares_the_other_sessions_of_the_same_engine, ANYWHERE)
{
	pair_open("");
	node_join(&initiator, target.address);
	applied(run(&target, OP(EVICT, .user = NULL)));
	round_trip(&initiator, 64);
	node_join(&initiator, target.address);
	round_trip(&initiator, 64);
}

/* ---- HAUL_GOT_PEER_CLOSED ---- */

/* The target is a reactor, so its second worker runs only while the test reaps from `granter`. */
TEST(a_session_has_not_ended_until_every_worker_has_ended_its_grants, THREADS)
{
	const struct haul_queue_attr on[] = { { .flags = HAUL_QUEUE_ON_WORKER, .worker = 0 },
					      { .flags = HAUL_QUEUE_ON_WORKER, .worker = 1 } };
	struct haul_ticket ticket;

	target_open("reactor=yes workers=2");
	node_open(&initiator, INITIATOR, "");
	ok(haul_connect(initiator.engine, target.address, &initiator.peer));
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	struct node *evictor = node_view(&target, &on[0]), *granter = node_view(&target, &on[1]);
	void *block = allocate(&target, KIB);

	ok(haul_subscribe(evictor->queue, HAUL_TOPIC_PEERS));
	ok(haul_subscribe(granter->queue, HAUL_TOPIC_PEERS));
	applied(run(granter, OP(GRANT, .buf = block, .len = KIB, .rights = HAUL_WRITE,
				.ticket_out = &ticket)));
	submit(evictor, OP(EVICT, .user = NULL));
	check(is_quiet(evictor->queue));

	next_of(granter, HAUL_GOT_PEER_CLOSED);
	ok(haul_free(target.engine, block));
	for (unsigned i = 0; i < 2; i++) {
		const struct haul_result result = next(evictor);

		check(result.kind == HAUL_GOT_PEER_CLOSED || !result.status);
	}
	view_close(evictor);
	view_close(granter);
}

/* The first message uses all of message_memory. So the second waits, and the third behind it. */
TEST(messages_and_results_come_before_the_peer_is_closed, THREADS)
{
	const struct haul_loan loan = { map(KIB), KIB, HAUL_WRITE, 0 };
	struct haul_result result;
	unsigned messages = 0, calls = 0;

	target_open("reactor=yes workers=1 message_memory=1M session_timeout=50ms");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct far *client = far_sender(target.address);
	const struct haul_result first = next_of(&target, HAUL_GOT_MESSAGE);

	eventually(is_quiet(target.queue) && client->page->ops == 2);
	ok(haul_subscribe(target.queue, HAUL_TOPIC_PEERS));
	far_freeze(client);
	submit(&target,
	       OP(CALL, .peer = first.peer, .method = METHOD_ECHO, .loans = &loan, .count = 1));
	check(is_quiet(target.queue));
	far_kill(client);
	while ((result = next(&target)).kind != HAUL_GOT_PEER_CLOSED) {
		messages += result.kind == HAUL_GOT_MESSAGE;
		calls += result.kind == HAUL_OP_CALL;
		if (result.message)
			ok(haul_release(result.message));
	}
	check(messages == 1 && calls == 1);
	ok(haul_release(first.message));
	check(is_quiet(target.queue));
}

TEST(no_result_has_a_peer_s_pointer_once_every_queue_has_reaped_its_close, ANYWHERE)
{
	pair_open("");
	struct node *watcher = node_view(&target, NULL);

	ok(haul_subscribe(watcher->queue, HAUL_TOPIC_PEERS));
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	ok(haul_peer_set_user(target.engine, target.peer, TAG(42)));
	run_many(&initiator, OP(WRITE, .flags = HAUL_NOTICE), 2, 2);
	ok(haul_peer_close(initiator.engine, initiator.peer));

	check(next_event(&target, HAUL_GOT_PEER_CLOSED).user == TAG(42));
	check(next_of(&target, HAUL_GOT_NOTICE).user == TAG(42));
	check(next_of(watcher, HAUL_GOT_PEER_CLOSED).user == TAG(42));
	const struct haul_result last = next_of(&target, HAUL_GOT_NOTICE);
	check(!last.user && last.peer == target.peer);
	view_close(watcher);
}
