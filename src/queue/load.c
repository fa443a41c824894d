/*
 * Checks one op and copies it into a slot. On the queue's thread. A bad op is loaded as one that
 * has already failed. It goes to the worker with the rest of its batch, and gets its result there.
 */
#include "base/error.h"
#include "memory/share.h"
#include "queue/queue.h"
#include "worker/message/message.h"
#include "worker/message/outgoing.h"

#define COMMON_FLAGS (HAUL_VISIBLE | HAUL_BARRIER | HAUL_ONCE | HAUL_FAIL_FAST)

static COLD bool op_reject(struct op *op, int error, const char *reason)
{
	if (!op->status) {
		op->status = (int16_t)error;
		op->reason = reason;
	}
	return false;
}

/* The reason is this thread's error_text(). */
static COLD bool op_reject_with_last_error(struct op *op, int error)
{
	if (op->status)
		return false;
	op->detail = detail_new(error_text());
	return op_reject(op, error, op->detail ? op->detail->text : "the op is not valid");
}

static bool op_reserve_copy(struct op *op, size_t size)
{
	if (size <= op->copy_size)
		return true;
	void *larger = malloc(size);

	if (!larger)
		return op_reject(op, -ENOMEM, "out of memory for a copy of the op");
	free(op->copy);
	op->copy = larger;
	op->copy_size = size;
	return true;
}

/* ---- Buffers ---- */

static COLD void load_region(struct op *op, struct segment *segment, bool written)
{
	struct haul_queue *queue = op_queue(op);
	const uintptr_t start = (uintptr_t)segment->buf;

	segment->region = NULL;
	if (segment->length && (!start || start + segment->length < start)) {
		op_reject(op, -EFAULT, "a buffer is NULL, or runs past the end of memory");
		return;
	}
	if (start && region_get(queue->worker->shared->memory, segment->buf, segment->length,
				queue->stripe, &segment->region))
		op_reject(op, -EFAULT, "a buffer is only partly within a dmabuf's region");
	if (segment->region && segment->region->kind == REGION_CHUNK)
		queue->chunk = segment->region;
	else if (segment->region)
		op->has_buffers = true;
	if (written && segment->region && segment->region->registered.request.read_only)
		op_reject(op, -EFAULT, "the op would write to a region that is read-only");
}

static inline void load_buffer(struct op *op, struct segment *segment, void *buf, uint64_t length)
{
	struct haul_region *chunk = op_queue(op)->chunk;

	segment->buf = buf;
	segment->length = length;
	segment->region = chunk;
	if (unlikely(!chunk || !region_contains(chunk, buf, length)))
		load_region(op, segment, op->kind == HAUL_OP_READ || segment == &op->call.reply);
}

static COLD void op_check_freeable(struct op *op, const struct segment *segments, uint32_t count)
{
	op->has_buffers = true;
	for (const struct segment *segment = segments; segment < segments + count; segment++) {
		if (segment->buf && (!segment->region || segment->region->kind != REGION_CHUNK)) {
			op->flags &= (uint16_t)~HAUL_FREE;
			op_reject(op, -EINVAL,
				  "HAUL_FREE is for buffers from haul_alloc(); none was freed");
		}
	}
}

static inline bool load_ticket(struct op *op, const struct haul_op *given, uint32_t rights)
{
	if (unlikely(!given->ticket || !ticket_decode(&op->rma.ticket, given->ticket)))
		return op_reject(op, -EINVAL,
				 "the ticket is missing, or its bytes are not a ticket");
	if (unlikely(!(op->rma.ticket.rights & rights)))
		return op_reject(op, -EACCES, refusal_reason(-EACCES));
	return true;
}

static inline void op_check_range(struct op *op, const struct segment *segment)
{
	if (unlikely(!range_fits(segment->offset, segment->length, op->rma.ticket.length)))
		op_reject(op, -ERANGE, refusal_reason(-ERANGE));
}

/* ---- Each kind ---- */

static COLD void load_vector(struct op *op, const struct haul_op *given, uint32_t rights)
{
	op->count = 0;
	op->length = 0;
	if (!given->segments || given->count > HAUL_SEGMENTS_MAX) {
		op_reject(op, -EINVAL, "segments is NULL, or count is above HAUL_SEGMENTS_MAX");
		return;
	}
	if (given->len) {
		op_reject(op, -EINVAL, "an op has either buf and len, or segments, but not both");
		return;
	}
	if (!op_reserve_copy(op, given->count * sizeof(struct segment)))
		return;
	const bool has_ticket = load_ticket(op, given, rights);

	op->segments = op->copy;
	op->count = given->count;
	for (uint32_t i = 0; i < op->count; i++) {
		struct segment *segment = &op->segments[i];

		load_buffer(op, segment, given->segments[i].buf, given->segments[i].len);
		segment->offset = given->segments[i].offset;
		segment->position = op->length;
		if (__builtin_add_overflow(op->length, segment->length, &op->length))
			op_reject(op, -ERANGE, "the segments' lengths add up to more than 64 bits");
		if (has_ticket)
			op_check_range(op, segment);
	}
}

static inline void load_transfer(struct op *op, const struct haul_op *given, uint32_t rights)
{
	if (likely(!given->count && !given->segments)) {
		op->segments = &op->single;
		op->count = 1;
		op->length = given->len;
		op->single.offset = given->offset;
		load_buffer(op, &op->single, given->buf, given->len);
		if (load_ticket(op, given, rights))
			op_check_range(op, &op->single);
	} else {
		load_vector(op, given, rights);
	}
	if (likely(!(given->flags & ~(uint32_t)COMMON_FLAGS)))
		return;
	if (given->flags & HAUL_FREE)
		op_check_freeable(op, op->segments, op->count);
	if (given->flags & HAUL_NOTICE)
		op->flags |= HAUL_VISIBLE;
	op->rma.notice = given->notice;
}

static void load_atomic(struct op *op, const struct haul_op *given)
{
	const bool masked = given->flags & HAUL_MASKED;

	op->single.offset = given->offset;
	op->single.length = sizeof(uint64_t);
	op->rma.atomic = (struct atomic_args){
		.compare = given->compare,
		.operand = given->operand,
		.compare_mask = masked ? given->compare_mask : UINT64_MAX,
		.operand_mask = masked                       ? given->operand_mask
				: given->kind == HAUL_OP_CAS ? UINT64_MAX
							     : 0,
	};
	if (!load_ticket(op, given, HAUL_ATOMIC | HAUL_ATOMIC_NIC))
		return;
	op_check_range(op, &op->single);
	if (given->offset % sizeof(uint64_t))
		op_reject(op, -EINVAL, "an atomic's offset must be a multiple of 8");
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

static void load_lendable(struct op *op, struct segment *segment, const struct haul_loan *loan)
{
	const int error = share_check_rights(loan->rights, loan->buf);

	load_buffer(op, segment, loan->buf, loan->len);
	segment->rights = loan->rights;
	segment->grant = NULL;
	if (error)
		op_reject_with_last_error(op, error);
	else if (!loan->len || loan->rights & HAUL_ATOMIC_NIC || loan->reserved)
		op_reject(
			op, -EINVAL,
			"a grant needs a length, and cannot have HAUL_ATOMIC_NIC or reserved bits");
}

static void load_grant(struct op *op, const struct haul_op *given)
{
	load_lendable(op, &op->single,
		      &(struct haul_loan){ given->buf, given->len, given->rights, 0 });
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

static bool segment_is_device_memory(const struct segment *segment)
{
	return segment->region && segment->region->kind == REGION_DMABUF;
}

static void load_call(struct op *op, const struct haul_op *given)
{
	load_buffer(op, &op->call.reply, given->reply_buf, given->reply_len);
	if (segment_is_device_memory(&op->call.reply))
		op_reject(op, -EOPNOTSUPP,
			  "a reply cannot go to a dmabuf; lend the buffer instead");
	if (!given->count)
		return;
	if (!given->loans || given->count > HAUL_LOANS_MAX) {
		op_reject(op, -EINVAL, "loans is NULL, or count is above HAUL_LOANS_MAX");
		return;
	}
	if (!op_reserve_copy(op, given->count * sizeof(struct segment)))
		return;
	op->segments = op->copy;
	op->count = given->count;
	for (uint32_t i = 0; i < op->count; i++)
		load_lendable(op, &op->segments[i], &given->loans[i]);
}

static void load_reply(struct op *op, const struct haul_op *given)
{
	struct message *request = given->request ? message_of(given->request) : NULL;

	op->message = NULL;
	if (!request || request->kind != HAUL_GOT_CALL ||
	    request->worker->shared != op->worker->shared || !message_claim(request)) {
		op_reject(op, -EINVAL,
			  "request must be a call of this engine's that is still held");
		return;
	}
	op->message = request;
	op->caller.wire_id = request->wire_id;
	op->caller.worker = request->remote_worker;
	op->peer_id = request->public.peer;
	op->outgoing.answers = request->call;
}

static void load_message(struct op *op, const struct haul_op *given)
{
	struct outgoing *outgoing = &op->outgoing;

	load_buffer(op, &op->single, given->buf, given->len);
	op->single.rights = HAUL_READ;
	if (given->flags & HAUL_FREE)
		op_check_freeable(op, &op->single, 1);
	if (given->kind == HAUL_OP_REPLY) {
		outgoing_init(outgoing, FRAME_REPLY, CLASS_NONE, 0);
		load_reply(op, given);
	} else if (given->method >= HAUL_TOPIC_FIRST || given->credit_class >= HAUL_CLASSES) {
		op_reject(op, -EINVAL,
			  "method must be below HAUL_TOPIC_FIRST, and credit_class below "
			  "HAUL_CLASSES");
	} else {
		outgoing_init(outgoing, given->kind == HAUL_OP_CALL ? FRAME_CALL : FRAME_SEND,
			      given->credit_class, given->method);
	}
	if (given->kind == HAUL_OP_CALL)
		load_call(op, given);
	outgoing->rendezvous = !frame_fits(given->len, op->count) ||
			       (given->len && segment_is_device_memory(&op->single));
	outgoing->payload = given->buf;
	outgoing->length = outgoing->rendezvous ? 0 : (uint32_t)given->len;
}

static void load_other(struct op *op, const struct haul_op *given)
{
	op->count = 0;
	op->single.region = NULL;
	op->single.buf = NULL;
	op->single.grant = NULL;
	switch (given->kind) {
	case HAUL_OP_SEND:
	case HAUL_OP_CALL:
	case HAUL_OP_REPLY:
		load_message(op, given);
		break;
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
		break;
	default:
		op->kind = 0;
		op_reject(op, -EINVAL, "the op's kind is not one that this library knows");
	}
}

static COLD void op_check_flags(struct op *op, uint32_t flags)
{
	const uint32_t allowed = COMMON_FLAGS | op_kind(op)->flags;

	op->flags &= (uint16_t)allowed;
	if (flags & ~allowed)
		op_reject(op, -EINVAL, "the op has a flag that is unknown, or not for its kind");
}

void op_load(struct op *op, const struct haul_op *given, uint64_t now, uint64_t deadline)
{
	op->handoff.kind = HANDOFF_OP;
	op_reset(op);
	op->kind = (uint16_t)given->kind;
	op->flags = (uint16_t)given->flags;
	op->peer_id = given->peer;
	op->user = given->user;
	op->submitted = now;
	op->timer.when = deadline;
	op->in_use = true;
	if (unlikely(given->timeout_ms))
		op->timer.when = given->timeout_ms == HAUL_FOREVER
					 ? NEVER
					 : now + given->timeout_ms * MILLISECOND;
	if (likely(given->kind == HAUL_OP_WRITE || given->kind == HAUL_OP_READ))
		load_transfer(op, given, given->kind == HAUL_OP_WRITE ? HAUL_WRITE : HAUL_READ);
	else
		load_other(op, given);
	if (unlikely(given->flags & ~(uint32_t)COMMON_FLAGS))
		op_check_flags(op, given->flags);
	if (unlikely(given->reserved32 | given->reserved[0] | given->reserved[1]))
		op_reject(op, -EINVAL,
			  "the op has fields that this library does not know; zero them");
}
