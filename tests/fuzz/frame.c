/*
 * Feeds frames to a real channel. The input is a script of steps, each a byte and a 16-bit number:
 * receive a bundle of that length, submit an op that the frames can answer, or reap.
 */
#include "rig.h"

#define STEP_HEADER 3

enum step_kind {
	RECEIVE,
	RECEIVE_NEXT, /* renumbered, as chance would seldom do */
	SEND,
	CALL,
	LOOKUP,
	ADD,
	REAP,
	CANCEL,
	STEP_KINDS
};

/* The frames that the reader accepts lie end to end within the bundle. */
static void check_reader(const uint8_t *bytes, uint32_t length)
{
	const uint8_t *from = bytes + FIRST_HEADER;
	struct receipt receipt;
	struct frame frame;

	for (bool sound = frame_read_first(&frame, &receipt, bytes, length); sound;
	     sound = frame_read_next(&frame, bytes + length)) {
		require(frame.tickets >= from && frame_end(&frame) <= bytes + length);
		require(frame.payload - frame.tickets ==
			frame.header.ticket_count * (int)sizeof(struct ticket));
		from = frame_end(&frame) + FRAME_HEADER;
	}
}

static void receive(const uint8_t *data, uint32_t length, bool next)
{
	uint8_t *bytes = malloc(MAX(length, 1U));

	require(bytes);
	check_reader(memcpy(bytes, data, length), length);
	if (next && length >= FIRST_HEADER)
		put32(bytes + FRAME_HEADER, rig.lane->channel->in.received + 1);
	rig.io.user->received(&rig.io, bytes, length);
	free(bytes);
	rig_poll();
}

static void submit(enum step_kind step, uint32_t number)
{
	static const struct ticket word = { .version = TICKET_VERSION,
					    .rights = HAUL_ATOMIC,
					    .instance = PEER_INSTANCE,
					    .length = sizeof(uint64_t) };
	static struct haul_ticket ticket, found;
	static uint8_t reply[RIG_BUFFER];
	const struct haul_loan loan = { .buf = rig.buffer, .len = 1, .rights = HAUL_READ };
	const struct haul_op ops[] = {
		[SEND] = { .kind = HAUL_OP_SEND, .buf = rig.buffer, .len = number },
		[CALL] = { .kind = HAUL_OP_CALL,
			   .flags = number & 2 ? HAUL_CHECKSUM : 0,
			   .reply_buf = reply + RIG_BUFFER - number,
			   .reply_len = number,
			   .loans = &loan,
			   .count = number % 2 },
		[LOOKUP] = { .kind = HAUL_OP_LOOKUP, .name = "y", .ticket_out = &found },
		[ADD] = { .kind = HAUL_OP_FAA, .ticket = &ticket, .operand = 1 },
	};

	ticket_encode(&ticket, &word);
	if (rig.ops < RIG_DEPTH)
		rig_submit(ops[step]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *const end = data + size;

	rig_begin();
	while (rig.lane && end - data >= STEP_HEADER) {
		const enum step_kind step = data[0] % STEP_KINDS;
		const uint32_t number = get16(data + 1) % RIG_BUFFER;

		data += STEP_HEADER;
		if (step == RECEIVE || step == RECEIVE_NEXT) {
			const uint32_t length =
				MIN(MIN(number, (uint32_t)(end - data)), (uint32_t)BUNDLE_MAX);

			receive(data, length, step == RECEIVE_NEXT);
			data += length;
		} else if (step == REAP) {
			rig_reap(number);
		} else if (step == CANCEL) {
			(void)haul_cancel(rig.queue, NULL);
			rig_poll();
		} else {
			submit(step, number);
		}
	}
	rig_end();
	return 0;
}
