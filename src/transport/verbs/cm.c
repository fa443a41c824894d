/*
 * Bring-up through rdma_cm, on the device thread. It finds the path and swaps the PSNs, but its
 * ids have no QP: librdmacm's contexts are shared by the whole process, and haul uses its own.
 */
#include "transport/verbs/cm.h"

#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/openssl.h"
#include "transport/verbs/qp.h"

#define BACKLOG 1024
#define EVENTS_PER_TURN 64
/* The kernel can miss the answer to its ARP request, and looks again only when its wait is over. */
#define NEIGHBOUR_WAIT_MS 500

/* A connection request's private data: the lane's id, then its token. */
#define REQUEST_SIZE (sizeof(uint64_t) + TOKEN_SIZE)

/* What is needed of an event after it has been acknowledged. */
struct cm_event {
	enum rdma_cm_event_type type;
	int status;
	struct rdma_cm_id *id;
	bool has_request;
	uint8_t request[REQUEST_SIZE];
};

static bool cm_is_on_port(const struct verbs_lane *lane, const struct rdma_cm_id *id)
{
	return id->verbs && id->port_num == lane->port->port.number &&
	       strcmp(ibv_get_device_name(id->verbs->device), lane->lane.device->name) == 0;
}

static void cm_learn_site(struct port_bringup *bringup, const struct rdma_route *route)
{
	if (route->num_paths)
		bringup->site = (struct site){ .known = true,
					       .traffic_class = route->path_rec->traffic_class,
					       .service_level = route->path_rec->sl,
					       .pkey = be16toh(route->path_rec->pkey) };
}

/*
 * Direct bring-up needs the site's defaults just when no route to the peer can be found. So a port
 * first asks for the route to itself, which takes no answer from another host.
 */
static void cm_survey_site(struct verbs *verbs, struct adapter_port *port, const struct ip *ip)
{
	struct port_bringup *bringup = &port->bringup;
	struct address own = address_from_ip(ip, 0);

	if (bringup->site.known || bringup->survey ||
	    rdma_create_id(verbs->cm, &bringup->survey, NULL, RDMA_PS_TCP))
		return;
	if (rdma_resolve_addr(bringup->survey, &own.any, &own.any, NEIGHBOUR_WAIT_MS))
		port_drop_id(&bringup->survey);
}

static void cm_survey_event(struct port_bringup *bringup, enum rdma_cm_event_type type)
{
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED &&
	    !rdma_resolve_route(bringup->survey, NEIGHBOUR_WAIT_MS))
		return;
	if (type == RDMA_CM_EVENT_ROUTE_RESOLVED)
		cm_learn_site(bringup, &bringup->survey->route);
	port_drop_id(&bringup->survey);
}

static int cm_connect_qp(struct verbs_lane *lane)
{
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT };
	struct ibv_qp_attr route = { .qp_state = IBV_QPS_RTR };
	struct ibv_qp_attr rts = { .qp_state = IBV_QPS_RTS };
	int mask;

	if (rdma_init_qp_attr(lane->id, &init, &mask) ||
	    rdma_init_qp_attr(lane->id, &route, &mask) || rdma_init_qp_attr(lane->id, &rts, &mask))
		return fail_errno("rdma_cm gave no path");
	route.port_num = init.port_num;
	route.pkey_index = init.pkey_index;
	route.sq_psn = rts.sq_psn;
	return qp_connect(lane, &route);
}

static struct rdma_conn_param cm_conn_param(const struct verbs_lane *lane)
{
	return (struct rdma_conn_param){
		.responder_resources = MIN(lane->local.reads_in, lane->remote.reads_out),
		.initiator_depth = MIN(lane->local.reads_out, lane->remote.reads_in),
		.srq = lane->worker_device->adapter->srq,
		.qp_num = lane->local.qp_num,
	};
}

static int cm_resolve_timeout_ms(const struct verbs_lane *lane)
{
	return clock_timeout_ms(0, lane->verbs->config->connect_timeout);
}

static int cm_resolve_address(struct verbs_lane *lane)
{
	const uint64_t class = config_traffic_class(lane->verbs->config, lane->lane.spec.priority);
	struct address source = address_from_ip(&lane->lane.spec.local.ip, 0);
	struct address target = address_from_ip(&lane->lane.spec.remote.ip, lane->remote.cm_port);
	uint8_t tos = (uint8_t) class;

	if (rdma_create_id(lane->verbs->cm, &lane->id, lane, RDMA_PS_TCP))
		return fail_errno("cannot create an rdma_cm id");
	if (class != CONFIG_AUTO &&
	    rdma_set_option(lane->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)))
		return fail_errno("rdma_cm refused traffic_class");
	if (rdma_resolve_addr(lane->id, &source.any, &target.any,
			      MIN(cm_resolve_timeout_ms(lane), NEIGHBOUR_WAIT_MS)))
		return fail_errno("rdma_cm cannot resolve the peer's address");
	return 0;
}

static int cm_resolve_route(struct verbs_lane *lane)
{
	if (!cm_is_on_port(lane, lane->id))
		return fail(-EHOSTUNREACH, "rdma_cm routes to the peer through another port");
	if (rdma_resolve_route(lane->id, cm_resolve_timeout_ms(lane)))
		return fail_errno("rdma_cm cannot resolve a route to the peer");
	return 0;
}

static int cm_send_request(struct verbs_lane *lane)
{
	struct rdma_conn_param param = cm_conn_param(lane);
	uint8_t request[REQUEST_SIZE];

	cm_learn_site(&lane->port->bringup, &lane->id->route);
	put64(request, lane->lane.spec.id);
	memcpy(request + sizeof(uint64_t), lane->lane.spec.token, TOKEN_SIZE);
	param.private_data = request;
	param.private_data_len = sizeof(request);
	return rdma_connect(lane->id, &param) ? fail_errno("rdma_cm cannot connect") : 0;
}

static int cm_establish(struct verbs_lane *lane)
{
	const int error = cm_connect_qp(lane);

	if (error)
		return error;
	return rdma_establish(lane->id) ? fail_errno("rdma_cm cannot finish connecting") : 0;
}

static int cm_accept(struct verbs_lane *lane)
{
	struct rdma_conn_param param = cm_conn_param(lane);
	const int error = cm_connect_qp(lane);

	if (error)
		return error;
	return rdma_accept(lane->id, &param) ? fail_errno("rdma_cm cannot accept") : 0;
}

/* The token is compared in constant time, so that a stranger learns nothing of it. */
static struct verbs_lane *cm_find_requested(struct verbs *verbs, const struct cm_event *event)
{
	struct index_entry *entry =
		event->has_request ? index_find(&verbs->accepting, get64(event->request)) : NULL;

	if (!entry)
		return NULL;
	struct verbs_lane *lane = container_of(entry, struct verbs_lane, accepting);

	if (!secrets_equal(event->request + sizeof(uint64_t), lane->lane.spec.token, TOKEN_SIZE))
		return NULL;
	return cm_is_on_port(lane, event->id) ? lane : NULL;
}

static void cm_request_event(struct verbs *verbs, const struct cm_event *event)
{
	struct verbs_lane *lane = cm_find_requested(verbs, event);

	if (!lane) {
		(void)rdma_reject(event->id, NULL, 0);
		(void)rdma_destroy_id(event->id);
		return;
	}
	index_remove(&verbs->accepting, &lane->accepting);
	lane->id = event->id;
	lane->id->context = lane;
	const int error = lane->stage == VERBS_LANE_CONNECTING ? cm_accept(lane) : 0;

	if (error)
		verbs_lane_lost(lane, error);
}

static int cm_fail_event(const struct cm_event *event)
{
	if (event->type == RDMA_CM_EVENT_DISCONNECTED)
		return fail(-ECONNRESET, "the peer closed the lane");
	return fail(event->type == RDMA_CM_EVENT_REJECTED ? -ECONNREFUSED : -EHOSTUNREACH,
		    "a lane's connection failed: %s, with status %d", rdma_event_str(event->type),
		    event->status);
}

static void cm_lane_event(struct verbs_lane *lane, const struct cm_event *event)
{
	int error = 0;

	if (lane->stage == VERBS_LANE_FAILED)
		return;
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		error = cm_resolve_route(lane);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		error = cm_send_request(lane);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		error = cm_establish(lane);
		if (!error)
			verbs_lane_connected(lane);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		verbs_lane_connected(lane);
		break;
	case RDMA_CM_EVENT_TIMEWAIT_EXIT:
		break;
	default:
		error = cm_fail_event(event);
	}
	if (error)
		verbs_lane_lost(lane, error);
}

/* For an id of a port. Whatever befell a listener, the next lane makes another. */
static void cm_port_event(struct verbs *verbs, const struct cm_event *event)
{
	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		for (unsigned i = 0; i < adapter->port_count; i++) {
			struct port_bringup *bringup = &adapter->ports[i].bringup;

			if (bringup->survey == event->id)
				cm_survey_event(bringup, event->type);
			for (unsigned j = 0; j < PORT_ADDRESSES_MAX; j++)
				if (bringup->listeners[j] == event->id)
					port_drop_id(&bringup->listeners[j]);
		}
	}
}

static void cm_dispatch(struct verbs *verbs, const struct cm_event *event)
{
	struct adapter *removed = NULL;

	if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && event->id->verbs)
		removed = adapter_find(verbs, ibv_get_device_name(event->id->verbs->device));
	if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST)
		cm_request_event(verbs, event);
	else if (event->id->context)
		cm_lane_event(event->id->context, event);
	else
		cm_port_event(verbs, event);
	if (removed)
		adapter_remove(removed, "rdma_cm says that it is being removed");
}

/* An id cannot be destroyed until its event is acknowledged, so that comes first. */
static void cm_ready(struct watch *watch, uint32_t events)
{
	struct verbs *verbs = container_of(watch, struct verbs, cm_watch);
	struct rdma_cm_event *raw;

	(void)events;
	for (unsigned i = 0; i < EVENTS_PER_TURN && rdma_get_cm_event(verbs->cm, &raw) == 0; i++) {
		struct cm_event event = { .type = raw->event,
					  .status = raw->status,
					  .id = raw->id };

		event.has_request = event.type == RDMA_CM_EVENT_CONNECT_REQUEST &&
				    raw->param.conn.private_data_len >= REQUEST_SIZE;
		if (event.has_request)
			memcpy(event.request, raw->param.conn.private_data, REQUEST_SIZE);
		(void)rdma_ack_cm_event(raw);
		cm_dispatch(verbs, &event);
	}
}

static int cm_open_channel(struct verbs *verbs)
{
	static _Atomic pid_t owner; /* of librdmacm's devices and locks, which a child inherits */
	pid_t first = 0;

	if (verbs->cm)
		return 0;
	if (!atomic_compare_exchange_strong(&owner, &first, getpid()) && first != getpid())
		return fail(-EPERM,
			    "rdma_cm cannot be used after fork(), as the parent has used it");
	verbs->cm = rdma_create_event_channel();
	if (!verbs->cm)
		return fail_errno("cannot open rdma_cm (is the rdma_ucm module loaded?)");
	verbs->cm_watch = (struct watch){ verbs->cm->fd, cm_ready };
	const int error = verbs_watch(&verbs->poller, &verbs->cm_watch);

	if (error) {
		rdma_destroy_event_channel(verbs->cm);
		verbs->cm = NULL;
	}
	return error;
}

static int cm_listen(struct verbs_lane *lane)
{
	struct rdma_cm_id **listener = &lane->port->bringup.listeners[lane->address];
	struct address address = address_from_ip(&lane->lane.spec.local.ip, 0);
	struct rdma_cm_id *id;

	if (!*listener) {
		if (rdma_create_id(lane->verbs->cm, &id, NULL, RDMA_PS_TCP))
			return fail_errno("cannot create an rdma_cm id");
		if (rdma_bind_addr(id, &address.any) || rdma_listen(id, BACKLOG)) {
			const int error =
				fail_errno("rdma_cm cannot listen on %s", lane->lane.device->name);

			(void)rdma_destroy_id(id);
			return error;
		}
		*listener = id;
	}
	lane->local.cm_port = be16toh(rdma_get_src_port(*listener));
	index_add(&lane->verbs->accepting, &lane->accepting, lane->lane.spec.id);
	return 0;
}

void cm_survey(struct verbs *verbs, struct adapter_port *port, const struct ip *ip)
{
	if (verbs->config->bringup != BRINGUP_DIRECT && !endpoint_direct_key(verbs->config) &&
	    !ip_is_none(ip) && !cm_open_channel(verbs))
		cm_survey_site(verbs, port, ip);
}

int cm_prepare(struct verbs_lane *lane)
{
	const struct lane_spec *spec = &lane->lane.spec;

	if (ip_is_none(&spec->local.ip) || ip_is_none(&spec->remote.ip))
		return fail(-EADDRNOTAVAIL, "rdma_cm needs an IP address on both ports");
	const int error = cm_open_channel(lane->verbs);

	if (error)
		return error;
	cm_survey_site(lane->verbs, lane->port, &spec->local.ip);
	return spec->dials ? 0 : cm_listen(lane);
}

int cm_connect(struct verbs_lane *lane)
{
	if (lane->lane.spec.dials)
		return cm_resolve_address(lane);
	return lane->id ? cm_accept(lane) : 0;
}

/*
 * Destroying an id sends a message, which must not happen on a dead link if the driver has
 * QUIRK_CM_DIES_WITH_LINK. Returns true if the port has taken the id, to destroy when it is up.
 */
static bool cm_defer_destroy(struct verbs_lane *lane)
{
	const struct adapter *adapter = lane->worker_device->adapter;
	struct port_bringup *bringup = &lane->port->bringup;
	struct ibv_port_attr attr;

	if (!(adapter->quirks & QUIRK_CM_DIES_WITH_LINK) || adapter->state != ADAPTER_LIVE ||
	    ibv_query_port(adapter->context, lane->port->port.number, &attr) ||
	    attr.state == IBV_PORT_ACTIVE)
		return false;
	struct deferred_id *deferred = malloc(sizeof(*deferred));

	if (!deferred)
		return false;
	*deferred = (struct deferred_id){ lane->id, bringup->deferred };
	bringup->deferred = deferred;
	lane->id->context = NULL;
	return true;
}

void cm_forget(struct verbs_lane *lane)
{
	index_remove(&lane->verbs->accepting, &lane->accepting);
	if (lane->id && !cm_defer_destroy(lane))
		(void)rdma_destroy_id(lane->id);
	lane->id = NULL;
}
