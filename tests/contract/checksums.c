/* HAUL_CHECKSUM: the sums that results carry, and bytes that are damaged on the way. */
#include <xxhash.h>

#include "harness.h"

#define CHECKED(name, ...) OP(name, .flags = HAUL_CHECKSUM, __VA_ARGS__)

/* Around the limits of a frame, of a sum that waits for no turn, and of a turn. */
static const size_t sizes[] = { 0, 1, 4088, 4089, 4096, 16 * KIB + 1, 300001 };
static const size_t short_and_long[] = { 200, 300001 };

static void check_sum(struct haul_result result, const void *bytes, size_t length)
{
	check(applied(result).checksum == XXH3_64bits(bytes, length));
}

/* Twice, since a packet may end inside one. */
static void damage_on_the_way(uint8_t *source, size_t length)
{
	fill(source, length, length);
	memcpy(source + length / 2, FLIP_MARK FLIP_MARK, sizeof(FLIP_MARK FLIP_MARK));
	link_flip();
}

TEST(reads_and_writes_carry_their_sums, ANYWHERE)
{
	pair_open("");
	for (const size_t *size = sizes; size < sizes + COUNT(sizes); size++) {
		fill(buffer, *size, *size);
		check_sum(run(&initiator, CHECKED(WRITE, .offset = 3, .buf = buffer, .len = *size)),
			  buffer, *size);
		check(holds(pool + 3, *size, *size));
		check_sum(run(&initiator,
			      CHECKED(READ, .offset = 3, .buf = buffer + MIB, .len = *size)),
			  buffer, *size);
	}
	check(!applied(run(&initiator, OP(READ, .buf = buffer, .len = 8))).checksum);
}

TEST(messages_and_replies_carry_their_sums, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (const size_t *size = sizes; size < sizes + COUNT(sizes); size++) {
		fill(buffer, *size, *size);
		fill(pool, *size, *size + 1);
		check_sum(run(&initiator,
			      CHECKED(SEND, .method = METHOD_ECHO, .buf = buffer, .len = *size)),
			  buffer, *size);
		struct haul_result got = next_of(&target, HAUL_GOT_MESSAGE);

		check_sum(got, buffer, *size);
		check(got.message->len == *size && holds(got.message->data, *size, *size));
		ok(haul_release(got.message));
		submit(&initiator, CHECKED(CALL, .method = METHOD_ECHO, .buf = buffer, .len = *size,
					   .reply_buf = buffer + MIB, .reply_len = *size));
		check_sum(got = next_of(&target, HAUL_GOT_CALL), buffer, *size);
		check_sum(
			run(&target, OP(REPLY, .request = got.message, .buf = pool, .len = *size)),
			pool, *size);
		check_sum(next(&initiator), pool, *size);
		check(holds(buffer + MIB, *size, *size + 1));
	}
}

/* More segments than one request to the peer holds, and in the opposite order there. */
static struct haul_op long_vector(void)
{
	static struct haul_segment segments[600];

	for (size_t i = 0; i < COUNT(segments); i++)
		segments[i] =
			(struct haul_segment){ (COUNT(segments) - i) * 128, buffer + i * 100, 100 };
	return CHECKED(WRITE, .segments = segments, .count = COUNT(segments));
}

TEST(a_vector_has_the_sum_of_its_segments_in_order, ANYWHERE)
{
	pair_open("");
	struct haul_op vector = long_vector();

	fill(buffer, 60000, 1);
	check_sum(run(&initiator, vector), buffer, 60000);
	vector.kind = HAUL_OP_READ;
	check_sum(run(&initiator, vector), buffer, 60000);
}

TEST(a_damaged_read_or_write_fails_alone, LINKS | NATIVE)
{
	pair_open_via("", link_route);
	for (size_t i = 0; i < COUNT(short_and_long); i++) {
		const size_t size = short_and_long[i];

		damage_on_the_way(buffer, size);
		check_text(in_doubt(run(&initiator, CHECKED(WRITE, .buf = buffer, .len = size)),
				    -EBADMSG)
				   .reason,
			   "checksums");
		check(memcmp(pool, buffer, size) != 0);
		damage_on_the_way(pool, size);
		in_doubt(run(&initiator, CHECKED(READ, .buf = buffer, .len = size)), -EBADMSG);
		check_sum(run(&initiator, CHECKED(READ, .buf = buffer, .len = size)), pool, size);
	}
	damage_on_the_way(buffer + 59000, 100);
	in_doubt(run(&initiator, long_vector()), -EBADMSG);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_damaged_write_gives_no_notice_and_passes_no_barrier, LINKS | NATIVE)
{
	struct haul_result results[2];

	pair_open_via("", link_route);
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	struct haul_op ops[] = { OP(WRITE, .flags = HAUL_CHECKSUM | HAUL_NOTICE, .notice = 1,
				    .buf = buffer, .len = KIB),
				 OP(FENCE, .flags = HAUL_BARRIER) };

	damage_on_the_way(buffer, KIB);
	submit_batch(&initiator, ops, COUNT(ops));
	collect(&initiator, results, COUNT(ops));
	in_doubt(results[0], -EBADMSG);
	not_applied(results[1], -ECANCELED);
	ops[0].notice = 2;
	check_sum(run(&initiator, ops[0]), buffer, KIB);
	check_int(next_of(&target, HAUL_GOT_NOTICE).value, ==, 2);
}

TEST(a_damaged_message_is_never_delivered, LINKS | NATIVE)
{
	pair_open_via("credits=1", link_route);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(short_and_long); i++) {
		const size_t size = short_and_long[i];

		damage_on_the_way(buffer, size);
		not_applied(run(&initiator,
				CHECKED(SEND, .method = METHOD_ECHO, .buf = buffer, .len = size)),
			    -EBADMSG);
		damage_on_the_way(buffer, size);
		not_applied(run(&initiator,
				CHECKED(CALL, .method = METHOD_ECHO, .buf = buffer, .len = size)),
			    -EBADMSG);
		check(is_quiet(target.queue));
	}
}

TEST(a_damaged_reply_fails_a_call_that_was_applied, LINKS | NATIVE)
{
	pair_open_via("", link_route);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t i = 0; i < COUNT(short_and_long); i++) {
		const size_t size = short_and_long[i];
		struct haul_message *call = call_target(CHECKED(
			CALL, .method = METHOD_ECHO, .reply_buf = buffer, .reply_len = size));

		damage_on_the_way(pool, size);
		not_applied(run(&target, OP(REPLY, .request = call, .buf = pool, .len = size)),
			    -EBADMSG);
		check_result_at(HERE, next(&initiator), -EBADMSG, 1 << HAUL_APPLIED);
	}
}

TEST(a_server_checks_what_it_moves_to_and_from_a_loan, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	const struct haul_loan loans[] = { { buffer, 64 * KIB, HAUL_READ | HAUL_WRITE, 0 },
					   { buffer + MIB, 8, HAUL_WRITE, 0 } };
	struct haul_message *call =
		call_target(OP(CALL, .method = METHOD_ECHO, .loans = loans, .count = 2));

	fill(pool, 64 * KIB, 1);
	check_sum(
		run(&target, CHECKED(WRITE, .ticket = call->tickets, .buf = pool, .len = 64 * KIB)),
		pool, 64 * KIB);
	check_sum(
		run(&target, CHECKED(READ, .ticket = call->tickets, .buf = pool + MIB, .len = KIB)),
		pool, KIB);
	check_text(not_applied(run(&target, CHECKED(WRITE, .ticket = call->tickets + 1, .buf = pool,
						    .len = 8)),
			       -EACCES)
			   .reason,
		   "HAUL_READ");
	applied(run(&target, OP(REPLY, .request = call)));
	applied(next(&initiator));
}

/* The second byte of a ticket holds its rights. */
TEST(the_owner_gives_no_sum_of_bytes_that_may_not_be_read, STREAM)
{
	pair_open("");
	struct haul_ticket ticket = expose(&target, "drop box", pool, KIB, HAUL_WRITE);

	ticket.bytes[1] |= HAUL_READ;
	failed(run(&initiator, CHECKED(WRITE, .ticket = &ticket, .buf = buffer, .len = 8)),
	       -EACCES);
	not_applied(run(&initiator, CHECKED(FAA, .operand = 1)), -EINVAL);
}
