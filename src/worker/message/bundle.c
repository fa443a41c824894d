/* Opens and closes bundles. On the worker. */
#include "worker/message/bundle.h"

#include "worker/message/ack.h"

bool bundle_renew(struct bundle *bundle, uint32_t least)
{
	struct channel *channel = bundle->channel;
	struct lane *io = channel->message_lane->io;

	if (bundle->start)
		bundle_close(bundle);
	const struct room room = io->ops->open_bundle(io, least);

	bundle->start = bundle->at = bundle->end = room.bytes;
	if (unlikely(!room.bytes)) {
		scheduler_block(channel);
		return false;
	}
	bundle->end += channel->features & FEATURE_BUNDLES ? room.size : least;
	bundle->number = channel->out.posted + 1;
	return true;
}

/* Returns its length. */
static ALWAYS_INLINE uint32_t bundle_finish(struct bundle *bundle)
{
	struct channel *channel = bundle->channel;
	struct worker_lane *lane = channel->message_lane;
	const struct inbox *in = &channel->in;
	const uint32_t length = (uint32_t)(bundle->at - bundle->start);
	uint8_t *const first = bundle->start;
	struct receipt receipt = { bundle->number, in->ack, channel->out.acked, { 0 } };

	if (get16(first + offsetof(struct frame_header, size)) == length)
		put16(first + offsetof(struct frame_header, size), FIRST_HEADER);
	else
		first[offsetof(struct frame_header, flags)] |= FRAME_SIZED;
	if (in->ack != in->seen)
		first[offsetof(struct frame_header, ack_error)] =
			in->verdicts[in->ack % FRAME_WINDOW];
	memcpy(receipt.freed, in->freed, sizeof(receipt.freed));
	receipt_swap(&receipt);
	memcpy(first + FRAME_HEADER, &receipt, sizeof(receipt));
	count_on_lane(lane->io, bytes, bundle->bytes);
	bundle->bytes = 0;
	worker_lane_posted(lane);
	ack_sent(channel);
	return length;
}

void bundle_close(struct bundle *bundle)
{
	const uint32_t length = bundle_finish(bundle);
	struct lane *io = bundle->channel->message_lane->io;

	io->ops->close_bundle(io, length);
}

void bundle_send_receipt(struct channel *channel)
{
	struct bundle bundle = { .channel = channel };
	struct lane *io = channel->message_lane->io;

	if (bundle_add(&bundle, &(struct frame_header){ .type = FRAME_ACK, .class = CLASS_NONE },
		       0))
		(io->ops->close_receipt ?: io->ops->close_bundle)(io, bundle_finish(&bundle));
}
