/*
 * Runs the client. For each op size, the main thread sets up a trial, and one runner thread for
 * each of --threads carries it out.
 */
#include "client.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "report.h"
#include "side.h"

/* The defaults for how much each thread keeps in flight. */
#define FLIGHT_BYTES (8 * MIB)
#define DEPTH_LOW 2
#define DEPTH_HIGH 128
#define BATCHES_IN_FLIGHT 4
#define BATCH_HIGH 32

#define GOLDEN_SECTION 0.6180339887

struct runner {
	struct trial *trial;
	pthread_t thread;
	unsigned meetings;
	struct stream stream;
};

/*
 * The measurement of one size. The runners synchronise in meet(). Between those barriers, only
 * runner 0 touches the shared fields.
 */
struct trial {
	const struct options *options;
	struct remote *remotes;
	struct report report;
	atomic_uint arrivals;
	atomic_bool abandoned; /* before anything was measured */
	struct runner runners[];
};

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	while (b) {
		const uint64_t rest = a % b;

		a = b;
		b = rest;
	}
	return a;
}

/*
 * Steps of the golden section keep the slots that were used so far evenly spread. A step that has
 * no factor in common with the number of slots reaches each slot once before it repeats one.
 */
static uint64_t scattering_step(uint64_t slots)
{
	uint64_t step = (uint64_t)((double)slots * GOLDEN_SECTION);

	while (common_divisor(step, slots) != 1)
		step++;
	return step;
}

static struct shape shape_for(const struct options *options, uint64_t size)
{
	uint64_t depth = options->depth, batch = options->batch;

	if (!depth)
		depth = MAX(MIN(FLIGHT_BYTES / size, DEPTH_HIGH), MAX(DEPTH_LOW, batch));

	const uint64_t slots =
		options->span ? options->span / size : howmany(depth, options->peers);

	/* Two ops in flight must not share a slot, or their data could not be checked. */
	if (options->verify)
		depth = MIN(depth, slots * options->peers);
	if (!batch)
		batch = MAX(MIN(depth / BATCHES_IN_FLIGHT, BATCH_HIGH), 1U);
	return (struct shape){
		.size = size,
		.slots = slots,
		.step = options->scatter ? scattering_step(slots) : 1,
		.stride = roundup(slots * size, PAGE),
		.depth = (uint32_t)depth,
		.batch = (uint32_t)MIN(batch, depth),
	};
}

/*
 * Waits for the other runners, unless the trial is abandoned. It waits in haul_reap(), because a
 * reactor's worker may have to serve the others' ops.
 */
static bool meet(struct runner *runner)
{
	struct trial *trial = runner->trial;
	const unsigned all = ++runner->meetings * trial->options->threads;
	struct haul_result none;

	atomic_fetch_add(&trial->arrivals, 1);
	while (atomic_load(&trial->arrivals) < all && !atomic_load(&trial->abandoned))
		haul_reap(runner->stream.queue, &none, 1, 1);
	return !atomic_load(&trial->abandoned);
}

static uint64_t span_length(const struct trial *trial)
{
	return trial->options->threads * trial->report.shape.stride + trial->options->beside;
}

static void attach(struct trial *trial, struct stream *stream)
{
	const struct options *options = trial->options;
	const uint32_t home = options->nic_atomics ? HAUL_ATOMIC_NIC : HAUL_ATOMIC;
	const struct request request = {
		.length = span_length(trial),
		.rights = HAUL_READ | HAUL_WRITE | (op_is_atomic(options->op) ? home : 0),
		.mappable = options->mappable,
	};

	for (unsigned i = 0; i < options->peers; i++) {
		const struct answer *answer = stream_ask(stream, i, METHOD_ATTACH, request);

		if (answer)
			trial->remotes[i].ticket = answer->ticket;
		else
			atomic_store(&trial->abandoned, true);
	}
}

static void run_for(struct stream *stream, uint64_t count, uint64_t duration_ns)
{
	const uint64_t start_ns = now_ns();
	const uint64_t end_ns = duration_ns ? start_ns + duration_ns : UINT64_MAX;

	if (stream->options->verify)
		verify_run(stream, count, end_ns);
	else
		stream_run(stream, count, end_ns);
	stream->stats.start_ns = start_ns;
	stream->stats.end_ns = now_ns();
}

/* The first call to a peer opens this worker's lane, so that the measurement does not. */
static void warm_up(struct stream *stream)
{
	for (unsigned i = 0; i < stream->options->peers; i++)
		stream_ask(stream, i, METHOD_TALLY, (struct request){ 0 });
	if (stream->options->warmup_ns) {
		if (stream->options->verify)
			verify_prepare(stream);
		run_for(stream, UINT64_MAX, stream->options->warmup_ns);
		stream->stats = (struct stats){ .errors = stream->stats.errors };
	}
	if (stream->options->verify)
		verify_prepare(stream);
}

static uint64_t share_of_count(const struct options *options, unsigned index)
{
	if (!options->count)
		return UINT64_MAX;
	return options->count / options->threads + (index < options->count % options->threads);
}

static void check_messages(struct trial *trial, struct stream *leader, unsigned remote)
{
	struct tally sent = { 0 };

	for (unsigned i = 0; i < trial->options->threads; i++) {
		const struct stream *stream = &trial->runners[i].stream;

		if (stream->halted)
			return;
		sent.messages += stream->tallies[remote].messages;
		sent.digest += stream->tallies[remote].digest;
	}
	verify_messages(leader, remote, sent);
}

static void *run(void *arg)
{
	struct runner *runner = arg;
	struct trial *trial = runner->trial;
	struct stream *stream = &runner->stream;
	const struct options *options = trial->options;
	const bool leads = !stream->index;

	if (leads)
		attach(trial, stream);
	if (!meet(runner))
		return NULL;
	warm_up(stream);
	meet(runner);
	if (leads)
		report_take_reading(&trial->report.before, stream);
	meet(runner);
	run_for(stream, share_of_count(options, stream->index), options->duration_ns);
	meet(runner);
	if (leads)
		report_take_reading(&trial->report.after, stream);
	if (leads && options->verify && options->op == OP_SEND)
		for (unsigned i = 0; i < options->peers; i++)
			check_messages(trial, stream, i);
	meet(runner);
	return NULL;
}

static bool fits_in_memory(const struct trial *trial)
{
	const struct options *options = trial->options;
	const uint64_t segments =
		(uint64_t)options->threads * trial->report.shape.batch * options->segments;
	/* In MiB, because the product could overflow in bytes. */
	const uint64_t mib = howmany(span_length(trial), MIB) * options->peers +
			     segments * sizeof(struct haul_segment) / MIB;

	if (mib <= memory_limit() / MIB)
		return true;
	complain("%" PRIu64 " MiB is more than half of this host's memory: use a smaller "
		 "--span, --size, --depth, --peers or --segments",
		 mib);
	return false;
}

static bool open_streams(struct trial *trial, struct haul_engine *engine)
{
	if (!fits_in_memory(trial))
		return false;
	for (unsigned i = 0; i < trial->options->threads; i++) {
		struct stream *stream = &trial->runners[i].stream;

		trial->runners[i].trial = trial;
		stream->options = trial->options;
		stream->shape = trial->report.shape;
		stream->engine = engine;
		stream->remotes = trial->remotes;
		stream->index = i;
		if (!stream_open(stream))
			return false;
	}
	return true;
}

static void run_runners(struct trial *trial)
{
	const struct options *options = trial->options;
	unsigned started = 0;

	for (; started < options->threads; started++) {
		const cpu_set_t place = side_thread_cpus(options, &options->cpus, started);
		struct runner *runner = &trial->runners[started];

		if (!side_start_thread(&runner->thread, &place, run, runner)) {
			atomic_store(&trial->abandoned, true);
			break;
		}
	}
	while (started)
		pthread_join(trial->runners[--started].thread, NULL);
}

/* Adds up the runners' statistics. Returns the message of the first failure, or NULL. */
static const char *sum_up(struct trial *trial)
{
	struct stats *total = &trial->report.stats;
	const char *failure = NULL;

	total->start_ns = UINT64_MAX;
	for (unsigned i = 0; i < trial->options->threads; i++) {
		const struct stream *stream = &trial->runners[i].stream;

		histogram_merge(&total->latency, &stream->stats.latency);
		total->errors += stream->stats.errors;
		total->beside_ops += stream->stats.beside_ops;
		total->beside_ns += stream->stats.beside_ns;
		total->start_ns = MIN(total->start_ns, stream->stats.start_ns);
		total->end_ns = MAX(total->end_ns, stream->stats.end_ns);
		if (!failure && stream->failure[0])
			failure = stream->failure;
	}
	/* A wrong byte is an error too, although its op succeeded. */
	if (failure)
		total->errors = MAX(total->errors, 1U);
	trial->report.verified = trial->options->verify && !failure;
	return failure;
}

static void print(const struct trial *trial, bool first)
{
	const struct stream *leader = &trial->runners[0].stream;

	if (trial->options->json) {
		report_print_json(trial->options, &trial->report);
	} else {
		if (first)
			report_print_heading(trial->options, leader->engine, trial->remotes[0].peer,
					     &trial->report);
		report_print_row(trial->options, &trial->report);
	}
	fflush(stdout);
}

static bool conduct(struct trial *trial, const char *address, bool first)
{
	run_runners(trial);

	const char *failure = sum_up(trial);
	const bool measured = !atomic_load(&trial->abandoned);

	if (measured)
		print(trial, first);
	if (failure)
		complain("%s: %s", address, failure);
	return measured && !failure;
}

static bool measure(const struct options *options, struct haul_engine *engine,
		    struct remote *remotes, const char *address, unsigned size_index)
{
	struct trial *trial = calloc(1, sizeof(*trial) + options->threads * sizeof(struct runner));

	if (!trial) {
		complain("out of memory");
		return false;
	}
	trial->options = options;
	trial->remotes = remotes;
	trial->report.shape = shape_for(options, options->sizes[size_index]);

	const bool passed = open_streams(trial, engine) && conduct(trial, address, !size_index);

	for (unsigned i = 0; i < options->threads && trial->runners[i].trial; i++)
		stream_close(&trial->runners[i].stream);
	free(trial);
	return passed;
}

/*
 * Opens the sessions for --idle. Each makes one round trip, so that its lanes are open. The round
 * trip is a lookup, because any engine answers one.
 */
static bool open_idle_sessions(struct haul_engine *engine, const char *address, uint32_t count)
{
	struct haul_queue *queue = side_open_queue(engine, 0, 1);
	struct haul_ticket ticket;
	bool opened = queue;

	for (haul_peer peer; opened && count; count--)
		opened = !haul_connect(engine, address, &peer) &&
			 haul_lookup(queue, peer, "nothing", &ticket) == -ENOENT;
	if (queue && !opened)
		complain("%s: %s", address, haul_last_error());
	haul_queue_close(queue, NULL, NULL);
	return opened;
}

static int connect_remotes(struct haul_engine *engine, const char *address, struct remote *remotes,
			   unsigned count)
{
	int error = 0;

	for (unsigned i = 0; !error && i < count; i++)
		error = haul_connect(engine, address, &remotes[i].peer);
	if (error)
		complain("%s", haul_last_error());
	return side_exit_status(error);
}

int client_run(const struct options *options, const char *address)
{
	struct remote remotes[PEERS_MAX];
	struct haul_engine *engine;
	int status = side_open(options, &options->cpus, NULL, &engine);

	if (status)
		return status;
	status = connect_remotes(engine, address, remotes, options->peers);
	if (!status && options->idle && !open_idle_sessions(engine, address, options->idle))
		status = EXIT_FAILURE;
	for (unsigned i = 0; !status && i < options->size_count; i++)
		if (!measure(options, engine, remotes, address, i))
			status = EXIT_FAILURE;
	haul_engine_close(engine);
	return status;
}
