/* A session keeps the optional features that both of its ends offer. */
#include <unistd.h>

#include "api/engine.h"
#include "control/peer.h"
#include "unit.h"

static int set_features(struct control *control, void *features)
{
	control->features = *(uint64_t *)features;
	return 0;
}

static void offer(struct haul_engine *engine, uint64_t features)
{
	succeeds(control_call(&engine->control, set_features, &features));
}

static struct haul_engine *open_engine(uint64_t features)
{
	struct haul_config *config;
	struct haul_engine *engine;

	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 pin=no transports=tcp"));
	succeeds(haul_engine_open(config, &engine));
	haul_config_free(config);
	offer(engine, features);
	return engine;
}

/* Waits until the engine's only session is up, and shows the workers exactly these features. */
static void await_features(struct haul_engine *engine, uint64_t features)
{
	struct session_snapshot snapshot = { 0 };
	haul_peer id = 0;

	while (haul_peer_next(engine, &id))
		usleep(1000);
	struct session *session = session_find(&engine->shared, id);

	while (snapshot.state != HAUL_PEER_UP || snapshot.features != features) {
		usleep(1000);
		session_read(session, &snapshot);
	}
	remote_engine_put(snapshot.remote);
	session_put(session);
}

static int cut_connection(struct control *control, void *arg)
{
	(void)arg;
	return shutdown(list_first(&control->peers, struct control_peer, node)->conn->watch.fd,
			SHUT_RDWR);
}

START_TEST(both_ends_keep_the_common_features_of_their_latest_handshake)
{
	struct haul_engine *dialler = open_engine(0x7), *listener = open_engine(0xe);
	char address[HAUL_ADDRESS_MAX];
	haul_peer peer;

	succeeds(haul_listen(listener, "127.0.0.1:0"));
	succeeds(haul_engine_address(listener, 0, address));
	succeeds(haul_connect(dialler, address, &peer));
	await_features(dialler, 0x6);
	await_features(listener, 0x6);

	/* The session resumes. */
	offer(listener, 0xc);
	succeeds(control_call(&listener->control, cut_connection, NULL));
	await_features(dialler, 0x4);
	await_features(listener, 0x4);

	/* The listener restarts. */
	haul_engine_close(listener);
	listener = open_engine(0x9);
	succeeds(haul_listen(listener, address));
	await_features(dialler, 0x1);
	await_features(listener, 0x1);

	haul_engine_close(dialler);
	haul_engine_close(listener);
}
END_TEST

void features_tests(TCase *tests)
{
	tcase_add_test(tests, both_ends_keep_the_common_features_of_their_latest_handshake);
}
