/*
 * A peer's timers on the control thread. Each test runs inside one control_call(), so the thread's
 * loop is paused and the test moves its clock.
 */
#include "control/peer.h"

#include <unistd.h>

#include "api/engine.h"
#include "unit.h"

#define KEEPALIVE SECOND
#define PEER_TIMEOUT (10 * SECOND)
#define SESSION_TIMEOUT (60 * SECOND)

/* Moves the clock forward, and stops at each timer on the way, as the thread's loop would. */
static void advance_to(struct control *control, uint64_t when)
{
	while (timers_next(&control->timers) <= when) {
		control->now = MAX(control->now, timers_next(&control->timers));
		timers_expire(&control->timers, control->now);
	}
	control->now = when;
}

/* Brings up a peer on this host that never sends anything. Its rails are shm and tcp. */
static struct control_peer *accept_silent_peer(struct control *control, int *far_socket)
{
	const struct intro intro = { .instance = 1,
				     .workers = 1,
				     .credits = 1,
				     .keepalive_ms = KEEPALIVE / MILLISECOND,
				     .transports = control->shared->config.transports,
				     .host = control->identity };
	struct control_peer *peer;
	struct conn *conn;
	int pair[2];

	succeeds(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	succeeds(conn_adopt(&control->poller, pair[0],
			    &(struct address){ .local.sun_family = AF_UNIX }, &conn));
	succeeds(control_peer_for_intro(control, &intro, &peer));
	succeeds(control_peer_up(peer, conn, &intro, peer->snapshot.wire_id, 0, ""));
	ck_assert_uint_eq(peer->snapshot.rail_count, 2);
	*far_socket = pair[1];
	return peer;
}

static void on_control_thread(int (*test)(struct control *control, void *far_socket))
{
	struct haul_config *config;
	struct haul_engine *engine;
	int far_socket;

	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 pin=no transports=shm,tcp keepalive=1s "
					   "peer_timeout=10s session_timeout=60s"));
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

	peer->rails[0].failures = 3; /* so its back-off is the longer one, whatever the jitter */
	rail_failed(peer, 1, "a test");
	rail_failed(peer, 0, "a test");
	for (unsigned index = 2; index--;) {
		advance_to(control, peer->rails[index].retry_at - 1);
		ck_assert_int_eq(peer->snapshot.rails[index].state, RAIL_DOWN);
		advance_to(control, peer->rails[index].retry_at);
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
	advance_to(control, peer->rails[0].retry_at);
	ck_assert_int_eq(peer->snapshot.rails[0].state, RAIL_DOWN);
	ck_assert_str_eq(peer->snapshot.reason, "the cause");
	return 0;
}

START_TEST(no_rail_is_retried_while_its_peer_is_down)
{
	on_control_thread(fail_a_rail_and_go_down);
}
END_TEST

void peer_tests(TCase *tests)
{
	tcase_add_test(tests,
		       a_silent_peer_goes_down_at_a_keepalive_and_is_freed_after_session_timeout);
	tcase_add_test(tests, each_failed_rail_is_retried_when_its_own_back_off_ends);
	tcase_add_test(tests, no_rail_is_retried_while_its_peer_is_down);
}
