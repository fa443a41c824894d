/*
 * Writes a channel's frames straight into its lane's buffer, as many to a bundle as fit. A peer
 * without FEATURE_BUNDLES gets one frame to a bundle. On the worker.
 */
#pragma once

#include "worker/message/frame.h"
#include "worker/path/channel.h"

/* It starts as zeros but for the channel, which must have a message_lane. */
struct bundle {
	struct channel *channel;
	uint8_t *start; /* NULL until the first frame */
	uint8_t *at, *end;
	uint32_t number; /* of the first numbered frame that it may get */
	uint32_t bytes;  /* of its payloads, that count for the rail */
};

/* Closes the bundle if it is open, and opens the next. With no room, it blocks the channel. */
bool bundle_renew(struct bundle *bundle, uint32_t least);

/* Adds the receipt to an open bundle, and leaves it to the lane. */
void bundle_close(struct bundle *bundle);

/* Sends a bundle that has nothing but its receipt. With no room, it blocks the channel. */
void bundle_send_receipt(struct channel *channel);

/* Writes a frame's header. Returns the place for its tickets and payload, or NULL for no room. */
static inline uint8_t *bundle_add(struct bundle *bundle, const struct frame_header *header,
				  uint32_t body)
{
	size_t size = FRAME_HEADER + body;

	if (unlikely(size > (size_t)(bundle->end - bundle->at))) {
		size = FIRST_HEADER + body;
		if (!bundle_renew(bundle, (uint32_t)size))
			return NULL;
	}
	uint8_t *frame = bundle->at;

	ASSERT(frame);
	bundle->at += size;
	memcpy(frame, header, offsetof(struct frame_header, call));
	put16(frame + offsetof(struct frame_header, size), (uint16_t)size);
	put64(frame + offsetof(struct frame_header, call), header->call);
	put64(frame + offsetof(struct frame_header, subject), header->subject);
	return frame + size - body;
}
