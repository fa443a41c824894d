/* Holds the configuration against what a device can do, as it opens. On the device thread. */
#include "transport/verbs/limits.h"

#include <inttypes.h>

#include "transport/verbs/qp.h"

/* Queues are pinned, and memlock is often 8 MiB, so the defaults are modest. */
#define CQ_DEPTH 8191
#define CQ_DEPTH_WITHOUT_SRQ 32767 /* half of it is for the receives of a thousand lanes */
#define CQ_DEPTH_LEAST 16
#define SHARED_RECEIVES 128 /* at first */
#define SHARED_RECEIVES_MOST (SHARED_RECEIVES * RECEIVE_BLOCKS_MAX)
#define LANE_RECEIVES 16
#define BIND_DEPTH 64
#define INLINE_SIZE 128 /* with these two, each slot of every send queue grows */
#define SGES 8
#define SIGNAL_INTERVAL 32
#define CHAIN_LENGTH 32
#define READS_MOST 128
#define ACK_TIMEOUT_LEAST 14 /* 67 ms a try */
#define ACK_TIMEOUT_MOST 20  /* 4.3 s */
#define ACK_TIMEOUT_UNIT UINT64_C(4096)
#define TRIES 8

int limits_check(const struct adapter *adapter, const char *key, uint64_t value, uint64_t most)
{
	if (value == CONFIG_AUTO || value <= most)
		return 0;
	return fail(-ERANGE, "%s=%" PRIu64 " is too much for %s, where the limit is %" PRIu64, key,
		    value, adapter->device.name, most);
}

/* A setting that was given must fit, and one that was not is cut to fit. */
static uint32_t limits_settle_one(const struct adapter *adapter, int *error, const char *key,
				  uint64_t value, uint64_t usual, uint64_t most)
{
	if (!*error)
		*error = limits_check(adapter, key, value, most);
	return (uint32_t)MIN(auto_or(value, usual), most);
}

/* A large fabric can pause a flow for seconds, so the NIC is as patient as the lane's worker. */
static uint8_t limits_ack_timeout(const struct adapter *adapter)
{
	uint8_t timeout =
		adapter->quirks & QUIRK_DROPS_PACKETS ? ACK_TIMEOUT_LEAST : ACK_TIMEOUT_MOST;

	while (timeout > ACK_TIMEOUT_LEAST &&
	       TRIES * (ACK_TIMEOUT_UNIT << timeout) > adapter->verbs->config->lane_timeout)
		timeout--;
	return timeout;
}

int limits_settle(struct adapter *adapter)
{
	const struct config *config = adapter->verbs->config;
	const struct ibv_device_attr *attr = &adapter->attr.orig_attr;
	const uint32_t max_wr = (uint32_t)attr->max_qp_wr;
	const bool srq = adapter->srq;
	struct limits *limits = &adapter->limits;
	int error = 0;

#define SETTLE(key, usual, most)                                                                   \
	limits_settle_one(adapter, &error, #key, config->key, usual, (uint64_t)(most))
	limits->send_depth = (uint32_t)MIN(config->lane_depth, max_wr);
	limits->cq_depth = SETTLE(cq_depth, srq ? CQ_DEPTH : CQ_DEPTH_WITHOUT_SRQ, attr->max_cqe);
	if (!error && limits->cq_depth < CQ_DEPTH_LEAST)
		return fail(-ERANGE, "cq_depth must be at least %d", CQ_DEPTH_LEAST);
	limits->bind_depth = MIN(MIN(BIND_DEPTH, max_wr), limits->cq_depth / 8);
	limits->receive_depth = SETTLE(
		receive_depth, srq ? SHARED_RECEIVES : MIN(LANE_RECEIVES, limits->cq_depth / 8),
		MIN(srq ? (uint32_t)attr->max_srq_wr : max_wr, limits->cq_depth / 2));
	limits->srq_depth = MAX(limits->receive_depth,
				MIN(auto_or(config->receive_depth, SHARED_RECEIVES_MOST),
				    MIN((uint32_t)attr->max_srq_wr, (limits->cq_depth + 1) / 4)));
	limits->ack_timeout = (uint8_t)auto_or(config->ack_timeout, limits_ack_timeout(adapter));
	limits->sges[SLICE_WRITE] = SETTLE(max_sge, SGES, MIN(attr->max_sge, SGES_MAX));
	limits->sges[SLICE_READ] =
		MIN(limits->sges[SLICE_WRITE], (uint32_t)MAX(attr->max_sge_rd, 1));
	limits->reads_out =
		(uint8_t)SETTLE(reads_out, READS_MOST, MIN(attr->max_qp_init_rd_atom, UINT8_MAX));
	limits->reads_in =
		(uint8_t)SETTLE(reads_in, READS_MOST, MIN(attr->max_qp_rd_atom, UINT8_MAX));
	limits->signal_interval = SETTLE(signal_interval, SIGNAL_INTERVAL, max_wr);
	limits->chain_length = SETTLE(chain_length, CHAIN_LENGTH, max_wr);
#undef SETTLE
	return error;
}

static bool limits_qp_fits(const struct adapter *adapter, struct ibv_cq *cq, uint32_t inline_size,
			   bool wr_api)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = adapter->limits.send_depth,
			 .max_recv_wr = 1,
			 .max_send_sge = adapter->limits.sges[SLICE_WRITE],
			 .max_recv_sge = 1,
			 .max_inline_data = inline_size },
	};
	struct ibv_qp *qp = qp_create(adapter, adapter->pd, &init, wr_api);

	if (qp)
		(void)ibv_destroy_qp(qp);
	/* A driver with QUIRK_SHORT_INLINE gives less than was asked for. */
	return qp && init.cap.max_inline_data >= inline_size;
}

/* The most, up to `wanted`, that a QP can send inline. 0 is known to fit. */
static uint32_t limits_find_inline_size(const struct adapter *adapter, struct ibv_cq *cq,
					uint32_t wanted)
{
	uint32_t fits = 0;
	uint32_t too_much = wanted + 1;

	for (uint32_t size = wanted; size > fits; size = fits + (too_much - fits) / 2)
		*(limits_qp_fits(adapter, cq, size, adapter->wr_api) ? &fits : &too_much) = size;
	return fits;
}

int limits_try(struct adapter *adapter)
{
	const struct config *config = adapter->verbs->config;
	struct ibv_cq *cq = ibv_create_cq(adapter->context, 1, NULL, NULL, 0);
	int error;

	if (!cq)
		return fail_pinning(adapter, "a completion queue");
	adapter->wr_api = config->fast_paths && !(adapter->quirks & QUIRK_BREAKS_CHAINS) &&
			  limits_qp_fits(adapter, cq, 0, true);
	if (adapter->wr_api || limits_qp_fits(adapter, cq, 0, false)) {
		const uint64_t wanted = MIN(auto_or(config->inline_size, INLINE_SIZE), BUNDLE_MAX);

		adapter->limits.inline_size =
			limits_find_inline_size(adapter, cq, (uint32_t)wanted);
		error = limits_check(adapter, "inline_size", config->inline_size,
				     adapter->limits.inline_size);
	} else {
		error = fail_pinning(adapter, "a queue pair");
	}
	(void)ibv_destroy_cq(cq);
	return error;
}
