/* Polls a worker's CQs, and turns completions into progress of ledgers. On that worker. */
#include "transport/verbs/verbs.h"

#define POLL_BATCH 32

static struct verbs_lane *find_lane(const struct station *station, uint32_t handle)
{
	struct verbs_lane *lane = station->lanes[handle_slot(handle)];

	return lane && lane->handle == handle ? lane : NULL;
}

static void lane_failed(struct verbs_lane *lane, int error, bool path, const char *why)
{
	lane->depth = 0;
	if (lane->attached && !lane->stopped)
		lane->lane.user->failed(&lane->lane, error, path, why);
}

static COLD void lane_erred(struct verbs_lane *lane, enum ibv_wc_status status)
{
	const bool path = status == IBV_WC_RETRY_EXC_ERR;
	char why[HAUL_TEXT_MAX];

	text_format(why, sizeof(why), "a lane's queue pair failed: %s", ibv_wc_status_str(status));
	lane_failed(lane, path ? -EHOSTUNREACH : -ECONNRESET, path, why);
}

/* Frees a slice's part of the ring. False if it has a result there that may not be copied out. */
static bool release_ring(struct verbs_lane *lane, const struct slice *slice)
{
	const uint32_t end = slice->scratch & ~(RING_ALIGN - 1);

	if (slice->scratch & RING_RESULT) {
		const uint32_t length = slice->kind == SLICE_READ ? slice->length : WORD_SIZE;
		const uint32_t start = end - (uint32_t)round_up(length, RING_ALIGN);

		if (lane->stopped)
			return false;
		memcpy(slice->buf, lane->ring.bytes + start % RING_SIZE, length);
	}
	lane->ring_head = end;
	return true;
}

static void advance(struct verbs_lane *lane, uint32_t end)
{
	struct ledger *ledger = &lane->lane.ledger;
	uint32_t done = ledger->done;

	for (; done != end && lane->ring_head != lane->ring_tail; done++) {
		const struct slice *slice = ledger_at(ledger, done);

		if ((slice->scratch & RING_HELD) && !release_ring(lane, slice)) {
			lane->stuck = true;
			end = done;
			break;
		}
	}
	if (ledger->done == end)
		return;
	ledger->done = end;
	lane->lane.user->completed(&lane->lane);
}

static void blame(const struct verbs_lane *lane, struct slice *slice, enum ibv_wc_status status)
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
	    (!lane->vague_errors || (slice->scratch & ENDS_GROUP)))
		slice->flags |= SLICE_UNTOUCHED;
}

/*
 * Completions come in order, so whatever was before the first error succeeded. That is not enough
 * for a slice whose READ behind it is yet to come.
 */
static COLD void slice_erred(struct verbs_lane *lane, uint32_t number, enum ibv_wc_status status)
{
	struct ledger *ledger = &lane->lane.ledger;

	lane->depth = 0;
	if (!lane->stuck) {
		uint32_t end = ledger->done;

		while (end != number && !needs_read_behind(lane, ledger_at(ledger, end)))
			end++;
		advance(lane, end);
	}
	lane->stuck = true;
	blame(lane, ledger_at(ledger, number), status);
	lane_erred(lane, status);
}

static void slice_completed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	const uint32_t number = (uint32_t)wc->wr_id;

	if (unlikely(number - lane->reaped >= lane->lane.ledger.tail - lane->reaped))
		return;
	lane->station->room += number + 1 - lane->reaped;
	lane->reaped = number + 1;
	count(&lane->lane.counters->completions, 1);
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		slice_erred(lane, number, wc->status);
	else if (likely(!lane->stuck))
		advance(lane, number + 1);
}

/* Only the QP's number says whose fault a bad frame is. */
static COLD void refuse_frame(const struct station *station, const struct ibv_wc *wc)
{
	for (uint32_t slot = 0; slot < STATION_LANES; slot++) {
		struct verbs_lane *lane = station->lanes[slot];

		if (!lane || lane->local.qp_num != wc->qp_num)
			continue;
		if (wc->status != IBV_WC_SUCCESS)
			lane_erred(lane, wc->status);
		else
			lane_failed(lane, -EPROTO, false, "the peer sent a frame for another lane");
		return;
	}
}

static void deliver(const struct station *station, const struct ibv_wc *wc, const uint8_t *frame)
{
	struct verbs_lane *lane = NULL;

	if (wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV &&
	    (wc->wc_flags & IBV_WC_WITH_IMM))
		lane = find_lane(station, be32toh(wc->imm_data));
	if (likely(lane && lane->local.qp_num == wc->qp_num && lane->attached))
		lane->lane.user->received(&lane->lane, frame, wc->byte_len);
	else
		refuse_frame(station, wc);
}

static void shared_receive_completed(struct station *station, const struct ibv_wc *wc)
{
	const uint32_t index = (uint32_t)wc->wr_id;

	deliver(station, wc, station_frame(station, NULL, index));
	/* This fails only on a dead SRQ, whose event removes the adapter. */
	(void)station_post_receive(station, NULL, index);
}

static void own_receive_completed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	const uint32_t index = (uint32_t)wc->wr_id;

	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		lane_erred(lane, wc->status);
		return;
	}
	deliver(lane->station, wc, station_frame(lane->station, lane, index));
	const int error = lane->stopped ? 0 : station_post_receive(lane->station, lane, index);

	if (unlikely(error))
		lane_failed(lane, error, false, "the device refused a lane's receive");
}

static void handle_completion(struct station *station, const struct ibv_wc *wc)
{
	const enum purpose purpose = (enum purpose)(wc->wr_id >> PURPOSE_SHIFT);
	const uint32_t handle = (uint32_t)(wc->wr_id >> HANDLE_SHIFT) & HANDLE_MASK;
	struct verbs_lane *lane = find_lane(station, handle);

	if (purpose == FOR_SLICE && lane) {
		slice_completed(lane, wc);
	} else if (purpose == FOR_RECEIVE && !handle) {
		shared_receive_completed(station, wc);
	} else if (purpose == FOR_RECEIVE && lane) {
		own_receive_completed(lane, wc);
	} else if (purpose == FOR_BIND) {
		binder_completed(station, wc);
	} else if (purpose == FOR_PROBE && lane) {
		lane->probing = false;
		station->room++;
		verbs_lane_probed(lane, wc->status);
	}
}

/* A send's completion needs two fields, and reading no more is what makes this faster. */
static void read_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	wc->wr_id = cq->wr_id;
	wc->status = cq->status;
	if (wc->wr_id >> PURPOSE_SHIFT != FOR_RECEIVE)
		return;
	wc->qp_num = ibv_wc_read_qp_num(cq);
	if (wc->status != IBV_WC_SUCCESS)
		return;
	wc->opcode = ibv_wc_read_opcode(cq);
	wc->byte_len = ibv_wc_read_byte_len(cq);
	wc->wc_flags = ibv_wc_read_wc_flags(cq);
	wc->imm_data = wc->wc_flags & IBV_WC_WITH_IMM ? ibv_wc_read_imm_data(cq) : 0;
}

/* No ibv_next_poll(): after one that finds nothing, Soft-RoCE's ibv_end_poll() wrecks the CQ. */
static int reap_extended(struct ibv_cq_ex *cq, struct ibv_wc *wcs, int max)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int count = 0;

	while (count < max && ibv_start_poll(cq, &attr) == 0) {
		read_extended(cq, &wcs[count++]);
		ibv_end_poll(cq);
	}
	return count;
}

/* A CQ that fails counts as empty: its event removes the adapter. */
static int reap(const struct station *station, struct ibv_wc *wcs, int max)
{
	const int count = station->cq_ex ? reap_extended(station->cq_ex, wcs, max)
					 : ibv_poll_cq(station->cq, max, wcs);

	return MAX(count, 0);
}

static void found_empty(struct station *station)
{
	station->emptied++;
	station->room += station->room_due;
	station->receive_room += station->receive_room_due;
	station->room_due = 0;
	station->receive_room_due = 0;
	station->binder.stale = false;
}

static unsigned feed_starved(struct station *station)
{
	struct list batch;
	unsigned count = 0;

	list_take(&batch, &station->starved);
	for (; !list_empty(&batch); count++) {
		struct verbs_lane *lane = list_first(&batch, struct verbs_lane, starved);

		list_remove(&lane->starved);
		lane->lane.user->writable(&lane->lane);
	}
	return count;
}

static bool is_binding(const struct binder *binder)
{
	return !list_empty(&binder->posted) || !list_empty(&binder->waiting);
}

static unsigned station_poll(struct station *station)
{
	struct ibv_wc wcs[POLL_BATCH];
	const bool had_due = station->room_due != 0;
	int count = 0;

	if (unlikely(station->peeked))
		wcs[count++] = station->peek;
	station->peeked = false;
	count += reap(station, wcs + count, POLL_BATCH - count);
	station->reaped += (uint32_t)count;
	if (count < POLL_BATCH)
		found_empty(station);
	for (int i = 0; i < count; i++)
		handle_completion(station, &wcs[i]);
	if (unlikely(is_binding(&station->binder)))
		binder_poll(station, count < POLL_BATCH);
	if (unlikely(!list_empty(&station->starved)) && (count || had_due))
		return (unsigned)count + feed_starved(station);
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
	list_for_each (station, &worker->stations, struct station, node)
		count += station_poll(station);
	if (unlikely(!list_empty(&worker->closing)))
		count += windows_finish(worker);
	return count;
}

/* Binds take microseconds, and their deadline needs a worker that is awake. */
static bool station_arm(struct station *station)
{
	if (station->peeked || station->room_due || is_binding(&station->binder))
		return false;
	if (!station->armed)
		station->armed = ibv_req_notify_cq(station->cq, 0) == 0;
	station->peeked = reap(station, &station->peek, 1) > 0;
	return !station->peeked;
}

bool verbs_arm(struct transport *transport, unsigned index)
{
	struct verbs_worker *worker = &verbs_of(transport)->workers[index];

	list_for_each (station, &worker->stations, struct station, node)
		if (!station_arm(station))
			return false;
	return list_empty(&worker->closing) && !mailbox_has_mail(&worker->mailbox);
}
