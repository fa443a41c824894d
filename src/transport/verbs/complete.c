/* Polls a worker's CQs, and turns completions into progress of ledgers. On that worker. */
#include "transport/verbs/complete.h"

#include "transport/verbs/lane.h"

#define POLL_BATCH 32

static struct verbs_lane *cq_find_lane(const struct worker_device *worker_device, uint32_t tag)
{
	struct verbs_lane *lane = worker_device->lanes[tag_slot(tag)];

	return lane && lane->tag == tag ? lane : NULL;
}

static void cq_fail_lane(struct verbs_lane *lane, int error, bool path, const char *why)
{
	lane->depth = 0;
	if (lane->attached && !lane->stopped)
		lane->lane.user->failed(&lane->lane, error, path, why);
}

static COLD void cq_qp_error(struct verbs_lane *lane, enum ibv_wc_status status)
{
	const bool path = status == IBV_WC_RETRY_EXC_ERR;
	char why[HAUL_TEXT_MAX];

	text_format(why, sizeof(why), "a lane's queue pair failed: %s", ibv_wc_status_str(status));
	cq_fail_lane(lane, path ? -EHOSTUNREACH : -ECONNRESET, path, why);
}

/* Frees a slice's part of the ring. False if it has a result there that may not be copied out. */
static bool bounce_release(struct verbs_lane *lane, const struct slice *slice)
{
	const uint32_t end = slice->scratch & ~(BOUNCE_ALIGN - 1);

	if (slice->scratch & BOUNCE_RESULT) {
		const uint32_t length = slice->kind == SLICE_READ ? slice->length : ATOMIC_SIZE;
		const uint32_t start = end - (uint32_t)round_up(length, BOUNCE_ALIGN);

		if (lane->stopped)
			return false;
		memcpy(slice->buf, lane->bounce.bytes + start % BOUNCE_SIZE, length);
	}
	lane->bounce_head = end;
	return true;
}

static void cq_advance_ledger(struct verbs_lane *lane, uint32_t end)
{
	struct ledger *ledger = &lane->lane.ledger;
	uint32_t done = ledger->done;

	for (; done != end && lane->bounce_head != lane->bounce_tail; done++) {
		const struct slice *slice = ledger_at(ledger, done);

		if ((slice->scratch & BOUNCE_HELD) && !bounce_release(lane, slice)) {
			lane->stuck = true;
			end = done;
			break;
		}
	}
	if (ledger->done == end)
		return;
	ledger->done = end;
	ASSERT(ledger_is_valid(ledger));
	lane->lane.user->completed(&lane->lane);
}

static void cq_blame_slice(const struct verbs_lane *lane, struct slice *slice,
			   enum ibv_wc_status status)
{
	if (slice->kind == SLICE_OWN)
		return;
	if (status == IBV_WC_LOC_PROT_ERR)
		slice->error = -EFAULT;
	if (status != IBV_WC_REM_ACCESS_ERR)
		return;
	slice->error = -ESTALE;
	/* A revoke can come between two packets, or between two slices that share the error. */
	if (slice->length <= mtu_bytes(lane->attr.path_mtu) &&
	    (!lane->blames_oldest || (slice->scratch & ENDS_GROUP)))
		slice->flags |= SLICE_UNTOUCHED;
}

/*
 * Completions come in order, so whatever was before the first error succeeded. That is not enough
 * for a slice whose READ behind it is yet to come.
 */
static COLD void cq_slice_failed(struct verbs_lane *lane, uint32_t number,
				 enum ibv_wc_status status)
{
	struct ledger *ledger = &lane->lane.ledger;

	lane->depth = 0;
	if (!lane->stuck) {
		uint32_t end = ledger->done;

		while (end != number && !needs_trailing_read(lane, ledger_at(ledger, end)))
			end++;
		cq_advance_ledger(lane, end);
	}
	lane->stuck = true;
	cq_blame_slice(lane, ledger_at(ledger, number), status);
	cq_qp_error(lane, status);
}

static void cq_slice_completed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	const uint32_t number = (uint32_t)wc->wr_id;

	if (unlikely(number - lane->polled >= lane->lane.ledger.tail - lane->polled))
		return;
	lane->worker_device->room += number + 1 - lane->polled;
	lane->polled = number + 1;
	count(&lane->lane.counters->completions, 1);
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		cq_slice_failed(lane, number, wc->status);
	else if (likely(!lane->stuck))
		cq_advance_ledger(lane, number + 1);
}

/* Only the QP's number says whose fault a bad frame is. */
static COLD void cq_refuse_frame(const struct worker_device *worker_device, const struct ibv_wc *wc)
{
	for (uint32_t slot = 0; slot < TAG_SLOTS; slot++) {
		struct verbs_lane *lane = worker_device->lanes[slot];

		if (!lane || lane->local.qp_num != wc->qp_num)
			continue;
		if (wc->status != IBV_WC_SUCCESS)
			cq_qp_error(lane, wc->status);
		else
			cq_fail_lane(lane, -EPROTO, false,
				     "the peer sent a frame for another lane");
		return;
	}
}

static void cq_deliver_frame(const struct worker_device *worker_device, const struct ibv_wc *wc,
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

static void cq_shared_receive_completed(struct worker_device *worker_device,
					const struct ibv_wc *wc)
{
	const uint32_t index = (uint32_t)wc->wr_id;

	cq_deliver_frame(worker_device, wc, worker_device_frame(worker_device, NULL, index));
	/* This fails only on a dead SRQ, whose event removes the adapter. */
	(void)worker_device_post_receive(worker_device, NULL, index);
}

static void cq_own_receive_completed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	const uint32_t index = (uint32_t)wc->wr_id;

	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		cq_qp_error(lane, wc->status);
		return;
	}
	cq_deliver_frame(lane->worker_device, wc,
			 worker_device_frame(lane->worker_device, lane, index));
	const int error =
		lane->stopped ? 0 : worker_device_post_receive(lane->worker_device, lane, index);

	if (unlikely(error))
		cq_fail_lane(lane, error, false, "the device refused a lane's receive");
}

static void cq_dispatch(struct worker_device *worker_device, const struct ibv_wc *wc)
{
	const enum wr_kind kind = (enum wr_kind)(wc->wr_id >> WR_KIND_SHIFT);
	const uint32_t tag = (uint32_t)(wc->wr_id >> TAG_SHIFT) & TAG_MASK;
	struct verbs_lane *lane = cq_find_lane(worker_device, tag);

	if (kind == WR_SLICE && lane) {
		cq_slice_completed(lane, wc);
	} else if (kind == WR_RECEIVE && !tag) {
		cq_shared_receive_completed(worker_device, wc);
	} else if (kind == WR_RECEIVE && lane) {
		cq_own_receive_completed(lane, wc);
	} else if (kind == WR_BIND) {
		binder_completed(worker_device, wc);
	} else if (kind == WR_PROBE && lane) {
		lane->probing = false;
		worker_device->room++;
		verbs_lane_probed(lane, wc->status);
	}
}

/* A send's completion needs two fields, and reading no more is what makes this faster. */
static void cq_read_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	wc->wr_id = cq->wr_id;
	wc->status = cq->status;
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
static int cq_poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wcs, int max)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int count = 0;

	while (count < max && ibv_start_poll(cq, &attr) == 0) {
		cq_read_extended(cq, &wcs[count++]);
		ibv_end_poll(cq);
	}
	return count;
}

/* A CQ that fails counts as empty: its event removes the adapter. */
static int cq_poll(const struct worker_device *worker_device, struct ibv_wc *wcs, int max)
{
	const int count = worker_device->cq_ex ? cq_poll_extended(worker_device->cq_ex, wcs, max)
					       : ibv_poll_cq(worker_device->cq, max, wcs);

	return MAX(count, 0);
}

static void cq_found_empty(struct worker_device *worker_device)
{
	worker_device->emptied++;
	worker_device->room += worker_device->room_due;
	worker_device->receive_room += worker_device->receive_room_due;
	worker_device->room_due = 0;
	worker_device->receive_room_due = 0;
	worker_device->binder.stale = false;
	ASSERT((uint64_t)worker_device->room + worker_device->receive_room +
		       worker_device->adapter->limits.bind_depth <=
	       worker_device->adapter->limits.cq_depth);
}

static unsigned cq_wake_starved(struct worker_device *worker_device)
{
	struct list batch;
	unsigned count = 0;

	list_take(&batch, &worker_device->starved);
	for (; !list_empty(&batch); count++) {
		struct verbs_lane *lane = list_first(&batch, struct verbs_lane, starved);

		list_remove(&lane->starved);
		lane->lane.user->writable(&lane->lane);
	}
	return count;
}

static unsigned worker_device_poll(struct worker_device *worker_device)
{
	struct ibv_wc wcs[POLL_BATCH];
	const bool had_due = worker_device->room_due != 0;
	int count = 0;

	if (unlikely(worker_device->peeked))
		wcs[count++] = worker_device->peek;
	worker_device->peeked = false;
	count += cq_poll(worker_device, wcs + count, POLL_BATCH - count);
	worker_device->polled += (uint32_t)count;
	if (count < POLL_BATCH)
		cq_found_empty(worker_device);
	for (int i = 0; i < count; i++)
		cq_dispatch(worker_device, &wcs[i]);
	if (unlikely(binder_is_busy(&worker_device->binder)))
		binder_poll(worker_device, count < POLL_BATCH);
	if (unlikely(!list_empty(&worker_device->starved)) && (count || had_due))
		return (unsigned)count + cq_wake_starved(worker_device);
	return (unsigned)count;
}

unsigned verbs_poll(struct transport *transport, unsigned index)
{
	struct verbs_worker *worker = &verbs_of(transport)->workers[index];
	unsigned count = 0;

	if (unlikely(mailbox_has_mail(&worker->mailbox))) {
		mailbox_deliver(&worker->mailbox);
		count++;
	}
	list_for_each (worker_device, &worker->worker_devices, struct worker_device, node)
		count += worker_device_poll(worker_device);
	if (unlikely(!list_empty(&worker->failed_windows)))
		count += windows_finish(worker);
	return count;
}

/* Binds take microseconds, and their deadline needs a worker that is awake. */
static bool worker_device_arm(struct worker_device *worker_device)
{
	if (worker_device->peeked || worker_device->room_due ||
	    binder_is_busy(&worker_device->binder))
		return false;
	if (!worker_device->armed)
		worker_device->armed = ibv_req_notify_cq(worker_device->cq, 0) == 0;
	worker_device->peeked = cq_poll(worker_device, &worker_device->peek, 1) > 0;
	return !worker_device->peeked;
}

bool verbs_arm(struct transport *transport, unsigned index)
{
	struct verbs_worker *worker = &verbs_of(transport)->workers[index];

	list_for_each (worker_device, &worker->worker_devices, struct worker_device, node)
		if (!worker_device_arm(worker_device))
			return false;
	return list_empty(&worker->failed_windows) && !mailbox_has_mail(&worker->mailbox);
}
