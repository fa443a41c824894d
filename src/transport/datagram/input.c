/* Puts the datagrams that arrive in order, and together into bundles. On the mux's worker. */
#include <errno.h>

#include "transport/datagram/datagram.h"

/* Longer than a worker waits with its own receipt, so that the acknowledgement goes with that. */
#define ACK_DELAY (100 * MICROSECOND)
#define EPOCH_BUFFERS 4 /* an epoch has this many datagrams for each buffer */

static COLD void datagram_refuse(struct datagram_lane *lane, const char *why)
{
	lane->lane.user->failed(&lane->lane, -EPROTO, false, why);
}

/* Half of the buffers are shared out. The rest are for acknowledgements, and for newcomers. */
static NOINLINE void mux_add_sender(struct mux *mux, struct datagram_lane *lane)
{
	const uint32_t senders = mux->epoch_left ? ++mux->senders : MAX(mux->senders, 1U);
	const uint32_t share = MIN(MAX(mux->buffers / 2 / senders, 1U), DATAGRAM_WINDOW);

	if (mux->epoch_left) {
		mux->window = (uint8_t)MIN(mux->window, share);
	} else {
		mux->window = (uint8_t)share;
		mux->epoch++;
		mux->epoch_left = EPOCH_BUFFERS * mux->buffers;
		mux->senders = 1;
	}
	lane->in.epoch = mux->epoch;
}

static inline void datagram_owe_ack(struct datagram_lane *lane, bool at_once)
{
	struct datagram_input *in = &lane->in;

	if (unlikely(at_once)) {
		in->ack_by = 0;
		list_remove(&in->owing);
		list_prepend(&lane->mux->owing, &in->owing);
	} else if (in->ack_by == NEVER) {
		in->ack_by = *lane->mux->now + ACK_DELAY;
		list_append(&lane->mux->owing, &in->owing);
	}
}

/* Adds the next part to a bundle. Returns false if it has not been taken. */
static NOINLINE bool datagram_join(struct datagram_lane *lane, uint8_t flags, const uint8_t *bytes,
				   uint32_t length)
{
	struct datagram *bundle = lane->in.bundle;

	if (!bundle) {
		if (!mux_stock(lane->mux, 1))
			return false;
		bundle = lane->in.bundle = mux_take(lane->mux);
		bundle->length = 0;
	}
	if (length > BUNDLE_MAX - bundle->length) {
		datagram_refuse(lane, "the peer sent a bundle that is too long");
		return false;
	}
	memcpy(bundle->bytes + bundle->length, bytes, length);
	bundle->length += length;
	if (flags & DATAGRAM_MORE)
		return true;
	lane->in.bundle = NULL;
	lane->lane.user->received(&lane->lane, bundle->bytes, bundle->length);
	mux_keep(lane->mux, bundle);
	return true;
}

/* Takes the datagram whose turn it is, unless it returns false. */
static inline bool datagram_take(struct datagram_lane *lane, uint8_t flags, const uint8_t *bytes,
				 uint32_t length)
{
	if (likely(!lane->in.bundle && !(flags & DATAGRAM_MORE)))
		lane->lane.user->received(&lane->lane, bytes, length);
	else if (!datagram_join(lane, flags, bytes, length))
		return false;
	lane->in.received++;
	lane->in.early_bits >>= 1;
	return true;
}

/* The sender has forgotten these, so one that cannot be taken is the end of the lane. */
static NOINLINE void datagram_take_early(struct datagram_lane *lane)
{
	struct datagram_input *in = &lane->in;

	while (in->early_bits & 1) {
		struct datagram *next = list_first(&in->early, struct datagram, node);

		list_unlink(&next->node);
		if (!datagram_take(lane, next->flags, next->bytes, next->length)) {
			in->early_bits = 0;
			lane->lane.user->failed(&lane->lane, -ENOMEM, false,
						"out of memory for a datagram");
		}
		mux_keep(lane->mux, next);
	}
}

/* For one that is early or a repeat. If memory is short, it is as good as lost. */
static NOINLINE void datagram_keep_early(struct datagram_lane *lane,
					 const struct datagram_header *header, const uint8_t *bytes,
					 uint32_t length)
{
	struct datagram_input *in = &lane->in;
	const uint32_t ahead = header->number - in->received;
	struct list *after = in->early.prev;

	if (ahead >= DATAGRAM_WINDOW || in->early_bits >> ahead & 1 || !mux_stock(lane->mux, 1))
		return;
	struct datagram *datagram = mux_take(lane->mux);

	datagram->number = header->number;
	datagram->flags = header->flags;
	datagram->length = length;
	memcpy(datagram->bytes, bytes, length);
	while (after != &in->early &&
	       container_of(after, struct datagram, node)->number - in->received > ahead)
		after = after->prev;
	list_prepend(after, &datagram->node);
	in->early_bits |= 1U << ahead;
}

static inline void datagram_receive(struct datagram_lane *lane,
				    const struct datagram_header *header, const uint8_t *bytes,
				    uint32_t length)
{
	struct datagram_input *in = &lane->in;
	struct mux *mux = lane->mux;
	const bool in_turn = header->number == in->received;

	if (unlikely(in->epoch != mux->epoch || !mux->epoch_left))
		mux_add_sender(mux, lane);
	mux->epoch_left--;
	in->echo = header->stamp;
	datagram_owe_ack(lane, !in_turn || in->early_bits || header->flags & DATAGRAM_HURRY);
	if (unlikely(!in_turn))
		datagram_keep_early(lane, header, bytes, length);
	else if (datagram_take(lane, header->flags, bytes, length) && unlikely(in->early_bits & 1))
		datagram_take_early(lane);
}

void mux_receive(struct mux *mux, uint32_t source, const uint8_t *bytes, uint32_t length)
{
	struct datagram_header header;

	if (unlikely(length < DATAGRAM_HEADER || length > DATAGRAM_HEADER + BUNDLE_MAX))
		return;
	memcpy(&header, bytes, DATAGRAM_HEADER);
	datagram_header_swap(&header);
	struct index_entry *entry = index_find(&mux->lanes, header.key);
	struct datagram_lane *lane =
		entry ? container_of(entry, struct datagram_lane, by_key) : NULL;

	if (unlikely(!lane || lane->source != source))
		return;
	bytes += DATAGRAM_HEADER;
	length -= DATAGRAM_HEADER;
	lane->in.heard = true;
	if (unlikely(!datagram_acknowledged(lane, &header)))
		datagram_refuse(lane, "the peer acknowledged a datagram that was never sent");
	else if (header.flags & DATAGRAM_NUMBERED)
		datagram_receive(lane, &header, bytes, length);
	else if (length)
		lane->lane.user->received(&lane->lane, bytes, length);
}
