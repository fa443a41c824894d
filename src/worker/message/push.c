/* Both ends of a push. On the worker. */
#include "worker/message/push.h"

#include "worker/path/scheduler.h"

#define PUSH_MAX (64 * KIB)
/* Behind other frames, the round trip is hidden, and the extra copies of a longer one cost more. */
#define BUSY_PUSH_MAX (16 * KIB)

struct pushed {
	uint64_t call;
	uint32_t length, filled;
	uint8_t bytes[];
};

void push_plan(struct op *op)
{
	const struct channel *channel = op->channel;
	const uint64_t most = scheduler_has_frames(channel) ? BUSY_PUSH_MAX : PUSH_MAX;

	if (channel->features & FEATURE_PUSH && op->single.length <= most &&
	    !op->outgoing.assembled && !(op->single.flags & SLICE_DEVICE_MEMORY))
		op->outgoing.unpushed = (uint32_t)op->single.length;
}

bool push_send(struct bundle *bundle, struct op *op)
{
	struct outgoing *outgoing = &op->outgoing;

	if (op->channel->message_lane->io->device)
		outgoing->unpushed = 0;
	while (outgoing->unpushed) {
		const uint32_t offset = (uint32_t)op->single.length - outgoing->unpushed;
		const uint32_t length = MIN(outgoing->unpushed, EAGER_MAX);
		const struct frame_header part = { .type = FRAME_PART,
						   .class = CLASS_NONE,
						   .call = outgoing->header.call,
						   .subject = op->single.length << 32 | offset };
		uint8_t *payload = bundle_add(bundle, &part, length);

		if (!payload)
			return false;
		copy_bytes(payload, op->single.buf + offset, length);
		outgoing->unpushed -= length;
	}
	return true;
}

void push_forget(struct channel *channel)
{
	free(channel->in.pushed);
	channel->in.pushed = NULL;
}

void push_receive(struct channel *channel, const struct frame *part)
{
	const uint32_t length = (uint32_t)(part->header.subject >> 32);
	const uint32_t offset = (uint32_t)part->header.subject;

	if (!offset) {
		push_forget(channel);
		if (length <= PUSH_MAX &&
		    (channel->in.pushed = malloc(sizeof(struct pushed) + length)))
			*channel->in.pushed = (struct pushed){ part->header.call, length, 0 };
	}
	struct pushed *pushed = channel->in.pushed;

	if (!pushed || pushed->call != part->header.call || pushed->filled != offset ||
	    !range_fits(offset, part->length, pushed->length))
		return;
	copy_bytes(pushed->bytes + offset, part->payload, part->length);
	pushed->filled += (uint32_t)part->length;
}

const void *push_find(const struct channel *channel, uint64_t call, uint64_t length)
{
	const struct pushed *pushed = channel->in.pushed;

	return pushed && pushed->call == call && pushed->length == length &&
			       pushed->filled == length
		       ? pushed->bytes
		       : NULL;
}
