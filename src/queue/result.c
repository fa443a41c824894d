/* Turns finished ops, messages and peer events into results. On the queue's thread. */
#include "base/error.h"
#include "queue/queue.h"
#include "worker/loop.h"
#include "worker/message/message.h"

static void queue_keep_detail(struct haul_queue *queue, struct detail *detail)
{
	if (!detail)
		return;
	detail->next = queue->details;
	queue->details = detail;
}

void queue_drop_detail(struct haul_queue *queue)
{
	struct detail *detail = queue->details;

	queue->details = detail->next;
	free(detail);
}

/* ---- Ops ---- */

static void queue_put_region(const struct haul_queue *queue, const struct segment *segment)
{
	if (segment->region)
		region_put(segment->region, queue->stripe);
}

static COLD void queue_release_buffers(struct haul_queue *queue, struct op *op)
{
	struct memory *memory = queue->worker->shared->memory;
	const bool transfer = op->kind == HAUL_OP_READ || op->kind == HAUL_OP_WRITE;

	for (uint32_t i = 0; i < op->count; i++) {
		queue_put_region(queue, &op->segments[i]);
		if (transfer && op->flags & HAUL_FREE)
			arena_free(memory, op->segments[i].buf);
	}
	if (transfer)
		return;
	queue_put_region(queue, &op->single);
	if (op->kind == HAUL_OP_CALL)
		queue_put_region(queue, &op->call.reply);
	if (op->flags & HAUL_FREE)
		arena_free(memory, op->single.buf);
}

static COLD void queue_report_failure(struct haul_queue *queue, struct op *op,
				      struct haul_result *result)
{
	result->status = op->status;
	result->reason = op->reason;
	if (!op->applied)
		result->outcome = op->maybe_applied ? HAUL_UNKNOWN : HAUL_NOT_APPLIED;
	queue_keep_detail(queue, op->detail);
	op->detail = NULL;
}

static inline void op_report(struct op *op, struct haul_result *result)
{
	ASSERT(op->state == OP_DONE);
	*result = (struct haul_result){
		.kind = op->kind,
		.outcome = HAUL_APPLIED,
		.user = op->user,
		.peer = op->peer_id,
		.value = op->value,
		.reason = "",
	};
	op->in_use = false;
}

/* Gives back the slots of a list of ops that have one peer, and all take room or none does. */
static inline void queue_recycle(struct haul_queue *queue, struct op *first, struct op *last,
				 unsigned count)
{
	if (likely(kind_takes_room(first->kind))) {
		queue->used -= count;
		queue->used_by_peer[first->peer_id & queue->peer_mask] -= count;
	}
	last->handoff.next = queue->spare;
	queue->spare = &first->handoff;
	queue->spare_count += count;
}

void queue_take_op(struct haul_queue *queue, struct op *op, struct haul_result *result)
{
	op_report(op, result);
	if (unlikely(op->status))
		queue_report_failure(queue, op, result);
	if (unlikely(op->has_buffers))
		queue_release_buffers(queue, op);
	if (unlikely(load_relaxed(&op->cancelled)))
		queue_forget_cancel(queue, op);
	queue_recycle(queue, op, op, 1);
}

/* Takes a plain op, and those after it that are also plain and have the same peer. */
static unsigned queue_take_plain(struct haul_queue *queue, struct handoff **next,
				 struct haul_result *results, unsigned max)
{
	struct op *const first = op_of(*next);
	const haul_peer peer = first->peer_id;
	struct haul_result *result = results;
	struct handoff *item = *next;
	struct op *op;

	do {
		op = op_of(item);
		op_report(op, result++);
		item = item->next;
	} while (result < results + max && item && item->kind == HANDOFF_PLAIN &&
		 op_of(item)->peer_id == peer);
	*next = item;
	queue_recycle(queue, first, op, (unsigned)(result - results));
	return (unsigned)(result - results);
}

/* ---- Messages and peer events ---- */

static void message_send_home(struct message *message)
{
	worker_give(message->worker, &message->handoff, &message->handoff);
}

static void queue_take_message(struct message *message, struct haul_result *result)
{
	*result = (struct haul_result){
		.kind = (uint16_t)message->kind,
		.outcome = HAUL_APPLIED,
		.user = load_acquire(&message->session->user),
		.peer = message->public.peer,
		.reason = "",
	};
	if (message->kind == HAUL_GOT_NOTICE) {
		result->value = message->public.method;
		message_send_home(message);
		return;
	}
	if (message->deadline != NEVER) {
		const uint64_t now = clock_recent(message->arrived);

		message->public.timeout_ms =
			(uint32_t)MAX((MAX(message->deadline, now) - now) / MILLISECOND, 1);
	}
	store_relaxed(&message->reaped, true);
	result->message = &message->public;
}

int queue_release_message(struct haul_message *message)
{
	if (!message_claim(message_of(message)))
		return fail(-EINVAL, "the message has been released, or replied to, already");
	message_send_home(message_of(message));
	return 0;
}

static void queue_take_event(struct haul_queue *queue, struct peer_event *event,
			     struct haul_result *result)
{
	struct detail *detail = detail_new(event->reason);

	*result = (struct haul_result){
		.kind = (uint16_t)event->kind,
		.outcome = HAUL_APPLIED,
		.value = event->instance,
		.status = event->error,
		.user = load_acquire(&event->session->user),
		.peer = event->session->id,
		.reason = detail ? detail->text : "",
	};
	queue_keep_detail(queue, detail);
	atomic_fetch_sub(&queue->shared.events, 1);
	session_put(event->session);
	free(event);
}

unsigned queue_take(struct haul_queue *queue, struct haul_result *results, unsigned max)
{
	struct handoff *next = queue->shared.taken;
	unsigned count = 0;

	while (count < max && (next || (next = mpsc_pop(&queue->shared.results)))) {
		struct handoff *item = next;
		struct haul_result *result = &results[count];

		if (item->kind == HANDOFF_PLAIN && likely(!queue->cancelled)) {
			count += queue_take_plain(queue, &next, result, max - count);
			continue;
		}
		next = item->next;
		count++;
		if (item->kind == HANDOFF_MESSAGE)
			queue_take_message(container_of(item, struct message, handoff), result);
		else if (item->kind == HANDOFF_EVENT)
			queue_take_event(queue, container_of(item, struct peer_event, handoff),
					 result);
		else
			queue_take_op(queue, op_of(item), result);
	}
	queue->shared.taken = next;
	return count;
}
