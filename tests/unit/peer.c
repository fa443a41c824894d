/*
 * A peer's timers on the control thread. Each test runs inside one control_call(), so the thread's
 * loop is paused and the test moves its clock.
 */
#include "control/peer.h"

#include <unistd.h>

#include "api/engine.h"
#include "control/fence.h"
#include "control/remotes.h"
#include "fake_peer.h"
#include "unit.h"

#define KEEPALIVE SECOND
#define PEER_TIMEOUT (10 * SECOND)
#define SESSION_TIMEOUT (60 * SECOND)
#define MAX_PEERS 5000

/* Moves the clock forward, and stops at each timer on the way, as the thread's loop would. */
static void advance_to(struct control *control, uint64_t when)
{
	while (timers_next(&control->timers) <= when) {
		control->now = MAX(control->now, timers_next(&control->timers));
		timers_expire(&control->timers, control->now);
	}
	control->now = when;
}

/* Of an engine on this host, whose rails are shm and tcp. */
static struct intro intro_of(const struct control *control, uint64_t session)
{
	return (struct intro){ .instance = 1,
			       .session = session,
			       .workers = 1,
			       .credits = 1,
			       .keepalive_ms = KEEPALIVE / MILLISECOND,
			       .transports = control->shared->config.transports,
			       .host = control->identity };
}

/* Brings up a peer that never sends anything. */
static struct control_peer *accept_silent_peer(struct control *control, int *far_socket)
{
	const struct intro intro = intro_of(control, 0);
	struct control_peer *peer;
	struct conn *conn;
	int pair[2];

	succeeds(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	succeeds(conn_adopt(&control->host, pair[0],
			    &(struct address){ .local.sun_family = AF_UNIX }, &conn));
	succeeds(control_peer_for_intro(control, &intro, "", &peer));
	succeeds(control_peer_up(peer, conn, &(struct record){ .intro = intro },
				 peer->snapshot.wire_id, &(struct agreement){ 0 }));
	ck_assert_uint_eq(peer->snapshot.rail_count, 2);
	*far_socket = pair[1];
	return peer;
}

static void on_control_thread(int (*test)(struct control *control, void *far_socket))
{
	struct haul_config *config;
	struct haul_engine *engine;
	int far_socket = -1;

	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 pin=no transports=shm,tcp keepalive=1s "
					   "peer_timeout=10s session_timeout=60s max_peers=5000"));
	succeeds(haul_engine_open(config, &engine));
	haul_config_free(config);
	succeeds(control_call(&engine->control, test, &far_socket));
	haul_engine_close(engine);
	close(far_socket);
}

static int stay_silent(struct control *control, void *far_socket)
{
	struct control_peer *peer = accept_silent_peer(control, far_socket);
	const uint64_t down_at = round_up(control->now + PEER_TIMEOUT, KEEPALIVE);

	advance_to(control, down_at - 1);
	ck_assert_int_eq(peer->snapshot.state, HAUL_PEER_UP);
	advance_to(control, down_at);
	ck_assert_int_eq(peer->snapshot.state, HAUL_PEER_DOWN);
	ck_assert_int_eq(peer->snapshot.error, -ETIMEDOUT);

	advance_to(control, down_at + SESSION_TIMEOUT - 1);
	ck_assert_int_eq(peer->snapshot.state, HAUL_PEER_DOWN);
	advance_to(control, down_at + SESSION_TIMEOUT);
	require(list_empty(&control->peers));
	require(timers_next(&control->timers) == NEVER);
	return 0;
}

START_TEST(a_silent_peer_goes_down_at_a_keepalive_and_is_freed_after_session_timeout)
{
	on_control_thread(stay_silent);
}
END_TEST

static int fail_both_rails(struct control *control, void *far_socket)
{
	struct control_peer *peer = accept_silent_peer(control, far_socket);

	peer->rails[0]->failures = 3; /* so its back-off is the longer one, whatever the jitter */
	rail_failed(peer, 1, "a test");
	rail_failed(peer, 0, "a test");
	for (unsigned index = 2; index--;) {
		advance_to(control, peer->rails[index]->retry_at - 1);
		ck_assert_int_eq(peer->snapshot.rails[index].state, RAIL_DOWN);
		advance_to(control, peer->rails[index]->retry_at);
		ck_assert_int_eq(peer->snapshot.rails[index].state, RAIL_RETRY);
	}
	return 0;
}

START_TEST(each_failed_rail_is_retried_when_its_own_back_off_ends)
{
	on_control_thread(fail_both_rails);
}
END_TEST

static int fail_a_rail_and_go_down(struct control *control, void *far_socket)
{
	struct control_peer *peer = accept_silent_peer(control, far_socket);

	rail_failed(peer, 0, "a test");
	control_peer_down(peer, -ECONNRESET, false, "the cause");
	advance_to(control, peer->rails[0]->retry_at);
	ck_assert_int_eq(peer->snapshot.rails[0].state, RAIL_DOWN);
	ck_assert_str_eq(peer->snapshot.reason, "the cause");
	return 0;
}

START_TEST(no_rail_is_retried_while_its_peer_is_down)
{
	on_control_thread(fail_a_rail_and_go_down);
}
END_TEST

/* ---- What is remembered of ended sessions ---- */

struct ended {
	haul_peer id;
	uint64_t wire_id;
};

/* Accepts a dialler whose last session was `wire_id`, and ends the new one with `error`. */
static struct ended accept_and_end(struct control *control, uint64_t wire_id, int error)
{
	const struct intro intro = intro_of(control, wire_id);
	struct control_peer *peer;

	succeeds(control_peer_for_intro(control, &intro, "", &peer));
	const struct ended ended = { peer->session->id, peer->snapshot.wire_id };

	control_peer_close(peer, error, "a test");
	advance_to(control, control->now);
	return ended;
}

static bool is_barred(struct control *control, struct ended ended)
{
	struct session *session;

	return session_resume(control->shared,
			      &(struct claim){ .instance = 1, .wire_id = ended.wire_id },
			      &session) == -ECONNRESET;
}

/* Returns whether a dialler with this secret and key gets the session that the first one made. */
static bool resumes(struct control *control, uint8_t first_secret, uint8_t secret,
		    const char *key_id)
{
	struct intro intro = intro_of(control, 0);
	struct control_peer *first, *second;

	intro.claim[0] = first_secret;
	succeeds(control_peer_for_intro(control, &intro, "red", &first));
	intro.session = first->snapshot.wire_id;
	intro.claim[0] = secret;
	succeeds(control_peer_for_intro(control, &intro, key_id, &second));
	control_peer_close(first, -ECONNRESET, "a test");
	control_peer_close(second, -ECONNRESET, "a test");
	return first == second;
}

static int claim_sessions(struct control *control, void *arg)
{
	(void)arg;
	require(resumes(control, 1, 1, "red") && resumes(control, 0, 0, "red"));
	require(!resumes(control, 1, 1, "blue") && !resumes(control, 0, 0, "blue"));
	require(!resumes(control, 1, 2, "red") && !resumes(control, 1, 0, "red"));
	return 0;
}

START_TEST(a_session_s_token_resumes_it_only_with_its_key_and_its_dialler_s_secret)
{
	on_control_thread(claim_sessions);
}
END_TEST

static int evict_after_many_endings(struct control *control, void *arg)
{
	const struct ended first = accept_and_end(control, 0, -ETIMEDOUT);
	/* Its dialler may have had the INTRO, and will then name this one when it returns. */
	const struct ended second = accept_and_end(control, first.wire_id, -ENOMEM);
	const struct ended other = accept_and_end(control, 0, -ETIMEDOUT);

	(void)arg;
	for (unsigned i = 0; i < MAX_PEERS - 3; i++) {
		accept_and_end(control, 0, -ETIMEDOUT);
		accept_and_end(control, 0, -ECONNRESET);
	}
	require(!is_barred(control, second) && !session_evict(control->shared, first.id));
	require(is_barred(control, first) && is_barred(control, second));
	require(!is_barred(control, other));

	for (unsigned i = 0; i < MAX_PEERS; i++)
		accept_and_end(control, 0, -ETIMEDOUT);
	require(is_barred(control, second));
	ck_assert_uint_eq(control->shared->sessions.history.by_handle.count, MAX_PEERS + 2);
	return 0;
}

START_TEST(an_eviction_bars_every_session_of_a_dialler_among_the_last_max_peers_to_time_out)
{
	on_control_thread(evict_after_many_endings);
}
END_TEST

/* ---- Costs that must not grow with the number of sessions ---- */

#define CROWD 64

/* Reads all that was sent, and returns on how many of the sockets there was something. */
static unsigned drain_sockets(const int sockets[CROWD])
{
	char bytes[4 * RECORD_MAX];
	unsigned count = 0;

	for (size_t i = 0; i < CROWD; i++)
		count += read(sockets[i], bytes, sizeof(bytes)) > 0;
	return count;
}

static int fence_a_crowd(struct control *control, void *arg)
{
	const struct record answer = { .type = RECORD_LANE_GONE, .lane.id = 7 };
	const struct record question = { .type = RECORD_LANE_GONE,
					 .lane = { .id = 8, .ask = true } };
	struct control_peer *peers[CROWD];
	int sockets[CROWD];

	(void)arg;
	for (size_t i = 0; i < CROWD; i++)
		peers[i] = accept_silent_peer(control, &sockets[i]);
	struct remote_engine *remote = peers[0]->snapshot.remote;
	struct conn *last = peers[CROWD - 1]->conn;

	drain_sockets(sockets);
	atomic_fetch_add(&remote->fences, 1);
	fence_ask(control, malloc(sizeof(struct fence)), remote, &answer.lane);
	ck_assert_uint_eq(drain_sockets(sockets), 4);

	/* An answer also goes wherever the other engine has asked. */
	last->user->received(last, &question);
	drain_sockets(sockets);
	remotes_send(remote, &answer);
	ck_assert_uint_eq(drain_sockets(sockets), 5);

	/* Once those are lost, the fence goes over the first connection that is heard from. */
	for (size_t i = 1; i < CROWD; i++)
		control_peer_down(peers[(i + CROWD - 2) % CROWD], -ECONNRESET, false, "a test");
	ck_assert_uint_eq(drain_sockets(sockets), 0);
	last = peers[CROWD - 2]->conn;
	last->user->received(last, &(struct record){ .type = RECORD_PING });
	ck_assert_uint_eq(drain_sockets(sockets), 1);
	last->user->received(last, &answer);
	require(remote_engine_gate_is_open(remote));
	for (size_t i = 0; i < CROWD; i++)
		close(sockets[i]);
	return 0;
}

START_TEST(a_fence_goes_over_only_a_few_of_an_engine_s_connections)
{
	on_control_thread(fence_a_crowd);
}
END_TEST

static unsigned attempts_under_way(struct control *control)
{
	unsigned count = 0;

	list_for_each (peer, &control->peers, struct control_peer, node)
		count += peer->snapshot.dialled && (peer->dial->racing || peer->dial->handshake);
	return count;
}

/* The port is bound, and nothing listens there. */
static int dial_a_dead_server(struct control *control, void *fd)
{
	struct address dead = { .v4 = { .sin_family = AF_INET,
					.sin_addr = { htonl(INADDR_LOOPBACK) } },
				.length = sizeof(dead.v4) };
	const uint64_t end = control->now + 30 * SECOND;
	struct control_peer *peer;
	unsigned attempts = 0;

	*(int *)fd = socket(AF_INET, SOCK_STREAM, 0);
	succeeds(bind(*(int *)fd, &dead.any, dead.length));
	succeeds(getsockname(*(int *)fd, &dead.any, &dead.length));
	for (size_t i = 0; i < CROWD; i++) {
		succeeds(control_peer_new(control, true, &peer));
		dial_init(peer, &(struct host_port){ "127.0.0.1", address_port(&dead) });
	}
	while (control->now < end) {
		advance_to(control, timers_next(&control->timers));
		attempts += attempts_under_way(control);
		while (attempts_under_way(control))
			poller_dispatch(&control->poller, -1);
	}
	/* Each tries once. One session alone would then try every 0.64 to 1.28 s. */
	ck_assert_uint_ge(attempts, CROWD + 23);
	ck_assert_uint_le(attempts, CROWD + 100);
	return 0;
}

START_TEST(sessions_share_their_attempts_to_reach_a_dead_server)
{
	on_control_thread(dial_a_dead_server);
}
END_TEST

START_TEST(a_worker_hears_only_of_its_own_peers_and_of_the_gates_that_it_waits_at)
{
	struct session *other;

	fake_open("");
	struct engine_shared *shared = &fake.engine->shared;
	struct mailbox *box = &shared->worker_mail[0]->box;

	fake_lane_open();
	succeeds(session_new(shared, false, &other));
	session_publish(other, &(struct session_snapshot){ .state = HAUL_PEER_DOWN });
	atomic_fetch_add(&fake.snapshot.remote->fences, 1);
	gate_release(shared, fake.snapshot.remote);
	require(!mailbox_has_mail(box));
	session_forget(other);
	session_put(other);
	fake_close();
}
END_TEST

void peer_tests(TCase *tests)
{
	tcase_add_test(tests,
		       a_silent_peer_goes_down_at_a_keepalive_and_is_freed_after_session_timeout);
	tcase_add_test(tests, each_failed_rail_is_retried_when_its_own_back_off_ends);
	tcase_add_test(tests, no_rail_is_retried_while_its_peer_is_down);
	tcase_add_test(
		tests,
		an_eviction_bars_every_session_of_a_dialler_among_the_last_max_peers_to_time_out);
	tcase_add_test(tests,
		       a_session_s_token_resumes_it_only_with_its_key_and_its_dialler_s_secret);
	tcase_add_test(tests, a_fence_goes_over_only_a_few_of_an_engine_s_connections);
	tcase_add_test(tests, sessions_share_their_attempts_to_reach_a_dead_server);
	tcase_add_test(tests,
		       a_worker_hears_only_of_its_own_peers_and_of_the_gates_that_it_waits_at);
}
