/* What orders one op after another: VISIBLE, notices and barriers. */
#include <fcntl.h>

#include "far.h"

#define VISIBLE_SIZE (48 * KIB)

static int told[2], checked[2];

static void *check_when_told(void *arg)
{
	for (uint64_t seed; read(told[0], &seed, sizeof(seed)) == sizeof(seed);) {
		require(holds(pool, VISIBLE_SIZE, seed), "write %" PRIu64 " was not visible", seed);
		check(write(checked[1], "", 1) == 1);
	}
	return arg;
}

TEST(tell_the_target_through_a_pipe_as_each_visible_write_completes, ANYWHERE)
{
	pthread_t checker;
	char byte;

	pair_open("slice_size=16K");
	link_hide_writes();
	check(!pipe2(told, O_CLOEXEC) && !pipe2(checked, O_CLOEXEC));
	check(!pthread_create(&checker, NULL, check_when_told, NULL));
	for (uint64_t seed = 0; seed < rounds(200, 30); seed++) {
		fill(buffer, VISIBLE_SIZE, seed);
		applied(run(&initiator,
			    OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = VISIBLE_SIZE)));
		check(write(told[1], &seed, sizeof(seed)) == sizeof(seed));
		check(read(checked[0], &byte, 1) == 1);
	}
	close(told[1]);
	pthread_join(checker, NULL);
}

/*
 * The store-buffering litmus test. Each side stores its next number and then loads the other's, so
 * of any two such steps, at least one must see the other. Neither side waits for the other.
 */
#define LITMUS_WRITES ((1 << 18) - 1)

static struct {
	_Alignas(128) _Atomic uint64_t owners; /* the owner's number */
	_Alignas(128) const _Atomic uint64_t *writers;
	_Atomic bool done;
	uint64_t writer_saw[LITMUS_WRITES + 1]; /* by the number that it had just written */
	uint64_t owner_had[LITMUS_WRITES + 1];  /* its last number, by the code that it saw */
} litmus;

/* Neighbours differ in one bit, so a copy cannot be seen half done. */
static uint64_t gray_code(uint64_t number)
{
	return number ^ number >> 1;
}

static void *store_and_load(void *arg)
{
	for (uint64_t number = 1; !litmus.done; number++) {
		litmus.owners = number;
		litmus.owner_had[*litmus.writers] = number;
	}
	return arg;
}

TEST(a_visible_write_to_a_mapping_comes_before_the_writer_s_next_load, SHM | LONG)
{
	struct haul_share *share;
	pthread_t owner;

	target_open("");
	ok(haul_expose_mappable(target.engine, "word", 8, HAUL_WRITE, &share));
	initiator_open("reactor=yes", target.address);
	haul_share_ticket(share, &initiator.ticket);
	const struct haul_op write = OP(WRITE, .flags = HAUL_VISIBLE, .peer = initiator.peer,
					.ticket = &initiator.ticket, .buf = buffer, .len = 8);
	litmus.writers = haul_share_base(share);
	check(!pthread_create(&owner, NULL, store_and_load, NULL));
	for (uint64_t number = 1; number <= LITMUS_WRITES; number++) {
		struct haul_result result;

		/* The harness would put enough stores in between to drain the store buffer. */
		*(uint64_t *)(void *)buffer = gray_code(number);
		const int error = haul_submit(initiator.queue, &write, 1);
		const int count = haul_reap(initiator.queue, &result, 1, PATIENCE_MS);

		litmus.writer_saw[number] = litmus.owners;
		check(!error && count == 1 && !result.status);
	}
	litmus.done = true;
	pthread_join(owner, NULL);
	for (uint64_t number = 1; number <= LITMUS_WRITES; number++)
		require(litmus.owner_had[gray_code(number - 1)] <= litmus.writer_saw[number],
			"write %" PRIu64 " and the owner's store missed each other", number);
}

TEST(no_stream_write_succeeds_against_a_frozen_target, STREAM)
{
	struct far *server = far_serve(NULL, "");

	initiator_open("", server->page->address);
	round_trip(&initiator, 64);
	far_freeze(server);
	time_out_in_flight(&initiator, OP(WRITE, .timeout_ms = 50, .buf = buffer, .len = 64));
}

TEST(a_notice_follows_its_bytes, ANYWHERE)
{
	static const size_t sizes[] = { 0, 8, 10 * KIB, POOL };

	pair_open("");
	link_hide_writes();
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	for (uint32_t i = 0; i < COUNT(sizes); i++) {
		fill(buffer, sizes[i], i);
		submit(&initiator, OP(WRITE, .flags = HAUL_NOTICE, .notice = UINT32_MAX - i,
				      .buf = buffer, .len = sizes[i]));

		const struct haul_result notice = next_of(&target, HAUL_GOT_NOTICE);
		check(holds(pool, sizes[i], i));
		check(notice.value == UINT32_MAX - i && notice.peer == target.peer);
		applied(next(&initiator));
	}
}

TEST(notices_outnumber_their_credits, ANYWHERE)
{
	enum {
		WRITES = 64
	};
	struct haul_op ops[WRITES];
	uint64_t seen = 0;

	pair_open("credits=4");
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	for (uint32_t i = 0; i < WRITES; i++)
		ops[i] = OP(WRITE, .flags = HAUL_NOTICE, .notice = i, .buf = buffer, .len = 8);
	submit_batch(&initiator, ops, WRITES);
	for (size_t i = 0; i < WRITES; i++)
		seen |= UINT64_C(1) << next_of(&target, HAUL_GOT_NOTICE).value;
	check(seen == UINT64_MAX);
	collect_applied(&initiator, WRITES);
}

TEST(a_notice_that_nobody_takes_fails_though_its_bytes_landed, ANYWHERE)
{
	pair_open("");
	fill(buffer, 64, 1);
	const struct haul_result result =
		run(&initiator, OP(WRITE, .flags = HAUL_NOTICE, .buf = buffer, .len = 64));
	check(result.status == -ENOSYS && result.outcome == HAUL_APPLIED);
	check(holds(pool, 64, 1));
}

TEST(a_refused_write_brings_no_notice, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	ok(haul_unexpose(pool_share));
	not_applied(run(&initiator, OP(WRITE, .flags = HAUL_NOTICE, .buf = buffer, .len = 8)),
		    -ESTALE);
	check(is_quiet(target.queue));
}

TEST(barriers_order_ops_on_one_range, ANYWHERE)
{
	const size_t size = 512 * KIB;

	pair_open("slice_size=32K");
	link_hide_writes();
	fill(buffer, size, 1);
	fill(buffer + size, size, 2);
	struct haul_op ops[] = {
		OP(WRITE, .flags = HAUL_BARRIER, .buf = buffer, .len = size),
		OP(READ, .flags = HAUL_BARRIER, .buf = buffer + 2 * size, .len = size),
		OP(WRITE, .flags = HAUL_BARRIER, .buf = buffer + size, .len = size),
		OP(READ, .flags = HAUL_BARRIER, .buf = buffer + 3 * size, .len = size),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	collect_applied(&initiator, COUNT(ops));
	check(holds(buffer + 2 * size, size, 1) && holds(buffer + 3 * size, size, 2));
}

#define REPLICAS 3
#define RECORD (256 * KIB)

static struct node replicas[REPLICAS];
static uint8_t *records[REPLICAS];
static struct haul_ticket tickets[REPLICAS];

/* Makes a batch of a write to each replica, and then a commit to each. */
static void replicate(struct haul_op ops[2 * REPLICAS])
{
	node_open(&initiator, INITIATOR, "");
	buffer = allocate(&initiator, RECORD);
	fill(buffer, RECORD, 1);
	for (size_t i = 0; i < REPLICAS; i++) {
		node_open(&replicas[i], TARGET, "");
		node_listen(&replicas[i]);
		records[i] = allocate(&replicas[i], RECORD);
		tickets[i] = expose(&replicas[i], "pool", records[i], RECORD, HAUL_WRITE);
		ok(haul_subscribe(replicas[i].queue, METHOD_SINK));
		ok(haul_connect(initiator.engine, replicas[i].address, &initiator.peer));
		ops[i] = OP(WRITE, .peer = initiator.peer, .ticket = &tickets[i], .buf = buffer,
			    .len = RECORD);
		ops[REPLICAS + i] = OP(SEND, .flags = HAUL_BARRIER, .peer = initiator.peer,
				       .method = METHOD_SINK);
	}
	link_hide_writes();
}

TEST(one_batch_writes_three_replicas_and_then_commits, ANYWHERE)
{
	struct haul_op ops[2 * REPLICAS];

	replicate(ops);
	submit_batch(&initiator, ops, COUNT(ops));
	for (size_t i = 0; i < REPLICAS; i++) {
		ok(haul_release(next_of(&replicas[i], HAUL_GOT_MESSAGE).message));
		for (size_t j = 0; j < REPLICAS; j++)
			check(holds(records[j], RECORD, 1));
	}
	collect_applied(&initiator, COUNT(ops));
}

TEST(a_failed_replica_cancels_every_commit, ANYWHERE)
{
	struct haul_op ops[2 * REPLICAS];
	struct haul_result results[2 * REPLICAS];

	replicate(ops);
	ops[1].offset = 1;
	submit_batch(&initiator, ops, COUNT(ops));
	collect(&initiator, results, COUNT(ops));
	for (size_t i = 0; i < REPLICAS; i++) {
		i == 1 ? not_applied(results[i], -ERANGE) : applied(results[i]);
		not_applied(results[REPLICAS + i], -ECANCELED);
		check(is_quiet(replicas[i].queue));
	}
}

TEST(a_barrier_on_a_dead_peer_holds_up_no_other_queue, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct haul_op ops[] = {
		OP(WRITE, .peer = absent_peer(), .timeout_ms = HAUL_FOREVER, .buf = buffer,
		   .len = 8),
		OP(SEND, .flags = HAUL_BARRIER, .timeout_ms = HAUL_FOREVER, .method = METHOD_SINK),
	};
	submit_batch(&initiator, ops, COUNT(ops));

	struct node *other = node_view(&initiator, NULL);
	applied(run(other, OP(SEND, .method = METHOD_SINK)));
	view_close(other);
	check(is_quiet(initiator.queue));
}

TEST(an_op_behind_a_barrier_keeps_its_own_deadline, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	fill(buffer, 8, 1);
	struct haul_op ops[] = {
		OP(CALL, .method = METHOD_ECHO),
		OP(WRITE, .flags = HAUL_BARRIER, .timeout_ms = 30, .buf = buffer, .len = 8),
	};
	submit_batch(&initiator, ops, COUNT(ops));
	not_applied(next_of(&initiator, HAUL_OP_WRITE), -ETIMEDOUT);
	echo_once(&target);
	applied(next(&initiator));
	check(is_quiet(initiator.queue) && is_all(pool, 8, 0));
}
