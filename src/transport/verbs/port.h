/* An adapter's ports. The control thread owns them, and others read them under the verbs lock. */
#pragma once

#include "lane/transport.h"
#include "transport/verbs/rdma_core.h"

struct adapter;
struct verbs;

/* An rdma_cm id that is not to be destroyed until its port is up. */
struct deferred_id {
	struct rdma_cm_id *id;
	struct deferred_id *next;
};

/* How lanes connect on a port. Unlike the rest of the port, this survives ports_refresh(). */
struct port_bringup {
	struct rdma_cm_id *listener; /* NULL until a lane accepts through rdma_cm */
	struct deferred_id *deferred;
	bool prefers_direct; /* rdma_cm has failed on this port */
	bool direct_works;   /* so one failure of direct bring-up does not change that preference */
};

struct adapter_port {
	struct port port;
	struct haul_port_info info;
	bool allowed; /* by the key `devices` */
	bool needs_grh;
	union ibv_gid gid;
	enum ibv_mtu mtu;
	struct port_bringup bringup;
};

/* Checks that each item of the key `devices` names a port of this host. */
int ports_check_names(struct verbs *verbs);

/* Checks the keys mtu, pkey_index and gid_index against each allowed port. */
int ports_check_settings(const struct adapter *adapter);

/* Queries the ports again. Returns whether verbs_ports() would now answer differently. */
bool ports_refresh(struct adapter *adapter);

/* Tells the engine that verbs_ports() would now answer differently. */
void verbs_ports_changed(struct verbs *verbs);

void port_stop_listening(struct adapter_port *port);

/* Destroys the rdma_cm ids that belong to an adapter's ports, and not to its lanes. */
void ports_destroy_ids(struct adapter *adapter);

/* As in struct transport_ops. */
size_t verbs_ports(struct transport *transport, struct port ports[PORTS_MAX]);
int verbs_describe(struct transport *transport, unsigned index, struct haul_port_info *info);
