/*
 * When work runs, and what follows if it fails: delays, retries, injected errors, and writes that
 * land late. The posting thread runs what is due; the model's thread comes back for the rest.
 */
#include "model.h"

enum {
	ACK_TIMER_UNIT_NS = 4096,
	RNR_TIMER_UNIT_NS = 10000,
	RNR_TIMER_LONGEST = 32, /* what code 0 stands for */
};

/* A write that lands late: one hidden from the CPU, or a stray whose QP has stopped. */
struct landing {
	TAILQ_ENTRY(landing) entry;
	uint64_t due, length;
	void *bytes;
	bool dmabuf;
	char *host; /* hidden writes only; the rest is for strays */
	const struct device *device, *remote;
	uint32_t from, to, rkey;
	uint64_t remote_addr;
};

static struct landings strays = TAILQ_HEAD_INITIALIZER(strays);
static uint64_t hidden_writes;

static const struct rail *rail_of(const struct qp *qp)
{
	return rail_between(qp->device, qp->remote);
}

bool wire_run_fast(struct qp *qp)
{
	const struct nic_link *link = &rail_of(qp)->link;

	if (qp->state != IBV_QPS_RTS || !TAILQ_EMPTY(&qp->hidden) || link->delay_us ||
	    link->bytes_per_s || link->drop || link->hold || link->visibility_us)
		return false;
	while (qp->done != qp->posted) {
		struct wqe *wqe = wqe_at(qp, qp->done);

		if (wqe->due || wqe->fault != NIC_FAULT_KINDS || wqe->opcode == IBV_WR_BIND_MW ||
		    execute(qp, wqe).status != IBV_WC_SUCCESS)
			return false;
		sq_complete(qp, IBV_WC_SUCCESS);
	}
	return true;
}

static void free_landing(struct landings *list, struct landing *landing)
{
	TAILQ_REMOVE(list, landing, entry);
	free(landing->bytes);
	free(landing);
}

void wire_hide(struct qp *qp, char *host, bool dmabuf, void *bytes, uint64_t length)
{
	const uint64_t due = now_ns() + rail_of(qp)->link.visibility_us * NS_PER_US;
	struct landing *landing = zalloc(sizeof(*landing));

	*landing = (struct landing){
		.due = due, .length = length, .bytes = bytes, .dmabuf = dmabuf, .host = host
	};
	TAILQ_INSERT_TAIL(&qp->hidden, landing, entry);
	hidden_writes++;
	wake_at(due);
}

static void reveal(struct qp *qp, struct landing *landing)
{
	memcpy(landing->host, landing->bytes, landing->length);
	free_landing(&qp->hidden, landing);
	hidden_writes--;
}

static void reveal_until(struct qp *qp, uint64_t time)
{
	struct landing *landing;

	while ((landing = TAILQ_FIRST(&qp->hidden)) && landing->due <= time)
		reveal(qp, landing);
	if (landing)
		wake_at(landing->due);
}

void wire_reveal(struct qp *qp)
{
	reveal_until(qp, NEVER);
}

/* A request pushes ahead of it only the writes that take the same PCIe path. */
static void reveal_path(struct qp *qp, bool dmabuf)
{
	for (struct landing *landing = TAILQ_FIRST(&qp->hidden), *next; landing; landing = next) {
		next = TAILQ_NEXT(landing, entry);
		if (landing->dmabuf == dmabuf)
			reveal(qp, landing);
	}
}

void wire_reveal_all(void)
{
	for (struct qp *qp = LIST_FIRST(&model.qps); qp && hidden_writes; qp = LIST_NEXT(qp, entry))
		wire_reveal(qp);
}

/* Before a QP is stopped from outside: the writes that it has sent carry on without it. */
void wire_abandon(struct qp *qp)
{
	for (uint64_t i = qp->done; i != qp->posted; i++) {
		struct wqe *wqe = wqe_at(qp, i);

		if (wqe->opcode == IBV_WR_RDMA_READ)
			continue;
		if (!wqe->sent)
			return;
		struct landing *stray = zalloc(sizeof(*stray));

		*stray = (struct landing){
			.due = wqe->due,
			.length = wqe->length,
			.bytes = wqe->sent,
			.device = qp->device,
			.remote = qp->remote,
			.from = qp->ex.qp_base.qp_num,
			.to = qp->attr.dest_qp_num,
			.rkey = wqe->rkey,
			.remote_addr = wqe->remote_addr,
		};
		wqe->sent = NULL;
		TAILQ_INSERT_TAIL(&strays, stray, entry);
		wake_at(stray->due);
	}
}

static void fail_target(struct qp *target, enum ibv_wc_status status,
			enum ibv_wc_status recv_status)
{
	if (recv_status != IBV_WC_SUCCESS)
		rq_complete(target, (struct ibv_wc){ .status = recv_status }, false);
	else if (!has(REFUSES_SILENTLY))
		qp_raise(target, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
								 : IBV_EVENT_QP_REQ_ERR);
	qp_fail(target);
}

static void land_stray(const struct landing *stray)
{
	const struct rail *rail = rail_between(stray->device, stray->remote);
	struct qp *target = target_of(stray->remote, stray->from, stray->to);
	char *host;

	if (!target || rail->down || rail->link.drop)
		return;
	if (key_translate(target->device, target->pd->root, stray->rkey, stray->remote_addr,
			  stray->length, IBV_ACCESS_REMOTE_WRITE, &host))
		memcpy(host, stray->bytes, stray->length);
	else
		fail_target(target, IBV_WC_REM_ACCESS_ERR, IBV_WC_SUCCESS);
}

static void schedule(const struct qp *qp, struct wqe *wqe, uint64_t now)
{
	const struct nic_link *link = &rail_of(qp)->link;
	const uint64_t delay = link->delay_us * NS_PER_US;
	uint64_t start = now;

	if (link->bytes_per_s) {
		struct device *sender = wqe->opcode == IBV_WR_RDMA_READ ? qp->remote : qp->device;

		start = MAX(now, sender->busy_until) +
			(uint64_t)((double)wqe->length * NS_PER_S / (double)link->bytes_per_s);
		sender->busy_until = start;
	}
	wqe->send_at = start + delay / 2;
	wqe->due = start + delay;
}

static void schedule_new(const struct qp *qp, uint64_t now)
{
	uint64_t first = qp->posted;

	while (first != qp->done && !wqe_at(qp, first - 1)->due)
		first--;
	for (; first != qp->posted; first++)
		schedule(qp, wqe_at(qp, first), now);
}

/* Puts waiting writes on the wire, in order, as their time comes. A fence holds them back. */
static void send_writes(const struct qp *qp, uint64_t now)
{
	for (uint64_t i = qp->done; i != qp->posted; i++) {
		struct wqe *wqe = wqe_at(qp, i);

		if (i != qp->done && (wqe->flags & IBV_SEND_FENCE))
			return;
		if (wqe->opcode != IBV_WR_RDMA_WRITE || wqe->sent)
			continue;
		if (wqe->send_at > now) {
			wake_at(wqe->send_at);
			return;
		}
		if (wqe->fault != NIC_FAULT_KINDS || !(wqe->sent = capture(qp, wqe)))
			return;
	}
}

static uint64_t patience(const struct qp *qp, const struct outcome *outcome)
{
	const struct ibv_qp_attr *attr = &qp->attr;

	if (outcome->wait == WAIT_RTR)
		return attr->timeout ? ((uint64_t)ACK_TIMER_UNIT_NS << attr->timeout) *
					       (attr->retry_cnt + 1u)
				     : NEVER;
	const unsigned int code = outcome->target->attr.min_rnr_timer ?: RNR_TIMER_LONGEST;
	const uint64_t timer = (uint64_t)RNR_TIMER_UNIT_NS << code / 2;

	if (attr->rnr_retry == RETRY_MAX)
		return NEVER;
	return (code % 2 ? timer * 3 / 2 : timer) * attr->rnr_retry;
}

static bool keep_waiting(struct qp *qp, const struct outcome *outcome, uint64_t now)
{
	if (outcome->wait == WAIT_RECV && !qp->in_rnr) {
		qp->in_rnr = true;
		qp->give_up_at = 0;
		qp->work.rnr_waits++;
	}
	if (!qp->give_up_at) {
		const uint64_t span = patience(qp, outcome);

		qp->give_up_at = span == NEVER ? NEVER : now + span;
	}
	wake_at(qp->give_up_at);
	return now < qp->give_up_at;
}

static struct outcome attempt(struct qp *qp, struct wqe *wqe)
{
	const struct outcome injected = { .status = IBV_WC_RETRY_EXC_ERR };
	const bool write = wqe->opcode == IBV_WR_RDMA_WRITE;
	const bool divisible = write || wqe->opcode == IBV_WR_RDMA_READ;

	if (wqe->fault == NIC_FAULT_QP_ERROR_BEFORE ||
	    (wqe->fault == NIC_FAULT_QP_ERROR_PARTIAL && !divisible))
		return injected;
	if (write ? !rail_of(qp)->link.visibility_us : wqe->length)
		reveal_path(qp, !is_send(wqe->opcode) && key_is_dmabuf(qp->remote, wqe->rkey));
	if (wqe->fault == NIC_FAULT_FALSE_READ)
		return (struct outcome){ 0 };
	const struct outcome outcome = execute(qp, wqe);

	return outcome.status == IBV_WC_SUCCESS && wqe->fault != NIC_FAULT_KINDS ? injected
										 : outcome;
}

/* Returns whether the next WR may follow. */
static bool run_first(struct qp *qp, uint64_t now)
{
	struct wqe *wqe = wqe_at(qp, qp->done);

	if ((wqe->due > now || rail_of(qp)->link.hold) && !rail_of(qp)->down) {
		if (wqe->due > now)
			wake_at(wqe->due);
		send_writes(qp, now);
		return false;
	}
	const struct outcome outcome = attempt(qp, wqe);

	if (outcome.wait != WAIT_NONE && keep_waiting(qp, &outcome, now))
		return false;
	if (outcome.misuse)
		violation(0, "%s: QP %u: %s", qp->device->ibv.name, qp->ex.qp_base.qp_num,
			  outcome.misuse);
	const bool goes_on = outcome.status == IBV_WC_SUCCESS && wqe->fault != NIC_FAULT_FALSE_READ;
	const bool unheard = outcome.status == IBV_WC_REM_ACCESS_ERR &&
			     fault_hits(qp->device, NIC_FAULT_LOST_NAK);

	sq_complete(qp, unheard ? IBV_WC_RETRY_EXC_ERR : outcome.status);
	if (goes_on)
		return true;
	if (outcome.target && outcome.wait == WAIT_NONE)
		fail_target(outcome.target, outcome.status, outcome.recv_status);
	qp_fail(qp);
	return false;
}

void wire_run(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		qp_flush(qp);
	if (qp->done == qp->posted || (rail_of(qp)->link.drop && !rail_of(qp)->down))
		return;
	const uint64_t now = now_ns();

	schedule_new(qp, now);
	while (qp->done != qp->posted && run_first(qp, now))
		;
}

static bool lost_its_cq(const struct qp *qp)
{
	const struct ibv_qp *ibv = &qp->ex.qp_base;

	return ((struct cq *)ibv->send_cq)->overrun || ((struct cq *)ibv->recv_cq)->overrun;
}

void wire_run_all(void)
{
	const uint64_t now = now_ns();
	struct qp *qp;

	for (struct landing *stray = TAILQ_FIRST(&strays), *next; stray; stray = next) {
		next = TAILQ_NEXT(stray, entry);
		if (rail_between(stray->device, stray->remote)->link.hold_strays)
			continue;
		if (stray->due > now) {
			wake_at(stray->due);
			continue;
		}
		land_stray(stray);
		free_landing(&strays, stray);
	}
	datagrams_run(now);
	LIST_FOREACH (qp, &model.qps, entry) {
		if (qp->state != IBV_QPS_ERR && lost_its_cq(qp)) {
			qp_raise(qp, IBV_EVENT_QP_FATAL);
			qp_fail(qp);
		}
		reveal_until(qp, now);
		wire_run(qp);
	}
}

/* After a link changes, no waiting work is later than it would be if it were posted now. */
void wire_reschedule(void)
{
	const uint64_t now = now_ns();
	struct landing *stray;
	struct qp *qp;

	TAILQ_FOREACH (stray, &strays, entry) {
		const struct nic_link *link = &rail_between(stray->device, stray->remote)->link;

		stray->due = MIN(stray->due, now + link->delay_us * NS_PER_US);
	}
	LIST_FOREACH (qp, &model.qps, entry) {
		for (uint64_t i = qp->done; i != qp->posted && wqe_at(qp, i)->due; i++) {
			struct wqe *wqe = wqe_at(qp, i);
			const uint64_t send_at = wqe->send_at, due = wqe->due;

			schedule(qp, wqe, now);
			wqe->send_at = MIN(wqe->send_at, send_at);
			wqe->due = MIN(wqe->due, due);
		}
	}
	wire_run_all();
}

void wire_count(const struct device *device, struct nic_counts *counts)
{
	const struct landing *landing;
	const struct qp *qp;

	datagrams_count(device, counts);
	TAILQ_FOREACH (landing, &strays, entry) {
		counts->pending += landing->device == device;
		counts->on_wire += landing->device == device;
	}
	LIST_FOREACH (qp, &model.qps, entry) {
		if (qp->device != device)
			continue;
		counts->pending += qp->posted - qp->done;
		for (uint64_t i = qp->done; i != qp->posted; i++)
			counts->on_wire += !!wqe_at(qp, i)->sent;
		TAILQ_FOREACH (landing, &qp->hidden, entry)
			counts->pending++;
	}
}

void wire_reset(void)
{
	datagrams_reset();
	while (!TAILQ_EMPTY(&strays))
		free_landing(&strays, TAILQ_FIRST(&strays));
}
