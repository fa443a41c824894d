/* A lane's life: made and connected on the control thread, attached and stopped by a worker. */
#include "transport/verbs/verbs.h"

/* Soft-RoCE never raises LAST_WQE_REACHED, and hardware is done long before this. */
#define LAST_WQE_WAIT (2 * MILLISECOND)

static void lane_free(struct verbs_lane *lane)
{
	buffer_close(&lane->ring);
	ledger_fini(&lane->lane.ledger);
	free(lane->chain);
	free(lane->sges);
	free(lane);
}

/* ---- On the worker ---- */

static void enter_station(struct verbs_lane *lane)
{
	struct station *station = lane->station;

	list_enlist(&station_worker(station)->stations, &station->node);
	station->lanes[handle_slot(lane->handle)] = lane;
}

int verbs_attach(struct lane *handle)
{
	struct verbs_lane *lane = lane_of(handle);
	struct station *station = lane->station;
	const struct adapter *adapter = station->adapter;
	const uint32_t receives = adapter->srq ? 0 : adapter->limits.receive_depth;
	int error = 0;

	enter_station(lane);
	lane->attached = true;
	if (receives > station->receive_room)
		return fail(-ENOBUFS,
			    "a worker's CQ on %s has no room for more lanes; raise cq_depth",
			    adapter->device.name);
	station->receive_room -= receives;
	lane->receives = receives;
	for (uint32_t i = 0; i < receives && !error; i++)
		error = station_post_receive(station, lane, i);
	lane->depth = error ? 0 : adapter->limits.send_depth;
	return error;
}

void verbs_stop(struct lane *handle)
{
	struct verbs_lane *lane = lane_of(handle);
	const uint32_t unposted = (uint32_t)(lane->next_wr - lane->chain);

	if (lane->stopped)
		return;
	qp_stop(lane->qp);
	lane->stopped = true;
	lane->stopped_at = clock_now();
	lane->depth = 0;
	lane->next_wr = lane->chain;
	lane->expected = handle->ledger.tail - unposted;
	list_remove(&lane->starved);
}

/*
 * Some devices drop a destroyed QP's completions, and with them the SRQ's buffers that it had
 * taken. So all that the QP added to the CQ must have been reaped. A busy CQ may never be empty.
 */
static bool receives_are_in(struct verbs_lane *lane)
{
	const struct station *station = lane->station;

	if (!station->adapter->srq || !lane->attached || load_relaxed(&lane->lane.device->removed))
		return true;
	if (!lane->quiet) {
		lane->quiet = load_acquire(&lane->last_wqe) ||
			      clock_now() - lane->stopped_at > LAST_WQE_WAIT;
		lane->quiet_since = station->emptied;
		lane->quiet_reaped = station->reaped;
	}
	return lane->quiet_since != station->emptied ||
	       station->reaped - lane->quiet_reaped >= (uint32_t)station->cq->cqe;
}

bool verbs_drained(struct lane *handle)
{
	struct verbs_lane *lane = lane_of(handle);
	/* After a failed post, there is no knowing which WRs will complete. */
	const bool flushed = lane->reaped == lane->expected || lane->post_error ||
			     load_relaxed(&handle->device->removed);

	return receives_are_in(lane) && flushed;
}

/*
 * Soft-RoCE destroys a QP only once the host has let go of its packets, which takes seconds behind
 * an ARP request that nobody answers. A reset ends its work as surely, and verbs_destroy() follows.
 */
static bool end_qp(struct verbs_lane *lane)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	if (lane->attached && is_soft_roce(lane->station->adapter) &&
	    !verb_failed(ibv_modify_qp(lane->qp, &reset, IBV_QP_STATE)))
		return true;
	if (!verb_destroyed(ibv_destroy_qp(lane->qp)))
		return false;
	lane->qp = NULL;
	return true;
}

bool verbs_detach(struct lane *handle)
{
	struct verbs_lane *lane = lane_of(handle);
	struct station *station = lane->station;
	struct verbs_lane **slot = &station->lanes[handle_slot(lane->handle)];

	if (!receives_are_in(lane) || !end_qp(lane))
		return false;
	if (*slot == lane)
		*slot = NULL;
	list_remove(&lane->starved);
	station->room_due += handle->ledger.tail - lane->reaped + lane->owes_read + lane->probing;
	station->receive_room_due += lane->receives;
	return true;
}

void verbs_lane_probed(struct verbs_lane *lane, enum ibv_wc_status status)
{
	lane->probe_status = status;
	mailbox_post(&lane_verbs(lane)->mailbox, &lane->to_control, 0);
}

static void worker_mail(struct mail *mail, uint32_t bits)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, to_worker);

	if (bits & LANE_BURY) {
		/* A QP that will not be destroyed still points to its lane. */
		if (verbs_detach(&lane->lane))
			lane_free(lane);
		return;
	}
	enter_station(lane);
	if (verbs_post_probe(lane))
		verbs_lane_probed(lane, IBV_WC_GENERAL_ERR);
}

/* ---- On the control thread ---- */

void verbs_lane_opened(struct verbs_lane *lane)
{
	struct transport_host *host = lane_verbs(lane)->host;

	if (lane->stage != LANE_CONNECTING)
		return;
	lane->stage = LANE_OPEN;
	lane->port->bringup.direct_works |= lane->direct;
	host->opened(host, &lane->lane, 0);
}

/* When one way of bringing a lane up does not work, the next lane on the port tries the other. */
static void give_up(struct verbs_lane *lane)
{
	struct port_bringup *bringup = &lane->port->bringup;

	if (lane->stage == LANE_CONNECTING && lane->lane.spec.dials &&
	    !(lane->direct && bringup->direct_works))
		bringup->prefers_direct = !lane->direct;
	lane->stage = LANE_FAILED;
}

/* The words are in error_text(). The lane may be destroyed by the time that this returns. */
void verbs_lane_lost(struct verbs_lane *lane, int error)
{
	struct transport_host *host = lane_verbs(lane)->host;
	const enum lane_stage stage = lane->stage;
	char why[HAUL_TEXT_MAX];

	give_up(lane);
	text_format(why, sizeof(why), "%s", error_text());
	if (stage == LANE_CONNECTING)
		host->opened(host, &lane->lane, error);
	else if (stage == LANE_OPEN)
		host->lost(host, &lane->lane, why);
}

static void control_mail(struct mail *mail, uint32_t bits)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, to_control);

	(void)bits;
	if (lane->probe_status == IBV_WC_SUCCESS)
		verbs_lane_opened(lane);
	else
		verbs_lane_lost(lane, fail(-EHOSTUNREACH, "a new lane's first read failed: %s",
					   ibv_wc_status_str(lane->probe_status)));
}

static int take_handle(struct verbs_lane *lane)
{
	uint16_t *generations = lane->station->generations;

	for (uint32_t slot = 0; slot < STATION_LANES; slot++) {
		if (generations[slot] % 2 == 0) {
			lane->handle = (uint32_t)++generations[slot] << SLOT_BITS | slot;
			return 0;
		}
	}
	return fail(-EUSERS, "a worker has at most %u lanes on a device; use more workers",
		    STATION_LANES);
}

static int open_qp(struct verbs_lane *lane)
{
	struct station *station = lane->station;
	struct adapter *adapter = station->adapter;
	const struct limits *limits = &adapter->limits;
	const uint32_t receives = adapter->srq ? 0 : limits->receive_depth;
	struct ibv_qp_init_attr init = {
		.qp_context = lane,
		.send_cq = station->cq,
		.recv_cq = station->cq,
		.srq = station->srq,
		.cap = { .max_send_wr = limits->send_depth,
			 .max_recv_wr = receives,
			 .max_send_sge = limits->sges[SLICE_WRITE],
			 .max_recv_sge = receives ? 1 : 0,
			 .max_inline_data = limits->inline_size },
	};

	if (ledger_init(&lane->lane.ledger, limits->send_depth) || chain_init(lane))
		return fail(-ENOMEM, "no memory for a lane");
	const int error =
		buffer_open(&lane->ring, adapter, RING_SIZE + (size_t)receives * FRAME_MAX, 0);

	if (error)
		return error;
	lane->qp = qp_create(adapter, station->pd, &init, adapter->wr_api);
	if (!lane->qp)
		return fail_pinning(adapter, "a queue pair");
	lane->qp_ex = adapter->wr_api ? ibv_qp_to_qp_ex(lane->qp) : NULL;
	return 0;
}

static struct verbs_lane *lane_new(struct station *station, const struct lane_spec *spec)
{
	struct adapter *adapter = station->adapter;
	struct verbs_lane *lane = calloc_lines(sizeof(*lane));

	if (!lane)
		return NULL;
	lane->lane.ops = adapter->verbs->transport.ops;
	lane->lane.device = &adapter->device;
	lane->lane.spec = *spec;
	memcpy(lane->lane.max_sges, adapter->limits.sges, sizeof(lane->lane.max_sges));
	lane->station = station;
	lane->port = &adapter->ports[spec->local.number - 1];
	lane->inline_size = adapter->limits.inline_size;
	lane->doubts_reads = is_soft_roce(adapter);
	lane->vague_errors =
		!is_soft_roce(adapter) && adapter->attr.orig_attr.vendor_id != VENDOR_MELLANOX;
	list_init(&lane->starved);
	list_init(&lane->accepting);
	mail_init(&lane->to_worker, worker_mail);
	mail_init(&lane->to_control, control_mail);
	adapter->lanes++;
	return lane;
}

static bool port_is_up(const struct adapter *adapter, const struct port *port)
{
	return adapter && adapter->state == ADAPTER_LIVE && adapter->device.epoch == port->epoch &&
	       port->number >= 1 && port->number <= adapter->port_count &&
	       adapter->ports[port->number - 1].port.up;
}

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **handle,
		 struct endpoint *local)
{
	struct adapter *adapter = adapter_find(verbs_of(transport), spec->local.device);
	struct station *station;

	if (!port_is_up(adapter, &spec->local))
		return fail(-ENETDOWN, "%s:%u is down or gone", spec->local.device,
			    spec->local.number);
	if (spec->remote.slot >= DEVICES_MAX)
		return fail(-EPROTO, "the peer's device has no valid slot");
	int error = station_get(adapter, spec->worker, &station);

	if (error || (error = station_open_srq(station)))
		return error;
	struct verbs_lane *lane = lane_new(station, spec);

	if (!lane)
		return fail(-ENOMEM, "no memory for a lane");
	if ((error = take_handle(lane)) || (error = open_qp(lane)) ||
	    (error = endpoint_make(lane, local))) {
		verbs_destroy(&lane->lane);
		return error;
	}
	*handle = &lane->lane;
	return 0;
}

int verbs_connect(struct lane *handle, const struct endpoint *remote, int socket)
{
	struct verbs_lane *lane = lane_of(handle);

	(void)socket;
	if (lane->stage != LANE_CREATED || lane->station->adapter->state != ADAPTER_LIVE)
		return fail(-ECONNRESET, "the lane was lost before it could connect");
	const int error = endpoint_agree(lane, remote);

	if (error)
		return error;
	lane->stage = LANE_CONNECTING;
	return lane->direct ? direct_connect(lane) : cm_connect(lane);
}

/* On the job thread. */
static void destroy_reset_qp(struct job *job)
{
	struct verbs_lane *lane = container_of(job, struct verbs_lane, burial);

	if (verb_destroyed(ibv_destroy_qp(lane->qp)))
		lane->qp = NULL;
}

static void buried(struct mail *mail, uint32_t bits)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, burial.done);
	struct adapter *adapter = lane->station->adapter;

	(void)bits;
	if (!lane->qp)
		lane_free(lane);
	adapter->lanes--;
	adapter_advance(adapter);
}

static void bury_slowly(struct verbs_lane *lane)
{
	struct verbs *verbs = lane_verbs(lane);

	lane->burial = (struct job){ .run = destroy_reset_qp, .reply_to = &verbs->mailbox };
	mail_init(&lane->burial.done, buried);
	if (job_thread_add(&verbs->job_thread, &lane->burial)) {
		destroy_reset_qp(&lane->burial);
		buried(&lane->burial.done, 0);
	}
}

void verbs_destroy(struct lane *handle)
{
	struct verbs_lane *lane = lane_of(handle);
	struct station *station = lane->station;
	struct adapter *adapter = station->adapter;

	give_up(lane);
	if (!direct_withdraw(lane))
		return;
	cm_forget(lane);
	mailbox_seal(&adapter->verbs->mailbox, &lane->to_control);
	if (lane->handle)
		station->generations[handle_slot(lane->handle)]++;
	if (lane->qp && lane->attached) {
		bury_slowly(lane);
		return;
	}
	if (lane->qp) {
		/* It was never attached. This stops it now, and the worker destroys it. */
		qp_stop(lane->qp);
		mailbox_post(&station_worker(station)->mailbox, &lane->to_worker, LANE_BURY);
	} else {
		lane_free(lane);
	}
	adapter->lanes--;
	adapter_advance(adapter);
}
