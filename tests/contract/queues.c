/* Queues: their bounds, their descriptor, cancelling and closing. */
#include <poll.h>

#include "harness.h"

static struct node *small_queue(uint32_t depth, uint32_t peer_depth)
{
	const struct haul_queue_attr attr = { .depth = depth, .peer_depth = peer_depth };

	return node_view(&initiator, &attr);
}

static bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

TEST(a_batch_is_accepted_whole_or_not_at_all, ANYWHERE)
{
	struct haul_op ops[9];

	pair_open("");
	struct node *user = small_queue(8, 8);
	for (size_t i = 0; i < COUNT(ops); i++)
		ops[i] = OP(WRITE, .buf = buffer, .len = 8);
	refused(try_submit(user, ops, 9), -E2BIG);
	ok(try_submit(user, ops, 0));
	submit_batch(user, ops, 5);
	refused(try_submit(user, ops, 4), -EAGAIN);
	collect_applied(user, 5);
	check(is_quiet(user->queue));
	submit_batch(user, ops, 8);
	collect_applied(user, 8);
	view_close(user);
}

TEST(one_peer_can_fill_only_part_of_a_queue, ANYWHERE)
{
	unsigned accepted = 0;

	pair_open("");
	struct node *user = small_queue(16, 0);
	struct haul_op stuck = OP(WRITE, .peer = absent_peer(), .buf = buffer, .len = 8);
	while (!try_submit(user, &stuck, 1))
		accepted++;
	check_int(accepted, ==, 12);
	run_many(user, OP(WRITE, .buf = buffer, .len = 8), 20, 4);
	view_close(user);
}

TEST(bad_queue_attributes_are_refused, TCP)
{
	static const struct haul_queue_attr bad[] = {
		{ .flags = HAUL_QUEUE_ON_WORKER, .worker = 1 },
		{ .flags = 1U << 9 },
		{ .depth = UINT32_MAX },
		{ .reserved = { [3] = 1 } },
	};
	struct haul_queue *queue = NULL;

	node_open(&initiator, INITIATOR, "");
	for (size_t i = 0; i < COUNT(bad); i++)
		refused(haul_queue_open(initiator.engine, &bad[i], &queue), -EINVAL);
	check(!queue);
}

TEST(a_reap_waits_out_its_time, TCP)
{
	struct haul_result result;

	node_open(&initiator, INITIATOR, "");
	const int64_t start = now_ms();
	check_int(haul_reap(initiator.queue, &result, 1, 0), ==, 0);
	check_int(haul_reap(initiator.queue, &result, 1, 50), ==, 0);
	check_int(now_ms() - start, >=, 49);
	check_no_hang(start, 50);
}

TEST(the_descriptor_is_readable_until_a_short_reap, THREADS)
{
	struct haul_result results[2];

	pair_open("");
	const int fd = haul_queue_fd(initiator.queue);
	check_int(fd, >=, 0);
	check_int(haul_reap(initiator.queue, results, 2, 0), ==, 0);
	for (unsigned round = 0; round < 20; round++) {
		check(!is_readable(fd, 0));
		submit(&initiator, OP(WRITE, .buf = buffer, .len = 8));
		check(is_readable(fd, PATIENCE_MS));
		check_int(haul_reap(initiator.queue, results, 1, 0), ==, 1);
		check(is_readable(fd, 0));
		check_int(haul_reap(initiator.queue, results, 2, 0), ==, 0);
	}
}

TEST(a_blocking_lookup_leaves_other_results_on_the_queue, THREADS)
{
	struct haul_ticket ticket;

	pair_open("");
	struct haul_op ops[] = { OP(WRITE, .buf = buffer, .len = 8), OP(FENCE, .user = NULL) };
	submit_batch(&initiator, ops, COUNT(ops));
	refused(haul_lookup(initiator.queue, initiator.peer, "nothing", &ticket), -ENOENT);
	check_text(haul_last_error(), "nothing");
	ok(haul_lookup(initiator.queue, initiator.peer, "pool", &ticket));
	check_int(haul_ticket_length(&ticket), ==, POOL);
	collect_applied(&initiator, COUNT(ops));
	check(is_quiet(initiator.queue));
}

TEST(every_kind_of_op_that_waits_can_be_cancelled, ANYWHERE)
{
	struct haul_ticket ticket;

	pair_open("");
	initiator.peer = absent_peer();
	const struct haul_loan loan = { buffer, KIB, HAUL_WRITE, 0 };
	struct haul_op ops[] = {
		OP(LOOKUP, .name = "pool", .ticket_out = &ticket),
		OP(READ, .buf = buffer, .len = MIB),
		OP(WRITE, .flags = HAUL_NOTICE, .buf = map(MIB), .len = MIB),
		OP(CAS, .operand = 1),
		OP(FAA, .operand = 1),
		OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = MIB),
		OP(CALL, .method = METHOD_ECHO, .loans = &loan, .count = 1),
		OP(WRITE, .flags = HAUL_BARRIER, .timeout_ms = HAUL_FOREVER, .buf = buffer,
		   .len = 8),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	check(is_quiet(initiator.queue));
	for (size_t i = COUNT(ops); i-- > 0;) {
		check_int(haul_cancel(initiator.queue, TAG(i)), ==, 1);
		check_int(TAG_OF(not_applied(next(&initiator), -ECANCELED)), ==, i);
		check_int(haul_cancel(initiator.queue, TAG(i)), ==, 0);
	}
	ok(haul_free(initiator.engine, buffer));
}

TEST(a_cancel_finds_an_op_whose_slot_had_another_user, TCP)
{
	pair_open("");
	struct node *user = small_queue(1, 1);
	user->peer = absent_peer();
	for (unsigned i = 1; i < 40; i++) {
		submit(user, OP(FENCE, .user = TAG(i)));
		check_int(haul_cancel(user->queue, TAG(i - 1)), ==, 0);
		check_int(haul_cancel(user->queue, TAG(i)), ==, 1);
		not_applied(next(user), -ECANCELED);
		check_int(haul_cancel(user->queue, TAG(i)), ==, 0);
	}
	view_close(user);
}

TEST(a_cancel_takes_every_op_with_that_user_and_no_other, ANYWHERE)
{
	pair_open("");
	initiator.peer = absent_peer();
	for (unsigned i = 0; i < 5; i++)
		submit(&initiator, OP(READ, .user = TAG(i % 2), .buf = buffer, .len = 8));
	check_int(haul_cancel(initiator.queue, TAG(0)), ==, 3);
	for (unsigned i = 0; i < 3; i++)
		check(!not_applied(next(&initiator), -ECANCELED).user);
	check(is_quiet(initiator.queue));
}

/* Cancels a write of 16 GiB once it is under way. The write may have finished by then. */
static struct haul_result cancel_a_large_write(void)
{
	static struct haul_segment segments[16384];
	const uint64_t posted = counters(&initiator).wrs;

	for (size_t i = 0; i < COUNT(segments); i++)
		segments[i] = (struct haul_segment){ 0, buffer, MIB };
	submit(&initiator, OP(WRITE, .segments = segments, .count = COUNT(segments)));
	eventually(counters(&initiator).wrs > posted + 16);
	check_int(haul_cancel(initiator.queue, NULL), ==, 1);
	return next(&initiator);
}

TEST(a_cancel_stops_a_large_write_and_costs_no_lane, NATIVE)
{
	struct haul_result result;

	pair_open("stop_time=100s");
	fill(buffer, MIB, 1);
	eventually((result = cancel_a_large_write()).status);
	in_doubt(result, -ECANCELED);
	round_trip(&initiator, MIB);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(an_op_without_a_deadline_of_its_own_has_the_engine_s, TCP)
{
	node_open(&initiator, INITIATOR, "timeout=80ms");
	initiator.peer = absent_peer();

	const int64_t start = now_ms();
	submit(&initiator,
	       OP(SEND, .method = METHOD_SINK, .timeout_ms = HAUL_FOREVER, .user = TAG(1)));
	not_applied(run(&initiator, OP(SEND, .method = METHOD_SINK)), -ETIMEDOUT);
	check_int(now_ms() - start, >=, 79);
	check_no_hang(start, 80);
	check(is_quiet(initiator.queue));
}

static void count_result(void *arg, const struct haul_result *result)
{
	unsigned *counts = arg;

	check(!result->status || result->status == -ECANCELED);
	counts[TAG_OF(*result)]++;
}

TEST(closing_a_queue_gives_each_op_its_result, ANYWHERE)
{
	enum {
		OPS = 64
	};
	struct haul_op ops[OPS];
	unsigned counts[OPS] = { 0 };

	pair_open("");
	const haul_peer absent = absent_peer();
	for (size_t i = 0; i < OPS; i++)
		ops[i] = OP(READ, .peer = i % 4 ? 0 : absent, .buf = buffer, .len = 64 * KIB);
	memset(pool, 1, 64 * KIB);
	submit_batch(&initiator, ops, OPS);
	idle();
	haul_queue_close(initiator.queue, count_result, counts);
	memset(buffer, 0, 64 * KIB);
	for (size_t i = 0; i < OPS; i++)
		check_int(counts[i], ==, 1);

	ok(haul_queue_open(initiator.engine, NULL, &initiator.queue));
	round_trip(&initiator, 64 * KIB);
	check(is_all(buffer, 64 * KIB, 0));
}

static _Atomic pid_t waiters[3];

static bool is_asleep(pid_t thread)
{
	FILE *file = fopen(text("/proc/self/task/%d/stat", thread), "re");
	char state = 0;

	if (!file)
		return false;
	check(fscanf(file, "%*[^)]) %c", &state) == 1);
	fclose(file);
	return state == 'S';
}

/* Thread 0 closes the engine, once the other two are asleep in haul_reap(). */
static void close_or_wait(unsigned index)
{
	struct haul_queue *queue = index == 1 ? initiator.queue : initiator.events;
	struct haul_result result;

	if (index == 0) {
		eventually(is_asleep(waiters[1]) && is_asleep(waiters[2]));
		haul_engine_close(initiator.engine);
		return;
	}
	waiters[index] = gettid();
	if (queue == initiator.queue) {
		check_int(haul_reap(queue, &result, 1, -1), ==, 1);
		not_applied(result, -ECANCELED);
	}
	refused(haul_reap(queue, &result, 1, -1), -ESHUTDOWN);
}

TEST(closing_the_engine_wakes_those_who_wait, THREADS)
{
	struct haul_queue *watched;
	struct haul_result result;

	node_open(&initiator, INITIATOR, "");
	ok(haul_unsubscribe(initiator.events, HAUL_TOPIC_PEERS));
	ok(haul_queue_open(initiator.engine, NULL, &watched));
	struct pollfd readable = { .fd = haul_queue_fd(watched), .events = POLLIN };

	submit(&initiator, OP(SEND, .peer = absent_peer(), .method = METHOD_SINK));
	check_int(poll(&readable, 1, 0), ==, 0);
	in_threads(3, close_or_wait);
	initiator.engine = NULL;
	for (unsigned i = 0; i < 2; i++) {
		check_int(poll(&readable, 1, 0), ==, 1);
		refused(haul_reap(watched, &result, 1, 0), -ESHUTDOWN);
	}
	haul_queue_close(watched, NULL, NULL);
}

/* The first write needs a helper thread, to register its buffer. That has gone by the second. */
TEST(an_op_that_is_submitted_after_the_engine_has_closed_fails, ANYWHERE)
{
	const struct haul_op write = OP(WRITE, .buf = map(MIB), .len = MIB);

	pair_open("");
	applied(run(&initiator, write));
	haul_engine_close(initiator.engine);
	initiator.engine = NULL;
	not_applied(run(&initiator, write), -ECANCELED);
	unmap(write.buf, MIB);
}

TEST(bursts_and_pauses_around_the_sleep_threshold, THREADS)
{
	enum {
		SPIN_US = 50
	};
	uint32_t seed = 1;

	/* With timers this far off, only a wake-up can bring a result in time. */
	pair_open(text("spin=%dus keepalive=100s peer_timeout=300s session_timeout=600s", SPIN_US));
	for (unsigned i = 0; i < rounds(600, 100); i++) {
		const unsigned burst = 1 + draw(&seed, 3);

		run_many(&initiator, OP(WRITE, .timeout_ms = HAUL_FOREVER, .buf = buffer, .len = 8),
			 burst, burst);
		if (i % 4)
			nap_us(draw(&seed, 2 * SPIN_US));
	}
}

static _Atomic unsigned pushed_back;

static void submit_without_pause(unsigned index)
{
	const struct haul_queue_attr attr = { .depth = 32 };
	struct node *user = node_view(index % 2 ? &target : &initiator, &attr);
	uint8_t *own = (index % 2 ? pool : buffer) + index * 16 * KIB;
	const unsigned total = rounds(400, 60);

	for (unsigned sent = 0, done = 0; done < total; done++) {
		for (; sent < total; sent++) {
			struct haul_op op = { .kind = sent % 3 ? HAUL_OP_WRITE : HAUL_OP_READ,
					      .offset = MIB + index * 16 * KIB,
					      .buf = own,
					      .len = sent % 5 ? 64 : 8 * KIB };
			const int error = try_submit(user, &op, 1);

			check(!error || error == -EAGAIN);
			pushed_back += !!error;
			if (error)
				break;
		}
		applied(next(user));
	}
	view_close(user);
}

TEST(send_queues_eight_deep_with_sixteen_threads_both_ways, THREADS)
{
	pair_open("lane_depth=8 workers=2");
	target.ticket = expose(&initiator, "back", buffer, POOL, HAUL_READ | HAUL_WRITE);
	in_threads(16, submit_without_pause);
	check_int(pushed_back, >, 0);
	check_int(lanes_lost(&initiator) + lanes_lost(&target), ==, 0);
}

static void wake_or_wait(unsigned index)
{
	struct haul_result result;

	if (index) {
		nap_us(2000);
		ok(haul_queue_wake(initiator.queue));
	} else {
		check(haul_reap(initiator.queue, &result, 1, -1) == 1 &&
		      result.kind == HAUL_GOT_WAKE);
	}
}

TEST(another_thread_can_wake_a_queue, ANYWHERE)
{
	node_open(&initiator, INITIATOR, "");
	in_threads(2, wake_or_wait);
	ok(haul_queue_wake(initiator.queue));
	ok(haul_queue_wake(initiator.queue));
	next_of(&initiator, HAUL_GOT_WAKE);
	check(is_quiet(initiator.queue));
	ok(haul_queue_wake(initiator.queue)); /* closing the queue drops it */
}
