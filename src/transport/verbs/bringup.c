/*
 * Creates, connects and destroys lanes, on the device thread. The two ends agree on one of two
 * ways to connect: through rdma_cm (cm.c), or directly from their endpoints (direct.c).
 */
#include "transport/verbs/bringup.h"

#include "transport/verbs/cm.h"
#include "transport/verbs/direct.h"

static int bringup_make(struct verbs_lane *lane)
{
	const struct lane_spec *spec = &lane->lane.spec;
	struct adapter *adapter = adapter_for_port(lane->verbs, &spec->local);
	struct worker_device *worker_device;

	if (!adapter)
		return -ENETDOWN;
	if (spec->remote.slot >= DEVICES_MAX)
		return fail(-EPROTO, "the peer's device has no valid slot");
	int error = worker_device_get(adapter, spec->worker, &worker_device);

	if (error || (error = worker_device_stock_srq(worker_device)) ||
	    (error = verbs_lane_create_qp(lane, worker_device)))
		return error;
	return endpoint_make(lane, &lane->proxy.ours);
}

bool bringup_make_next(struct verbs *verbs)
{
	if (list_empty(&verbs->unmade))
		return false;
	struct verbs_lane *lane = list_first(&verbs->unmade, struct verbs_lane, unmade);

	list_remove(&lane->unmade);
	const int error = bringup_make(lane);

	if (error)
		verbs_lane_lost(lane, error);
	else
		proxy_tell(&lane->proxy, VERBS_CREATED);
	return true;
}

static int bringup_connect(struct verbs_lane *lane)
{
	if (lane->stage != VERBS_LANE_CREATED ||
	    lane->worker_device->adapter->state != ADAPTER_LIVE)
		return fail(-ECONNRESET, "the lane was lost before it could connect");
	const int error = endpoint_agree(lane, &lane->proxy.theirs);

	if (error)
		return error;
	verbs_lane_set_stage(lane, VERBS_LANE_CONNECTING);
	proxy_tell(&lane->proxy, VERBS_CONNECTING | (lane->direct ? VERBS_DIRECT : 0));
	return lane->direct ? direct_connect(lane) : cm_connect(lane);
}

static void bringup_destroy(struct verbs_lane *lane)
{
	list_remove(&lane->unmade);
	verbs_lane_set_stage(lane, VERBS_LANE_FAILED);
	if (!direct_withdraw(lane))
		return;
	cm_forget(lane);
	verbs_lane_release(lane);
}

void bringup_on_request(struct mail *mail, uint32_t requests)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, proxy.request);
	int error;

	if (requests & VERBS_DESTROY)
		bringup_destroy(lane);
	else if (requests & VERBS_CREATE)
		list_append(&lane->verbs->unmade, &lane->unmade);
	else if ((error = bringup_connect(lane)))
		verbs_lane_lost(lane, error);
}
