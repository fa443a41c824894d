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

static COLD void queue_report_failure(struct haul_queue *queue, struct op *op,
				      struct haul_result *result)
{
	result->reason = op->reason;
	if (!op->applied)
		result->outcome = op->maybe_applied ? HAUL_UNKNOWN : HAUL_NOT_APPLIED;
	queue_keep_detail(queue, op->detail);
	op->detail = NULL;
}

static NOINLINE void queue_clean_up(struct haul_queue *queue, struct op *op,
				    struct haul_result *result)
{
	struct leases *leases = &queue->leases;

	for (const struct slice *at = op_segments(op); at < op_segments_end(op); at++) {
		if (op->is_vector)
			leases_put(leases, at->region);
		if (op->flags & HAUL_FREE)
			arena_free(leases->memory, at->buf);
	}
	for (unsigned i = 0; op->flags & HAUL_FREE && i < op_gathered_count(op); i++)
		arena_free(leases->memory, op_gathered(op, i)->buf);
	for (uint32_t i = 0; op_is_message(op) && i < op->count + op->outgoing.inlined; i++)
		leases_put(leases, op_loans(op)[i].region);
	if (op->kind == HAUL_OP_CALL)
		leases_put(leases, op->call.reply.region);
	if (op->status)
		queue_report_failure(queue, op, result);
	else if (op->flags & HAUL_CHECKSUM)
		result->checksum = op->checksum;
	if (load_relaxed(&op->cancelled))
		queue_forget_cancel(queue, op);
	index_remove(&queue->by_user, &op->by_user);
}

#define RESULT_IN_OP offsetof(struct haul_result, message)
#define SAME_PLACE(in_result, in_op)                                                               \
	(offsetof(struct haul_result, in_result) ==                                                \
	 offsetof(struct op, in_op) - offsetof(struct op, kind))

_Static_assert(SAME_PLACE(outcome, outcome) && SAME_PLACE(status, status) &&
		       SAME_PLACE(user, user) && SAME_PLACE(peer, peer_id) &&
		       SAME_PLACE(value, value),
	       "an op holds the start of its result");

static ALWAYS_INLINE void queue_report_op(struct haul_queue *queue, struct op *op,
					  struct haul_result *result)
{
	ASSERT(op->state == OP_DONE);
	memcpy(result, (char *)op + offsetof(struct op, kind), RESULT_IN_OP);
	result->message = NULL;
	result->reason = "";
	memset(result->reserved, 0, sizeof(result->reserved));
	--*op->room;
	op->room = NULL;
	leases_put(&queue->leases, op->single.region);
	if (unlikely(load_relaxed(&op->needs_cleanup)))
		queue_clean_up(queue, op, result);
}

void queue_take_op(struct haul_queue *queue, struct op *op, struct haul_result *result)
{
	queue_report_op(queue, op, result);
	op->handoff.next = queue->spare;
	queue->spare = &op->handoff;
	queue->spare_count++;
}

/* ---- Messages and peer events ---- */

static void message_send_home(struct message *message)
{
	worker_give(message->origin.worker, &message->handoff, &message->handoff);
}

/* `now` is 0 until one of the messages that are reaped together needs it. */
static inline void queue_take_message(struct message *message, struct haul_result *result,
				      uint64_t *now)
{
	*result = (struct haul_result){
		.kind = (uint16_t)message->kind,
		.outcome = HAUL_APPLIED,
		.user = load_acquire(&message->origin.session->user),
		.peer = message->public.peer,
		.reason = "",
	};
	if (message->kind == HAUL_GOT_NOTICE) {
		result->value = message->public.method;
		message_send_home(message);
		return;
	}
	if (message->deadline != NEVER) {
		if (*now < message->arrived)
			*now = clock_recent(message->arrived);
		message->public.timeout_ms =
			(uint32_t)MAX((MAX(message->deadline, *now) - *now) / MILLISECOND, 1);
	}
	if (unlikely(message->flags & FRAME_SUMMED))
		result->checksum = message->sum;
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

static COLD void queue_take_event(struct haul_queue *queue, struct peer_event *event,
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
	if (event->kind == HAUL_GOT_PEER_CLOSED)
		session_close_reaped(event->session);
	session_put(event->session);
	free(event);
}

/* An exchange, so that the application sees all that was done before any call that this absorbs. */
static COLD void queue_take_wake(struct haul_queue *queue, struct haul_result *result)
{
	*result = (struct haul_result){ .kind = HAUL_GOT_WAKE,
					.outcome = HAUL_APPLIED,
					.reason = "" };
	(void)atomic_exchange(&queue->shared.woken, false);
}

/* Takes the ops at the head of a list, as spare slots. Returns the place of the next result. */
static inline struct haul_result *queue_take_ops(struct haul_queue *queue, struct handoff **list,
						 struct haul_result *results,
						 const struct haul_result *end)
{
	struct handoff *const first = *list;
	struct haul_result *result = results;
	struct handoff *next = first;
	struct handoff *last;

	do {
		last = next;
		queue_report_op(queue, op_of(last), result);
		next = last->next;
	} while (++result != end && next && next->kind == HANDOFF_OP);
	*list = next;
	last->next = queue->spare;
	queue->spare = first;
	queue->spare_count += (size_t)(result - results);
	return result;
}

unsigned queue_take(struct haul_queue *queue, struct haul_result *results, unsigned max)
{
	const struct haul_result *const end = results + MIN(max, (unsigned)INT_MAX);
	struct handoff *next = queue->shared.taken;
	struct haul_result *result = results;
	uint64_t now = 0;

	while (result != end && (next || (next = mpsc_pop(&queue->shared.results)))) {
		struct handoff *item = next;

		if (likely(item->kind == HANDOFF_OP)) {
			result = queue_take_ops(queue, &next, result, end);
			continue;
		}
		next = item->next;
		if (likely(item->kind == HANDOFF_MESSAGE))
			queue_take_message(container_of(item, struct message, handoff), result++,
					   &now);
		else if (item->kind == HANDOFF_WAKE)
			queue_take_wake(queue, result++);
		else
			queue_take_event(queue, container_of(item, struct peer_event, handoff),
					 result++);
	}
	queue->shared.taken = next;
	return (unsigned)(result - results);
}
