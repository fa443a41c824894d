/*
 * Creates, connects and destroys lanes, on the control thread. The two ends agree on one of two
 * ways to connect: through rdma_cm (cm.c), or directly from their endpoints (direct.c).
 */
#include "transport/verbs/bringup.h"

#include "transport/verbs/cm.h"
#include "transport/verbs/direct.h"

static bool port_is_up(const struct adapter *adapter, const struct port *port)
{
	return adapter && adapter->state == ADAPTER_LIVE && adapter->device.epoch == port->epoch &&
	       port->number >= 1 && port->number <= adapter->port_count &&
	       adapter->ports[port->number - 1].port.up;
}

void verbs_destroy(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	verbs_lane_mark_failed(lane);
	if (!direct_withdraw(lane))
		return;
	cm_forget(lane);
	verbs_lane_release(lane);
}

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local)
{
	struct adapter *adapter = adapter_find(verbs_of(transport), spec->local.device);
	struct worker_device *worker_device;

	if (!port_is_up(adapter, &spec->local))
		return fail(-ENETDOWN, "%s:%u is down or gone", spec->local.device,
			    spec->local.number);
	if (spec->remote.slot >= DEVICES_MAX)
		return fail(-EPROTO, "the peer's device has no valid slot");
	int error = worker_device_get(adapter, spec->worker, &worker_device);

	if (error || (error = worker_device_open_srq(worker_device)))
		return error;
	struct verbs_lane *lane = verbs_lane_new(worker_device, spec);

	if (!lane)
		return fail(-ENOMEM, "no memory for a lane");
	if ((error = verbs_lane_create_qp(lane)) || (error = endpoint_make(lane, local))) {
		verbs_destroy(&lane->lane);
		return error;
	}
	*created = &lane->lane;
	return 0;
}

int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	(void)socket;
	if (lane->stage != VERBS_LANE_CREATED ||
	    lane->worker_device->adapter->state != ADAPTER_LIVE)
		return fail(-ECONNRESET, "the lane was lost before it could connect");
	const int error = endpoint_agree(lane, remote);

	if (error)
		return error;
	verbs_lane_set_stage(lane, VERBS_LANE_CONNECTING);
	return lane->direct ? direct_connect(lane) : cm_connect(lane);
}
