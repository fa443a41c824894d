/* A lane's life: made and connected on the device thread, attached and stopped by a worker. */
#include "transport/verbs/lane.h"

#include "base/clock.h"
#include "transport/verbs/chain.h"
#include "transport/verbs/post.h"
#include "transport/verbs/qp.h"

/* For QUIRK_NO_LAST_WQE_EVENT. Hardware raises the event long before this. */
#define LAST_WQE_WAIT (2 * MILLISECOND)

static const uint32_t stage_moves[] = {
	[VERBS_LANE_CREATED] = STATE(VERBS_LANE_CONNECTING) | STATE(VERBS_LANE_FAILED),
	[VERBS_LANE_CONNECTING] = STATE(VERBS_LANE_OPEN) | STATE(VERBS_LANE_FAILED),
	[VERBS_LANE_OPEN] = STATE(VERBS_LANE_FAILED),
	[VERBS_LANE_FAILED] = STATE(VERBS_LANE_FAILED),
};

static void verbs_lane_free(struct verbs_lane *lane)
{
	ASSERT(!lane->qp && list_empty(&lane->starved) && list_empty(&lane->accepting.node));
	buffer_close(&lane->bounce);
	ledger_fini(&lane->lane.ledger);
	chain_fini(&lane->chain);
	free(lane);
}

/* ---- On the worker ---- */

static void verbs_lane_enlist(struct verbs_lane *lane)
{
	struct worker_device *worker_device = lane->worker_device;

	list_enlist(&verbs_worker_of(worker_device)->worker_devices, &worker_device->node);
	worker_device->lanes[tag_slot(lane->tag)] = lane;
}

int verbs_attach(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);
	struct worker_device *worker_device = lane->worker_device;
	const struct adapter *adapter = worker_device->adapter;
	const uint32_t receives = adapter->srq ? 0 : adapter->limits.receive_depth;
	int error = 0;

	ASSERT(!lane->attached);
	verbs_lane_enlist(lane);
	worker_device_fill_srq(worker_device);
	index_add(&worker_device->lanes_by_qp, &lane->by_qp, lane->local.qp_num);
	lane->attached = true;
	if (receives > worker_device->receive_room)
		return fail(-ENOBUFS,
			    "a worker's CQ on %s has no room for more lanes; raise cq_depth",
			    adapter->device.name);
	worker_device->receive_room -= receives;
	lane->receives = receives;
	for (uint32_t i = 0; i < receives && !error; i++)
		error = worker_device_post_receive(worker_device, lane, i);
	lane->depth = error ? 0 : adapter->limits.send_depth;
	return error;
}

bool verbs_idle(struct lane *generic)
{
	return !verbs_lane_of(generic)->held;
}

void verbs_stop(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);
	const uint32_t unposted = lane->bundles.closed - lane->bundles.posted;

	if (lane->stopped)
		return;
	lane->found_failed = qp_has_failed(lane->qp);
	qp_stop(lane->qp);
	lane->stopped = true;
	lane->stopped_at = clock_now();
	lane->depth = 0;
	lane->bundles.closed = lane->bundles.posted;
	lane->held -= unposted;
	lane->worker_device->room += (int32_t)unposted;
	list_remove(&lane->starved);
}

/*
 * Whether all that the QP added to the CQ has been polled, so that destroying it loses no buffers
 * of the SRQ (QUIRK_DROPS_COMPLETIONS). That is so once the QP is quiet, and the CQ has since been
 * empty. A busy CQ may never be empty, so polling as many entries as it holds also counts.
 */
static bool verbs_lane_receives_drained(struct verbs_lane *lane)
{
	const struct worker_device *worker_device = lane->worker_device;

	if (!worker_device->adapter->srq || !lane->attached ||
	    load_relaxed(&lane->lane.device->removed))
		return true;
	if (!lane->quiet) {
		lane->quiet = load_acquire(&lane->last_wqe) ||
			      clock_now() - lane->stopped_at > LAST_WQE_WAIT;
		lane->quiet_emptied = worker_device->emptied;
		lane->quiet_polled = worker_device->polled;
	}
	return lane->quiet_emptied != worker_device->emptied ||
	       worker_device->polled - lane->quiet_polled >= (uint32_t)worker_device->cq->cqe;
}

bool verbs_drained(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);
	/* After a failed post, there is no knowing which WRs will complete. */
	const bool flushed =
		!lane->held || lane->post_error || load_relaxed(&generic->device->removed);

	ASSERT(lane->stopped);
	return verbs_lane_receives_drained(lane) && flushed;
}

/*
 * Makes sure that the QP touches no more memory. Where destroying it could hold up the worker, a
 * reset does that just as surely, and the hotplug thread destroys it later.
 */
static bool verbs_lane_end_qp(struct verbs_lane *lane)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	if (lane->worker_device->adapter->quirks & QUIRK_SLOW_QP_DESTROY &&
	    !verb_failed(ibv_modify_qp(lane->qp, &reset, IBV_QP_STATE)))
		return true;
	if (!verb_destroyed(lane->worker_device->adapter->context, ibv_destroy_qp(lane->qp)))
		return false;
	lane->qp = NULL;
	return true;
}

/*
 * A QP that has failed for no other reason has refused a slice of the peer. The event for that may
 * never come (QUIRK_NO_ACCESS_EVENT), or may be lost when the QP is destroyed.
 */
static bool verbs_lane_refused_the_peer(const struct verbs_lane *lane)
{
	return lane->found_failed && !lane->wr_failed && !load_acquire(&lane->fatal);
}

bool verbs_detach(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);
	struct worker_device *worker_device = lane->worker_device;
	struct verbs_lane **slot = &worker_device->lanes[tag_slot(lane->tag)];

	ASSERT(lane->stopped || !lane->attached);
	if (!verbs_lane_receives_drained(lane) || !verbs_lane_end_qp(lane))
		return false;
	generic->broken_by_op |= verbs_lane_refused_the_peer(lane);
	if (*slot == lane)
		*slot = NULL;
	list_remove(&lane->starved);
	index_remove(&worker_device->lanes_by_qp, &lane->by_qp);
	worker_device->room_due += lane->held + lane->probing;
	worker_device->destroyed++;
	worker_device->receive_room_due += lane->receives;
	return true;
}

void verbs_lane_fail(struct verbs_lane *lane, int error, bool path, const char *why)
{
	lane->depth = 0;
	if (lane->attached && !lane->stopped)
		lane->lane.user->failed(&lane->lane, error, path, why);
}

void verbs_lane_explain(const struct verbs_lane *lane, const char *what, const struct ibv_wc *wc,
			char why[HAUL_TEXT_MAX])
{
	text_format(why, HAUL_TEXT_MAX, "a lane's %s failed: %s (vendor_err %#x, QP %#x on %s)",
		    what, ibv_wc_status_str(wc->status), wc->vendor_err, lane->local.qp_num,
		    lane->lane.device->name);
}

void verbs_lane_probed(struct verbs_lane *lane, const struct ibv_wc *wc)
{
	lane->probe = *wc;
	mailbox_post(&lane->verbs->mailbox, &lane->probed, 0);
}

static void verbs_lane_worker_mail(struct mail *mail, uint32_t bits)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, to_worker);

	if (bits & LANE_DETACH) {
		mailbox_post(&lane->verbs->mailbox, &lane->destroy_job.done,
			     verbs_detach(&lane->lane));
		return;
	}
	verbs_lane_enlist(lane);
	verbs_post_probe(lane);
}

/* ---- On the device thread ---- */

void verbs_lane_set_stage(struct verbs_lane *lane, enum verbs_lane_stage stage)
{
	ASSERT_MOVE(stage_moves, lane->stage, stage);
	lane->stage = stage;
}

void verbs_lane_lost(struct verbs_lane *lane, int error)
{
	if (lane->stage == VERBS_LANE_FAILED)
		return;
	verbs_lane_set_stage(lane, VERBS_LANE_FAILED);
	proxy_fail(&lane->proxy, error);
}

static void verbs_lane_open(struct verbs_lane *lane)
{
	verbs_lane_set_stage(lane, VERBS_LANE_OPEN);
	proxy_tell(&lane->proxy, VERBS_OPENED);
}

static void verbs_lane_probe(struct verbs_lane *lane, uint32_t length)
{
	lane->probe_length = length;
	mailbox_post(&verbs_worker_of(lane->worker_device)->mailbox, &lane->to_worker, LANE_PROBE);
}

/* Direct bring-up sends no packet, so one end has to. On a rail that has failed, both do. */
void verbs_lane_connected(struct verbs_lane *lane)
{
	const struct lane_spec *spec = &lane->lane.spec;

	if (lane->stage != VERBS_LANE_CONNECTING)
		return;
	if (spec->wary || (lane->direct && spec->dials))
		verbs_lane_probe(lane, DUMMY_READ_SIZE);
	else
		verbs_lane_open(lane);
}

/* A switch with too small an MTU lets a lane open, and then drops its data. */
static void verbs_lane_on_probed(struct mail *mail, uint32_t bits)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, probed);
	const uint32_t mtu = mtu_bytes(lane->attr.path_mtu);
	char why[HAUL_TEXT_MAX];

	(void)bits;
	if (lane->stage != VERBS_LANE_CONNECTING)
		return;
	if (lane->probe.status != IBV_WC_SUCCESS) {
		verbs_lane_explain(
			lane, lane->probe_length < mtu ? "first read" : "first full-sized read",
			&lane->probe, why);
		verbs_lane_lost(lane, fail(-EHOSTUNREACH, "%s", why));
	} else if (lane->lane.spec.wary && lane->probe_length < mtu &&
		   mtu <= lane->remote.dummy_length) {
		if (mtu > mtu_bytes(ETHERNET_MTU))
			proxy_tell(&lane->proxy, VERBS_HALF_PROBED);
		verbs_lane_probe(lane, mtu);
	} else {
		verbs_lane_open(lane);
	}
}

static int verbs_lane_take_tag(struct verbs_lane *lane)
{
	struct worker_device *worker_device = lane->worker_device;

	if (!worker_device->free_slot_count && worker_device->slots_used == TAG_SLOTS)
		return fail(-EUSERS, "a worker has at most %u lanes on a device; use more workers",
			    TAG_SLOTS);
	const uint32_t slot = worker_device->free_slot_count
				      ? worker_device->free_slots[--worker_device->free_slot_count]
				      : worker_device->slots_used++;

	lane->tag = (uint32_t)++worker_device->generations[slot] << TAG_SLOT_BITS | slot;
	return 0;
}

static void verbs_lane_return_tag(const struct verbs_lane *lane)
{
	struct worker_device *worker_device = lane->worker_device;
	const uint32_t slot = tag_slot(lane->tag);

	worker_device->generations[slot]++;
	worker_device->free_slots[worker_device->free_slot_count++] = (uint16_t)slot;
}

static void verbs_lane_settle(struct verbs_lane *lane, struct worker_device *worker_device)
{
	struct adapter *adapter = worker_device->adapter;

	lane->lane.device = &adapter->device;
	lane->worker_device = worker_device;
	lane->port = &adapter->ports[lane->lane.spec.local.number - 1];
	lane->inline_size = adapter->limits.inline_size;
	lane->local_slot = adapter->device.slot;
	lane->signal_interval = adapter->limits.signal_interval;
	lane->false_read_success = adapter->quirks & QUIRK_FALSE_READ_SUCCESS;
	lane->blames_oldest = adapter->quirks & QUIRK_BLAMES_OLDEST;
	adapter->lanes++;
}

int verbs_lane_create_qp(struct verbs_lane *lane, struct worker_device *worker_device)
{
	struct adapter *adapter = worker_device->adapter;
	const struct limits *limits = &adapter->limits;
	const uint32_t receives = adapter->srq ? 0 : limits->receive_depth;
	struct ibv_qp_init_attr init = {
		.qp_context = lane,
		.send_cq = worker_device->cq,
		.recv_cq = worker_device->cq,
		.srq = worker_device->srq,
		.cap = { .max_send_wr = limits->send_depth,
			 .max_recv_wr = receives,
			 .max_send_sge = limits->sges[SLICE_WRITE],
			 .max_recv_sge = receives ? 1 : 0,
			 .max_inline_data = limits->inline_size },
	};

	verbs_lane_settle(lane, worker_device);
	int error = verbs_lane_take_tag(lane);

	if (error)
		return error;
	if (ledger_init(&lane->lane.ledger, limits->send_depth) || chain_init(&lane->chain, limits))
		return fail(-ENOMEM, "no memory for a lane");
	error = buffer_open(&lane->bounce, adapter, BOUNCE_SIZE + (size_t)receives * BUNDLE_MAX, 0);
	if (error)
		return error;
	lane->qp = qp_create(adapter, worker_device->pd, &init, adapter->wr_api);
	if (!lane->qp)
		return fail_pinning(adapter, "a queue pair");
	lane->qp_ex = adapter->wr_api ? ibv_qp_to_qp_ex(lane->qp) : NULL;
	return 0;
}

struct lane *verbs_lane_new(struct verbs *verbs, const struct lane_spec *spec)
{
	struct verbs_lane *lane = calloc_lines(sizeof(*lane));

	if (!lane)
		return NULL;
	lane->lane.ops = verbs->transport.ops;
	lane->lane.spec = *spec;
	lane->verbs = verbs;
	list_init(&lane->starved);
	list_init(&lane->unmade);
	list_init(&lane->by_qp.node);
	list_init(&lane->accepting.node);
	mail_init(&lane->to_worker, verbs_lane_worker_mail);
	mail_init(&lane->probed, verbs_lane_on_probed);
	return &lane->lane;
}

/* On the hotplug thread. */
static void verbs_lane_destroy_qp(struct job *job)
{
	struct verbs_lane *lane = container_of(job, struct verbs_lane, destroy_job);

	if (verb_destroyed(lane->worker_device->adapter->context, ibv_destroy_qp(lane->qp)))
		lane->qp = NULL;
}

/* A QP that will not be destroyed still points to its lane, which then cannot be freed. */
static void verbs_lane_forget(struct verbs_lane *lane)
{
	struct adapter *adapter = lane->worker_device->adapter;

	if (!lane->qp)
		verbs_lane_free(lane);
	adapter->lanes--;
	adapter_advance(adapter);
}

static void verbs_lane_qp_destroyed(struct mail *mail, uint32_t bits)
{
	(void)bits;
	verbs_lane_forget(container_of(mail, struct verbs_lane, destroy_job.done));
}

static void verbs_lane_destroy_later(struct verbs_lane *lane)
{
	struct verbs *verbs = lane->verbs;

	lane->destroy_job =
		(struct job){ .run = verbs_lane_destroy_qp, .reply_to = &verbs->mailbox };
	mail_init(&lane->destroy_job.done, verbs_lane_qp_destroyed);
	if (verbs->closing || job_thread_add(&verbs->hotplug, &lane->destroy_job)) {
		verbs_lane_destroy_qp(&lane->destroy_job);
		verbs_lane_forget(lane);
	}
}

/* The worker's answer to LANE_DETACH. */
static void verbs_lane_detached(struct mail *mail, uint32_t succeeded)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, destroy_job.done);

	if (succeeded && lane->qp)
		verbs_lane_destroy_later(lane);
	else
		verbs_lane_forget(lane);
}

void verbs_lane_release(struct verbs_lane *lane)
{
	struct worker_device *worker_device = lane->worker_device;

	ASSERT(lane->stage == VERBS_LANE_FAILED && !lane->id && !lane->connecting);
	if (!worker_device) {
		verbs_lane_free(lane);
		return;
	}
	ASSERT(worker_device->adapter->lanes > 0);
	mailbox_seal(&lane->verbs->mailbox, &lane->probed);
	if (lane->tag)
		verbs_lane_return_tag(lane);
	if (!lane->qp) {
		verbs_lane_forget(lane);
	} else if (lane->attached) {
		verbs_lane_destroy_later(lane);
	} else { /* its worker may have posted a probe */
		qp_stop(lane->qp);
		mail_init(&lane->destroy_job.done, verbs_lane_detached);
		mailbox_post(&verbs_worker_of(worker_device)->mailbox, &lane->to_worker,
			     LANE_DETACH);
	}
}
