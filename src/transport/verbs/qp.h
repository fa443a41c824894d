/* Creates, connects and stops reliable connected QPs. */
#pragma once

#include "transport/verbs/lane.h"

/* Returns NULL with errno set. On success, init->cap holds what the device gave. */
struct ibv_qp *qp_create(const struct adapter *adapter, struct ibv_pd *pd,
			 struct ibv_qp_init_attr *init, bool wr_api);

/*
 * Takes a lane's QP to RTS, before its worker has it. `route` gives the port, P_Key, address
 * vector, MTU and PSNs. It blocks on RoCE if the kernel does not know the neighbour yet.
 */
int qp_connect(struct verbs_lane *lane, const struct ibv_qp_attr *route);

/* The configured index, or else that of the site's partition, whatever the membership, or 0. */
uint16_t qp_pkey_index(const struct adapter *adapter, const struct adapter_port *port,
		       const struct site *site);

/* The way from a port to the other end of a lane, of either kind. On the device thread. */
struct ibv_qp_attr qp_route(const struct proxy *proxy, const struct adapter_port *port,
			    uint8_t gid_index, const struct lane_end *local,
			    const struct lane_end *remote);

/* The route for qp_connect() that follows from the two endpoints. On the device thread. */
struct ibv_qp_attr qp_direct_route(const struct verbs_lane *lane);

/* Connects a QP to itself. Any thread. */
int qp_connect_loopback(struct adapter *adapter, struct ibv_qp *qp);

/* Moves a QP to the error state. Unlike a reset, this leaves the CQ alone, so any thread may. */
void qp_stop(struct ibv_qp *qp);
bool qp_has_failed(struct ibv_qp *qp);

/* As in struct transport_ops. */
void verbs_settings(struct lane *generic, struct config *settings);
