/* Sends, calls and replies whose payloads come from several segments. */
#include <xxhash.h>

#include "harness.h"

#define END SIZE_MAX

static const size_t shapes[][6] = {
	{ 24, 100, END },
	{ 0, END },
	{ 96, 4000, END },
	{ 97, 4000, END },
	{ 24, 300001, END },
	{ 300001, END },
	{ 24, 0, 40, 70000, 8, END },
	{ 5000, 0, 5000, 1, END },
};

struct payload {
	struct haul_segment segments[HAUL_LOANS_MAX];
	uint32_t count;
	size_t length;
};

/* Lays out one pattern over segments, with a gap after each. The first is ordinary memory. */
static struct payload scatter(uint8_t *arena, const size_t *lengths, uint64_t seed)
{
	static uint8_t whole[MIB], plain[2][MIB];
	struct payload payload = { 0 };

	fill(whole, sizeof(whole), seed);
	for (; *lengths != END; lengths++, payload.count++) {
		uint8_t *at = payload.count ? arena + payload.length + 8 * (size_t)payload.count
					    : plain[arena == pool];

		memcpy(at, whole + payload.length, *lengths);
		payload.segments[payload.count] =
			(struct haul_segment){ .buf = at, .len = *lengths };
		payload.length += *lengths;
	}
	return payload;
}

static void call_and_reply(const size_t *lengths, uint32_t flags, uint32_t loan_count)
{
	const struct payload request = scatter(buffer, lengths, 1),
			     reply = scatter(pool, lengths, 2);
	const struct haul_loan loan = { buffer, 77, HAUL_READ, 0 };

	submit(&initiator,
	       OP(CALL, .flags = flags, .method = METHOD_ECHO, .segments = request.segments,
		  .segment_count = request.count, .loans = &loan, .count = loan_count,
		  .reply_buf = buffer + MIB, .reply_len = MIB));
	const struct haul_result got = next_of(&target, HAUL_GOT_CALL);
	struct haul_message *call = got.message;

	check(call->len == request.length && holds(call->data, call->len, 1));
	check(call->count == loan_count &&
	      (!loan_count || haul_ticket_length(call->tickets) == loan.len));
	check(got.checksum == (flags ? XXH3_64bits(call->data, call->len) : 0));
	applied(run(&target, OP(REPLY, .request = call, .segments = reply.segments,
				.segment_count = reply.count)));
	check(applied(next(&initiator)).value == reply.length &&
	      holds(buffer + MIB, reply.length, 2));
}

TEST(calls_and_replies_are_gathered, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(shapes); i++) {
		call_and_reply(shapes[i], 0, 0);
		call_and_reply(shapes[i], HAUL_CHECKSUM, 1);
	}
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_message_may_have_the_most_segments_and_no_more, ANYWHERE)
{
	size_t lengths[HAUL_LOANS_MAX + 1];

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(lengths); i++)
		lengths[i] = i < HAUL_LOANS_MAX ? 600 : END;
	call_and_reply(lengths, HAUL_CHECKSUM, 0);
	const struct payload most = scatter(buffer, lengths, 1);
	const struct haul_loan loan = { buffer, 8, HAUL_READ, 0 };
	const struct haul_op bad[] = {
		OP(CALL, .segments = most.segments, .segment_count = most.count, .loans = &loan,
		   .count = 1),
		OP(SEND, .segments = most.segments, .segment_count = 1, .buf = buffer, .len = 1),
		OP(SEND, .segment_count = 1),
		OP(WRITE, .segments = most.segments, .segment_count = 1),
	};

	for (size_t i = 0; i < COUNT(bad); i++)
		check_text(not_applied(run(&initiator, bad[i]), -EINVAL).reason, "segment");
}

TEST(a_gathered_send_frees_each_segment_and_lets_go_of_regions, ANYWHERE)
{
	struct haul_region *region;
	uint8_t *own = map(MIB);

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	const uint64_t used = counters(&initiator).arena_used;
	const struct haul_segment blocks[] = { { 0, allocate(&initiator, MIB), 16 },
					       { 0, allocate(&initiator, MIB), 64 * KIB } };
	const struct haul_segment registered[] = { { 0, own, 16 }, { 0, own + KIB, 64 * KIB } };

	applied(run(&initiator, OP(SEND, .flags = HAUL_FREE, .method = METHOD_SINK,
				   .segments = blocks, .segment_count = 2)));
	check_int(counters(&initiator).arena_used, ==, used);
	ok(haul_register(initiator.engine, own, MIB, &region));
	applied(run(&initiator,
		    OP(SEND, .method = METHOD_SINK, .segments = registered, .segment_count = 2)));
	check_int(counters(&initiator).op_registrations, <=, setting_has(WINDOWS) ? 0 : 2);
	ok(haul_deregister(region));
	unmap(own, MIB);
}
