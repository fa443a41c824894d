/* Polls a worker's CQs, and turns completions into progress of ledgers. On that worker. */
#include "transport/verbs/complete.h"

#include "transport/verbs/reserve.h"
#include "transport/verbs/ud.h"

#define POLL_BATCH 32

static struct verbs_lane *cq_find_lane(const struct worker_device *worker_device, uint32_t tag)
{
	struct verbs_lane *lane = worker_device->lanes[tag_slot(tag)];

	return lane && lane->tag == tag ? lane : NULL;
}

static COLD void cq_qp_error(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	const enum ibv_wc_status status = wc->status;
	const bool path = status == IBV_WC_RETRY_EXC_ERR;
	char why[HAUL_TEXT_MAX];

	lane->wr_failed |= status != IBV_WC_WR_FLUSH_ERR;
	verbs_lane_explain(lane, "queue pair", wc, why);
	verbs_lane_fail(lane, path ? -EHOSTUNREACH : -ECONNRESET, path, why);
}

/* Frees a slice's part of the ring. False if it has a result there that may not be copied out. */
static bool bounce_release(struct verbs_lane *lane, struct slice *slice, uint32_t number)
{
	const uint32_t end = slice->scratch & ~(BOUNCE_ALIGN - 1);

	if (slice->scratch & BOUNCE_RESULT) {
		const uint32_t start = end - bounce_size(slice->length);
		const void *result = lane->bounce.bytes + start % BOUNCE_SIZE;

		if (lane->stopped)
			return false;
		/* The target is past this atomic, so it needs no fence and the lane can go on. */
		if (slice_is_atomic(slice) &&
		    unlikely(*(const uint64_t *)result == atomic_sentinel(lane, number)))
			slice->error = -ECONNRESET;
		else
			memcpy(slice->buf, result, slice->length);
	}
	lane->bounce_head = end;
	return true;
}

/* Returns how far the ledger may advance, which is to `end` unless a result is lost. */
static NOINLINE uint32_t bounce_release_to(struct verbs_lane *lane, uint32_t end)
{
	const struct ledger *ledger = &lane->lane.ledger;

	for (uint32_t number = ledger->done; number != end; number++) {
		struct slice *slice = ledger_at(ledger, number);

		if ((slice->scratch & BOUNCE_HELD) && !bounce_release(lane, slice, number)) {
			lane->stuck = true;
			return number;
		}
	}
	return end;
}

static inline void cq_advance_ledger(struct verbs_lane *lane, uint32_t end)
{
	struct ledger *ledger = &lane->lane.ledger;

	if (lane->bounce_head != lane->bounce_tail)
		end = bounce_release_to(lane, end);
	if (ledger->done == end)
		return;
	ledger->done = end;
	ASSERT(ledger_is_valid(ledger));
	lane->lane.user->completed(&lane->lane);
}

/* The error of a slice that would fail on any lane, or 0 if the status says nothing against it. */
static int16_t slice_error_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_LOC_PROT_ERR:
		return -EFAULT;
	case IBV_WC_REM_ACCESS_ERR:
		return -ESTALE;
	case IBV_WC_REM_OP_ERR:
		return -EIO;
	default:
		return 0;
	}
}

static void cq_blame_slice(struct verbs_lane *lane, struct slice *slice, enum ibv_wc_status status)
{
	const int16_t error = slice_error_of(status);

	if (!error)
		return;
	slice->error = error;
	lane->lane.broken_by_op = true;
	/* A revoke can come between two packets, or between two slices that share the error. */
	if (error == -ESTALE && slice->length <= mtu_bytes(lane->attr.path_mtu) &&
	    !(slice->scratch & JOINS_NEXT) &&
	    (!lane->blames_oldest || (slice->scratch & ENDS_GROUP)))
		slice->flags |= SLICE_UNTOUCHED;
}

/*
 * A target that refuses a write or an atomic executes nothing after it, so even the slices that may
 * not be repeated can go again. A read can be refused halfway, when later slices have overtaken it.
 */
static void cq_clear_slices_behind(const struct verbs_lane *lane, uint32_t refused)
{
	const struct ledger *ledger = &lane->lane.ledger;

	if (lane->blames_oldest || ledger_at(ledger, refused)->kind == SLICE_READ)
		return;
	for (uint32_t number = refused + 1; number != ledger->posted; number++)
		ledger_at(ledger, number)->flags |= SLICE_UNTOUCHED;
}

/*
 * Completions come in order, so whatever was before the first error succeeded. That is not enough
 * for a slice whose READ behind it is yet to come.
 */
static COLD void cq_slices_failed(struct verbs_lane *lane, enum wr_kind kind, uint32_t number,
				  const struct ibv_wc *wc)
{
	const enum ibv_wc_status status = wc->status;
	struct ledger *ledger = &lane->lane.ledger;
	uint32_t failed = number + (kind == WR_TRAILER);

	lane->depth = 0;
	while (failed != ledger->done && ledger_at(ledger, failed - 1)->scratch & JOINS_NEXT)
		failed--;
	if (!lane->stuck) {
		uint32_t end = ledger->done;

		while (end != failed && !needs_trailing_read(lane, ledger_at(ledger, end)))
			end++;
		/* With QUIRK_FALSE_READ_SUCCESS, a read that fails the QP reports no error. */
		lane->wr_failed |=
			end != failed && ledger_at(ledger, failed - 1)->kind == SLICE_READ;
		cq_advance_ledger(lane, end);
	}
	lane->stuck = true;
	if (kind == WR_SLICE)
		cq_blame_slice(lane, ledger_at(ledger, failed), status);
	if (kind == WR_SLICE && status == IBV_WC_REM_ACCESS_ERR)
		cq_clear_slices_behind(lane, number);
	cq_qp_error(lane, wc);
}

static void cq_release_wrs(struct verbs_lane *lane, uint32_t wrs)
{
	ASSERT(wrs <= lane->held);
	lane->held -= wrs;
	lane->worker_device->room += (int32_t)wrs;
	count_on_lane(&lane->lane, completions, 1);
}

static void cq_slices_completed(struct verbs_lane *lane, enum wr_kind kind, const struct ibv_wc *wc)
{
	const uint32_t number = (uint32_t)wc->wr_id;
	const uint32_t slices = number + 1 - lane->polled;
	const uint32_t wrs = slices + (kind == WR_TRAILER);

	if (unlikely(slices > lane->lane.ledger.posted - lane->polled || !wrs || wrs > lane->held))
		return;
	cq_release_wrs(lane, wrs);
	lane->polled = number + 1;
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		cq_slices_failed(lane, kind, number, wc);
	else if (likely(!lane->stuck))
		cq_advance_ledger(lane, number + 1);
}

static void cq_bundles_completed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	struct bundles *bundles = &lane->bundles;
	const uint32_t number = (uint32_t)wc->wr_id;
	const struct bundle_place *place = &bundles->places[number % BUNDLES_MAX];

	if (unlikely(number - bundles->done >= bundles->posted - bundles->done))
		return;
	cq_release_wrs(lane, number + 1 - bundles->done);
	bundles->done = number + 1;
	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		lane->stuck = true;
		cq_qp_error(lane, wc);
	} else if (likely(!lane->stuck)) {
		lane->bounce_head = place->start + bounce_size(place->length);
		lane->lane.user->writable(&lane->lane);
	}
}

/* Only the QP's number says whose fault a bad frame is. */
static COLD void cq_refuse_frame(struct worker_device *worker_device, const struct ibv_wc *wc)
{
	struct index_entry *entry = index_find(&worker_device->lanes_by_qp, wc->qp_num);

	if (!entry)
		return;
	struct verbs_lane *lane = container_of(entry, struct verbs_lane, by_qp);

	if (wc->status != IBV_WC_SUCCESS)
		cq_qp_error(lane, wc);
	else
		verbs_lane_fail(lane, -EPROTO, false, "the peer sent a frame for another lane");
}

static inline void cq_deliver_frame(struct worker_device *worker_device, const struct ibv_wc *wc,
				    const uint8_t *frame)
{
	struct verbs_lane *lane = NULL;

	if (wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV &&
	    (wc->wc_flags & IBV_WC_WITH_IMM))
		lane = cq_find_lane(worker_device, be32toh(wc->imm_data));
	if (likely(lane && lane->local.qp_num == wc->qp_num && lane->attached))
		lane->lane.user->received(&lane->lane, frame, wc->byte_len);
	else
		cq_refuse_frame(worker_device, wc);
}

static NOINLINE void cq_shared_receive_completed(struct worker_device *worker_device,
						 const struct ibv_wc *wc)
{
	const uint32_t index = (uint32_t)wc->wr_id;

	cq_deliver_frame(worker_device, wc, worker_device_frame(worker_device, NULL, index));
	/* This fails only on a dead SRQ, whose event removes the adapter. */
	(void)worker_device_post_receive(worker_device, NULL, index);
}

static NOINLINE void cq_own_receive_completed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	const uint32_t index = (uint32_t)wc->wr_id;

	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		cq_qp_error(lane, wc);
		return;
	}
	cq_deliver_frame(lane->worker_device, wc,
			 worker_device_frame(lane->worker_device, lane, index));
	const int error =
		lane->stopped ? 0 : worker_device_post_receive(lane->worker_device, lane, index);

	if (unlikely(error))
		verbs_lane_fail(lane, error, false, "the device refused a lane's receive");
}

static NOINLINE void cq_dispatch(struct worker_device *worker_device, const struct ibv_wc *wc)
{
	const enum wr_kind kind = (enum wr_kind)(wc->wr_id >> WR_KIND_SHIFT);
	const uint32_t tag = (uint32_t)(wc->wr_id >> TAG_SHIFT) & TAG_MASK;
	struct verbs_lane *lane = tag ? cq_find_lane(worker_device, tag) : NULL;

	if ((kind == WR_SLICE || kind == WR_TRAILER) && lane) {
		cq_slices_completed(lane, kind, wc);
	} else if (kind == WR_BUNDLE && lane) {
		cq_bundles_completed(lane, wc);
	} else if (kind == WR_RECEIVE && !tag) {
		cq_shared_receive_completed(worker_device, wc);
	} else if (kind == WR_RECEIVE && lane) {
		cq_own_receive_completed(lane, wc);
	} else if (kind == WR_BIND) {
		binder_completed(worker_device, wc);
	} else if (kind == WR_PROBE && lane) {
		lane->probing = false;
		worker_device->room++;
		verbs_lane_probed(lane, wc);
	}
}

/* A send's completion needs two fields, and reading no more is what makes this faster. */
static inline void cq_read_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	wc->wr_id = cq->wr_id;
	wc->status = cq->status;
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		wc->vendor_err = ibv_wc_read_vendor_err(cq);
	if (wc->wr_id >> WR_KIND_SHIFT != WR_RECEIVE)
		return;
	wc->qp_num = ibv_wc_read_qp_num(cq);
	if (wc->status != IBV_WC_SUCCESS)
		return;
	wc->opcode = ibv_wc_read_opcode(cq);
	wc->byte_len = ibv_wc_read_byte_len(cq);
	wc->wc_flags = ibv_wc_read_wc_flags(cq);
	wc->imm_data = wc->wc_flags & IBV_WC_WITH_IMM ? ibv_wc_read_imm_data(cq) : 0;
}

/* Takes one entry for each ibv_start_poll(), to avoid QUIRK_NEXT_POLL_CORRUPTS. */
static inline bool cq_take_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	static struct ibv_poll_cq_attr attr; /* never written */

	if (ibv_start_poll(cq, &attr))
		return false;
	cq_read_extended(cq, wc);
	ibv_end_poll(cq);
	return true;
}

static NOINLINE unsigned cq_poll_plain(struct worker_device *worker_device)
{
	struct ibv_wc wcs[POLL_BATCH];
	const int count = ibv_poll_cq(worker_device->cq, POLL_BATCH, wcs);

	for (int i = 0; i < count; i++)
		cq_dispatch(worker_device, &wcs[i]);
	return (unsigned)MAX(count, 0);
}

/* Handles up to POLL_BATCH entries. A broken CQ is empty, and its event removes the adapter. */
static inline unsigned cq_poll(struct worker_device *worker_device)
{
	unsigned count = 0;
	struct ibv_wc wc;

	if (unlikely(!worker_device->cq_ex))
		return cq_poll_plain(worker_device);
	for (; count < POLL_BATCH && cq_take_extended(worker_device->cq_ex, &wc); count++)
		cq_dispatch(worker_device, &wc);
	return count;
}

/* The CQ has been found empty, so it holds nothing of the QPs that were destroyed before. */
static COLD void cq_forget_destroyed(struct worker_device *worker_device)
{
	worker_device->destroyed = 0;
	worker_device->room += (int32_t)worker_device->room_due;
	worker_device->receive_room += worker_device->receive_room_due;
	worker_device->room_due = 0;
	worker_device->receive_room_due = 0;
	worker_device->binder.stale = false;
	ASSERT((uint64_t)reserve_left(worker_device) + worker_device->receive_room +
		       worker_device->adapter->limits.bind_depth <=
	       worker_device->adapter->limits.cq_depth);
}

static ALWAYS_INLINE unsigned worker_device_poll(struct worker_device *worker_device)
{
	unsigned count = 0;

	if (unlikely(worker_device->peeked)) {
		worker_device->peeked = false;
		cq_dispatch(worker_device, &worker_device->peek);
		count++;
	}
	if (binder_is_busy(&worker_device->binder))
		binder_post(worker_device);
	const uint32_t destroyed = worker_device->destroyed;
	const unsigned polled = cq_poll(worker_device);

	count += polled;
	worker_device->polled += count;
	if (likely(polled < POLL_BATCH)) {
		worker_device->emptied++;
		if (unlikely(destroyed) && destroyed == worker_device->destroyed)
			cq_forget_destroyed(worker_device);
		if (unlikely(binder_is_busy(&worker_device->binder)))
			binder_check_deadline(&worker_device->binder);
	}
	if (unlikely(!list_empty(&worker_device->starved)))
		reserve_serve(worker_device);
	return count;
}

/* Not inlined, or gcc would work out the worker's address again for each of its fields. */
static NOINLINE unsigned verbs_worker_poll(struct verbs_worker *worker)
{
	unsigned count = 0;

	if (unlikely(mailbox_has_mail(&worker->mailbox))) {
		mailbox_deliver(&worker->mailbox);
		count++;
	}
	for (struct list *at = worker->worker_devices.next; at != &worker->worker_devices;
	     at = at->next)
		count += worker_device_poll(container_of(at, struct worker_device, node));
	if (!list_empty(&worker->ud_qps))
		count += ud_poll(worker);
	return count;
}

unsigned verbs_poll(struct transport *transport, unsigned index)
{
	return verbs_worker_poll(&verbs_of(transport)->workers[index]);
}

/* The deadlines of binds and of starved lanes are short, and need a worker that is awake. */
static bool worker_device_arm(struct worker_device *worker_device)
{
	if (worker_device->peeked || worker_device->room_due ||
	    !list_empty(&worker_device->starved) || binder_is_busy(&worker_device->binder))
		return false;
	if (!worker_device->armed)
		worker_device->armed = ibv_req_notify_cq(worker_device->cq, 0) == 0;
	worker_device->peeked =
		worker_device->cq_ex ? cq_take_extended(worker_device->cq_ex, &worker_device->peek)
				     : ibv_poll_cq(worker_device->cq, 1, &worker_device->peek) > 0;
	return !worker_device->peeked;
}

bool verbs_arm(struct transport *transport, unsigned index)
{
	struct verbs_worker *worker = &verbs_of(transport)->workers[index];

	list_for_each (worker_device, &worker->worker_devices, struct worker_device, node)
		if (!worker_device_arm(worker_device))
			return false;
	return ud_arm(worker) && !mailbox_has_mail(&worker->mailbox);
}
