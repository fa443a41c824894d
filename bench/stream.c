/*
 * The loop that is measured. Runs on a client thread.
 *
 * To keep its own cost low, it reads the clock only once for each reap. It needs no state for each
 * op, because an op's `user` field holds the time of its submission, or with --rate, the time
 * when it was due.
 */
#include "stream.h"

#include <endian.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "pattern.h"
#include "side.h"

#define REAP_MAX 256
#define WAKE_UP_NS (200 * NS_PER_US) /* how late a sleeping thread may wake */
#define STOP_POLL_MS 100u

void stream_fail(struct stream *stream, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (!stream->failure[0])
		vsnprintf(stream->failure, sizeof(stream->failure), format, args);
	va_end(args);
	stream->halted = true;
}

static bool open_offsets(struct stream *stream)
{
	const struct shape *shape = &stream->shape;

	if (!buffer_open(&stream->offsets, stream->engine, MEMORY_ARENA,
			 shape->slots * sizeof(uint64_t)))
		return false;

	uint64_t *offsets = (uint64_t *)stream->offsets.bytes;

	for (uint64_t slot = 0; slot < shape->slots; slot++)
		offsets[slot] = htole64(stream->base + slot * shape->size);
	return true;
}

static bool open_buffers(struct stream *stream)
{
	const struct options *options = stream->options;
	const uint64_t length = options->peers * stream->shape.stride;
	struct haul_engine *engine = stream->engine;

	if (!buffer_open(&stream->data, engine, options->memory, length))
		return false;
	if (options->beside && !stream->index &&
	    !buffer_open(&stream->bulk, engine, options->memory, options->beside))
		return false;
	if (options->op == OP_CALL)
		return buffer_open(&stream->echoes, engine, options->memory, length);
	return options->op != OP_LEND || open_offsets(stream);
}

static void init_op(const struct stream *stream, struct haul_op *op, struct haul_loan *loan)
{
	const struct options *options = stream->options;
	const uint64_t size = stream->shape.size;

	switch (options->op) {
	case OP_WRITE:
		*op = (struct haul_op){ .kind = HAUL_OP_WRITE, .len = size };
		op->flags = options->visible ? HAUL_VISIBLE : 0;
		break;
	case OP_READ:
		*op = (struct haul_op){ .kind = HAUL_OP_READ, .len = size };
		break;
	case OP_SEND:
		*op = (struct haul_op){ .kind = HAUL_OP_SEND, .len = size };
		op->method = options->verify ? METHOD_DIGEST : METHOD_SINK;
		break;
	case OP_CALL:
		*op = (struct haul_op){ .kind = HAUL_OP_CALL, .len = size, .reply_len = size };
		op->method = METHOD_ECHO;
		break;
	case OP_LEND:
		*loan = (struct haul_loan){ .len = size, .rights = HAUL_READ };
		*op = (struct haul_op){ .kind = HAUL_OP_CALL, .loans = loan, .count = 1 };
		op->method = METHOD_LEND;
		op->len = sizeof(uint64_t);
		break;
	case OP_CAS: /* compares with 0 and stores 0, so it always swaps */
		*op = (struct haul_op){ .kind = HAUL_OP_CAS };
		break;
	default:
		*op = (struct haul_op){ .kind = HAUL_OP_FAA, .operand = 1 };
		break;
	}
	op->flags |= priority_flag(options->priority) | (options->checksum ? HAUL_CHECKSUM : 0);
	op->timeout_ms = options->deadline_ms;
}

bool stream_open(struct stream *stream)
{
	const struct shape *shape = &stream->shape;
	const size_t segments = (size_t)shape->batch * stream->options->segments;

	stream->base = stream->index * shape->stride;
	stream->queue = side_open_queue(stream->engine, stream->index, shape->depth + 1);
	if (!stream->queue)
		return false;
	if (stream->options->limit)
		haul_queue_set_limit(stream->queue, stream->options->limit);
	stream->ops = calloc(shape->batch, sizeof(*stream->ops));
	stream->loans = calloc(shape->batch, sizeof(*stream->loans));
	stream->tallies = calloc(stream->options->peers, sizeof(*stream->tallies));
	if (segments)
		stream->segments = calloc(segments, sizeof(*stream->segments));
	if (!stream->ops || !stream->loans || !stream->tallies || (segments && !stream->segments)) {
		complain("out of memory");
		return false;
	}
	for (unsigned i = 0; i < shape->batch; i++)
		init_op(stream, &stream->ops[i], &stream->loans[i]);
	return open_buffers(stream);
}

void stream_close(struct stream *stream)
{
	if (stream->queue)
		haul_queue_close(stream->queue, NULL, NULL);
	buffer_close(&stream->data, stream->engine);
	buffer_close(&stream->echoes, stream->engine);
	buffer_close(&stream->offsets, stream->engine);
	buffer_close(&stream->bulk, stream->engine);
	free(stream->ops);
	free(stream->loans);
	free(stream->segments);
	free(stream->tallies);
}

/* Under --verify, an atomic turns a word of the last pass's pattern into this pass's. */
static void aim_atomic(struct haul_op *op, uint64_t key, uint64_t slot)
{
	const uint64_t before = htole64(pattern_word(key - 1, slot));
	const uint64_t after = htole64(pattern_word(key, slot));

	op->compare = before;
	op->operand = op->kind == HAUL_OP_CAS ? after : after - before;
}

/* The segments run from the end of the slot to its start, so that none continues the last. */
static void split_op(const struct stream *stream, unsigned i)
{
	const uint32_t count = stream->options->segments;
	const uint64_t least = stream->shape.size / count, longer = stream->shape.size % count;
	struct haul_segment *segments = &stream->segments[(size_t)i * count];
	struct haul_op *op = &stream->ops[i];
	uint64_t at = stream->shape.size;

	for (uint32_t s = 0; s < count; s++) {
		const uint64_t length = least + (s < longer);

		at -= length;
		segments[s] =
			(struct haul_segment){ op->offset + at, (uint8_t *)op->buf + at, length };
	}
	op->segments = segments;
	op->count = count;
	op->buf = NULL;
	op->len = op->offset = 0;
}

/* Finishes an op that needs more than `buf` and `offset`, which the caller has set. */
static void aim_others(const struct stream *stream, unsigned i, unsigned remote, uint64_t slot)
{
	struct haul_op *op = &stream->ops[i];

	if (stream->segments) {
		split_op(stream, i);
	} else if (stream->echoes.bytes) {
		op->reply_buf = stream->echoes.bytes + ((uint8_t *)op->buf - stream->data.bytes);
	} else if (stream->offsets.bytes) {
		stream->loans[i].buf = op->buf;
		op->buf = stream->offsets.bytes + slot * sizeof(uint64_t);
	} else if (stream->options->verify) {
		aim_atomic(op, stream_key(stream, remote), slot);
	}
}

static uint64_t turn_ns(const struct stream *stream, uint64_t turn)
{
	const uint64_t rate = stream->options->rate;

	return stream->stats.start_ns + turn / rate * NS_PER_S + turn % rate * NS_PER_S / rate;
}

/* --rate: the threads take turns, so that the ops of all of them are evenly spaced. */
static uint64_t due_ns(const struct stream *stream, uint64_t number)
{
	return turn_ns(stream, number * stream->options->threads + stream->index);
}

/* Ops go to each remote in turn, and then move on to the next slot. */
static void submit_batch(struct stream *stream, unsigned count, uint64_t now)
{
	const struct shape shape = stream->shape;
	const bool simple = stream->options->op <= OP_SEND && !stream->segments;
	const unsigned peers = stream->options->peers;
	unsigned remote = stream->remote;
	uint64_t slot = stream->slot;

	for (unsigned i = 0; i < count; i++) {
		struct haul_op *op = &stream->ops[i];

		op->user = (void *)(uintptr_t)now;
		op->peer = stream->remotes[remote].peer;
		op->ticket = &stream->remotes[remote].ticket;
		op->buf = stream->data.bytes + remote * shape.stride + slot * shape.size;
		op->offset = stream->base + slot * shape.size;
		if (!simple)
			aim_others(stream, i, remote, slot);
		if (++remote < peers)
			continue;
		remote = 0;
		slot += shape.step;
		if (slot >= shape.slots)
			slot -= shape.slots;
	}
	stream->remote = remote;
	stream->slot = slot;
	for (unsigned i = 0; stream->options->rate && i < count; i++)
		stream->ops[i].user = (void *)(uintptr_t)due_ns(stream, stream->paced++);
	if (haul_submit(stream->queue, stream->ops, count))
		stream_fail(stream, "%s", haul_last_error());
}

static void submit_bulk(struct stream *stream, uint64_t now)
{
	const struct haul_op write = {
		.kind = HAUL_OP_WRITE,
		.flags = priority_flag(stream->options->beside_priority),
		.peer = stream->remotes[0].peer,
		.ticket = &stream->remotes[0].ticket,
		.offset = stream->options->threads * stream->shape.stride,
		.buf = stream->bulk.bytes,
		.len = stream->options->beside,
	};

	if (haul_submit(stream->queue, &write, 1))
		stream_fail(stream, "%s", haul_last_error());
	else
		stream->bulk_start_ns = now;
}

/* An op that misses --deadline is counted but does not stop the run, if the target is still up. */
static bool tolerable(const struct stream *stream, const struct haul_result *result)
{
	struct haul_peer_info info;

	return result->status == -ETIMEDOUT && stream->options->deadline_ms &&
	       !stream->options->verify &&
	       !haul_peer_describe(stream->engine, result->peer, &info, sizeof(info)) &&
	       info.state == HAUL_PEER_UP;
}

static void take_failure(struct stream *stream, const struct haul_result *result)
{
	const bool halt = stream->halted || !tolerable(stream, result);

	PUBLISH(stream->stats.errors, stream->stats.errors + 1);
	stream_fail(stream, "an op failed: %s", result->reason);
	stream->halted = halt;
}

static void take_bulk(struct stream *stream, const struct haul_result *result, uint64_t now)
{
	if (result->status) {
		take_failure(stream, result);
	} else {
		stream->stats.beside_ops++;
		stream->stats.beside_ns += now - stream->bulk_start_ns;
	}
	stream->bulk_start_ns = 0;
}

/*
 * Adds results to the statistics. Consecutive results that were submitted together are added in one
 * step. Returns the number of measured ops among them.
 */
static unsigned take_results(struct stream *stream, const struct haul_result *results,
			     unsigned count, uint64_t now)
{
	struct stats *stats = &stream->stats;
	unsigned taken = count;

	for (unsigned first = 0, end; first < count; first = end) {
		const void *const user = results[first].user;
		uint64_t values = 0;

		end = first + 1;
		if (!user) {
			take_bulk(stream, &results[first], now);
			taken--;
			continue;
		}
		if (results[first].status) {
			take_failure(stream, &results[first]);
		} else {
			for (end = first;
			     end < count && results[end].user == user && !results[end].status;
			     end++)
				values += results[end].value;
			stream->values += values;
			PUBLISH(stats->ops, stats->ops + end - first);
			stats->max_gap_ns = MAX(stats->max_gap_ns, now - stats->success_ns);
			stats->success_ns = now;
		}
		histogram_add(&stats->latency, (uintptr_t)now - (uintptr_t)user, end - first);
	}
	return taken;
}

/*
 * Reaps until there is a result, or a little before `end_ns`. haul_reap() counts in milliseconds,
 * so for less than that it only polls, and lets the workers have the CPU.
 */
static int reap_until(struct stream *stream, struct haul_result *results, uint64_t now,
		      uint64_t end_ns)
{
	const uint64_t ms = end_ns > now + WAKE_UP_NS ? (end_ns - now - WAKE_UP_NS) / NS_PER_MS : 0;
	const int reaped = haul_reap(stream->queue, results, REAP_MAX, (int)MIN(ms, STOP_POLL_MS));

	if (!reaped && !ms)
		sched_yield();
	return reaped;
}

void stream_sleep_until(struct stream *stream, uint64_t end_ns)
{
	struct haul_result none[REAP_MAX];

	for (uint64_t now; (now = now_ns()) < end_ns;)
		reap_until(stream, none, now, end_ns);
}

/* Returns how many ops to submit now. Without --rate, only whole batches go. */
static unsigned next_batch(const struct stream *stream, uint64_t left, uint64_t room, uint64_t now)
{
	const unsigned most = (unsigned)MIN(stream->shape.batch, left);
	unsigned due = 0;

	if (!stream->options->rate)
		return room >= stream->shape.batch ? most : 0;
	while (due < MIN(most, room) && due_ns(stream, stream->paced + due) <= now)
		due++;
	return due;
}

uint64_t stream_run(struct stream *stream, uint64_t count, uint64_t end_ns)
{
	const uint32_t depth = stream->shape.depth;
	struct haul_result results[REAP_MAX];
	uint64_t submitted = 0, finished = 0, now = now_ns();

	for (;;) {
		unsigned some;

		if (stream->bulk.bytes && !stream->bulk_start_ns && submitted < count &&
		    now < end_ns && stream_goes_on(stream))
			submit_bulk(stream, now);
		while (now < end_ns && stream_goes_on(stream) &&
		       (some = next_batch(stream, count - submitted, depth + finished - submitted,
					  now))) {
			submit_batch(stream, some, now);
			if (!stream->halted)
				submitted += some;
		}

		const bool awaits_turn = stream->options->rate && submitted < count &&
					 now < end_ns && submitted - finished < depth &&
					 stream_goes_on(stream);

		if (submitted == finished && !stream->bulk_start_ns && !awaits_turn)
			return submitted;

		const int reaped = awaits_turn
					   ? reap_until(stream, results, now,
							MIN(due_ns(stream, stream->paced), end_ns))
					   : haul_reap(stream->queue, results, REAP_MAX, -1);

		if (reaped < 0) {
			stream_fail(stream, "%s", haul_last_error());
			return submitted;
		}
		now = now_ns();
		finished += take_results(stream, results, (unsigned)reaped, now);
	}
}

/* Counts the ops that became due before `end_ns`, and were not submitted. */
static uint64_t count_unsent(const struct stream *stream, uint64_t count, uint64_t end_ns)
{
	const struct options *options = stream->options;
	const double turns =
		(double)(end_ns - stream->stats.start_ns) * (double)options->rate / NS_PER_S;
	const uint64_t due = MIN((uint64_t)(turns / options->threads), count);

	return due - MIN(due, stream->paced);
}

void stream_measure(struct stream *stream, uint64_t count, uint64_t duration_ns)
{
	struct stats *stats = &stream->stats;
	const uint64_t start_ns = now_ns();
	const uint64_t end_ns = duration_ns ? start_ns + duration_ns : UINT64_MAX;

	stats->start_ns = stats->success_ns = start_ns;
	stream->paced = 0;
	if (stream->options->verify)
		verify_run(stream, count, end_ns);
	else
		stream_run(stream, count, end_ns);
	stats->end_ns = now_ns();
	stats->max_gap_ns = MAX(stats->max_gap_ns, stats->end_ns - stats->success_ns);
	stats->unsent = count_unsent(stream, count, MIN(end_ns, stats->end_ns));
	if (stream->options->rate && stream->paced == count && stream_goes_on(stream)) {
		/* The last op takes up its whole turn, or the rate would exceed the one offered. */
		stream_sleep_until(stream, MIN(end_ns, turn_ns(stream, stream->options->count)));
		stats->end_ns = now_ns();
	}
}
