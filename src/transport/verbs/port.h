/* An adapter's ports. The device thread owns them, and others read them under the verbs lock. */
#pragma once

#include "lane/transport.h"
#include "transport/verbs/rdma_core.h"

#define PORT_ADDRESSES_MAX (1 + PORT_OTHERS_MAX)
#define MERIT_STEP ((uint64_t)1 << 32)

struct adapter;
struct rdma_cm_id;
struct verbs;

/* An rdma_cm id that is not to be destroyed until its port is up. */
struct deferred_id {
	struct rdma_cm_id *id;
	struct deferred_id *next;
};

/* What rdma_cm has made of the site's defaults for a path. */
struct site {
	bool known;
	uint8_t traffic_class, service_level;
	uint16_t pkey;
};

/* How lanes connect on a port. Unlike the rest of the port, this survives ports_refresh(). */
struct port_bringup {
	/* By address. NULL until a lane accepts through rdma_cm. */
	struct rdma_cm_id *listeners[PORT_ADDRESSES_MAX];
	struct deferred_id *deferred;
	struct rdma_cm_id *survey; /* while it is finding out `site` */
	struct site site;
	bool cm_is_dead; /* see QUIRK_CM_DIES_WITH_LINK */
};

struct adapter_port {
	struct port port;
	struct haul_port_info info;
	bool allowed; /* by the key `devices` */
	bool needs_grh;
	bool foreign; /* its address belongs to another network namespace */
	struct ibv_gid_entry gids[PORT_ADDRESSES_MAX]; /* for `ip`, and then the others */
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

/* Which of a port's addresses this is, or an error. */
int port_find_address(const struct adapter_port *port, const struct ip *ip);

/* A MERIT_STEP for a port that is up, another if it is this namespace's, and then its speed. */
uint64_t ports_merit(const struct adapter *adapter);

/* Destroys an id of a port, unless it is NULL, and makes it NULL. */
void port_drop_id(struct rdma_cm_id **id);

/* Destroys the rdma_cm ids that belong to an adapter's ports, and not to its lanes. */
void ports_destroy_ids(struct adapter *adapter);

/*
 * Under the verbs lock. Finds the adapter of the port that the application knows by this index, and
 * makes the index one of that adapter's. NULL if there is none.
 */
const struct adapter *ports_find_listed(struct verbs *verbs, unsigned *index);

/* As in struct transport_ops. */
size_t verbs_ports(struct transport *transport, struct port ports[PORTS_MAX]);
int verbs_describe(struct transport *transport, unsigned index, struct haul_port_info *info);
