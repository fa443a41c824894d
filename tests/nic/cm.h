/* rdma_cm ids, shared by cm_id.c (addresses and events) and cm.c (connections). */
#ifndef NIC_CM_H
#define NIC_CM_H

#include "model.h"

#pragma GCC visibility push(hidden)

enum {
	CONNECT_DATA = 56,
	ACCEPT_DATA = 196,
	REJECT_DATA = 148,
};

enum cm_state {
	CM_IDLE,
	CM_BOUND,
	CM_LISTENING,
	CM_ADDR_RESOLVED,
	CM_ROUTE_RESOLVED,
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_CLOSED,
};

struct cm_id {
	struct rdma_cm_id rdma;
	LIST_ENTRY(cm_id) entry;
	uint32_t serial, peer; /* messages name ids by serial, as either end may be gone */
	enum cm_state state;
	struct device *device, *remote;
	bool owns_port, removed;
	uint8_t tos, ack_timeout;
	struct ibv_sa_path_rec path;
	struct rdma_conn_param own, theirs; /* both from this end's point of view */
	atomic_uint unacked;
};

extern LIST_HEAD(cm_ids, cm_id) cm_ids;

struct cm_id *cm_new(struct rdma_event_channel *channel, void *context);
struct context *cm_context(struct device *device);
int cm_attach(struct cm_id *id, struct device *device);
struct event *cm_event(struct cm_id *id, enum rdma_cm_event_type type, int status);
void cm_set_path(struct cm_id *id);
void cm_deliver(struct event *event);
int cm_expect(const struct cm_id *id, enum cm_state state, const char *call);
void cm_hang_up(struct cm_id *id);

#pragma GCC visibility pop

#endif
