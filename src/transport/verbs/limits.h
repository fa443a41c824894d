/* The sizes of queues and work requests on one device. They are fixed when its adapter opens. */
#pragma once

#include "base/config.h"

#define SGES_MAX 16
#define RECEIVE_BLOCKS_MAX 32 /* of receive_depth buffers each, in an SRQ */

struct adapter;

/* The configuration's numbers, with a value chosen for each "auto". */
struct limits {
	uint32_t send_depth, receive_depth, bind_depth, cq_depth;
	uint32_t srq_depth; /* the most that an SRQ grows to: within a quarter of the CQ */
	uint32_t sges[2];   /* for SLICE_READ and SLICE_WRITE */
	uint32_t inline_size, signal_interval, chain_length;
	uint8_t reads_out, reads_in, ack_timeout;
};

/* These return -ERANGE for a setting that the device cannot meet. */

/* Sets the limits that follow from the device's attributes. */
int limits_settle(struct adapter *adapter);

/* Creates trial QPs to find what no attribute gives: the inline size, and the adapter's wr_api. */
int limits_try(struct adapter *adapter);

int limits_check(const struct adapter *adapter, const char *key, uint64_t value, uint64_t most);
