/* Both ends of each service. On the worker. */
#include "worker/message/service.h"

#include "memory/share.h"
#include "worker/message/checksum.h"
#include "worker/message/cpu_atomic.h"
#include "worker/message/outbox.h"
#include "worker/rma/keys.h"

/* ---- The caller ---- */

void service_call(struct op *op, enum service service)
{
	struct outgoing *outgoing = &op->outgoing;

	outgoing_init(outgoing, FRAME_SERVICE, CLASS_SERVICE, service);
	if (service == SERVICE_LOOKUP) {
		outgoing->payload = op->copy;
		outgoing->length = (uint32_t)strlen(op->copy);
	} else if (service != SERVICE_DRAINING) {
		struct wire wire = wire_encoder(op->rma.request, sizeof(op->rma.request));

		wire_u64(&wire, &op->rma.ticket.share);
		if (service == SERVICE_REKEY && op->rma.ticket.part_bits)
			wire_u32(&wire, &(uint32_t){ keys_part(op) });
		ASSERT(!wire.bad);
		outgoing->payload = op->rma.request;
		outgoing->length = (uint32_t)(wire.at - op->rma.request);
	}
	outbox_post(op);
}

void service_answered(struct op *op, const uint8_t *answer, uint32_t length)
{
	const enum service service = frame_method(&op->outgoing.header);
	struct ticket ticket;

	if (service == SERVICE_REVOKED || service == SERVICE_DRAINING) {
		op_end(op);
	} else if (service == SERVICE_CHECK) {
		checksum_confirmed(op);
	} else if (service == SERVICE_ATOMIC && length >= op->single.length) {
		cpu_atomic_answered(op, answer);
	} else if (service == SERVICE_ATOMIC || length < sizeof(ticket) ||
		   !ticket_decode(&ticket, answer)) {
		op_fail(op, -EPROTO, "the peer's answer is malformed");
	} else if (service == SERVICE_REKEY) {
		keys_renewed(op, &ticket);
	} else {
		memcpy(op->out.ticket, answer, sizeof(*op->out.ticket));
		op_end(op);
	}
}

/* ---- The server. Each returns the length of the answer that it has written, or an error. ---- */

static int service_lookup(const struct channel *channel, const struct haul_message *request,
			  uint8_t *answer)
{
	char name[HAUL_NAME_MAX] = "";
	struct ticket ticket;

	if (request->len >= sizeof(name) || memchr(request->data, '\0', request->len))
		return -EINVAL;
	memcpy(name, request->data, request->len);
	const int error =
		exposure_find(channel->worker->shared->memory, name, channel->key_id, &ticket);

	if (error)
		return error;
	ticket_encode(answer, &ticket);
	return sizeof(ticket);
}

/* A grant's keys are given only part by part. */
static int service_rekey(const struct channel *channel, struct wire *wire, uint8_t *answer)
{
	struct haul_share *share;
	struct ticket ticket;
	uint64_t id;
	uint32_t part = 0;

	wire_u64(wire, &id);
	if (wire->at != wire->end)
		wire_u32(wire, &part);
	int error = wire->bad ? -EINVAL
			      : share_enter_as(channel->worker->shared->memory, channel->key_id, id,
					       part ? channel->wire_id : 0, 0, 0, 0, &share);

	if (error)
		return error;
	share_ticket(share, &ticket);
	error = part ? share_ticket_part(share, part, &ticket) : 0;
	share_leave(share);
	ticket_encode(answer, &ticket);
	return error ? error : (int)sizeof(ticket);
}

static int service_dispatch(struct message *request, uint8_t *answer)
{
	struct channel *channel = request->origin.channel;
	struct wire wire = wire_decoder(request->public.data, request->public.len);
	uint64_t id;

	switch (request->public.method) {
	case SERVICE_LOOKUP:
		return service_lookup(channel, &request->public, answer);
	case SERVICE_ATOMIC:
		return cpu_atomic_serve(channel, &wire, answer);
	case SERVICE_REKEY:
		return service_rekey(channel, &wire, answer);
	case SERVICE_REVOKED:
		wire_u64(&wire, &id);
		return wire.bad ? -EINVAL : remote_engine_revoked(channel->remote, id);
	case SERVICE_DRAINING:
		return channel_stop_messages(channel);
	default:
		return -ENOSYS;
	}
}

void service_serve(struct message *request)
{
	if (request->public.method == SERVICE_CHECK) {
		checksum_serve(request);
		return;
	}
	const int result = service_dispatch(request, request->op->answer);

	message_answer(request, MIN(result, 0), (uint32_t)MAX(result, 0));
	message_release(request);
}
