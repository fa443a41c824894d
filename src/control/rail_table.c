/*
 * Works out which rails a peer has, and looks for a partner for a port that has none which works.
 * A rail keeps its index, which also identifies its counters. On the control thread.
 */
#include "base/error.h"
#include "control/pairing.h"
#include "control/peer.h"
#include "control/rail.h"

#define TRIES_PER_PARTNER 2 /* one for each way of bringing a lane up */

static const struct port no_port; /* stands for both ports of a rail that has none */

void rail_name(const struct control_peer *peer, unsigned index, char *text, size_t size)
{
	const enum haul_transport transport = peer->snapshot.rails[index].transport;
	const struct rail *rail = peer->rails[index];

	if (transport == HAUL_TRANSPORT_VERBS)
		text_format(text, size, "%s:%u-%s:%u", rail->local.device, rail->local.number,
			    rail->remote.device, rail->remote.number);
	else if (rail->local.number)
		text_format(text, size, "tcp:%s-%s", rail->local.device, rail->remote.device);
	else
		text_format(text, size, "%s", haul_transport_name(transport));
}

void rail_publish(struct control_peer *peer)
{
	const char *why = "";

	peer->snapshot.devices = 0;
	for (uint32_t i = 0; i < peer->snapshot.rail_count; i++)
		if (peer->snapshot.rails[i].transport == HAUL_TRANSPORT_VERBS &&
		    peer->rails[i]->present)
			peer->snapshot.devices |= 1U << peer->rails[i]->local.slot;
	for (int transport = TRANSPORTS; !snapshot_transport(&peer->snapshot) && --transport;)
		if (!transport_obstacle(peer->control, &peer->theirs, transport) ||
		    (!*why && transport == HAUL_TRANSPORT_SHM))
			why = transport_trouble(peer, transport);
	text_format(peer->snapshot.reason, sizeof(peer->snapshot.reason), "%s%s",
		    *why ? "no rail is up: " : "", why);
	session_publish(peer->session, &peer->snapshot);
}

/* The ports that a transport's rails may join: this side's, and the peer's. */
struct rail_ends {
	struct ports ours, theirs;
};

static bool rail_is_proved(const struct control_peer *peer, const struct rail *rail)
{
	return rail->proved_with && rail->proved_with == peer->theirs.instance;
}

static const struct port_list *rail_far_ends(const struct control_peer *peer,
					     enum haul_transport transport)
{
	return transport == HAUL_TRANSPORT_VERBS ? &peer->their_ports : &peer->their_interfaces;
}

static struct rail_ends rail_ends(const struct control_peer *peer, enum haul_transport transport)
{
	const struct port_list *theirs = rail_far_ends(peer, transport);
	struct rail_ends ends = { transport == HAUL_TRANSPORT_VERBS
					  ? control_ports(peer->control, peer->snapshot.features)
					  : peer->control->interfaces,
				  { .count = theirs->count } };

	for (size_t i = 0; i < theirs->count; i++)
		ends.theirs.all[i] = theirs->all[i];
	return ends;
}

/* If memory is short, it returns RAILS_MAX, and the next connection works out the rails afresh. */
static unsigned rail_add(struct control_peer *peer)
{
	struct rail *rail = malloc(sizeof(*rail));

	if (!rail) {
		conn_end_input(peer->conn);
		return RAILS_MAX;
	}
	peer->rails[peer->snapshot.rail_count] = rail;
	return peer->snapshot.rail_count++;
}

/*
 * Returns an index that was never used, or else that of a rail which has no lanes and is not in
 * `wanted`: one that is absent, or failing that, one that has never worked. RAILS_MAX if none.
 */
static unsigned rail_free_index(struct control_peer *peer, uint32_t wanted)
{
	unsigned found = RAILS_MAX;

	if (peer->snapshot.rail_count < RAILS_MAX)
		return rail_add(peer);
	for (unsigned index = 0; index < RAILS_MAX; index++) {
		const struct rail *rail = peer->rails[index];

		if (wanted >> index & 1 || rail->lane_count)
			continue;
		if (!rail->present)
			return index;
		if (rail->local.number && rail->failures && !rail_is_proved(peer, rail))
			found = index;
	}
	return found;
}

/* Finds a rail, or adds it. Returns RAILS_MAX if the table is full. */
static unsigned rail_place(struct control_peer *peer, enum haul_transport transport,
			   const struct port *local, const struct port *remote, uint32_t wanted)
{
	struct session_snapshot *snapshot = &peer->snapshot;

	for (unsigned index = 0; index < snapshot->rail_count; index++)
		if (snapshot->rails[index].transport == transport &&
		    port_is(&peer->rails[index]->local, local) &&
		    port_is(&peer->rails[index]->remote, remote))
			return index;
	const unsigned index = rail_free_index(peer, wanted);

	if (index < RAILS_MAX) {
		*peer->rails[index] = (struct rail){ .local = *local, .remote = *remote };
		list_init(&peer->rails[index]->held);
		snapshot->rails[index] =
			(struct rail_snapshot){ .transport = transport,
						.state = RAIL_DOWN,
						.standby = transport == HAUL_TRANSPORT_TCP &&
							   !local->number,
						.numa_node = -1 };
	}
	return index;
}

/* Whether a rail that has worked has this port of the peer's, or else this one of ours. */
static bool rails_have_proved(const struct control_peer *peer, enum haul_transport transport,
			      const struct port *port, bool theirs)
{
	for (unsigned index = 0; index < peer->snapshot.rail_count; index++) {
		const struct rail *rail = peer->rails[index];

		if (peer->snapshot.rails[index].transport == transport && rail->present &&
		    rail_is_proved(peer, rail) &&
		    port_is(theirs ? &rail->remote : &rail->local, port))
			return true;
	}
	return false;
}

/* Finds or adds a rail for each pair of ports. Returns `wanted` with their bits added. */
static uint32_t rail_want_pairs(struct control_peer *peer, enum haul_transport transport,
				uint32_t wanted)
{
	const bool dialled = peer->snapshot.dialled;
	const struct rail_ends ends = rail_ends(peer, transport);
	struct pair pairs[PORTS_MAX];
	const size_t count = dialled ? ports_pair(&ends.ours, &ends.theirs, pairs)
				     : ports_pair(&ends.theirs, &ends.ours, pairs);

	for (const struct pair *pair = pairs; pair < pairs + count; pair++) {
		const struct port *local = dialled ? pair->dialler : pair->listener;
		const struct port *remote = dialled ? pair->listener : pair->dialler;

		/* They have found partners already, if not each other. */
		if (rails_have_proved(peer, transport, local, false) &&
		    rails_have_proved(peer, transport, remote, true))
			continue;
		wanted |= 1U << rail_place(peer, transport, local, remote, wanted);
	}
	return wanted;
}

/* Returns a bit for each rail that the two sides' settings and ports now call for. */
static uint32_t rail_want_all(struct control_peer *peer)
{
	uint32_t wanted = 0;

	for (enum haul_transport transport = HAUL_TRANSPORT_SHM; transport < TRANSPORTS;
	     transport++) {
		if (transport_obstacle(peer->control, &peer->theirs, transport))
			continue;
		if (transport != HAUL_TRANSPORT_VERBS)
			wanted |= 1U << rail_place(peer, transport, &no_port, &no_port, wanted);
		if (transport != HAUL_TRANSPORT_SHM)
			wanted = rail_want_pairs(peer, transport, wanted);
	}
	return wanted;
}

/* Updates a rail's copy of a port, and returns whether the port exists and is up. */
static bool rail_renew_port(struct port *copy, const struct ports *ports)
{
	for (const struct port *port = ports->all; port < ports->all + ports->count; port++) {
		if (port_is(port, copy)) {
			*copy = *port;
			return port->up;
		}
	}
	return false;
}

static bool rail_port_was_replaced(const struct port *before, const struct port *now)
{
	return before->epoch != now->epoch || !ip_equal(&before->ip, &now->ip);
}

/* Returns whether the rail's lanes must stop, because it is absent or has a different port. */
static bool rail_update(struct control_peer *peer, unsigned index, bool wanted, bool afresh)
{
	struct rail *rail = peer->rails[index];
	struct rail_snapshot *snapshot = &peer->snapshot.rails[index];
	const char *absence = wanted ? NULL : "the two sides no longer have it in common";
	bool replaced = false;

	if (rail->local.number) {
		const struct rail_ends ends = rail_ends(peer, snapshot->transport);
		const struct port local = rail->local;
		const struct port remote = rail->remote;
		const bool here = rail_renew_port(&rail->local, &ends.ours);
		const bool there = rail_renew_port(&rail->remote, &ends.theirs);

		if (peer->snapshot.dialled)
			ports_meet(&rail->local, &rail->remote);
		else
			ports_meet(&rail->remote, &rail->local);
		replaced = rail_port_was_replaced(&local, &rail->local) ||
			   rail_port_was_replaced(&remote, &rail->remote);
		snapshot->numa_node = rail->local.numa_node;
		snapshot->local_slot = rail->local.slot;
		snapshot->remote_slot = rail->remote.slot;
		snapshot->remote_epoch = rail->remote.epoch;
		if (!here || !there)
			absence = here ? "the peer's port is down or gone"
				       : "this side's port is down or gone";
		else if (rail_is_proved(peer, rail) &&
			 !transport_obstacle(peer->control, &peer->theirs, snapshot->transport))
			absence = NULL;
	}
	if (snapshot->transport != HAUL_TRANSPORT_SHM)
		snapshot->lanes = (uint8_t)auto_or(peer->control->shared->config.lanes_per_rail,
						   MIN(rail->local.links, LANES_PER_RAIL_MAX));
	if (absence) {
		snapshot->state = RAIL_DOWN;
		text_format(rail->reason, sizeof(rail->reason), "%s", absence);
	} else if (!rail->present || replaced || afresh) {
		/* A port that has just come up may not work yet, so no op waits for it. */
		snapshot->state = afresh ? RAIL_UP : RAIL_RETRY;
		rail->failures = rail->unanswered = 0;
		rail->lore = (struct rail_lore){ 0 };
		text_format(rail->reason, sizeof(rail->reason),
			    "it has not been tried since its ports came up");
	}
	if (absence || replaced || afresh) { /* so the lanes that it held are stopped */
		rail->held_until = 0;
		rail->inquiring = false;
	}
	rail->present = !absence;
	return absence || replaced;
}

uint32_t rails_update(struct control_peer *peer, bool afresh)
{
	const uint32_t wanted = rail_want_all(peer);
	uint32_t lost = 0;

	for (unsigned index = 0; index < peer->snapshot.rail_count; index++)
		if (rail_update(peer, index, wanted >> index & 1, afresh))
			lost |= 1U << index;
	rail_publish(peer);
	return lost;
}

static const struct port *rail_port_named(const struct ports *ports, const struct port_name *name)
{
	for (const struct port *port = ports->all; port < ports->all + ports->count; port++)
		if (port->up && port->slot == name->slot && port->number == name->number &&
		    port->epoch == name->epoch)
			return port;
	return NULL;
}

int rail_find(struct control_peer *peer, const struct lane_record *request)
{
	const enum haul_transport transport = request->transport;
	const struct rail_ends ends = rail_ends(peer, transport);
	const bool has_ports = transport == HAUL_TRANSPORT_VERBS ||
			       (transport == HAUL_TRANSPORT_TCP && request->to_port.number);
	const struct port *local =
		has_ports ? rail_port_named(&ends.ours, &request->to_port) : &no_port;
	const struct port *remote =
		has_ports ? rail_port_named(&ends.theirs, &request->from_port) : &no_port;

	if (!transport || transport >= TRANSPORTS ||
	    transport_obstacle(peer->control, &peer->theirs, transport))
		return fail(-EPROTONOSUPPORT, "the transport is not one that both sides allow");
	if (!local || !remote)
		return fail(-ENETDOWN, "one of the ports is down or gone");
	const unsigned index = rail_place(peer, transport, local, remote, 0);

	if (index == RAILS_MAX)
		return fail(-ENOSPC, "the peer has its limit of %d rails", RAILS_MAX);
	if (!peer->rails[index]->present) {
		/* Its earlier lanes were stopped when it became absent. */
		(void)rail_update(peer, index, true, false);
		rail_publish(peer);
	}
	return (int)index;
}

/* ---- Looking for a partner that works ---- */

/* The peer's next port that this rail's own might reach, and that has no working partner. */
static const struct port *rail_next_partner(const struct control_peer *peer, unsigned index)
{
	const enum haul_transport transport = peer->snapshot.rails[index].transport;
	const struct port_list *theirs = rail_far_ends(peer, transport);
	const struct rail *rail = peer->rails[index];
	const bool is_rival = rails_have_proved(peer, transport, &rail->remote, true);
	size_t at = 0;

	while (at < theirs->count && !port_is(&theirs->all[at], &rail->remote))
		at++;
	for (size_t step = 1; step < theirs->count; step++) {
		const struct port *port = &theirs->all[(at + step) % theirs->count];

		if (ports_may_pair(&rail->local, port, is_rival ? NULL : &rail->remote) &&
		    !rails_have_proved(peer, transport, port, true))
			return port;
	}
	return NULL;
}

/*
 * For a rail that is down, and has never carried a packet: its ports may be on different planes.
 * If so, it hands its own port and its back-off on to another rail, and is no longer present.
 */
static void rail_change_partner(struct control_peer *peer, unsigned index)
{
	const enum haul_transport transport = peer->snapshot.rails[index].transport;
	struct rail *rail = peer->rails[index];

	if (rails_have_proved(peer, transport, &rail->local, false)) {
		if (rails_have_proved(peer, transport, &rail->remote, true))
			rail->present = false;
		return;
	}
	const struct port *partner = rail_next_partner(peer, index);
	const unsigned next =
		partner ? rail_place(peer, transport, &rail->local, partner, 1U << index)
			: RAILS_MAX;

	if (next == RAILS_MAX)
		return;
	rail->present = false;
	if (peer->rails[next]->present)
		return;
	(void)rail_update(peer, next, true, false);
	peer->rails[next]->failures = rail->failures;
	memcpy(peer->rails[next]->reason, rail->reason, sizeof(rail->reason));
}

void rail_review_partner(struct control_peer *peer, unsigned index)
{
	const struct rail *rail = peer->rails[index];

	if (rail->local.number && !rail_is_proved(peer, rail) && !rail->lore.drops_jumbo &&
	    rail->unanswered >= TRIES_PER_PARTNER)
		rail_change_partner(peer, index);
}
