/*
 * Builds a lane's chain of WRs and posts it with one doorbell. On the lane's worker.
 *
 * Every WR has a ledger entry and a claim on the CQ, because an error completes unsignaled WRs too.
 * Where a slice needs a READ behind it, the next signaled WR is that READ, so a successful
 * completion always means that everything up to it is done.
 */
#include "transport/verbs/post.h"

/* A chain ends here: its doorbell is cheap beside the bytes, and the lane's window keeps moving. */
#define SIGNAL_BYTES (64 * KIB)
#define BOUNCE_WEIGHT (SIGNAL_BYTES / (BOUNCE_SIZE / 2)) /* so that the ring keeps moving too */
#define FRAME_KEY UINT64_MAX      /* for chain_switch_key(), and unlike any rkey */
#define CHAIN_SGES (4 * SGES_MAX) /* beyond one for each WR */

int chain_init(struct verbs_lane *lane)
{
	const struct limits *limits = &lane->worker_device->adapter->limits;
	const uint32_t length = MIN(limits->chain_length, limits->send_depth);

	/* The WR that fills a chain may have all its pieces, and a READ behind it. */
	lane->chain = calloc(length + 1, sizeof(*lane->chain));
	lane->sges = calloc(length + CHAIN_SGES + SGES_MAX + 1, sizeof(*lane->sges));
	if (!lane->chain || !lane->sges)
		return -ENOMEM;
	for (uint32_t i = 0; i < length; i++)
		lane->chain[i].next = &lane->chain[i + 1];
	lane->next_wr = lane->chain;
	lane->chain_full = lane->chain + length;
	lane->next_sge = lane->sges;
	lane->sges_full = lane->sges + length + CHAIN_SGES;
	lane->until_signal = limits->signal_interval;
	return 0;
}

/* Starts the WR for a new ledger entry. */
static inline struct ibv_send_wr *chain_add_wr(struct verbs_lane *lane, const struct slice *slice,
					       enum ibv_wr_opcode opcode, uint32_t scratch)
{
	struct ledger *ledger = &lane->lane.ledger;
	struct ibv_send_wr *wr = lane->next_wr++;

	ASSERT(wr <= lane->chain_full);
	ASSERT(ledger_count(ledger) < lane->worker_device->adapter->limits.send_depth);
	wr->wr_id = wr_id_make(WR_SLICE, lane->tag, ledger->tail);
	wr->opcode = opcode;
	wr->send_flags = 0;
	wr->sg_list = lane->next_sge;
	ledger_push(ledger, slice)->scratch = scratch;
	return wr;
}

static inline void chain_set_sge(struct verbs_lane *lane, struct ibv_send_wr *wr, const void *buf,
				 uint32_t length, uint32_t lkey)
{
	*lane->next_sge++ = (struct ibv_sge){ (uintptr_t)buf, length, lkey };
	wr->num_sge = 1;
}

static inline uint32_t chain_rkey(const struct verbs_lane *lane, const struct ticket *ticket)
{
	return ticket->keys[lane->lane.spec.remote.slot];
}

static void chain_set_dummy_read(const struct verbs_lane *lane, struct ibv_send_wr *wr,
				 struct ibv_sge *sge)
{
	const struct buffer *sink = &lane->worker_device->adapter->dummy_sink;

	*sge = (struct ibv_sge){ (uintptr_t)sink->bytes +
					 (size_t)lane->worker_device->worker * CACHE_LINE,
				 DUMMY_READ_SIZE, sink->mr->lkey };
	wr->sg_list = sge;
	wr->num_sge = 1;
	wr->wr.rdma.remote_addr = lane->remote.dummy_address;
	wr->wr.rdma.rkey = lane->remote.dummy_rkey;
}

static inline void chain_owe_read(struct verbs_lane *lane)
{
	ASSERT(lane->owes_read || lane->worker_device->room > 0);
	lane->worker_device->room -= !lane->owes_read;
	lane->owes_read = true;
}

static void chain_signal_tail(struct verbs_lane *lane)
{
	static const struct slice own = { .kind = SLICE_OWN };
	struct ledger *ledger = &lane->lane.ledger;

	ledger_at(ledger, ledger->tail - 1)->scratch |= ENDS_GROUP;
	if (lane->owes_read)
		chain_set_dummy_read(lane, chain_add_wr(lane, &own, IBV_WR_RDMA_READ, 0),
				     lane->next_sge++);
	lane->owes_read = false;
	lane->next_wr[-1].send_flags |= IBV_SEND_SIGNALED;
	lane->until_signal = lane->worker_device->adapter->limits.signal_interval;
	lane->unsignaled_bytes = 0;
}

static inline void chain_build_extended(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags; /* with IBV_SEND_INLINE, for QUIRK_INLINE_NEEDS_FLAG */
	if (likely(wr->opcode == IBV_WR_RDMA_WRITE))
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, wr->imm_data);
	else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					wr->wr.atomic.compare_add);
	else
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				      wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, (void *)(uintptr_t)sge->addr, sge->length);
	else
		ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
}

/*
 * The chain is built as struct ibv_send_wr even for ibv_wr_*(), which needs a WR's flags first,
 * because only now is it known which WR is last and so signaled. A chain goes through ibv_wr_*()
 * only if each WR has one SGE, to avoid QUIRK_SGE_LIST_WRONG_LENGTH.
 */
static int chain_post(const struct verbs_lane *lane, struct ibv_send_wr *first,
		      struct ibv_send_wr *last)
{
	struct ibv_qp_ex *qp = lane->qp_ex;

	if (qp && last->sg_list + last->num_sge - first->sg_list == last + 1 - first) {
		ibv_wr_start(qp);
		for (const struct ibv_send_wr *wr = first; wr <= last; wr++)
			chain_build_extended(qp, wr);
		return ibv_wr_complete(qp);
	}
	struct ibv_send_wr *next = last->next;
	struct ibv_send_wr *bad;

	last->next = NULL;
	const int error = ibv_post_send(lane->qp, first, &bad);

	last->next = next;
	return error;
}

/*
 * The lane keeps within the QP's limits, so the device has no reason to refuse a chain. If it does,
 * any of the WRs may have been queued (QUIRK_NO_BAD_WR). The lane then fails, and all of them are
 * in doubt.
 */
static void chain_ring_doorbell(struct verbs_lane *lane)
{
	ASSERT(lane->attached && !lane->stopped);
	if (!(lane->next_wr[-1].send_flags & IBV_SEND_SIGNALED))
		chain_signal_tail(lane);
	const int error = chain_post(lane, lane->chain, lane->next_wr - 1);

	count(&lane->lane.counters->wrs, (uint64_t)(lane->next_wr - lane->chain));
	count(&lane->lane.counters->doorbells, 1);
	lane->next_wr = lane->chain;
	lane->next_sge = lane->sges;
	if (unlikely(error)) {
		lane->post_error = error > 0 ? -error : -EIO;
		lane->depth = 0;
	}
}

void verbs_flush(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	if (lane->next_wr != lane->chain)
		chain_ring_doorbell(lane);
	if (unlikely(lane->post_error) && !lane->stopped)
		generic->user->failed(generic, lane->post_error, false,
				      "the device refused a lane's post");
}

/*
 * With QUIRK_BLAMES_OLDEST, ends the chain whenever the rkey changes. WRs that share a completion
 * then share a key, so an access error is blamed only on a slice whose ticket really is stale.
 */
static inline void chain_switch_key(struct verbs_lane *lane, uint64_t key)
{
	if (likely(!lane->blames_oldest) || key == lane->key)
		return;
	lane->key = key;
	if (lane->next_wr != lane->chain)
		chain_ring_doorbell(lane);
}

static COLD bool chain_has_room_slow(struct verbs_lane *lane, bool and_read)
{
	const uint32_t needed =
		ledger_count(&lane->lane.ledger) + 1 + (and_read || lane->owes_read);

	if (needed > lane->depth)
		return false;
	if (needed <= lane->worker_device->room)
		return true;
	list_enlist(&lane->worker_device->starved, &lane->starved);
	return false;
}

/*
 * For one WR, and for the READ behind it if it will need one. A lane holds less of the CQ than it
 * leaves, so that a few stalled ones cannot take it all.
 */
static inline bool chain_has_room(struct verbs_lane *lane, bool and_read)
{
	const uint32_t at_most = ledger_count(&lane->lane.ledger) + 2;

	return likely(at_most <= lane->depth && at_most <= lane->worker_device->room) ||
	       chain_has_room_slow(lane, and_read);
}

static inline int chain_added(struct verbs_lane *lane, uint32_t wrs, uint64_t length)
{
	ASSERT(wrs <= lane->worker_device->room && wrs <= lane->until_signal);
	lane->worker_device->room -= wrs;
	lane->until_signal -= wrs;
	lane->unsignaled_bytes += length;
	if (unlikely(lane->unsignaled_bytes >= SIGNAL_BYTES || lane->next_wr >= lane->chain_full ||
		     lane->next_sge >= lane->sges_full))
		chain_ring_doorbell(lane);
	else if (unlikely(lane->until_signal == 0))
		chain_signal_tail(lane);
	return 0;
}

/* Bytes that do not wrap, or NULL. They are free again once the ledger has passed bounce_tail. */
static uint8_t *bounce_take(struct verbs_lane *lane, uint32_t length)
{
	const uint32_t size = (uint32_t)round_up(length, BOUNCE_ALIGN);
	const uint32_t to_end = BOUNCE_SIZE - lane->bounce_tail % BOUNCE_SIZE;
	const uint32_t start = lane->bounce_tail + (size > to_end ? to_end : 0);

	ASSERT(length <= FRAME_MAX);
	if (start + size - lane->bounce_head > BOUNCE_SIZE)
		return NULL;
	lane->bounce_tail = start + size;
	lane->unsignaled_bytes += size * BOUNCE_WEIGHT;
	return lane->bounce.bytes + start % BOUNCE_SIZE;
}

static int verbs_post_atomic(struct verbs_lane *lane, const struct work *work)
{
	const bool swap = work->slice.kind == SLICE_CAS;

	if (!lane->lane.device->atomics)
		return fail(-EOPNOTSUPP, "%s has no atomics", lane->lane.device->name);
	const uint8_t *result = bounce_take(lane, ATOMIC_SIZE);

	if (!result)
		return -EAGAIN;
	struct ibv_send_wr *wr = chain_add_wr(
		lane, &work->slice, swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD,
		lane->bounce_tail | BOUNCE_HELD | BOUNCE_RESULT);

	chain_set_sge(lane, wr, result, ATOMIC_SIZE, lane->bounce.mr->lkey);
	wr->wr.atomic.remote_addr = work->ticket->address + work->offset;
	wr->wr.atomic.rkey = chain_rkey(lane, work->ticket);
	wr->wr.atomic.compare_add = swap ? work->compare : work->operand;
	wr->wr.atomic.swap = work->operand;
	return chain_added(lane, 1, ATOMIC_SIZE);
}

static inline struct ibv_send_wr *chain_add_transfer(struct verbs_lane *lane,
						     const struct work *work,
						     enum ibv_wr_opcode opcode, uint32_t scratch)
{
	struct ibv_send_wr *wr = chain_add_wr(lane, &work->slice, opcode, scratch);

	wr->wr.rdma.remote_addr = work->ticket->address + work->offset;
	wr->wr.rdma.rkey = chain_rkey(lane, work->ticket);
	return wr;
}

static int verbs_post_transfer(struct verbs_lane *lane, const struct work *work)
{
	const struct slice *slice = &work->slice;
	const bool write = slice->kind == SLICE_WRITE;
	const enum ibv_wr_opcode opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	const bool goes_inline = write && work->count == 1 && slice->length <= lane->inline_size &&
				 !(slice->flags & SLICE_DEVICE_MEMORY);

	ASSERT(work->count <= lane->lane.max_sges[slice->kind]);
	if ((slice->flags & SLICE_UNREGISTERED) && !goes_inline) {
		uint8_t *bounce = bounce_take(lane, slice->length);

		if (!bounce)
			return -EAGAIN;
		const uint32_t scratch =
			lane->bounce_tail | BOUNCE_HELD | (write ? 0 : BOUNCE_RESULT);

		if (write)
			memcpy(bounce, slice->buf, slice->length);
		chain_set_sge(lane, chain_add_transfer(lane, work, opcode, scratch), bounce,
			      slice->length, lane->bounce.mr->lkey);
	} else {
		struct ibv_send_wr *wr = chain_add_transfer(lane, work, opcode, 0);

		for (const struct sge *sge = work->sges; sge < work->sges + work->count; sge++)
			chain_set_sge(lane, wr, sge->buf, sge->length, sge->lkey);
		wr->num_sge = (int)work->count;
		wr->send_flags = goes_inline ? IBV_SEND_INLINE : 0;
	}
	if (needs_trailing_read(lane, slice))
		chain_owe_read(lane);
	return chain_added(lane, 1, slice->length);
}

int verbs_post(struct lane *generic, const struct work *work)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	chain_switch_key(lane, chain_rkey(lane, work->ticket));
	if (!chain_has_room(lane, needs_trailing_read(lane, &work->slice)))
		return -EAGAIN;
	return work->slice.kind > SLICE_WRITE ? verbs_post_atomic(lane, work)
					      : verbs_post_transfer(lane, work);
}

/* How many WRs may be added before chain_has_room() or chain_added() could have anything to say. */
static uint32_t chain_sure_room(const struct verbs_lane *lane)
{
	const uint32_t held = ledger_count(&lane->lane.ledger) + 1;
	const uint32_t in_queue = lane->depth - MIN(lane->depth, held);
	const uint32_t in_cq =
		(lane->worker_device->room - MIN(lane->worker_device->room, held)) / 2;
	const uint32_t in_chain =
		(uint32_t)MIN(lane->chain_full - lane->next_wr, lane->sges_full - lane->next_sge);

	return MIN(MIN(in_queue, in_cq), MIN(in_chain, lane->until_signal));
}

/* Adds the WRs of such a stretch, with the lane's state in registers. Returns where it ended. */
static const struct burst_slice *chain_add_burst(struct verbs_lane *lane, const struct burst *burst,
						 const struct burst_slice *first,
						 const struct burst_slice *end)
{
	const enum slice_kind kind = burst->kind;
	const enum ibv_wr_opcode opcode =
		kind == SLICE_WRITE ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	const uint32_t inline_size = kind == SLICE_WRITE ? lane->inline_size : 0;
	const uint32_t lkey = burst->lkey;
	const uint32_t rkey = chain_rkey(lane, burst->ticket);
	const uint64_t address = burst->ticket->address;
	const uint64_t id = wr_id_make(WR_SLICE, lane->tag, 0);
	struct ledger ledger = lane->lane.ledger;
	struct ibv_send_wr *wr = lane->next_wr;
	struct ibv_sge *sge = lane->next_sge;
	uint64_t bytes = lane->unsignaled_bytes;
	const struct burst_slice *next = first;

	do {
		const struct slice slice = burst_to_slice(kind, next);

		wr->wr_id = id | ledger.tail;
		wr->sg_list = sge;
		wr->num_sge = 1;
		wr->opcode = opcode;
		wr->send_flags = slice.length <= inline_size ? IBV_SEND_INLINE : 0;
		wr->wr.rdma.remote_addr = address + next->offset;
		wr->wr.rdma.rkey = rkey;
		wr++;
		*sge++ = (struct ibv_sge){ (uintptr_t)slice.buf, slice.length, lkey };
		ledger_push(&ledger, &slice);
		bytes += slice.length;
	} while (++next < end && bytes < SIGNAL_BYTES);
	lane->lane.ledger.tail = ledger.tail;
	lane->next_wr = wr;
	lane->next_sge = sge;
	if (kind == SLICE_READ && lane->false_read_success)
		chain_owe_read(lane);
	chain_added(lane, (uint32_t)(next - first), bytes - lane->unsignaled_bytes);
	return next;
}

unsigned verbs_post_burst(struct lane *generic, struct burst *burst)
{
	struct verbs_lane *lane = verbs_lane_of(generic);
	const struct burst_slice *const end = burst->slices + burst->count;
	const struct burst_slice *next = burst->slices;

	chain_switch_key(lane, chain_rkey(lane, burst->ticket));
	for (uint32_t stretch; next < end && (stretch = chain_sure_room(lane));)
		next = chain_add_burst(lane, burst, next,
				       next + MIN(stretch, (uint32_t)(end - next)));
	return (unsigned)(next - burst->slices);
}

/* Even an inline frame waits in the ring, since the device copies it only at the doorbell. */
int verbs_send(struct lane *generic, const void *header, uint32_t header_length,
	       const void *payload, uint32_t payload_length)
{
	static const struct slice own = { .kind = SLICE_OWN };
	struct verbs_lane *lane = verbs_lane_of(generic);
	const uint32_t length = header_length + payload_length;

	chain_switch_key(lane, FRAME_KEY);
	uint8_t *frame = chain_has_room(lane, false) ? bounce_take(lane, length) : NULL;

	if (!frame)
		return -EAGAIN;
	memcpy(frame, header, header_length);
	if (payload_length)
		memcpy(frame + header_length, payload, payload_length);
	struct ibv_send_wr *wr =
		chain_add_wr(lane, &own, IBV_WR_SEND_WITH_IMM, lane->bounce_tail | BOUNCE_HELD);

	chain_set_sge(lane, wr, frame, length, lane->bounce.mr->lkey);
	wr->imm_data = htobe32(lane->remote.tag);
	if (length <= lane->inline_size)
		wr->send_flags = IBV_SEND_INLINE;
	return chain_added(lane, 1, length);
}

/* Before the lane is attached, so outside its ledger. */
int verbs_post_probe(struct verbs_lane *lane)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = {
		.wr_id = wr_id_make(WR_PROBE, lane->tag, 0),
		.opcode = IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
	};

	ASSERT(!lane->probing);
	if (lane->worker_device->room == 0)
		return ENOBUFS;
	lane->worker_device->room--;
	lane->probing = true;
	chain_set_dummy_read(lane, &wr, &sge);
	return chain_post(lane, &wr, &wr);
}
