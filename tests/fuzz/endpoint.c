/* The other end of a verbs lane. What is agreed to must be fit to give to a QP. */
#include "fuzz.h"
#include "transport/verbs/lane.h"

static void try_as_datagram_end(const struct lane_end *local, const struct endpoint *endpoint)
{
	struct lane_end remote;
	const int error = endpoint_decode_datagram(local, &remote, endpoint);

	require(!error || refuses(error));
	if (error)
		return;
	require(remote.qp_num > 1 && remote.qp_num < 0xffffff && remote.qkey <= QKEY_MAX);
	require(remote.mtu >= IBV_MTU_256 && remote.mtu <= IBV_MTU_4096);
	require(remote.infiniband == local->infiniband);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct config config = { .slice_size = 256 * KIB };
	static struct verbs verbs = { .config = &config };
	static struct adapter adapter = { .verbs = &verbs };
	static struct worker_device worker_device = { .adapter = &adapter };

	if (!size || size - 1 > ENDPOINT_MAX)
		return 0;
	/* The first byte describes this end. */
	struct verbs_lane lane = { .lane.spec.long_endpoint = data[0] >> 7,
				   .worker_device = &worker_device,
				   .verbs = &verbs,
				   .local = { .bringup = data[0] >> 1,
					      .infiniband = data[0] & 1,
					      .max_message = 1U << 30 } };
	struct endpoint endpoint = { .length = (uint16_t)(size - 1) };

	memcpy(endpoint.bytes, data + 1, endpoint.length);
	try_as_datagram_end(&lane.local, &endpoint);
	const int error = endpoint_agree(&lane, &endpoint);
	const struct lane_end *remote = &lane.remote;

	require(!error || refuses(error));
	if (error)
		return 0;
	require(remote->qp_num >> 24 == 0 && remote->psn >> 24 == 0);
	require(remote->mtu >= IBV_MTU_256 && remote->mtu <= IBV_MTU_4096);
	require(remote->reads_in && remote->reads_out && lane.lane.max_frames);
	require(lane.lane.max_slice >= sizeof(uint64_t));
	require(lane.lane.max_slice <= MIN(config.slice_size, remote->max_message));
	require(remote->infiniband == lane.local.infiniband);
	require(lane.local.bringup & remote->bringup & (lane.direct ? CAN_DIRECT : CAN_CM));
	return 0;
}
