/*
 * Decides which ops a nearly full queue has room for. On the queue's thread.
 *
 * A few frozen peers can take all of the depth between them, and nothing tells them from busy ones
 * until their ops time out. So unless the application has set its own limits, a peer may go past
 * the depth while it has no more than an equal share of it, or has no op but those of this batch.
 */
#include "queue/room.h"

#include "base/error.h"
#include "queue/fields.h"

static bool op_may_fail_alone(unsigned kind, uint32_t flags)
{
	return kind_takes_room(kind) && flags & HAUL_FAIL_IF_FULL;
}

static uint32_t *queue_asked_by(const struct haul_queue *queue, haul_peer peer)
{
	return &queue->asked_by_peer[peer & queue->peer_mask];
}

/* `used` and `total` include the `asked` ops that the batch has for this peer. */
static bool queue_has_room(const struct haul_queue *queue, uint64_t total, uint32_t used,
			   uint32_t asked)
{
	if (used > queue->peer_depth)
		return false;
	if (total <= queue->depth)
		return true;
	return queue->shares_depth &&
	       (used == asked ||
		(uint64_t)used * sessions_count(&queue->worker->shared->sessions) <= queue->depth);
}

/* Sets the error's text. */
static int queue_full(const struct haul_queue *queue, haul_peer peer, uint32_t used)
{
	char address[HAUL_ADDRESS_MAX];

	session_address(queue->worker->shared, peer, address);
	return fail(-EAGAIN,
		    "the queue is full for peer %#jx (%s), which has %u ops in it; depth is %u, "
		    "and peer_depth %u",
		    (uintmax_t)peer, address, used, queue->depth, queue->peer_depth);
}

int queue_check_room(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	const struct haul_op *fullest = NULL;
	uint32_t needed = 0;
	uint32_t optional = 0;
	uint32_t most_asked = 0;

	for (const struct haul_op *op = ops; op < ops + count; op++) {
		if (op_may_fail_alone(op->kind, op->flags)) {
			optional++;
		} else if (kind_takes_room(op->kind)) {
			const uint32_t asked = ++*queue_asked_by(queue, op->peer);

			most_asked = MAX(most_asked, asked);
			needed++;
		}
	}
	for (const struct haul_op *op = ops; op < ops + count; op++) {
		const uint32_t used = *queue_used_by(queue, op->peer);
		const uint32_t asked = *queue_asked_by(queue, op->peer);

		if (asked &&
		    !queue_has_room(queue, queue_used(queue) + needed, used + asked, asked) &&
		    (!fullest || used > *queue_used_by(queue, fullest->peer)))
			fullest = op;
		*queue_asked_by(queue, op->peer) = 0;
	}
	if (needed + optional > queue->depth || most_asked > queue->peer_depth)
		return fail(-E2BIG,
			    "a batch of %u can never fit a queue of depth %u and peer_depth %u",
			    count, queue->depth, queue->peer_depth);
	if (fullest)
		return queue_full(queue, fullest->peer, *queue_used_by(queue, fullest->peer));
	if (optional && queue->turned_away >= queue->depth)
		return fail(-EAGAIN, "%u ops have failed for lack of room; reap them first",
			    queue->turned_away);
	return (int)optional;
}

static void op_count_in(struct op *op, uint32_t *room)
{
	--*op->room;
	op->room = room;
	++*op->room;
}

void queue_turn_away(struct haul_queue *queue, struct handoff *batch, unsigned count)
{
	struct handoff *at = batch;

	/* Those that must fit have the first claim. The others then ask one at a time. */
	for (unsigned i = 0; i < count; i++, at = at->next) {
		struct op *op = op_of(at);

		if (op_may_fail_alone(op->kind, op->flags))
			op_count_in(op, &queue->turned_away);
		else if (op->room != &queue->roomless)
			++*queue_asked_by(queue, op->peer_id);
	}
	at = batch;
	for (unsigned i = 0; i < count; i++, at = at->next) {
		struct op *op = op_of(at);
		uint32_t *used = queue_used_by(queue, op->peer_id);
		uint32_t *asked = queue_asked_by(queue, op->peer_id);

		if (op->room != &queue->turned_away)
			continue;
		if (queue_has_room(queue, queue_used(queue) + 1, *used + 1, *asked + 1)) {
			op_count_in(op, used);
			++*asked;
		} else {
			op_reject_with_last_error(op, queue_full(queue, op->peer_id, *used));
		}
	}
	at = batch;
	for (unsigned i = 0; i < count; i++, at = at->next)
		*queue_asked_by(queue, op_of(at)->peer_id) = 0;
}
