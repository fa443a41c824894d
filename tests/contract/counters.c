/* Counters in each scope, and as Prometheus text. */
#include <signal.h>

#include "harness.h"

#define WRITES 100
#define WRITE_SIZE 1000

static struct haul_counters peer_counters(void)
{
	struct haul_counters totals;

	ok(haul_peer_counters(initiator.engine, initiator.peer, &totals, sizeof(totals)));
	return totals;
}

static struct haul_counters worker_counters(void)
{
	struct haul_counters totals;
	struct haul_worker *worker;

	ok(haul_worker_get(initiator.engine, 0, &worker));
	ok(haul_worker_counters(worker, &totals, sizeof(totals)));
	return totals;
}

static uint64_t bytes_on_rails(void)
{
	struct haul_counters rail;
	uint64_t bytes = 0;

	for (unsigned i = 0;
	     !haul_rail_counters(initiator.engine, initiator.peer, i, &rail, sizeof(rail)); i++)
		bytes += rail.bytes;
	return bytes;
}

static void check_growth(struct haul_counters before, struct haul_counters after)
{
	check_int(after.ops - before.ops, ==, WRITES + 1);
	check_int(after.errors - before.errors, ==, 1);
	check_int(after.bytes - before.bytes, ==, WRITES * WRITE_SIZE);
	check_int(after.wrs - before.wrs, >=, WRITES);
	check(after.doorbells > before.doorbells && after.completions > before.completions);
	check(!after.timeouts && !after.replays);
}

TEST(every_scope_counts_ops_and_bytes, ANYWHERE)
{
	pair_open("");
	const struct haul_counters engine = counters(&initiator), worker = worker_counters(),
				   peer = peer_counters();
	const uint64_t on_rails = bytes_on_rails();

	run_many(&initiator, OP(WRITE, .buf = buffer, .len = WRITE_SIZE), WRITES, 4);
	not_applied(run(&initiator, OP(SEND, .method = METHOD_SINK)), -ENOSYS);
	check_growth(engine, counters(&initiator));
	check_growth(worker, worker_counters());
	check_growth(peer, peer_counters());
	check_int(bytes_on_rails() - on_rails, ==, WRITES * WRITE_SIZE);

	const uint64_t ops = counters(&initiator).ops;
	ok(haul_peer_close(initiator.engine, initiator.peer));
	next_event(&initiator, HAUL_GOT_PEER_CLOSED);
	check_int(counters(&initiator).ops, ==, ops);
}

TEST(a_time_out_falls_in_its_latency_bucket, TCP)
{
	enum {
		TIMEOUT_MS = 40,
		BUCKET_OF_32_MS = 25 - 8
	};
	uint64_t slow = 0;

	node_open(&initiator, INITIATOR, "");
	not_applied(run(&initiator, OP(SEND, .peer = absent_peer(), .timeout_ms = TIMEOUT_MS)),
		    -ETIMEDOUT);
	const struct haul_counters totals = counters(&initiator);
	for (size_t i = BUCKET_OF_32_MS + 1; i < HAUL_LATENCY_BUCKETS; i++)
		slow += totals.latency[i];
	check(totals.ops == 1 && totals.timeouts == 1 && totals.errors == 1 && slow == 1);
	check_int(totals.latency_ns / 1000000, >=, TIMEOUT_MS - 1);
}

TEST(a_batch_shares_doorbells_and_completions, VERBS)
{
	enum {
		BATCH = 32,
		BATCHES = 20
	};
	struct haul_op ops[BATCH];

	pair_open("");
	round_trip(&initiator, MIB);
	const struct haul_counters before = counters(&initiator);
	for (unsigned round = 0; round < BATCHES; round++) {
		for (size_t i = 0; i < BATCH; i++)
			ops[i] = OP(WRITE, .offset = i * 64, .buf = buffer, .len = 64);
		submit_batch(&initiator, ops, BATCH);
		collect_applied(&initiator, BATCH);
	}

	const struct haul_counters after = counters(&initiator);
	check_int(after.doorbells - before.doorbells, <=, BATCH * BATCHES / 16);
	check_int(after.completions - before.completions, <=, BATCH * BATCHES / 16);
}

TEST(the_messages_of_a_batch_share_a_work_request, ANYWHERE)
{
	struct haul_op ops[32];

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	for (size_t i = 0; i < COUNT(ops); i++)
		ops[i] = OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = 64);
	const uint64_t before = counters(&initiator).wrs;
	submit_batch(&initiator, ops, COUNT(ops));
	collect_applied(&initiator, COUNT(ops));
	check_int(counters(&initiator).wrs - before, <=, COUNT(ops) / 4);
}

TEST(a_long_message_is_counted_by_its_receiver, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	for (size_t size = 8 * KIB; size <= 128 * KIB; size *= 2) {
		const uint64_t before = counters(&target).bytes;

		submit(&initiator, OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = size));
		ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
		applied(next(&initiator));
		check_int(counters(&target).bytes - before, >=, size);
	}
}

#define WATCHERS 2
#define CHANGES 20

static _Atomic unsigned watchers_done;

/* Thread 0 keeps writing until each of the others has seen the count of ops grow many times. */
static void work_or_watch(unsigned index)
{
	char *metrics;

	if (!index) {
		while (watchers_done < WATCHERS)
			run_many(&initiator, OP(WRITE, .buf = buffer, .len = 64), 100, 16);
		return;
	}
	uint64_t seen = peer_counters().ops, ops;
	for (unsigned changes = 0; changes < CHANGES; changes++, seen = ops) {
		eventually((ops = peer_counters().ops) != seen);
		check_int(ops, >, seen);
		ok(haul_engine_metrics(initiator.engine, &metrics));
		check_text(metrics, target.address);
		free(metrics);
	}
	watchers_done++;
}

TEST(any_thread_may_read_counters_under_load, THREADS)
{
	pair_open("");
	in_threads(1 + WATCHERS, work_or_watch);
}

/* The caller frees the text. */
static char *metrics_of_two_sessions(void)
{
	char *metrics;

	pair_open("workers=2");
	round_trip(&initiator, MIB);
	node_join(&initiator, target.address);
	ok(haul_engine_metrics(initiator.engine, &metrics));
	return metrics;
}

TEST(the_metrics_name_peers_rails_and_buckets, NATIVE | THREADS | LONG)
{
	char *metrics = metrics_of_two_sessions();

	check_text(metrics, target.address);
	check_text(metrics, rail_info(&initiator, 0).name);
	check_text(metrics, "le=\"+Inf\"");
	free(metrics);
}

/* Among other things, two sessions with one address must not repeat a series. */
TEST(promtool_accepts_the_metrics, NATIVE | THREADS | LONG)
{
	if (system("command -v promtool >/dev/null"))
		skip_test("not installed: promtool, which comes with Prometheus");

	char *metrics = metrics_of_two_sessions();
	FILE *promtool = popen("promtool check metrics", "we");

	check(*metrics && promtool && signal(SIGPIPE, SIG_IGN) != SIG_ERR);
	fputs(metrics, promtool);
	require(!pclose(promtool), "promtool rejects the metrics");
	free(metrics);
}
