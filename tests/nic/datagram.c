/*
 * Address handles, and what becomes of a datagram. A UD send completes at once, whatever its fate.
 * Any thread, with the model shared unless it says otherwise.
 */
#include "model.h"

enum {
	GRH = 40,
	LATE_NS = 300000, /* how long a datagram that is reordered is held back */
};

/* One that is delayed, held or late. */
struct flight {
	TAILQ_ENTRY(flight) entry;
	struct datagram datagram;
	uint64_t due;
	bool stray; /* it was sent during a hold */
	char bytes[];
};

static struct spin flights_lock;
static TAILQ_HEAD(, flight) flights = TAILQ_HEAD_INITIALIZER(flights);

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct device *device = device_of(pd->context);
	COMMAND();
	const char *misuse = check_address(device, attr);

	if (misuse)
		return fail_null(violation(EINVAL, "ibv_create_ah with %s", misuse));
	struct device *remote = device_route(device, attr);

	if (!remote && model.profile->fabric == FABRIC_ROCE)
		return fail_null(ETIMEDOUT); /* no neighbour answers */
	const int error = context_admit(pd->context, NIC_FAULT_CREATE_AH);

	if (error)
		return fail_null(error);
	struct ah *ah = zalloc(sizeof(*ah));

	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->remote = remote;
	((struct pd *)pd)->users++;
	device->counts.ahs++;
	return &ah->ibv;
}

int ibv_destroy_ah(struct ibv_ah *ibv)
{
	struct ibv_context *context = ibv->context;
	struct ah *ah = (struct ah *)ibv;
	EXCLUSIVE();
	const struct qp *user = qp_find(ah->used_by);

	if (user && user->freed < ah->used_until)
		return violation(EBUSY,
				 "ibv_destroy_ah before a WR that uses it is known to be done");
	((struct pd *)ibv->pd)->users--;
	device_of(context)->counts.ahs--;
	free(ah);
	return context_release(context);
}

static void fill_receive(struct qp *target, const struct datagram *datagram, const char *bytes)
{
	const struct ibv_sge *sge = rq_first(target->rq)->sge;
	char *host;

	if (sge->length < GRH + datagram->length ||
	    !key_translate(target->device, target->rq->root, sge->lkey, sge->addr, sge->length,
			   IBV_ACCESS_LOCAL_WRITE, &host)) {
		violation(0,
			  "a datagram's receive is too short for it and a GRH, or has a bad lkey");
		return;
	}
	memset(host, 0xa5, GRH);
	move_bytes(host + GRH, bytes, datagram->length);
	rq_complete(
		target,
		(struct ibv_wc){ .byte_len = GRH + datagram->length, .src_qp = datagram->from_qp },
		false);
}

static void arrive(const struct datagram *datagram, const char *bytes)
{
	const struct rail *rail = rail_between(datagram->from, datagram->to);
	struct qp *target = qp_find(datagram->to_qp);

	if (!target || !is_ud(target) || target->device != datagram->to || rail->down ||
	    rail->link.drop || (target->state != IBV_QPS_RTR && target->state != IBV_QPS_RTS) ||
	    target->attr.qkey != datagram->qkey ||
	    target->attr.pkey_index != datagram->pkey_index ||
	    (rail->link.max_packet && datagram->length > rail->link.max_packet))
		return;
	spin_lock(&target->rq->lock);
	if (rq_first(target->rq))
		fill_receive(target, datagram, bytes);
	else
		target->overruns++;
	spin_unlock(&target->rq->lock);
}

static void launch(const struct datagram *datagram, const char *bytes)
{
	const struct nic_link *link = &rail_between(datagram->from, datagram->to)->link;
	const uint64_t delay = link->delay_us * NS_PER_US / 2 +
			       (fault_hits(datagram->from, NIC_FAULT_DATAGRAM_LATE) ? LATE_NS : 0);

	if (!delay && !link->hold) {
		arrive(datagram, bytes);
		return;
	}
	struct flight *flight = zalloc(sizeof(*flight) + datagram->length);

	flight->datagram = *datagram;
	flight->due = now_ns() + delay;
	flight->stray = link->hold;
	memcpy(flight->bytes, bytes, datagram->length);
	spin_lock(&flights_lock);
	TAILQ_INSERT_TAIL(&flights, flight, entry);
	spin_unlock(&flights_lock);
	wake_at(flight->due);
}

void datagram_send(const struct datagram *datagram, const char *bytes)
{
	void (*tap)(const struct nic_datagram *) = model.on_datagram;

	if (tap)
		tap(&(struct nic_datagram){ datagram->from_qp, datagram->to_qp, bytes,
					    datagram->length });
	if (fault_hits(datagram->from, NIC_FAULT_DATAGRAM_LOST))
		return;
	launch(datagram, bytes);
	if (fault_hits(datagram->from, NIC_FAULT_DATAGRAM_DOUBLED))
		launch(datagram, bytes);
}

void nic_on_datagram(void (*tap)(const struct nic_datagram *datagram))
{
	model.on_datagram = tap;
}

void nic_inject(const struct nic_datagram *given)
{
	EXCLUSIVE();
	const struct qp *target = qp_find(given->to_qp);

	if (target)
		arrive(&(struct datagram){ target->device, target->device, given->from_qp,
					   given->to_qp, target->attr.qkey, given->length,
					   target->attr.pkey_index },
		       given->bytes);
}

/* ---- With the model held exclusively ---- */

static void forget(struct flight *flight)
{
	TAILQ_REMOVE(&flights, flight, entry);
	free(flight);
}

void datagrams_run(uint64_t now)
{
	for (struct flight *flight = TAILQ_FIRST(&flights), *next; flight; flight = next) {
		const struct datagram *datagram = &flight->datagram;
		const struct nic_link *link = &rail_between(datagram->from, datagram->to)->link;

		next = TAILQ_NEXT(flight, entry);
		flight->due = MIN(flight->due, now + link->delay_us * NS_PER_US + LATE_NS);
		if (link->hold || (flight->stray && link->hold_strays))
			continue;
		if (flight->due > now) {
			wake_at(flight->due);
			continue;
		}
		arrive(datagram, flight->bytes);
		forget(flight);
	}
}

void datagrams_count(const struct device *device, struct nic_counts *counts)
{
	const struct flight *flight;

	TAILQ_FOREACH (flight, &flights, entry)
		counts->pending += flight->datagram.from == device;
}

void datagrams_reset(void)
{
	while (!TAILQ_EMPTY(&flights))
		forget(TAILQ_FIRST(&flights));
}
