/* Sends, their order and their credits. */
#include "harness.h"

static void open_sink(const char *options)
{
	pair_open(options);
	ok(haul_subscribe(target.queue, METHOD_SINK));
}

static struct haul_op send_of(void *bytes, size_t length)
{
	return OP(SEND, .method = METHOD_SINK, .buf = bytes, .len = length);
}

static void consume(size_t length, uint64_t seed)
{
	struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

	check_int(message->len, ==, length);
	check_int((uintptr_t)message->data % 16, ==, 0);
	require(holds(message->data, length, seed), "message %" PRIu64 " is wrong", seed);
	ok(haul_release(message));
}

TEST(messages_come_in_every_size, ANYWHERE)
{
	static const size_t sizes[] = {
		0, 1, 47, 100, 1000, EAGER_MAX - 1, EAGER_MAX, EAGER_MAX + 1, 64 * KIB, POOL
	};

	open_sink("");
	uint8_t *const sources[] = { buffer, map(POOL) };
	for (size_t i = 0; i < COUNT(sizes) * COUNT(sources); i++) {
		const size_t size = sizes[i / 2];

		fill(sources[i % 2], size, i);
		applied(run(&initiator, send_of(sources[i % 2], size)));
		memset(sources[i % 2], 0, size);
		consume(size, i);
	}
}

TEST(a_message_of_a_gibibyte, NATIVE | LONG)
{
	uint8_t *source = map(GIB);
	struct haul_result result;

	open_sink("");
	/* Untouched pages cost nothing, so only one in each mebibyte is marked. */
	for (size_t at = 0; at < GIB; at += MIB)
		fill(source + at + MIB - 64, 64, at / MIB);
	struct haul_op op = send_of(source, GIB);
	op.timeout_ms = HAUL_FOREVER;
	submit(&initiator, op);
	check(reap_within(initiator.queue, &result, 5 * PATIENCE_MS));
	applied(result);

	struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;
	check_int(message->len, ==, GIB);
	for (size_t at = 0; at < GIB; at += MIB)
		check(holds((uint8_t *)message->data + at + MIB - 64, 64, at / MIB));
	ok(haul_release(message));
}

TEST(a_message_over_the_receiver_s_limit_is_refused, ANYWHERE)
{
	target_open("max_message=64K");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	initiator_open("", target.address);
	not_applied(run(&initiator, send_of(buffer, 64 * KIB + 1)), -EMSGSIZE);
	fill(buffer, 64 * KIB, 1);
	applied(run(&initiator, send_of(buffer, 64 * KIB)));
	consume(64 * KIB, 1);
}

static size_t mixed_size(unsigned index)
{
	return index % 7 == 3 ? 8 * KIB : 8 + index % 500;
}

static void stream_in_order(unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		struct haul_op op = send_of(buffer + i * 8 * KIB, mixed_size(i));

		fill(op.buf, op.len, i);
		op.user = TAG(i);
		submit(&initiator, op);
	}
	for (unsigned i = 0; i < count; i++)
		consume(mixed_size(i), i);
	collect_applied(&initiator, count);
	check(is_quiet(target.queue));
}

TEST(small_and_large_messages_keep_their_order, ANYWHERE)
{
	open_sink("workers=2 lanes_per_rail=2");
	stream_in_order(POOL / (8 * KIB));
}

TEST(messages_work_without_a_shared_receive_queue, VERBS)
{
	open_sink("srq=no");
	stream_in_order(POOL / (8 * KIB));
}

TEST(each_method_goes_to_the_queue_that_subscribed, ANYWHERE)
{
	open_sink("");
	struct node *other = node_view(&target, NULL);
	ok(haul_subscribe(other->queue, HAUL_TOPIC_FIRST - 1));
	applied(run(&initiator, OP(SEND, .method = HAUL_TOPIC_FIRST - 1, .credit_class = 3)));

	struct haul_message *message = next_of(other, HAUL_GOT_MESSAGE).message;
	check(message->method == HAUL_TOPIC_FIRST - 1 && message->credit_class == 3);
	ok(haul_release(message));
	check(is_quiet(target.queue));
	view_close(other);
	not_applied(run(&initiator, OP(SEND, .method = HAUL_TOPIC_FIRST - 1)), -ENOSYS);
	refused(haul_subscribe(target.queue, UINT32_MAX), -EINVAL);
	refused(haul_unsubscribe(target.queue, 77), -ENOENT);
}

TEST(a_queue_may_subscribe_to_thousands_of_methods, TCP)
{
	enum {
		METHODS = 5000,
		STRIDE = 1 << 16
	};

	pair_open("spin=0");
	for (uint32_t i = 0; i < METHODS; i++)
		ok(haul_subscribe(target.queue, i * STRIDE));
	for (uint32_t i = 0; i < METHODS; i += 499) {
		const struct haul_op op = OP(SEND, .method = i * STRIDE);

		refused(haul_subscribe(target.queue, op.method), -EEXIST);
		applied(run(&initiator, op));
		consume(0, 0);
		ok(haul_unsubscribe(target.queue, op.method));
		not_applied(run(&initiator, op), -ENOSYS);
		ok(haul_subscribe(target.queue, op.method));
		applied(run(&initiator, op));
		consume(0, 0);
	}
}

TEST(twice_as_many_messages_as_there_is_room_for, ANYWHERE)
{
	enum {
		CREDITS = 8
	};
	struct haul_message *held[CREDITS];
	struct haul_op ops[2 * CREDITS];

	open_sink(text("credits=%d", CREDITS));
	for (size_t i = 0; i < COUNT(ops); i++) {
		ops[i] = send_of(buffer + i * KIB, KIB);
		fill(ops[i].buf, KIB, i);
	}
	submit_batch(&initiator, ops, COUNT(ops));
	for (size_t i = 0; i < CREDITS; i++)
		held[i] = next_of(&target, HAUL_GOT_MESSAGE).message;
	check(is_quiet(target.queue));
	for (size_t i = 0; i < CREDITS; i++) {
		check(holds(held[i]->data, KIB, i));
		ok(haul_release(held[i]));
		consume(KIB, CREDITS + i);
	}
	collect_applied(&initiator, COUNT(ops));
}

/* Uses up class 0, and returns the message that holds its one credit. */
static struct haul_message *exhaust_credits(void)
{
	open_sink("credits=1");
	applied(run(&initiator, send_of(NULL, 0)));
	return next_of(&target, HAUL_GOT_MESSAGE).message;
}

TEST(a_class_without_credit_holds_up_nothing_else, ANYWHERE)
{
	struct haul_message *held = exhaust_credits();

	submit(&initiator, send_of(NULL, 0));
	round_trip(&initiator, 64 * KIB);
	applied(run(&initiator, OP(FENCE, .user = NULL)));
	applied(run(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket)));
	for (uint32_t class = 1; class < HAUL_CLASSES; class ++) {
		applied(run(&initiator, OP(SEND, .method = METHOD_SINK, .credit_class = class)));
		consume(0, 0);
	}
	ok(haul_release(held));
	applied(next(&initiator));
	consume(0, 0);
}

TEST(a_send_that_times_out_for_credit_is_never_delivered, ANYWHERE)
{
	struct haul_message *held = exhaust_credits();

	not_applied(run(&initiator, OP(SEND, .method = METHOD_SINK, .timeout_ms = 30)), -ETIMEDOUT);
	ok(haul_release(held));
	fill(buffer, 8, 1);
	applied(run(&initiator, send_of(buffer, 8)));
	consume(8, 1);
}

TEST(a_chain_of_calls_climbs_the_classes, ANYWHERE)
{
	struct haul_message *requests[HAUL_CLASSES];
	struct node *const sides[] = { &initiator, &target };

	pair_open("credits=1");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	ok(haul_subscribe(initiator.queue, METHOD_ECHO));
	for (uint32_t class = 0; class < HAUL_CLASSES; class ++) {
		submit(sides[class % 2], OP(CALL, .method = METHOD_ECHO, .credit_class = class));
		requests[class] = next_of(sides[!(class % 2)], HAUL_GOT_CALL).message;
	}
	for (uint32_t class = HAUL_CLASSES; class -- > 0;) {
		applied(run(sides[!(class % 2)], OP(REPLY, .request = requests[class])));
		applied(next_of(sides[class % 2], HAUL_OP_CALL));
	}
}

TEST(large_messages_wait_for_the_receiver_s_memory, ANYWHERE)
{
	enum {
		SENDS = 4,
		SIZE = 768 * KIB
	};
	struct haul_op ops[SENDS];

	open_sink("message_memory=1M max_message=1M");
	fill(buffer, SIZE, 1);
	for (size_t i = 0; i < SENDS; i++)
		ops[i] = send_of(buffer, SIZE);
	submit_batch(&initiator, ops, SENDS);
	for (size_t i = 0; i < SENDS; i++) {
		struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

		check(is_quiet(target.queue) && holds(message->data, SIZE, 1));
		ok(haul_release(message));
	}
	collect_applied(&initiator, SENDS);
}

static struct haul_message *handed_over;

static void release_handed_over(unsigned index)
{
	(void)index;
	ok(haul_release(handed_over));
}

TEST(any_thread_may_release_a_message, ANYWHERE)
{
	handed_over = exhaust_credits();
	submit(&initiator, send_of(NULL, 0));
	in_threads(1, release_handed_over);
	applied(next(&initiator));
	consume(0, 0);
}

static void exhaust_arena(struct node *node)
{
	for (size_t size = MIB; size; size /= 4)
		while (haul_alloc(node->engine, size))
			;
	check_int(errno, ==, ENOMEM);
	check_text(haul_last_error(), "arena_limit");
}

TEST(both_arenas_are_exhausted_while_both_sides_send, ANYWHERE)
{
	struct node *const sides[] = { &initiator, &target };
	const unsigned each = rounds(200, 40);
	unsigned sent = 0, received = 0;
	struct haul_result result;

	open_sink("arena_limit=16M credits=8");
	ok(haul_subscribe(initiator.queue, METHOD_SINK));
	exhaust_arena(&initiator);
	exhaust_arena(&target);
	fill(buffer, 100 * KIB, 1);
	fill(pool, 100 * KIB, 1);
	for (unsigned i = 0; i < each; i++) {
		const size_t size = i % 10 ? KIB : 100 * KIB;

		submit(&initiator, OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = size));
		submit(&target, OP(SEND, .method = METHOD_SINK, .buf = pool, .len = size));
	}
	for (unsigned turn = 0; sent < 2 * each || received < 2 * each;) {
		eventually(reap_within(sides[++turn % 2]->queue, &result, 0));
		if (result.kind == HAUL_OP_SEND) {
			applied(result);
			sent++;
			continue;
		}
		check(holds(result.message->data, result.message->len, 1));
		ok(haul_release(result.message));
		received++;
	}
	applied(run(&initiator, OP(FENCE, .user = NULL)));
	applied(run(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket)));
}

TEST(a_write_whose_notice_is_given_up_is_not_reported_as_applied, ANYWHERE)
{
	pair_open("credits=1");
	struct haul_op op = OP(WRITE, .flags = HAUL_NOTICE, .buf = buffer, .len = 8);
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	applied(run(&initiator, op));
	op.timeout_ms = 50;
	time_out_in_flight(&initiator, op); /* the first notice still has the credit */
}

TEST(segments_in_place_of_a_payload_are_refused_and_otherwise_ignored, TCP)
{
	const struct haul_segment segment = { 0, buffer, 8 };
	struct haul_op op = OP(SEND, .method = METHOD_SINK, .segments = &segment, .count = 1);

	open_sink("");
	check_text(not_applied(run(&initiator, op), -EINVAL).reason, "segments");
	op.kind = HAUL_OP_CALL;
	not_applied(run(&initiator, op), -EINVAL);

	submit(&initiator, OP(CALL, .method = METHOD_SINK));
	op.kind = HAUL_OP_REPLY;
	op.request = next_of(&target, HAUL_GOT_CALL).message;
	not_applied(run(&target, op), -EINVAL);
	in_doubt(next(&initiator), -ENOMSG);

	op.kind = HAUL_OP_SEND;
	op.buf = buffer;
	op.len = 100;
	fill(buffer, op.len, 1);
	applied(run(&initiator, op));
	consume(op.len, 1);
}
