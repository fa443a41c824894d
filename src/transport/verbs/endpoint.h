/* What the two ends of a lane tell each other before they connect. On the device thread. */
#pragma once

#include "lane/transport.h"
#include "transport/verbs/port.h"

#define ETHERNET_MTU IBV_MTU_1024 /* the most that fits in a frame of 1,500 bytes */
#define QKEY_MAX 0x7fffffffU      /* the higher ones are privileged */

struct proxy;
struct verbs_lane;

enum bringup_bits {
	CAN_CM = 1 << 0,
	CAN_DIRECT = 1 << 1,
	PREFERS_DIRECT = 1 << 2
};

/* One end of a lane: its struct endpoint, decoded. A datagram lane's has only some fields. */
struct lane_end {
	uint8_t bringup;  /* enum bringup_bits */
	uint16_t cm_port; /* where an accepting end listens */
	uint32_t qp_num, psn;
	uint16_t lid;
	union ibv_gid gid;
	bool infiniband, needs_grh;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t reads_out, reads_in;
	uint32_t max_message, max_frames;
	uint32_t tag;           /* frames for this end carry it as their immediate data */
	uint64_t dummy_address; /* for dummy READs from this end */
	uint32_t dummy_rkey;
	/* Only in a long endpoint. Otherwise they are 0. */
	uint32_t dummy_length;
	struct ibv_ece ece;
	struct site site;
	/* Only for a datagram lane. */
	uint32_t qkey;
	uint64_t key;
};

/* Fills in how a port is reached. Returns which of its addresses that is, or an error. */
int endpoint_describe_port(const struct proxy *proxy, const struct adapter_port *port,
			   struct lane_end *end);

/* These two are for a datagram lane. The second checks that the ends suit each other. */
void endpoint_encode_datagram(struct lane_end *local, struct endpoint *endpoint);
int endpoint_decode_datagram(const struct lane_end *local, struct lane_end *remote,
			     const struct endpoint *endpoint);

/* Fills in lane->local, and encodes it. */
int endpoint_make(struct verbs_lane *lane, struct endpoint *endpoint);

/* Decodes and checks lane->remote, and chooses the lane's limits and its way of connecting. */
int endpoint_agree(struct verbs_lane *lane, const struct endpoint *endpoint);

/* The name of a key that is set and that only direct bring-up can honour, or NULL. */
const char *endpoint_direct_key(const struct config *config);
