/* The *_str helpers, for the values that the model produces. Any thread. */
#include "model.h"

#define NAME(value)                                                                                \
	case value:                                                                                \
		return #value

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	switch (status) {
		NAME(IBV_WC_SUCCESS);
		NAME(IBV_WC_LOC_LEN_ERR);
		NAME(IBV_WC_LOC_PROT_ERR);
		NAME(IBV_WC_WR_FLUSH_ERR);
		NAME(IBV_WC_MW_BIND_ERR);
		NAME(IBV_WC_REM_INV_REQ_ERR);
		NAME(IBV_WC_REM_ACCESS_ERR);
		NAME(IBV_WC_REM_OP_ERR);
		NAME(IBV_WC_RETRY_EXC_ERR);
		NAME(IBV_WC_RNR_RETRY_EXC_ERR);
	default:
		return "unknown";
	}
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
	switch (event) {
		NAME(IBV_EVENT_CQ_ERR);
		NAME(IBV_EVENT_QP_FATAL);
		NAME(IBV_EVENT_QP_REQ_ERR);
		NAME(IBV_EVENT_QP_ACCESS_ERR);
		NAME(IBV_EVENT_QP_LAST_WQE_REACHED);
		NAME(IBV_EVENT_DEVICE_FATAL);
		NAME(IBV_EVENT_PORT_ACTIVE);
		NAME(IBV_EVENT_PORT_ERR);
	default:
		return "unknown";
	}
}

const char *ibv_port_state_str(enum ibv_port_state state)
{
	switch (state) {
		NAME(IBV_PORT_DOWN);
		NAME(IBV_PORT_ACTIVE);
	default:
		return "unknown";
	}
}

const char *ibv_node_type_str(enum ibv_node_type type)
{
	switch (type) {
		NAME(IBV_NODE_CA);
		NAME(IBV_NODE_RNIC);
		NAME(IBV_NODE_UNSPECIFIED);
	default:
		return "unknown";
	}
}

const char *rdma_event_str(enum rdma_cm_event_type event)
{
	switch (event) {
		NAME(RDMA_CM_EVENT_ADDR_RESOLVED);
		NAME(RDMA_CM_EVENT_ADDR_ERROR);
		NAME(RDMA_CM_EVENT_ROUTE_RESOLVED);
		NAME(RDMA_CM_EVENT_CONNECT_REQUEST);
		NAME(RDMA_CM_EVENT_CONNECT_RESPONSE);
		NAME(RDMA_CM_EVENT_UNREACHABLE);
		NAME(RDMA_CM_EVENT_REJECTED);
		NAME(RDMA_CM_EVENT_ESTABLISHED);
		NAME(RDMA_CM_EVENT_DISCONNECTED);
		NAME(RDMA_CM_EVENT_DEVICE_REMOVAL);
	default:
		return "unknown";
	}
}
