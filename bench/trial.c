/* Sets up a trial, and takes its runners through it together. */
#include "trial.h"

#include <inttypes.h>
#include <stdlib.h>

#include "side.h"

/* The defaults for how much each thread keeps in flight. */
#define FLIGHT_BYTES (8 * MIB)
#define DEPTH_LOW 2
#define DEPTH_HIGH 128
#define BATCHES_IN_FLIGHT 4
#define BATCH_HIGH 32

#define GOLDEN_SECTION 0.6180339887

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
	return trial->options->threads * trial->shape.stride + trial->options->beside;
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
	}
}

/* The first call to a peer opens this worker's lane, so that the measurement does not. */
static void warm_up(struct stream *stream)
{
	for (unsigned i = 0; i < stream->options->peers; i++)
		stream_ask(stream, i, METHOD_TALLY, (struct request){ 0 });
	if (stream->options->warmup_ns) {
		if (stream->options->verify)
			verify_prepare(stream);
		stream_measure(stream, UINT64_MAX, stream->options->warmup_ns);
		stream->stats = (struct stats){ 0 };
		if (!stream->halted) /* forget any op that missed --deadline */
			stream->failure[0] = '\0';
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

/* Lets runner 0 take a step that the trial cannot do without. Returns whether it goes on. */
static bool lead(struct runner *runner, void (*step)(struct trial *trial, struct stream *stream))
{
	struct trial *trial = runner->trial;

	if (!runner->stream.index) {
		step(trial, &runner->stream);
		if (!stream_goes_on(&runner->stream))
			atomic_store(&trial->abandoned, true);
	}
	return meet(runner);
}

static void conduct(struct runner *runner)
{
	struct trial *trial = runner->trial;
	struct stream *stream = &runner->stream;
	const struct options *options = trial->options;

	if (!lead(runner, attach) || !lead(runner, trial->hooks->attached))
		return;
	warm_up(stream);
	if (!meet(runner) || !lead(runner, trial->hooks->ready))
		return;
	stream_measure(stream, share_of_count(options, stream->index), options->duration_ns);
	meet(runner);
	if (!stream->index) {
		for (unsigned i = 0;
		     options->verify && options->op == OP_SEND && i < options->peers; i++)
			check_messages(trial, stream, i);
		trial->hooks->measured(trial, stream);
	}
	meet(runner);
}

static void *run(void *arg)
{
	struct runner *runner = arg;

	conduct(runner);
	atomic_fetch_sub(&runner->trial->running, 1);
	return NULL;
}

static bool fits_in_memory(const struct trial *trial)
{
	const struct options *options = trial->options;
	const uint64_t segments =
		(uint64_t)options->threads * trial->shape.batch * options->segments;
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
		stream->shape = trial->shape;
		stream->engine = engine;
		stream->remotes = trial->remotes;
		stream->index = i;
		stream->stop = &trial->stop;
		if (!stream_open(stream))
			return false;
	}
	return true;
}

struct trial *trial_new(const struct options *options, struct haul_engine *engine,
			struct remote *remotes, uint64_t size)
{
	struct trial *trial = calloc(1, sizeof(*trial) + options->threads * sizeof(struct runner));

	if (!trial) {
		complain("out of memory");
		return NULL;
	}
	trial->options = options;
	trial->remotes = remotes;
	trial->shape = shape_for(options, size);
	if (open_streams(trial, engine))
		return trial;
	trial_free(trial);
	return NULL;
}

void trial_start(struct trial *trial)
{
	for (; trial->started < trial->options->threads; trial->started++) {
		const cpu_set_t place = side_thread_cpus(trial->options, trial->started);
		struct runner *runner = &trial->runners[trial->started];

		atomic_fetch_add(&trial->running, 1);
		if (!side_start_thread(&runner->thread, &place, run, runner)) {
			atomic_store(&trial->abandoned, true);
			atomic_fetch_sub(&trial->running, 1);
			break;
		}
	}
}

void trial_join(struct trial *trial)
{
	while (trial->started)
		pthread_join(trial->runners[--trial->started].thread, NULL);
}

void trial_free(struct trial *trial)
{
	for (unsigned i = 0; i < trial->options->threads && trial->runners[i].trial; i++)
		stream_close(&trial->runners[i].stream);
	free(trial);
}

void trial_observe(const struct trial *trial, struct stats *total)
{
	*total = (struct stats){ 0 };
	for (unsigned i = 0; i < trial->options->threads; i++) {
		const struct stats *stats = &trial->runners[i].stream.stats;

		histogram_merge(&total->latency, &stats->latency);
		total->ops += OBSERVE(stats->ops);
		total->errors += OBSERVE(stats->errors);
	}
}

const char *trial_sum_up(const struct trial *trial, struct stats *total)
{
	const char *failure = NULL;

	trial_observe(trial, total);
	total->start_ns = UINT64_MAX;
	for (unsigned i = 0; i < trial->options->threads; i++) {
		const struct stream *stream = &trial->runners[i].stream;

		total->unsent += stream->stats.unsent;
		total->beside_ops += stream->stats.beside_ops;
		total->beside_ns += stream->stats.beside_ns;
		total->max_gap_ns = MAX(total->max_gap_ns, stream->stats.max_gap_ns);
		total->start_ns = MIN(total->start_ns, stream->stats.start_ns);
		total->end_ns = MAX(total->end_ns, stream->stats.end_ns);
		if (!failure && stream->failure[0])
			failure = stream->failure;
	}
	/* A wrong byte is an error too, although its op succeeded. */
	if (failure)
		total->errors = MAX(total->errors, 1U);
	return failure;
}

struct figures figures_of(const struct stats *stats)
{
	const struct histogram *latency = &stats->latency;

	return (struct figures){
		.ops = stats->ops,
		.errors = stats->errors,
		.unsent = stats->unsent,
		.elapsed = stats->end_ns - stats->start_ns,
		.min = latency->min,
		.mean = histogram_mean(latency),
		.p50 = histogram_quantile(latency, 500),
		.p99 = histogram_quantile(latency, 990),
		.p999 = histogram_quantile(latency, 999),
		.max = latency->max,
		.max_gap = stats->max_gap_ns,
	};
}
