/* Creates a datagram lane, gives it an address handle, and destroys it. On the device thread. */
#include "base/thread.h"
#include "transport/verbs/cm.h"
#include "transport/verbs/qp.h"
#include "transport/verbs/ud.h"

/* The other calls are for a transport as a whole. */
static const struct transport_ops ud_lane_ops = {
	.connect = verbs_connect,
	.destroy = verbs_destroy,
	.attach = ud_attach,
	.open_bundle = datagram_open_bundle,
	.close_bundle = datagram_close_bundle,
	.close_receipt = datagram_close_receipt,
	.flush = ud_flush,
	.stop = datagram_stop,
	.detach = ud_detach,
};

struct lane *ud_lane_new(const struct lane_spec *spec)
{
	struct ud_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return NULL;
	lane->datagrams.lane.ops = &ud_lane_ops;
	lane->datagrams.lane.spec = *spec;
	lane->datagrams.lane.max_frames = UINT32_MAX;
	return &lane->datagrams.lane;
}

static int ud_lane_create(struct ud_lane *lane)
{
	struct verbs *verbs = lane->proxy.verbs;
	const struct port *local = &lane->datagrams.lane.spec.local;
	struct adapter *adapter = adapter_for_port(verbs, local);

	if (!adapter)
		return -ENETDOWN;
	struct adapter_port *port = &adapter->ports[local->number - 1];
	const int address = endpoint_describe_port(&lane->proxy, port, &lane->local);
	int error = MIN(address, 0);

	if (error || (error = random_fill(&lane->local.key, sizeof(lane->local.key))) ||
	    (error = ud_qp_join(lane, adapter, port)))
		return error;
	cm_survey(verbs, port, &local->ip);
	lane->datagrams.lane.device = &adapter->device;
	lane->gid_index = (uint8_t)port->gids[address].gid_index;
	lane->local.qp_num = lane->ud->qp->qp_num;
	lane->local.qkey = lane->ud->qkey;
	endpoint_encode_datagram(&lane->local, &lane->proxy.ours);
	proxy_tell(&lane->proxy, VERBS_CREATED);
	return 0;
}

static void ud_lane_free(struct ud_lane *lane)
{
	if (lane->ah)
		(void)ibv_destroy_ah(lane->ah);
	if (lane->ud)
		ud_qp_leave(lane);
	free(lane);
}

/* On a connector thread, since on RoCE this waits for a neighbour that the kernel does not know. */
static void ud_lane_find_way(struct job *job)
{
	struct ud_lane *lane = container_of(job, struct ud_lane, job);

	lane->ah = ibv_create_ah(lane->ud->adapter->pd, &lane->route);
	lane->ah_errno = errno;
}

static void ud_lane_connected(struct mail *mail, uint32_t bits)
{
	struct ud_lane *lane = container_of(mail, struct ud_lane, job.done);

	(void)bits;
	lane->connecting = false;
	errno = lane->ah_errno;
	if (lane->abandoned)
		ud_lane_free(lane);
	else if (!lane->ah)
		proxy_fail(&lane->proxy, fail_errno("cannot create an address handle on %s",
						    lane->ud->adapter->device.name));
	else if (!lane->proxy.error)
		proxy_tell(&lane->proxy, VERBS_OPENED);
}

static int ud_lane_connect(struct ud_lane *lane)
{
	struct datagram_lane *datagrams = &lane->datagrams;
	const struct lane_end *remote = &lane->remote;
	int error = endpoint_decode_datagram(&lane->local, &lane->remote, &lane->proxy.theirs);

	if (error)
		return error;
	datagrams->mux = &lane->ud->mux;
	datagrams->key = lane->local.key;
	datagrams->far_key = remote->key;
	datagrams->source = remote->qp_num;
	datagrams->payload = mtu_bytes(MIN(lane->local.mtu, remote->mtu)) - DATAGRAM_HEADER;
	lane->local.site = lane->ud->port->bringup.site;
	lane->route = qp_route(&lane->proxy, lane->ud->port, lane->gid_index, &lane->local, remote)
			      .ah_attr;
	lane->job =
		(struct job){ .run = ud_lane_find_way, .reply_to = &lane->proxy.verbs->mailbox };
	mail_init(&lane->job.done, ud_lane_connected);
	error = job_thread_add(proxy_connector(&lane->proxy), &lane->job);
	lane->connecting = !error;
	return error;
}

static void ud_lane_destroy(struct ud_lane *lane)
{
	lane->abandoned =
		lane->connecting && !job_thread_withdraw(proxy_connector(&lane->proxy), &lane->job);
	if (!lane->abandoned)
		ud_lane_free(lane);
}

void ud_lane_on_request(struct mail *mail, uint32_t requests)
{
	struct ud_lane *lane = container_of(mail, struct ud_lane, proxy.request);

	if (requests & VERBS_DESTROY) {
		ud_lane_destroy(lane);
		return;
	}
	const int error = requests & VERBS_CREATE ? ud_lane_create(lane) : ud_lane_connect(lane);

	if (error)
		proxy_fail(&lane->proxy, error);
}
