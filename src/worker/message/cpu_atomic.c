/* Sends SERVICE_ATOMIC, and serves it. On the worker. */
#include "worker/message/cpu_atomic.h"

#include "memory/fragile.h"
#include "memory/share.h"
#include "worker/message/outbox.h"
#include "worker/rma/atomic.h"

#define WORD sizeof(uint64_t)

struct atomic_request {
	uint64_t share, offset;
	bool swap; /* compare-and-swap; otherwise fetch-and-add */
	size_t words;
	struct atomic_args args[HAUL_WIDE_WORDS];
};

static void wire_atomic_args(struct wire *wire, struct atomic_args *args)
{
	wire_u64(wire, &args->compare);
	wire_u64(wire, &args->operand);
	wire_u64(wire, &args->compare_mask);
	wire_u64(wire, &args->operand_mask);
}

static void wire_atomic(struct wire *wire, struct atomic_request *request)
{
	wire_u64(wire, &request->share);
	wire_u64(wire, &request->offset);
	wire_atomic_args(wire, &request->args[0]);
	wire_bool(wire, &request->swap);
	if (wire->decoding)
		request->words =
			MIN(1 + (size_t)(wire->end - wire->at) / sizeof(struct atomic_args),
			    HAUL_WIDE_WORDS);
	for (size_t i = 1; i < request->words; i++)
		wire_atomic_args(wire, &request->args[i]);
}

/* ---- The caller ---- */

static void cpu_atomic_send(struct op *op)
{
	const struct haul_wide *wide = op->flags & HAUL_WIDE ? op->rma.wide : NULL;
	struct wire wire = wide ? wire_encoder(op->copy, WIDE_REQUEST_MAX)
				: wire_encoder(op->rma.request, sizeof(op->rma.request));
	const uint8_t *const start = wire.at;
	struct atomic_request request = { op->rma.ticket.share,
					  op->single.offset,
					  op->kind == HAUL_OP_CAS,
					  op->single.length / WORD,
					  { op->rma.atomic } };

	for (size_t i = 0; wide && i < request.words; i++)
		request.args[i] = atomic_args_of(
			op, (struct atomic_args){ wide->compare[i], wide->operand[i],
						  wide->compare_mask[i], wide->operand_mask[i] });
	wire_atomic(&wire, &request);
	ASSERT(!wire.bad);
	outgoing_init(&op->outgoing, FRAME_SERVICE, CLASS_SERVICE, SERVICE_ATOMIC);
	op->outgoing.payload = start;
	op->outgoing.length = (uint32_t)(wire.at - start);
	outbox_post(op);
}

void cpu_atomic_start(struct op *op)
{
	if (op->rma.ticket.instance != op->channel->instance)
		op_fail(op, -ESTALE, refusal_reason(-ESTALE));
	else if (op->flags & HAUL_WIDE && !(op->channel->features & FEATURE_WIDE_ATOMICS))
		op_fail(op, -EOPNOTSUPP,
			"the peer's version of haul has no wide atomics; upgrade it");
	else
		cpu_atomic_send(op);
}

void cpu_atomic_answered(struct op *op, const uint8_t *answer)
{
	op->value = get64(answer);
	for (size_t i = 0; op->flags & HAUL_WIDE && i < op->single.length / WORD; i++)
		op->rma.wide->old[i] = get64(answer + i * WORD);
	op_end(op);
}

/* ---- The owner ---- */

/*
 * Locks go by address, since shares may overlap. A share need be aligned only to a word, so an op
 * may need two.
 */
static void cpu_atomic_for_each_lock(struct engine_shared *shared, const _Atomic uint64_t *words,
				     size_t count, int (*apply)(pthread_mutex_t *lock))
{
	const size_t first = (uintptr_t)words / (HAUL_WIDE_WORDS * WORD) % ATOMIC_LOCKS;
	const size_t last = (uintptr_t)&words[count - 1] / (HAUL_WIDE_WORDS * WORD) % ATOMIC_LOCKS;

	apply(&shared->atomic_locks[MIN(first, last)]);
	if (first != last)
		apply(&shared->atomic_locks[MAX(first, last)]);
}

static void cpu_atomic_perform(const struct atomic_request *request, _Atomic uint64_t *words,
			       uint64_t old[HAUL_WIDE_WORDS])
{
	const unsigned kind = request->swap ? HAUL_OP_CAS : HAUL_OP_FAA;
	uint64_t values[HAUL_WIDE_WORDS];

	for (size_t i = 0; i < request->words; i++)
		values[i] = old[i] = atomic_load(&words[i]);
	if (request->words == 1) {
		while (!atomic_compare_exchange_weak(words, old,
						     atomic_apply(kind, request->args, *old)))
			;
		return;
	}
	atomic_apply_wide(kind, request->args, values, request->words);
	for (size_t i = 0; i < request->words; i++)
		if (values[i] != old[i])
			atomic_store(&words[i], values[i]);
}

int cpu_atomic_serve(const struct channel *channel, struct wire *wire, uint8_t *answer)
{
	struct engine_shared *shared = channel->worker->shared;
	struct atomic_request request;
	struct haul_share *share;
	uint64_t old[HAUL_WIDE_WORDS] = { 0 };

	wire_atomic(wire, &request);
	const size_t length = request.words * WORD;

	if (wire->bad || request.offset % length)
		return -EINVAL;
	const int error =
		share_enter_as(shared->memory, channel->key_id, request.share, channel->wire_id,
			       HAUL_ATOMIC, request.offset, length, &share);

	if (error)
		return error;
	_Atomic uint64_t *words = (void *)(load_relaxed(&share->base) + request.offset);

	if (unlikely(share_is_fragile(share)) &&
	    !(fragile_prepare_word((void *)words) &&
	      (request.words == 1 || fragile_prepare_word((void *)&words[request.words - 1])))) {
		share_leave(share);
		return -EFAULT;
	}
	cpu_atomic_for_each_lock(shared, words, request.words, pthread_mutex_lock);
	cpu_atomic_perform(&request, words, old);
	cpu_atomic_for_each_lock(shared, words, request.words, pthread_mutex_unlock);
	share_leave(share);
	for (size_t i = 0; i < request.words; i++)
		put64(answer + i * WORD, old[i]);
	return (int)length;
}
