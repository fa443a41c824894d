/* A session keeps the optional features that both of its ends offer. */
#include <semaphore.h>
#include <sys/mman.h>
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

static struct haul_engine *open_engine_with(uint64_t features, const char *options)
{
	struct haul_config *config;
	struct haul_engine *engine;

	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 pin=no transports=tcp"));
	succeeds(haul_config_parse(config, options));
	succeeds(haul_engine_open(config, &engine));
	haul_config_free(config);
	offer(engine, features);
	return engine;
}

static struct haul_engine *open_engine(uint64_t features)
{
	return open_engine_with(features, "");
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

static struct haul_engine *open_keyed(uint64_t features, const char *more)
{
	static const char key[] = "k 000102030405060708090a0b0c0d0e0f\n";
	const int fd = memfd_create("key", MFD_CLOEXEC);
	char options[128];

	require(write(fd, key, strlen(key)) == (ssize_t)strlen(key));
	text_format(options, sizeof(options), "key_file=/proc/self/fd/%d %s", fd, more);
	struct haul_engine *engine = open_engine_with(features, options);

	close(fd);
	return engine;
}

static haul_peer dial(struct haul_engine *dialler, struct haul_engine *listener)
{
	char address[HAUL_ADDRESS_MAX];
	haul_peer peer;

	succeeds(haul_listen(listener, "127.0.0.1:0"));
	succeeds(haul_engine_address(listener, 0, address));
	succeeds(haul_connect(dialler, address, &peer));
	return peer;
}

static void require_refusal(struct haul_engine *engine, struct haul_op op, int error,
			    const char *words)
{
	struct haul_result result;
	struct haul_queue *queue;

	succeeds(haul_queue_open(engine, NULL, &queue));
	succeeds(haul_submit(queue, &op, 1));
	require(haul_reap(queue, &result, 1, -1) == 1);
	ck_assert_int_eq(result.status, error);
	require(result.outcome == HAUL_NOT_APPLIED && strstr(result.reason, words));
	haul_queue_close(queue, NULL, NULL);
}

START_TEST(an_op_that_needs_a_feature_which_the_peer_lacks_says_so)
{
	static char bytes[8192];
	const struct haul_segment segments[] = { { 0, bytes, 8 }, { 0, bytes, sizeof(bytes) } };
	struct haul_engine *dialler = open_engine(FEATURES_KNOWN), *listener = open_engine(0);
	struct haul_op op = { .kind = HAUL_OP_SEND, .peer = dial(dialler, listener) };

	op.flags = HAUL_PRIORITY_LOW;
	require_refusal(dialler, op, -EOPNOTSUPP, "no priorities");
	op.flags = HAUL_CHECKSUM;
	require_refusal(dialler, op, -EOPNOTSUPP, "no checksums");
	op.flags = HAUL_PRIORITY_NORMAL;
	op.segments = segments;
	op.segment_count = 2;
	require_refusal(dialler, op, -EOPNOTSUPP, "in segments");
	op.segment_count = 1; /* this one arrives */
	require_refusal(dialler, op, -ENOSYS, "subscribed");

	struct haul_wide wide = { .operand = { 1 } };
	struct haul_share *share;
	struct haul_ticket ticket;

	succeeds(haul_expose(listener, "words", haul_alloc(listener, 64), 64, HAUL_ATOMIC, &share));
	haul_share_ticket(share, &ticket);
	op = (struct haul_op){ HAUL_OP_FAA,  HAUL_WIDE, op.peer,
			       .buf = &wide, .len = 16, .ticket = &ticket };
	require_refusal(dialler, op, -EOPNOTSUPP, "no wide atomics");
	haul_engine_close(dialler);
	haul_engine_close(listener);
}
END_TEST

START_TEST(either_end_can_refuse_the_old_handshake)
{
	const char *option = _i / 2 ? "auth=tls" : "encrypt=yes";
	struct haul_engine *ends[] = { open_keyed(FEATURES_KNOWN, option), open_keyed(0, "") };
	const haul_peer peer = dial(ends[_i % 2], ends[1 - _i % 2]);

	require_refusal(ends[_i % 2], (struct haul_op){ .kind = HAUL_OP_FENCE, .peer = peer },
			-EACCES, option);
	haul_engine_close(ends[0]);
	haul_engine_close(ends[1]);
}
END_TEST

static sem_t tls_may_go_on;

static void hold_tls_thread(struct job *job)
{
	(void)job;
	while (sem_wait(&tls_may_go_on))
		;
}

static void ignore_mail(struct mail *mail, uint32_t bits)
{
	(void)mail, (void)bits;
}

static bool has_waiting_job(struct job_thread *thread, const struct job *other_than)
{
	pthread_mutex_lock(&thread->lock);
	const bool waiting = !list_empty(&thread->jobs) && thread->jobs.prev != &other_than->node;

	pthread_mutex_unlock(&thread->lock);
	return waiting;
}

/* Fences are records like any other, and a session without TLS needs several. */
START_TEST(the_control_thread_goes_on_while_a_tls_handshake_is_stuck)
{
	struct haul_engine *listener = open_keyed(FEATURES_KNOWN, "connect_timeout=1h");
	struct haul_engine *stuck = open_keyed(FEATURES_KNOWN, "connect_timeout=1h"),
			   *old = open_keyed(0, "");
	struct job hold = { .reply_to = &listener->shared.control, .run = hold_tls_thread };

	sem_init(&tls_may_go_on, 0, 0);
	mail_init(&hold.done, ignore_mail);
	succeeds(job_thread_add(&listener->control.tls_thread, &hold));
	dial(stuck, listener);
	while (!has_waiting_job(&listener->control.tls_thread, &hold))
		usleep(1000);
	dial(old, listener);
	await_features(old, 0);
	sem_post(&tls_may_go_on);
	await_features(stuck, FEATURES_KNOWN);
	haul_engine_close(old);
	haul_engine_close(stuck);
	haul_engine_close(listener);
}
END_TEST

void features_tests(TCase *tests)
{
	tcase_add_test(tests, an_op_that_needs_a_feature_which_the_peer_lacks_says_so);
	tcase_add_loop_test(tests, either_end_can_refuse_the_old_handshake, 0, 4);
	tcase_add_test(tests, the_control_thread_goes_on_while_a_tls_handshake_is_stuck);
	tcase_add_test(tests, both_ends_keep_the_common_features_of_their_latest_handshake);
}
