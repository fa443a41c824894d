/* Submitting and reaping, for the tests. Any thread that owns the node's queue. */
#include "harness.h"

#define REASONS_KEPT 4096
#define SEVERAL_WRITES 8 /* more than a few late acknowledgements could account for */

static _Atomic uint64_t seeds = 1000; /* apart from those that tests choose */

int try_submit(struct node *node, struct haul_op *ops, unsigned count)
{
	for (struct haul_op *op = ops; op < ops + count; op++) {
		if (!op->peer)
			op->peer = node->peer;
		if (!op->ticket)
			op->ticket = &node->ticket;
	}
	return haul_submit(node->queue, ops, count);
}

void submit(struct node *node, struct haul_op op)
{
	ok(try_submit(node, &op, 1));
}

struct haul_result run(struct node *node, struct haul_op op)
{
	submit(node, op);
	const struct haul_result result = next_of(node, (uint16_t)op.kind);
	check(result.user == op.user);
	return result;
}

void submit_batch(struct node *node, struct haul_op *ops, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		ops[i].user = TAG(i);
	ok(try_submit(node, ops, count));
}

/* A reason lasts only until the next reap. */
static const char *keep(const char *reason)
{
	static char reasons[REASONS_KEPT][HAUL_TEXT_MAX];
	static _Atomic unsigned turn;

	if (!*reason)
		return "";
	char *copy = reasons[turn++ % REASONS_KEPT];
	snprintf(copy, HAUL_TEXT_MAX, "%s", reason);
	return copy;
}

void collect(struct node *node, struct haul_result *results, unsigned count)
{
	memset(results, 0, count * sizeof(*results));
	for (unsigned i = 0; i < count; i++) {
		struct haul_result result;

		require(reap_within(node->queue, &result, PATIENCE_MS),
			"only %u of %u results came", i, count);
		const unsigned tag = TAG_OF(result);
		require(tag < count && !results[tag].reason, "an extra result, for op %u", tag);
		result.reason = keep(result.reason);
		results[tag] = result;
	}
}

void collect_applied(struct node *node, unsigned count)
{
	struct haul_result *results = calloc(count, sizeof(*results));

	check(results);
	collect(node, results, count);
	for (unsigned i = 0; i < count; i++)
		applied(results[i]);
	free(results);
}

void run_many(struct node *node, struct haul_op op, unsigned total, unsigned depth)
{
	for (unsigned sent = 0, done = 0; done < total; done++) {
		for (; sent < total && sent - done < depth; sent++)
			submit(node, op);
		applied(next(node));
	}
}

uint32_t longer(uint32_t timeout_ms)
{
	require(timeout_ms < PATIENCE_MS, "even a deadline of %u ms passed too soon", timeout_ms);
	return 2 * timeout_ms;
}

void time_out_in_flight(struct node *node, struct haul_op op)
{
	for (;; op.timeout_ms = longer(op.timeout_ms)) {
		const int64_t start = now_ms();
		const struct haul_result result = failed(run(node, op), -ETIMEDOUT);

		check_int(now_ms() - start, >=, op.timeout_ms - 1);
		check_no_hang(start, op.timeout_ms);
		if (result.outcome == HAUL_UNKNOWN)
			return;
	}
}

bool reap_within(struct haul_queue *queue, struct haul_result *result, int timeout_ms)
{
	const int64_t end = now_ms() + timeout_ms;
	int count;

	while (!(count = haul_reap(queue, result, 1, setting_has(THREADS) ? timeout_ms : 0)) &&
	       now_ms() < end)
		idle();
	require(count == 0 || count == 1, "haul_reap() gave %d: %s", count, haul_last_error());
	return count;
}

bool is_quiet(struct haul_queue *queue)
{
	struct haul_result result;

	return !reap_within(queue, &result, QUIET_MS);
}

struct haul_result next_at(const char *file, int line, struct haul_queue *queue, uint16_t kind)
{
	struct haul_result result;

	if (!reap_within(queue, &result, PATIENCE_MS))
		fail_at(file, line, "no result of kind %u came", kind);
	if (kind && result.kind != kind)
		fail_at(file, line, "a result of kind %u came, not %u (%s)", result.kind, kind,
			result.reason);
	return result;
}

struct haul_result await_event(struct node *node, enum haul_kind kind)
{
	struct haul_result event;

	do
		require(reap_within(node->events, &event, PATIENCE_MS), "no event %d came", kind);
	while (event.kind != kind);
	return event;
}

struct haul_message *call_target(struct haul_op call)
{
	submit(&initiator, call);
	return next_of(&target, HAUL_GOT_CALL).message;
}

void echo_once(struct node *node)
{
	struct haul_message *request = next_of(node, HAUL_GOT_CALL).message;

	applied(run(node,
		    OP(REPLY, .request = request, .buf = request->data, .len = request->len)));
}

static void sweep(struct node *node, uint32_t kind, uint8_t *local, size_t block)
{
	for (size_t at = 0; at < POOL; at += block)
		submit(node, (struct haul_op){ .kind = kind,
					       .flags = kind == HAUL_OP_WRITE ? HAUL_VISIBLE : 0,
					       .user = TAG(at / block),
					       .offset = at,
					       .buf = local + at,
					       .len = block });
}

void verified_sweep(struct node *node, size_t block, void (*meanwhile)(void))
{
	const unsigned count = (unsigned)(POOL / block);
	const uint64_t seed = seeds++;
	uint8_t *local = allocate(node, POOL);

	fill(local, POOL, seed);
	const uint64_t posted = counters(node).wrs;
	sweep(node, HAUL_OP_WRITE, local, block);
	if (meanwhile) {
		eventually(counters(node).wrs >= posted + SEVERAL_WRITES);
		meanwhile();
	}
	collect_applied(node, count);
	memset(local, 0, POOL);
	sweep(node, HAUL_OP_READ, local, block);
	collect_applied(node, count);
	check(holds(local, POOL, seed));
	ok(haul_free(node->engine, local));
}

void round_trip_at(const char *file, int line, struct node *node, size_t length)
{
	const uint64_t seed = seeds++;
	void *block = allocate(node, length);

	fill(block, length, seed);
	check_result_at(file, line,
			run(node, OP(WRITE, .flags = HAUL_VISIBLE, .buf = block, .len = length)), 0,
			1 << HAUL_APPLIED);
	memset(block, 0, length);
	check_result_at(file, line, run(node, OP(READ, .buf = block, .len = length)), 0,
			1 << HAUL_APPLIED);
	if (!holds(block, length, seed))
		fail_at(file, line, "%zu bytes did not come back as they were written", length);
	ok(haul_free(node->engine, block));
}
