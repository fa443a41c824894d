/* The two ends of a ring, each on its lane's worker. */
#include "transport/shm/ring.h"

#include <errno.h>

#include "base/rcu.h"
#include "memory/fragile.h"
#include "transport/shm/copy.h"

#define STAMP_NUMBER_SHIFT 32
#define PREFETCHED_MAX KIB
#define SLOT_BYTES sizeof(((struct ring_slot *)NULL)->bytes)

/*
 * Two engines in one process map a ring at different addresses, so TSan cannot pair a stamp's store
 * with its load. This stands for all stamps, as one object stands for all sockets in TSan itself.
 */
static const char stamps;

static uint32_t ring_free_slots(const struct ring_writer *writer)
{
	return RING_SLOTS - (writer->produced - writer->consumed);
}

ssize_t ring_room(struct ring_writer *writer)
{
	if (ring_free_slots(writer) < RING_SLOTS / 4) {
		/* Pairs with ring_consume(): the reader has finished with those slots. */
		const uint32_t consumed = load_acquire(&writer->ring->consumed);

		if (writer->produced - consumed > RING_SLOTS)
			return -EPROTO;
		writer->consumed = consumed;
	}
	return (ssize_t)(ring_free_slots(writer) * SLOT_BYTES);
}

/*
 * A long part goes by the CPU's string copy, which the compiler picks since a slot bounds the size.
 * That need not read the lines that it overwrites, so fetching them first would only slow it.
 */
static void ring_copy(uint8_t *to, const char *from, size_t length)
{
	if (length > PREFETCHED_MAX)
		memcpy(to, from, length);
	else
		copy_to_shared(to, from, length);
}

size_t ring_write(struct ring_writer *writer, const struct iovec *parts, unsigned count,
		  bool fragile)
{
	const struct iovec *const end = parts + count;
	size_t total = 0;
	size_t taken = 0; /* of *parts */

	while (parts < end && ring_free_slots(writer)) {
		struct ring_slot *slot = &writer->ring->slots[writer->produced % RING_SLOTS];
		size_t length = 0;

		while (parts < end && length < SLOT_BYTES) {
			const size_t step = MIN(parts->iov_len - taken, SLOT_BYTES - length);
			const char *from = (const char *)parts->iov_base + taken;

			if (likely(!fragile))
				ring_copy(slot->bytes + length, from, step);
			else if (!copy_from_fragile(slot->bytes + length, from, step))
				return total;
			length += step;
			taken += step;
			if (taken == parts->iov_len) {
				parts++;
				taken = 0;
			}
		}
		tsan_release((void *)&stamps);
		/* Pairs with ring_peek(). The reader copies this slot while we fill the next. */
		store_release(&slot->stamp,
			      (uint64_t)++writer->produced << STAMP_NUMBER_SHIFT | length);
		total += length;
	}
	return total;
}

ssize_t ring_peek(const struct ring_reader *reader, const uint8_t **bytes)
{
	struct ring_slot *slot = &reader->ring->slots[reader->consumed % RING_SLOTS];
	const uint64_t stamp = load_acquire(&slot->stamp); /* pairs with ring_write() */
	const uint32_t length = (uint32_t)stamp;

	if (stamp >> STAMP_NUMBER_SHIFT != (uint32_t)(reader->consumed + 1))
		return 0;
	tsan_acquire((void *)&stamps);
	/* A short message has three lines, and the reader would miss them one after another. */
	__builtin_prefetch((char *)slot + CACHE_LINE);
	__builtin_prefetch((char *)slot + 2 * (size_t)CACHE_LINE);
	*bytes = slot->bytes;
	return length && length <= SLOT_BYTES ? (ssize_t)length : -EPROTO;
}

void ring_consume(struct ring_reader *reader)
{
	store_release(&reader->ring->consumed, ++reader->consumed); /* pairs with ring_room() */
}
