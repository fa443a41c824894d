/*
 * Implements --verify. Runs on a client thread.
 *
 * Each pass transfers a new pattern through every slot of every remote once. The side that
 * received the data then checks every byte, so a wrong, misplaced or missing byte ends the run.
 */
#include <endian.h>
#include <inttypes.h>
#include <unistd.h>

#include "pattern.h"
#include "stream.h"

#define TALLY_WAIT_NS (30 * NS_PER_S)

/* The slots of one remote that a pass uses. */
struct part {
	unsigned remote;
	uint64_t ops, length, key;
	uint64_t at; /* in the client's buffers */
};

static struct part part_of(const struct stream *stream, unsigned remote, uint64_t pass_ops)
{
	const unsigned peers = stream->options->peers;
	const uint64_t ops = pass_ops / peers + (remote < pass_ops % peers);

	return (struct part){
		.remote = remote,
		.ops = ops,
		.length = ops * stream->shape.size,
		.key = stream_key(stream, remote),
		.at = remote * stream->shape.stride,
	};
}

static uint64_t whole_pass(const struct stream *stream)
{
	return stream->shape.slots * stream->options->peers;
}

static void ask_about_pattern(struct stream *stream, enum method method, struct part part)
{
	const struct request request = {
		.offset = stream->base,
		.length = part.length,
		.key = part.key,
	};

	stream_ask(stream, part.remote, method, request);
}

static void fill_here(const struct buffer *buffer, struct part part)
{
	pattern_fill(buffer->bytes + part.at, part.length, part.key);
}

static void check_here(struct stream *stream, const struct buffer *buffer, struct part part)
{
	const uint64_t wrong = pattern_mismatch(buffer->bytes + part.at, part.length, part.key);

	if (wrong < part.length)
		stream_fail(stream, "byte %" PRIu64 " arrived wrong", part.at + wrong);
}

static void check_old_values(struct stream *stream, uint64_t ops)
{
	const unsigned peers = stream->options->peers;
	uint64_t sum = 0;

	for (uint64_t op = 0; op < ops; op++)
		sum += htole64(
			pattern_word(stream_key(stream, (unsigned)(op % peers)) - 1, op / peers));
	if (sum != stream->values)
		stream_fail(stream, "an atomic gave a wrong old value");
}

static void digest_messages(struct stream *stream, struct part part)
{
	const uint64_t size = stream->shape.size;
	struct tally *tally = &stream->tallies[part.remote];

	for (uint64_t slot = 0; slot < part.ops; slot++)
		tally->digest += pattern_digest(stream->data.bytes + part.at + slot * size, size);
	tally->messages += part.ops;
}

static void begin_pass(struct stream *stream, uint64_t ops)
{
	stream->key++;
	stream->remote = 0;
	stream->slot = 0;
	stream->values = 0;
	for (unsigned remote = 0; remote < stream->options->peers; remote++) {
		if (stream->options->op == OP_READ)
			ask_about_pattern(stream, METHOD_FILL, part_of(stream, remote, ops));
		else
			fill_here(&stream->data, part_of(stream, remote, ops));
	}
}

static void check_part(struct stream *stream, struct part part)
{
	switch (stream->options->op) {
	case OP_READ:
		check_here(stream, &stream->data, part);
		break;
	case OP_CALL:
		check_here(stream, &stream->echoes, part);
		break;
	case OP_SEND:
		digest_messages(stream, part);
		break;
	default:
		ask_about_pattern(stream, METHOD_CHECK, part);
		break;
	}
}

static void end_pass(struct stream *stream, uint64_t ops)
{
	if (stream->options->op == OP_CALL && stream->values != ops * stream->shape.size)
		stream_fail(stream, "a reply had the wrong length");
	if (op_is_atomic(stream->options->op))
		check_old_values(stream, ops);
	for (unsigned remote = 0; remote < stream->options->peers; remote++)
		check_part(stream, part_of(stream, remote, ops));
}

void verify_prepare(struct stream *stream)
{
	/* Each thread uses very different keys, so another thread's data fails the check. */
	stream->key = pattern_word(now_ns(), (uint64_t)gettid());
	for (unsigned remote = 0; remote < stream->options->peers; remote++) {
		const struct part part = part_of(stream, remote, whole_pass(stream));

		fill_here(&stream->data, part);
		if (stream->echoes.bytes)
			fill_here(&stream->echoes, part);
		ask_about_pattern(stream, METHOD_FILL, part);
	}
}

void verify_run(struct stream *stream, uint64_t count, uint64_t end_ns)
{
	do {
		uint64_t ops = MIN(count, whole_pass(stream));

		begin_pass(stream, ops);
		/* Every pass must transfer something, even if preparing it used up the time. */
		ops = stream_run(stream, ops, MAX(end_ns, now_ns() + NS_PER_MS));
		if (!stream->halted)
			end_pass(stream, ops);
		count -= ops;
	} while (count && stream_goes_on(stream) && now_ns() < end_ns);
}

void verify_messages(struct stream *stream, unsigned remote, struct tally sent)
{
	/* A send succeeds once the target has it, which may be before the target has read it. */
	const uint64_t end_ns = now_ns() + TALLY_WAIT_NS;
	const struct answer *tally;

	do {
		tally = stream_ask(stream, remote, METHOD_TALLY, (struct request){ 0 });
		if (!tally)
			return;
	} while (le64toh(tally->messages) < sent.messages && now_ns() < end_ns);

	if (le64toh(tally->messages) != sent.messages)
		stream_fail(stream, "%" PRIu64 " messages were sent, but %" PRIu64 " arrived",
			    sent.messages, (uint64_t)le64toh(tally->messages));
	else if (le64toh(tally->digest) != sent.digest)
		stream_fail(stream, "a message arrived with wrong bytes");
}
