/* Says which transports a session can use, and why not the others. On the control thread. */
#include "control/transports.h"

#include "base/error.h"
#include "control/peer.h"

const char *haul_transport_name(enum haul_transport transport)
{
	static const char *const names[TRANSPORTS] = { "none", "shm", "verbs", "tcp" };

	return (unsigned)transport < TRANSPORTS ? names[transport] : names[HAUL_TRANSPORT_NONE];
}

static const char *transport_host_obstacle(const struct host *ours, const struct host *theirs)
{
	if (!*ours->boot_id || strcmp(ours->boot_id, theirs->boot_id) != 0)
		return "the peer is on another host";
	if (ours->network != theirs->network)
		return "the peer is in another network namespace";
	return ours->user == theirs->user ? NULL : "the peer runs as another user";
}

const char *transport_obstacle(const struct control *control, const struct intro *theirs,
			       enum haul_transport transport)
{
	if (transport == HAUL_TRANSPORT_VERBS &&
	    (control->shared->config.encrypt || theirs->encrypt))
		return theirs->encrypt ? "the peer has encrypt=yes, and verbs cannot encrypt"
				       : "this side has encrypt=yes, and verbs cannot encrypt";
	if (!config_allows(&control->shared->config, transport))
		return "forbidden by this side's `transports`";
	if (transport == HAUL_TRANSPORT_VERBS && !control->ports.count)
		return control->no_ports;
	if (!(theirs->transports & 1U << transport))
		return "forbidden by the peer's `transports`";
	if (transport == HAUL_TRANSPORT_VERBS && !theirs->has_ports)
		return "the peer has no RDMA port that it can use; run `haul info` there";
	return transport == HAUL_TRANSPORT_SHM
		       ? transport_host_obstacle(&control->identity, &theirs->host)
		       : NULL;
}

int transports_check(const struct control *control, const struct intro *theirs)
{
	const char *shm = transport_obstacle(control, theirs, HAUL_TRANSPORT_SHM);
	const char *verbs = transport_obstacle(control, theirs, HAUL_TRANSPORT_VERBS);
	const char *tcp = transport_obstacle(control, theirs, HAUL_TRANSPORT_TCP);

	if (!shm || !verbs || !tcp)
		return 0;
	return fail(-EPROTONOSUPPORT, "no transport in common (tcp: %s; shm: %s; verbs: %s)", tcp,
		    shm, verbs);
}

const char *transport_trouble(const struct control_peer *peer, enum haul_transport transport)
{
	const char *trouble = "no RDMA port here is up and of the same kind as one of the peer's";

	for (uint32_t i = peer->snapshot.rail_count; i--;) {
		if (peer->snapshot.rails[i].transport != transport)
			continue;
		if (peer->snapshot.rails[i].state == RAIL_UP)
			return NULL;
		trouble = peer->rails[i]->reason;
	}
	return trouble;
}

void transport_explain(const struct control_peer *peer, enum haul_transport transport,
		       char text[HAUL_TEXT_MAX])
{
	static const char *const merits[TRANSPORTS] = {
		[HAUL_TRANSPORT_SHM] = "the peer is on this host",
		[HAUL_TRANSPORT_VERBS] = "both sides have RDMA ports, and shm cannot be used",
		[HAUL_TRANSPORT_TCP] = "neither shm nor verbs can be used",
	};
	const enum haul_transport used = snapshot_transport(&peer->snapshot);
	const char *why = peer->theirs.instance
				  ? transport_obstacle(peer->control, &peer->theirs, transport)
				  : "the peer has not answered yet";

	if (!why)
		why = peer->conn ? transport_trouble(peer, transport) : peer->snapshot.reason;
	if (why)
		text_format(text, HAUL_TEXT_MAX, "%s", why);
	else if (used == transport)
		text_format(text, HAUL_TEXT_MAX, "in use: %s", merits[transport]);
	else
		text_format(text, HAUL_TEXT_MAX, "passed over for %s, which is faster",
			    haul_transport_name(used));
}
