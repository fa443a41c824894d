/* Both ends of the calls that engines answer for themselves. On the worker. */
#include "worker/message/service.h"

#include "memory/share.h"
#include "worker/rma/transfer.h"

struct atomic_request {
	uint64_t share, offset;
	struct atomic_args args;
	bool swap; /* or else add */
};

static void wire_atomic(struct wire *wire, struct atomic_request *request)
{
	wire_u64(wire, &request->share);
	wire_u64(wire, &request->offset);
	wire_u64(wire, &request->args.compare);
	wire_u64(wire, &request->args.operand);
	wire_u64(wire, &request->args.compare_mask);
	wire_u64(wire, &request->args.operand_mask);
	wire_bool(wire, &request->swap);
}

uint64_t atomic_apply(unsigned kind, const struct atomic_args *args, uint64_t old)
{
	const uint64_t mask = args->operand_mask;

	if (kind == HAUL_OP_FAA) /* the top bit of each field is added without its carry */
		return ((old & ~mask) + (args->operand & ~mask)) ^ ((old ^ args->operand) & mask);
	if ((old ^ args->compare) & args->compare_mask)
		return old;
	return (old & ~mask) | (args->operand & mask);
}

/* ---- The caller ---- */

void service_call(struct op *op, enum service service)
{
	struct wire wire = wire_encoder(op->scratch, sizeof(op->scratch));
	struct outgoing *outgoing = &op->outgoing;

	if (service == SERVICE_ATOMIC && op->ticket.instance != op->progress.channel->instance) {
		op_fail(op, -ESTALE, refusal_reason(-ESTALE));
		return;
	}
	if (service == SERVICE_ATOMIC)
		wire_atomic(&wire, &(struct atomic_request){ op->ticket.share, op->single.offset,
							     op->atomic, op->kind == HAUL_OP_CAS });
	else if (service != SERVICE_LOOKUP)
		wire_u64(&wire, &op->ticket.share);
	outgoing_init(outgoing, FRAME_SERVICE, CLASS_SERVICE, service);
	outgoing->payload = service == SERVICE_LOOKUP ? op->spare : op->scratch;
	outgoing->length = (uint32_t)(service == SERVICE_LOOKUP ? strlen(op->spare)
								: (size_t)(wire.at - op->scratch));
	outbox_post(op);
}

void service_answered(struct op *op, const uint8_t *answer, uint32_t length)
{
	const enum service service = op->outgoing.method;
	struct ticket ticket;

	if (service == SERVICE_REVOKED) {
		op_wind_up(op);
	} else if (service == SERVICE_ATOMIC && length >= sizeof(uint64_t)) {
		op->progress.value = get64(answer);
		op_wind_up(op);
	} else if (service == SERVICE_ATOMIC || length < sizeof(ticket) ||
		   !ticket_decode(&ticket, answer)) {
		op_fail(op, -EPROTO, "the peer's answer is malformed");
	} else if (service == SERVICE_REKEY) {
		transfer_rekeyed(op, &ticket);
	} else {
		memcpy(op->ticket_out, answer, sizeof(*op->ticket_out));
		op_wind_up(op);
	}
}

/* ---- The server. Each returns the length of the answer that it has written, or an error. ---- */

static int serve_lookup(struct memory *memory, const struct haul_message *request, uint8_t *answer)
{
	char name[HAUL_NAME_MAX] = "";
	struct ticket ticket;

	if (request->len >= sizeof(name) || memchr(request->data, '\0', request->len))
		return -EINVAL;
	memcpy(name, request->data, request->len);
	const int error = exposure_find(memory, name, &ticket);

	if (error)
		return error;
	ticket_encode(answer, &ticket);
	return sizeof(ticket);
}

static int serve_rekey(struct memory *memory, uint64_t id, uint8_t *answer)
{
	struct haul_share *share;
	struct ticket ticket;
	const int error = share_enter(memory, id, 0, 0, 0, 0, &share);

	if (error)
		return error;
	share_ticket(share, &ticket);
	share_leave(share);
	ticket_encode(answer, &ticket);
	return sizeof(ticket);
}

static int serve_atomic(struct memory *memory, uint64_t session, struct wire *wire, uint8_t *answer)
{
	struct atomic_request request;
	struct haul_share *share;

	wire_atomic(wire, &request);
	if (wire->bad || request.offset % sizeof(uint64_t))
		return -EINVAL;
	const int error = share_enter(memory, request.share, session, HAUL_ATOMIC, request.offset,
				      sizeof(uint64_t), &share);

	if (error)
		return error;
	_Atomic uint64_t *word = (void *)(load_relaxed(&share->base) + request.offset);
	const unsigned kind = request.swap ? HAUL_OP_CAS : HAUL_OP_FAA;
	uint64_t old = atomic_load(word);

	while (!atomic_compare_exchange_weak(word, &old, atomic_apply(kind, &request.args, old)))
		;
	share_leave(share);
	put64(answer, old);
	return sizeof(old);
}

static int serve(struct message *request, uint8_t *answer)
{
	struct memory *memory = request->worker->shared->memory;
	struct wire wire = wire_decoder(request->public.data, request->public.len);
	uint64_t id;

	switch (request->public.method) {
	case SERVICE_LOOKUP:
		return serve_lookup(memory, &request->public, answer);
	case SERVICE_ATOMIC:
		return serve_atomic(memory, request->wire_id, &wire, answer);
	case SERVICE_REKEY:
		wire_u64(&wire, &id);
		return wire.bad ? -EINVAL : serve_rekey(memory, id, answer);
	case SERVICE_REVOKED:
		wire_u64(&wire, &id);
		return wire.bad ? -EINVAL : remote_engine_revoked(request->channel->remote, id);
	default:
		return -ENOSYS;
	}
}

void service_serve(struct message *request)
{
	const int result = serve(request, request->op.scratch);

	message_answer(request, MIN(result, 0), (uint32_t)MAX(result, 0));
}
