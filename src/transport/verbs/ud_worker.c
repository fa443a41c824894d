/*
 * Posts to a UD QP, and polls it. On its worker.
 *
 * The datagrams of all lanes share a chain, and the first lane to be flushed rings for all of them.
 * A completion only frees slots, so every so many WRs are signaled, wherever a chain ends.
 */
#include "transport/verbs/ud.h"
#include "transport/verbs/wr_id.h"

#define POLL_BATCH 32

static struct poller *ud_poller(const struct ud_qp *ud)
{
	return ud->adapter->verbs->host->workers[ud->worker];
}

static inline struct ud_slot *ud_slot(struct ud_qp *ud, uint64_t number)
{
	return &ud->slots[number & (ud->depth - 1)];
}

/* The device thread then fails its lanes. `why` is static. */
static COLD void ud_break(struct ud_qp *ud, const char *why)
{
	if (ud->broken)
		return;
	ud->broken = true;
	ud->why = why;
	mailbox_post(&ud->adapter->verbs->mailbox, &ud->broke, 0);
}

/* ---- Sending ---- */

static inline void ud_ring(struct ud_qp *ud)
{
	if (ud->rung == ud->posted)
		return;
	struct ibv_send_wr *last = &ud_slot(ud, ud->posted - 1)->wr;
	struct ibv_send_wr *next = last->next;
	struct ibv_send_wr *bad;

	last->next = NULL;
	if (unlikely(ibv_post_send(ud->qp, &ud_slot(ud, ud->rung)->wr, &bad)))
		ud_break(ud, "the device refused a post");
	last->next = next;
	ud->rung = ud->posted;
	count_on_lane(ud->last_poster, doorbells, 1);
}

static void ud_ring_mux(struct mux *mux)
{
	ud_ring(container_of(mux, struct ud_qp, mux));
}

void ud_flush(struct lane *generic)
{
	ud_ring(ud_lane_of(generic)->ud);
}

static bool ud_post(struct datagram_lane *datagrams, const struct datagram_header *header,
		    const uint8_t *bytes, uint32_t length)
{
	struct ud_lane *lane = container_of(datagrams, struct ud_lane, datagrams);
	struct ud_qp *ud = lane->ud;

	if (unlikely(ud->posted - ud->done == ud->depth || ud->broken))
		return false;
	struct ud_slot *slot = ud_slot(ud, ud->posted);
	struct ibv_send_wr *wr = &slot->wr;
	uint8_t *to = (uint8_t *)(uintptr_t)slot->sge.addr;

	lane->last_send = ++ud->posted;
	slot->sge.length = DATAGRAM_HEADER + length;
	wr->wr_id = wr_id_make(WR_BUNDLE, 0, (uint32_t)ud->posted);
	wr->send_flags = slot->sge.length <= ud->inline_size ? IBV_SEND_INLINE : 0;
	wr->wr.ud.ah = lane->ah;
	wr->wr.ud.remote_qpn = lane->remote.qp_num;
	wr->wr.ud.remote_qkey = lane->remote.qkey;
	if (ud->posted - ud->signaled >= ud->signal_interval) {
		ud->signaled = ud->posted;
		wr->send_flags |= IBV_SEND_SIGNALED;
	}
	ud->last_poster = &datagrams->lane;
	count_on_lane(&datagrams->lane, wrs, 1);
	memcpy(to, header, DATAGRAM_HEADER);
	memcpy(to + DATAGRAM_HEADER, bytes, length);
	if (unlikely(ud->posted - ud->rung == ud->chain_length))
		ud_ring(ud);
	return true;
}

static NOINLINE void ud_sent(struct ud_qp *ud, uint32_t number)
{
	const uint64_t done = ud->done + (number - (uint32_t)ud->done);

	ASSERT(done <= ud->rung);
	for (uint64_t at = ud->done; ud->orphans && at != done; at++) {
		struct ud_slot *slot = ud_slot(ud, at);

		if (!slot->orphan)
			continue;
		(void)ibv_destroy_ah(slot->orphan);
		slot->orphan = NULL;
		ud->orphans--;
	}
	ud->done = done;
	mux_resume(&ud->mux);
}

/* ---- Receiving. In a wr_id, the tag is the buffer's block. ---- */

/* Returns the buffer. */
static inline const uint8_t *ud_describe_receive(const struct ud_qp *ud, uint64_t id,
						 struct ibv_recv_wr *wr, struct ibv_sge *sge)
{
	const struct buffer *block = &ud->blocks[(id >> TAG_SHIFT) % UD_BLOCKS_MAX];
	const uint8_t *bytes = block->bytes + (size_t)(uint32_t)id * UD_RECEIVE_SIZE;

	*sge = (struct ibv_sge){ (uintptr_t)bytes, UD_GRH + UD_MTU_MAX, block->mr->lkey };
	*wr = (struct ibv_recv_wr){ .wr_id = id, .next = wr + 1, .sg_list = sge, .num_sge = 1 };
	return bytes;
}

static inline void ud_post_receives(struct ud_qp *ud, struct ibv_recv_wr *wrs, size_t count)
{
	struct ibv_recv_wr *bad;

	wrs[count - 1].next = NULL;
	if (likely(!ud->broken) && unlikely(ibv_post_recv(ud->qp, wrs, &bad)))
		ud_break(ud, "the device refused a receive");
}

static void ud_post_new_blocks(struct ud_qp *ud)
{
	struct ibv_recv_wr wr;
	struct ibv_sge sge;

	for (; ud->blocks_posted != load_acquire(&ud->block_count); ud->blocks_posted++) {
		for (uint32_t i = 0; i < ud->block_size; i++) {
			ud_describe_receive(ud, wr_id_make(WR_RECEIVE, ud->blocks_posted, i), &wr,
					    &sge);
			ud_post_receives(ud, &wr, 1);
		}
	}
	ud->mux.buffers = ud->blocks_posted * ud->block_size;
}

static NOINLINE void ud_complete(struct ud_qp *ud, const struct ibv_wc *wcs, int count)
{
	struct ibv_recv_wr wrs[POLL_BATCH];
	struct ibv_sge sges[POLL_BATCH];
	size_t received = 0;

	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		if (unlikely(wc->status != IBV_WC_SUCCESS)) {
			ud_break(ud, ibv_wc_status_str(wc->status));
		} else if (wc->wr_id >> WR_KIND_SHIFT == WR_RECEIVE) {
			const uint8_t *bytes =
				ud_describe_receive(ud, wc->wr_id, &wrs[received], &sges[received]);

			received++;
			mux_receive(&ud->mux, wc->src_qp, bytes + UD_GRH, wc->byte_len - UD_GRH);
		} else {
			ud_sent(ud, (uint32_t)wc->wr_id);
		}
	}
	if (received)
		ud_post_receives(ud, wrs, received);
}

unsigned ud_poll(struct verbs_worker *worker)
{
	struct ibv_wc wcs[POLL_BATCH];
	unsigned work = 0;

	for (struct list *at = worker->ud_qps.next; at != &worker->ud_qps; at = at->next) {
		struct ud_qp *ud = container_of(at, struct ud_qp, in_worker);
		const int count = unlikely(ud->peeked) ? 1 : ibv_poll_cq(ud->cq, POLL_BATCH, wcs);

		ud->mux.behind = count == POLL_BATCH || ud->peeked;
		if (count > 0) {
			ud_complete(ud, ud->peeked ? &ud->peek : wcs, count);
			ud->peeked = false;
			work += (unsigned)count;
		}
		if (!list_empty(&ud->mux.owing))
			mux_send_acks(&ud->mux, *ud->mux.now);
		ud_ring(ud);
	}
	return work;
}

/* ---- Sleeping ---- */

static void ud_cq_event(struct watch *watch, uint32_t events)
{
	struct ud_qp *ud = container_of(watch, struct ud_qp, watch);

	(void)events;
	verbs_take_cq_event(ud_poller(ud), watch, ud->channel, &ud->armed);
}

bool ud_arm(struct verbs_worker *worker)
{
	list_for_each (ud, &worker->ud_qps, struct ud_qp, in_worker) {
		mux_send_acks(&ud->mux, NEVER);
		ud_ring(ud);
		if (!ud->armed)
			ud->armed = ibv_req_notify_cq(ud->cq, 0) == 0;
		if (ud->peeked || (ud->peeked = ibv_poll_cq(ud->cq, 1, &ud->peek) > 0))
			return false;
	}
	return true;
}

/* ---- Lanes ---- */

int ud_attach(struct lane *generic)
{
	struct ud_lane *lane = ud_lane_of(generic);
	struct ud_qp *ud = lane->ud;
	struct verbs *verbs = ud->adapter->verbs;

	ud_post_new_blocks(ud);
	datagram_attach(&lane->datagrams);
	if (ud->attached++)
		return 0;
	ud->mux.post = ud_post;
	ud->mux.ring = ud_ring_mux;
	ud->mux.lane_timeout = verbs->config->lane_timeout;
	ud->watch = (struct watch){ ud->channel->fd, ud_cq_event };
	list_append(&verbs->workers[ud->worker].ud_qps, &ud->in_worker);
	const int error = verbs_watch(ud_poller(ud), &ud->watch);

	if (error)
		ud_break(ud, "its events cannot be watched");
	return error;
}

/* A device may read an address handle at any time until its WR is done. */
bool ud_detach(struct lane *generic)
{
	struct ud_lane *lane = ud_lane_of(generic);
	struct ud_qp *ud = lane->ud;

	ud_ring(ud);
	if (lane->last_send > ud->done) {
		ud_slot(ud, lane->last_send - 1)->orphan = lane->ah;
		lane->ah = NULL;
		ud->orphans++;
	}
	if (--ud->attached == 0) {
		list_remove(&ud->in_worker);
		poller_remove(ud_poller(ud), &ud->watch);
	}
	return true;
}
