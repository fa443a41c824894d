/*
 * The table that ties each kind of op to its code. A new kind needs a row here, and a case in
 * queue/load.c that checks and copies its fields.
 */
#include "worker/kinds.h"

#include "worker/grant/grant.h"
#include "worker/grant/lend.h"
#include "worker/message/checksum.h"
#include "worker/message/cpu_atomic.h"
#include "worker/message/delivery.h"
#include "worker/message/drain.h"
#include "worker/message/outbox.h"
#include "worker/message/rendezvous.h"
#include "worker/message/service.h"
#include "worker/message/sum.h"
#include "worker/path/fence.h"
#include "worker/path/pacer.h"
#include "worker/rma/keys.h"
#include "worker/rma/transfer.h"

static void lookup_op_start(struct op *op)
{
	service_call(op, SERVICE_LOOKUP);
}

static void atomic_op_start(struct op *op)
{
	if (op->rma.ticket.rights & HAUL_ATOMIC_NIC)
		transfer_start(op);
	else
		cpu_atomic_start(op);
}

static inline void message_op_send(struct op *op)
{
	if (likely(!op->count && !outgoing_is_long(&op->outgoing))) {
		outbox_post(op);
		return;
	}
	if (op_kind(op)->ordered)
		scheduler_reserve_frame(op);
	lend_start(op, outgoing_is_long(&op->outgoing) && !op->outgoing.fetched ? HAUL_READ : 0);
}

/* The op starts again once it has paid, and once it has its checksum. */
static NOINLINE void message_op_prepare(struct op *op)
{
	if (op->flags & OP_PACED && !pacer_allows(op, 0))
		return;
	if (op->flags & HAUL_CHECKSUM && !op->summing)
		sum_start(op);
	else
		message_op_send(op);
}

static void message_op_start(struct op *op)
{
	if (unlikely(op->flags & (OP_PACED | HAUL_CHECKSUM)))
		message_op_prepare(op);
	else
		message_op_send(op);
}

static void grant_op_start(struct op *op)
{
	lend_start(op, op->out.rights);
}

static void tell_revoked_start(struct op *op)
{
	service_call(op, SERVICE_REVOKED);
}

static void tell_draining_start(struct op *op)
{
	service_call(op, SERVICE_DRAINING);
}

const struct op_kind op_kinds[OP_KINDS] = {
	[HAUL_OP_LOOKUP] = { .start = lookup_op_start, .route = ROUTE_HOME, .restartable = true },
	[HAUL_OP_READ] = { .start = transfer_start,
			   .release = keys_release,
			   .route = ROUTE_HOME,
			   .flags = HAUL_FREE | HAUL_CHECKSUM,
			   .has_ticket = true },
	[HAUL_OP_WRITE] = { .start = transfer_start,
			    .release = keys_release,
			    .route = ROUTE_HOME,
			    .flags = HAUL_FREE | HAUL_CHECKSUM | HAUL_NOTICE,
			    .has_ticket = true },
	[HAUL_OP_CAS] = { .start = atomic_op_start,
			  .release = keys_release,
			  .route = ROUTE_HOME,
			  .flags = HAUL_MASKED | HAUL_WIDE,
			  .has_ticket = true },
	[HAUL_OP_FAA] = { .start = atomic_op_start,
			  .release = keys_release,
			  .route = ROUTE_HOME,
			  .flags = HAUL_MASKED | HAUL_WIDE,
			  .has_ticket = true },
	[HAUL_OP_SEND] = { .start = message_op_start,
			   .release = lend_release,
			   .route = ROUTE_HOME,
			   .flags = HAUL_FREE | HAUL_CHECKSUM,
			   .ordered = true },
	[HAUL_OP_CALL] = { .start = message_op_start,
			   .release = lend_release,
			   .route = ROUTE_HOME,
			   .flags = HAUL_FREE | HAUL_CHECKSUM,
			   .ordered = true },
	[HAUL_OP_REPLY] = { .start = message_op_start,
			    .release = lend_release,
			    .finish = message_replied,
			    .route = ROUTE_CALLER,
			    .flags = HAUL_FREE | HAUL_CHECKSUM },
	[HAUL_OP_GRANT] = { .start = grant_op_start, .release = lend_release, .route = ROUTE_HOME },
	[HAUL_OP_REVOKE] = { .start = revoke_op_start, .route = ROUTE_NONE },
	[HAUL_OP_FENCE] = { .start = fence_op_start, .route = ROUTE_HOME, .restartable = true },
	[HAUL_OP_EVICT] = { .start = evict_op_start, .route = ROUTE_SESSION },
	[HAUL_OP_DRAIN] = { .start = drain_op_start, .route = ROUTE_NONE },
	[OP_KIND_REVOKE_ALL] = { .start = revoke_all_start, .route = ROUTE_NONE },

	/* op_spawn() gives these their channel, so they have no route. */
	[OP_KIND_TELL_REVOKED] = { .start = tell_revoked_start, .finish = grant_told },
	[OP_KIND_TELL_DRAINING] = { .start = tell_draining_start, .finish = drain_told },
	[OP_KIND_ANSWER] = { .start = outbox_post, .finish = message_answered },
	[OP_KIND_CHECK] = { .start = sum_start, .finish = checksum_served },
	[OP_KIND_FETCH_MESSAGE] = { .start = rendezvous_start,
				    .release = keys_release,
				    .finish = delivery_fetched,
				    .has_ticket = true },
	[OP_KIND_FETCH_REPLY] = { .start = rendezvous_start,
				  .release = keys_release,
				  .finish = rendezvous_reply_fetched,
				  .has_ticket = true },
};
