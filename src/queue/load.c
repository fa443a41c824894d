/* What each kind of op must have, and where it goes in the slot. On the queue's thread. */
#include "queue/load.h"

#include "memory/share.h"
#include "queue/fields.h"
#include "worker/message/gather.h"
#include "worker/message/message.h"
#include "worker/message/outgoing.h"
#include "worker/rma/atomic.h"

/* These need nothing while an op is loaded. */
#define EASY_FLAGS (HAUL_VISIBLE | HAUL_ONCE | HAUL_FAIL_FAST | HAUL_FAIL_IF_FULL)

struct batch {
	struct haul_queue *queue;
	uint64_t now, deadline;
};

/* ---- Each kind ---- */

static ALWAYS_INLINE void load_common(const struct batch *batch, struct op *op,
				      const struct haul_op *restrict given, unsigned kind)
{
	op_reset(op, kind);
	op->flags = (uint16_t)given->flags;
	op->peer_id = given->peer;
	op->user = given->user;
	op->submitted = batch->now;
	op->timer.when = batch->deadline;
	if (unlikely(given->timeout_ms))
		op->timer.when = given->timeout_ms == HAUL_FOREVER
					 ? NEVER
					 : batch->now + given->timeout_ms * MILLISECOND;
	queue_take_room(batch->queue, op, kind);
}

static inline void op_load_no_buffer(struct op *op)
{
	op->count = 0;
	op->single.region = NULL;
	op->single.buf = NULL;
}

static NOINLINE void load_vector(struct haul_queue *queue, struct op *op,
				 const struct haul_op *given, bool reads)
{
	uint64_t position = 0;

	op_load_no_buffer(op);
	if (!given->segments || given->count > HAUL_SEGMENTS_MAX) {
		op_reject(op, -EINVAL, "segments is NULL, or count is above HAUL_SEGMENTS_MAX");
		return;
	}
	if (given->len) {
		op_reject(op, -EINVAL, "an op has either buf and len, or segments, but not both");
		return;
	}
	if (!op_reserve_copy(op, given->count * sizeof(struct slice)))
		return;
	const bool has_ticket = load_ticket(op, given, reads ? HAUL_READ : HAUL_WRITE);
	struct slice *segment = op->copy;

	op->is_vector = true;
	op->count = given->count;
	for (uint32_t i = 0; i < op->count; i++, segment++) {
		const struct haul_segment from = given->segments[i];

		if (i && from.offset == segment[-1].offset + segment[-1].length)
			segment[-1].flags |= SLICE_CONTINUED;
		*segment = op->single;
		segment->offset = from.offset;
		segment->position = position;
		load_buffer(queue, segment, from.buf, from.len, reads);
		op_keep_region(op, segment->region);
		if (__builtin_add_overflow(position, from.len, &position))
			op_reject(op, -ERANGE, "the segments' lengths add up to more than 64 bits");
		if (has_ticket)
			op_check_range(op, from.offset, from.len);
	}
	op->single.length = position;
}

static ALWAYS_INLINE void load_transfer(const struct batch *batch, struct op *op,
					const struct haul_op *restrict given, bool reads)
{
	struct haul_queue *queue = batch->queue;

	load_common(batch, op, given, reads ? HAUL_OP_READ : HAUL_OP_WRITE);
	op->single.kind = reads ? SLICE_READ : SLICE_WRITE;
	op->single.flags = !reads && op->flags & HAUL_VISIBLE ? SLICE_VISIBLE : 0;
	if (unlikely(given->count | (uintptr_t)given->segments)) {
		load_vector(queue, op, given, reads);
		return;
	}
	op->shape = SHAPE_SLICE;
	op->single.offset = given->offset;
	load_buffer(queue, &op->single, given->buf, given->len, reads);
	if (load_ticket(op, given, reads ? HAUL_READ : HAUL_WRITE))
		op_check_range(op, op->single.offset, op->single.length);
}

static void load_wide(struct op *op, const struct haul_op *given)
{
	op->rma.wide = given->buf;
	if (!given->buf || (uintptr_t)given->buf % _Alignof(struct haul_wide) ||
	    (given->len != 16 && given->len != 32))
		op_reject(op, -EINVAL,
			  "with HAUL_WIDE, buf must point to a struct haul_wide, and len be 16 or "
			  "32");
	else if (op->rma.ticket.rights & HAUL_ATOMIC_NIC)
		op_reject(op, -EOPNOTSUPP,
			  "a NIC's atomics have 8 bytes; HAUL_WIDE needs a share with HAUL_ATOMIC");
	else if (op_reserve_copy(op, WIDE_REQUEST_MAX))
		op->single.length = given->len;
}

static void load_atomic(struct op *op, const struct haul_op *given)
{
	op->single.offset = given->offset;
	op->single.length = sizeof(uint64_t);
	op->rma.atomic = atomic_args_of(op, (struct atomic_args){ given->compare, given->operand,
								  given->compare_mask,
								  given->operand_mask });
	if (!load_ticket(op, given, HAUL_ATOMIC | HAUL_ATOMIC_NIC))
		return;
	if (given->flags & HAUL_WIDE)
		load_wide(op, given);
	op_check_range(op, given->offset, op->single.length);
	if (given->offset % op->single.length)
		op_reject(op, -EINVAL,
			  "an atomic's offset must be a multiple of 8, or with HAUL_WIDE of len");
}

static void load_lookup(struct op *op, const struct haul_op *given)
{
	const size_t length = given->name ? strnlen(given->name, HAUL_NAME_MAX) : 0;

	op->out.ticket = given->ticket_out;
	if (!length || length == HAUL_NAME_MAX || !given->ticket_out)
		op_reject(op, -EINVAL, "a lookup needs ticket_out, and a name of 1 to 255 bytes");
	else if (op_reserve_copy(op, HAUL_NAME_MAX))
		memcpy(op->copy, given->name, length + 1);
}

static inline void op_check_lendable(struct op *op, const struct haul_loan *loan)
{
	const bool is_usual = loan->rights && !(loan->rights & ~(uint32_t)(HAUL_READ | HAUL_WRITE));
	const int error = likely(is_usual) ? 0 : share_check_rights(loan->rights, loan->buf);

	if (error)
		op_reject_with_last_error(op, error);
	else if (!loan->len || loan->rights & HAUL_ATOMIC_NIC || loan->reserved)
		op_reject(
			op, -EINVAL,
			"a grant needs a length, and cannot have HAUL_ATOMIC_NIC or reserved bits");
}

static void load_grant(struct op *op, const struct haul_op *given)
{
	load_buffer(op_queue(op), &op->single, given->buf, given->len, false);
	op_check_lendable(op, &(struct haul_loan){ given->buf, given->len, given->rights, 0 });
	op->out.rights = given->rights;
	op->out.ticket = given->ticket_out;
	op->out.expires = given->expiry_ms && given->expiry_ms != HAUL_FOREVER
				  ? op->submitted + given->expiry_ms * MILLISECOND
				  : NEVER;
	if (!given->ticket_out)
		op_reject(op, -EINVAL, "a grant needs ticket_out");
}

static void load_revoke(struct op *op, const struct haul_op *given)
{
	if (load_ticket(op, given, RIGHTS_ALL) &&
	    (op->rma.ticket.instance != op->worker->shared->instance || !op->rma.ticket.holder))
		op_reject(op, -EINVAL, "the ticket is not of a grant that this engine made");
}

static inline void load_loans(struct haul_queue *queue, struct op *op, const struct haul_op *given)
{
	if (!given->loans || given->count > HAUL_LOANS_MAX) {
		op_reject(op, -EINVAL, "loans is NULL, or count is above HAUL_LOANS_MAX");
		return;
	}
	if (!op_reserve_copy(op, given->count * sizeof(struct loan)))
		return;
	op->count = given->count;
	op->outgoing.header.ticket_count = (uint8_t)given->count;
	op->shape = SHAPE_OTHER;
	struct loan *loan = op_loans(op);

	for (const struct haul_loan *from = given->loans, *end = from + op->count; from != end;
	     from++, loan++) {
		load_loan(queue, op, loan, from->buf, from->len, false);
		loan->rights = from->rights;
		loan->grant = NULL;
		op_check_lendable(op, from);
	}
}

static inline bool worker_is_sibling(const struct haul_worker *a, const struct haul_worker *b)
{
	return likely(a == b) || a->shared == b->shared;
}

/* The stop time is added so that a late reply to a live caller still succeeds. */
static inline uint64_t reply_deadline(const struct op *op, const struct message *request)
{
	if (op->timer.when <= request->deadline)
		return op->timer.when;
	return MIN(op->timer.when,
		   MAX(request->deadline, op->submitted) + op->worker->shared->config.stop_time);
}

static inline void load_reply(struct op *op, const struct haul_op *given)
{
	struct message *request = given->request ? message_of(given->request) : NULL;

	op->message = NULL;
	if (unlikely(!request || request->kind != HAUL_GOT_CALL ||
		     !worker_is_sibling(request->origin.worker, op->worker) ||
		     !message_claim(request))) {
		op_reject(op, -EINVAL,
			  "request must be a call of this engine's that is still held");
		return;
	}
	op->message = request;
	op->origin = &request->origin;
	op->peer_id = request->public.peer;
	op->outgoing.header.subject = request->call;
	if (likely(!given->timeout_ms))
		op->timer.when = reply_deadline(op, request);
}

/* A caller that gives only segments expects them to be sent. A call's `count` is of its loans. */
static inline void load_no_payload(struct op *op, const struct haul_op *given)
{
	op_load_no_buffer(op);
	op->single.length = 0;
	if (unlikely(given->count) && given->segments && op->kind != HAUL_OP_CALL &&
	    !given->segment_count)
		op_reject(op, -EINVAL,
			  "a message's segments are counted by segment_count, not count");
}

static ALWAYS_INLINE void load_message(const struct batch *batch, struct op *op,
				       const struct haul_op *restrict given, enum haul_kind kind,
				       enum frame_type type)
{
	struct haul_queue *queue = batch->queue;
	struct outgoing *outgoing = &op->outgoing;

	load_common(batch, op, given, kind);
	op->shape = SHAPE_FRAME;
	op->count = 0;
	op->single.flags = 0;
	if (given->buf || given->len)
		load_buffer(queue, &op->single, given->buf, given->len, false);
	else
		load_no_payload(op, given);
	if (type == FRAME_REPLY) {
		outgoing_init(outgoing, type, CLASS_NONE, 0);
		load_reply(op, given);
	} else {
		outgoing_init(outgoing, type, given->credit_class, given->method);
		if (unlikely(given->method >= HAUL_TOPIC_FIRST ||
			     given->credit_class >= HAUL_CLASSES))
			op_reject(op, -EINVAL,
				  "method must be below HAUL_TOPIC_FIRST, and credit_class below "
				  "HAUL_CLASSES");
	}
	if (type == FRAME_CALL) {
		load_loan(queue, op, &op->call.reply, given->reply_buf, given->reply_len, true);
		if (region_is(op->call.reply.region, REGION_DMABUF))
			op_reject(op, -EOPNOTSUPP,
				  "a reply cannot go to a dmabuf; lend the buffer instead");
		if (given->count)
			load_loans(queue, op, given);
	}
	outgoing->payload = given->buf;
	if (likely(frame_fits(given->len, type == FRAME_CALL ? given->count : 0) &&
		   !(op->single.flags & SLICE_DEVICE_MEMORY && given->len))) {
		outgoing->length = (uint32_t)given->len;
	} else {
		outgoing_make_long(outgoing);
		op->shape = SHAPE_OTHER;
	}
	if (type == FRAME_REPLY && likely(op->message) &&
	    unlikely(op->message->flags & FRAME_SUMMED)) {
		gather_add_checksum(op);
		op_check_summable(op);
	}
}

static NOINLINE void load_other(struct op *op, const struct haul_op *given)
{
	op_load_no_buffer(op);
	switch (given->kind) {
	case HAUL_OP_CAS:
	case HAUL_OP_FAA:
		load_atomic(op, given);
		break;
	case HAUL_OP_LOOKUP:
		load_lookup(op, given);
		break;
	case HAUL_OP_GRANT:
		load_grant(op, given);
		break;
	case HAUL_OP_REVOKE:
		load_revoke(op, given);
		break;
	case HAUL_OP_FENCE:
	case HAUL_OP_EVICT:
	case HAUL_OP_DRAIN:
		break;
	default:
		op->kind = 0;
		op_reject(op, -EINVAL, "the op's kind is not one that this library knows");
	}
}

/* ---- Flags ---- */

static void op_make_visible(struct op *op)
{
	if (op->kind == HAUL_OP_WRITE)
		for (struct slice *at = op_segments(op); at < op_segments_end(op); at++)
			at->flags |= SLICE_VISIBLE;
}

/* A barrier waits for the previous barrier, and for the ops between the two. */
static void op_tie_barrier(struct op *barrier, struct handoff *previous)
{
	barrier->has_barrier = true;
	barrier->shape = SHAPE_OTHER;
	barrier->barrier = NULL;
	for (struct handoff *at = previous; at != &barrier->handoff; at = at->next) {
		struct op *earlier = op_of(at);

		op_make_visible(earlier);
		earlier->has_barrier = true;
		earlier->barrier = barrier;
		list_append(&barrier->awaited, &earlier->in_barrier);
	}
}

/* `since` is the batch's last barrier, or its first op. Returns what that is after this op. */
static NOINLINE struct handoff *load_flags(struct op *op, const struct haul_op *given,
					   struct handoff *since)
{
	const uint32_t allowed = EASY_FLAGS | PRIORITY_FLAGS | HAUL_BARRIER | op_kind(op)->flags;

	op->flags &= (uint16_t)allowed;
	op_set_priority(op, priority_from_flags(op->flags));
	if (op->flags & HAUL_CHECKSUM && op_is_message(op))
		gather_add_checksum(op);
	if (given->segment_count)
		load_gathered(op, given);
	if (op->flags & HAUL_CHECKSUM) {
		op_make_visible(op);
		op_check_summable(op);
	}
	if (op->flags & HAUL_FREE)
		op_check_freeable(op);
	if (op->flags & HAUL_NOTICE) {
		op_make_visible(op);
		op->rma.notice = given->notice;
	}
	op->has_sequel |= op->flags & (HAUL_NOTICE | HAUL_MASKED);
	if (given->flags & ~allowed)
		op_reject(op, -EINVAL, "the op has a flag that is unknown, or not for its kind");
	if (given->reserved[0] | given->reserved[1])
		op_reject(op, -EINVAL,
			  "the op has fields that this library does not know; zero them");
	if (!(op->flags & HAUL_BARRIER))
		return since;
	op_tie_barrier(op, since);
	return &op->handoff;
}

/* ---- A batch ---- */

struct handoff *queue_load(struct haul_queue *queue, const struct haul_op *ops, unsigned count,
			   uint64_t now)
{
	const struct batch batch = { queue, now, now + queue->default_timeout };
	const struct haul_op *const end = ops + count;
	struct handoff *since = queue->spare; /* the spare slots are linked already */
	struct op *op = op_of(since);

	leases_check(&queue->leases);
	queue->spare_count -= count;
	for (const struct haul_op *given = ops;; op = op_of(op->handoff.next)) {
		if (given->kind == HAUL_OP_READ) {
			load_transfer(&batch, op, given, true);
		} else if (likely(given->kind == HAUL_OP_WRITE)) {
			load_transfer(&batch, op, given, false);
		} else if (given->kind == HAUL_OP_CALL) {
			load_message(&batch, op, given, HAUL_OP_CALL, FRAME_CALL);
		} else if (given->kind == HAUL_OP_REPLY) {
			load_message(&batch, op, given, HAUL_OP_REPLY, FRAME_REPLY);
		} else if (given->kind == HAUL_OP_SEND) {
			load_message(&batch, op, given, HAUL_OP_SEND, FRAME_SEND);
		} else {
			load_common(&batch, op, given, given->kind);
			load_other(op, given);
		}
		if (unlikely((given->flags & ~(uint32_t)EASY_FLAGS) | given->segment_count |
			     given->reserved[0] | given->reserved[1]))
			since = load_flags(op, given, since);
		if (++given == end)
			break;
	}
	queue->spare = op->handoff.next;
	return &op->handoff;
}
