/*
 * Implements --verify. Runs on a client thread.
 *
 * Each pass transfers a new pattern through every slot once. The side that received the data then
 * checks every byte, so a wrong, misplaced or missing byte ends the run.
 */
#include <endian.h>
#include <inttypes.h>
#include <unistd.h>

#include "pattern.h"
#include "stream.h"

#define TALLY_WAIT_NS (30 * NS_PER_S)

static void ask_about_pattern(struct stream *stream, enum method method, uint64_t length)
{
	const struct request request = {
		.offset = stream->base,
		.length = length,
		.key = stream->key,
	};

	stream_ask(stream, method, request);
}

static void check_here(struct stream *stream, const uint8_t *bytes, uint64_t length)
{
	const uint64_t wrong = pattern_mismatch(bytes, length, stream->key);

	if (wrong < length)
		stream_fail(stream, "byte %" PRIu64 " arrived wrong", wrong);
}

static void check_old_values(struct stream *stream, uint64_t ops)
{
	uint64_t sum = 0;

	for (uint64_t slot = 0; slot < ops; slot++)
		sum += htole64(pattern_word(stream->key - 1, slot));
	if (sum != stream->values)
		stream_fail(stream, "an atomic gave a wrong old value");
}

static void digest_messages(struct stream *stream, uint64_t ops)
{
	const uint64_t size = stream->shape.size;

	for (uint64_t slot = 0; slot < ops; slot++)
		stream->digest += pattern_digest(stream->data + slot * size, size);
	stream->messages += ops;
}

static void begin_pass(struct stream *stream, uint64_t ops)
{
	const uint64_t length = ops * stream->shape.size;

	stream->key++;
	stream->slot = 0;
	stream->values = 0;
	if (stream->options->op == OP_READ)
		ask_about_pattern(stream, METHOD_FILL, length);
	else
		pattern_fill(stream->data, length, stream->key);
}

static void end_pass(struct stream *stream, uint64_t ops)
{
	const uint64_t length = ops * stream->shape.size;

	switch (stream->options->op) {
	case OP_READ:
		check_here(stream, stream->data, length);
		break;
	case OP_CALL:
		if (stream->values != length)
			stream_fail(stream, "a reply had the wrong length");
		check_here(stream, stream->echoes, length);
		break;
	case OP_SEND:
		digest_messages(stream, ops);
		break;
	case OP_CAS:
	case OP_FAA:
		check_old_values(stream, ops);
		ask_about_pattern(stream, METHOD_CHECK, length);
		break;
	default:
		ask_about_pattern(stream, METHOD_CHECK, length);
		break;
	}
}

void verify_prepare(struct stream *stream)
{
	const uint64_t length = stream->shape.slots * stream->shape.size;

	/* Each thread uses very different keys, so another thread's data fails the check. */
	stream->key = pattern_word(now_ns(), (uint64_t)gettid());
	pattern_fill(stream->data, length, stream->key);
	if (stream->echoes)
		pattern_fill(stream->echoes, length, stream->key);
	ask_about_pattern(stream, METHOD_FILL, length);
}

void verify_run(struct stream *stream, uint64_t count, uint64_t end_ns)
{
	do {
		uint64_t ops = MIN(count, stream->shape.slots);

		begin_pass(stream, ops);
		/* Every pass must transfer something, even if preparing it used up the time. */
		ops = stream_run(stream, ops, MAX(end_ns, now_ns() + NS_PER_MS));
		if (!stream->halted)
			end_pass(stream, ops);
		count -= ops;
	} while (count && !stream->halted && now_ns() < end_ns);
}

void verify_messages(struct stream *stream, uint64_t messages, uint64_t digest)
{
	/* A send succeeds once the target has it, which may be before the target has read it. */
	const uint64_t end_ns = now_ns() + TALLY_WAIT_NS;
	const struct answer *tally;

	do {
		tally = stream_ask(stream, METHOD_TALLY, (struct request){ 0 });
		if (!tally)
			return;
	} while (le64toh(tally->messages) < messages && now_ns() < end_ns);

	if (le64toh(tally->messages) != messages)
		stream_fail(stream, "%" PRIu64 " messages were sent, but %" PRIu64 " arrived",
			    messages, (uint64_t)le64toh(tally->messages));
	else if (le64toh(tally->digest) != digest)
		stream_fail(stream, "a message arrived with wrong bytes");
}
