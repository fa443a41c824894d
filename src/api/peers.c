/*
 * The public calls about listeners and peers. They run on the application's threads, and most pass
 * their work to the control thread with control_call().
 */
#include "api/engine.h"
#include "base/error.h"
#include "control/lane.h"
#include "control/listener.h"
#include "control/peer.h"

/* A call's arguments and results, on their way to the control thread and back. */
struct request {
	haul_peer id;
	unsigned index;
	const char *text;
	void *data;
	int (*about_peer)(struct control_peer *peer, struct request *request);
};

static int peers_stale(haul_peer id)
{
	return fail(-ENOTCONN, "peer %#jx is stale: it was closed, or never was a peer",
		    (uintmax_t)id);
}

/* On the control thread: finds the request's peer, and calls about_peer() on it. */
static int peers_find(struct control *control, void *arg)
{
	struct request *request = arg;
	struct session *session = session_find(control->shared, request->id);

	if (!session)
		return peers_stale(request->id);
	const int result = request->about_peer(session->control_data, request);

	session_put(session);
	return result;
}

/* ---- Listening and connecting ---- */

static int peers_add_listeners(struct control *control, void *arg)
{
	const struct request *request = arg;

	return listeners_add(control, request->data, request->index);
}

int haul_listen(struct haul_engine *engine, const char *address)
{
	REQUIRE(engine);
	REQUIRE(address);
	struct address found[ADDRESSES_MAX];
	struct host_port where;
	int result = address_parse(address, &where);

	if (!result)
		result = address_resolve(&where, true, found, COUNT_OF(found));
	if (result < 0)
		return result;
	return control_call(&engine->control, peers_add_listeners,
			    &(struct request){ .index = (unsigned)result, .data = found });
}

static int peers_close_listeners(struct control *control, void *arg)
{
	(void)arg;
	listeners_close(control, false);
	return 0;
}

int haul_unlisten(struct haul_engine *engine)
{
	REQUIRE(engine);
	return control_call(&engine->control, peers_close_listeners, NULL);
}

static int peers_get_address(struct control *control, void *arg)
{
	const struct request *request = arg;

	return listener_address(control, request->index, request->data);
}

int haul_engine_address(struct haul_engine *engine, unsigned index, char address[HAUL_ADDRESS_MAX])
{
	REQUIRE(engine);
	REQUIRE(address);
	return control_call(&engine->control, peers_get_address,
			    &(struct request){ .index = index, .data = address });
}

static int peers_dial(struct control *control, void *arg)
{
	struct request *request = arg;
	struct control_peer *peer;
	const int error = control_peer_new(control, true, &peer);

	if (error)
		return error;
	text_format(peer->address, sizeof(peer->address), "%s", request->text);
	session_set_address(peer->session, peer->address);
	dial_init(peer, request->data);
	request->id = peer->session->id;
	return 0;
}

int haul_connect(struct haul_engine *engine, const char *address, haul_peer *peer)
{
	REQUIRE(engine);
	REQUIRE(address);
	REQUIRE(peer);
	struct host_port where;
	struct request request = { .text = address, .data = &where };
	int error = address_parse(address, &where);

	if (!error && (!*where.host || !where.port))
		error = fail(-EINVAL,
			     "cannot connect to \"%s\": it needs a host, and a port other than 0",
			     address);
	if (!error)
		error = control_call(&engine->control, peers_dial, &request);
	if (!error)
		*peer = request.id;
	return error;
}

/* ---- Keys ---- */

static int peers_swap_keys(struct control *control, void *arg)
{
	struct request *request = arg;
	struct keys *keys = request->data;
	const struct keys old = control->keys;

	control->keys = *keys;
	*keys = old;
	if (request->index & HAUL_END_SESSIONS)
		control_peers_check_keys(control);
	return 0;
}

int haul_reload_keys(struct haul_engine *engine, uint32_t flags)
{
	REQUIRE(engine);
	struct keys keys = { 0 };
	int error = flags & ~HAUL_END_SESSIONS ? fail(-EINVAL, "the only flag is HAUL_END_SESSIONS")
					       : engine_check_has_keys(engine);

	if (!error)
		error = keys_load(&keys, engine->shared.config.key_file, &engine->shared.log);
	if (!error)
		error = control_call(&engine->control, peers_swap_keys,
				     &(struct request){ .index = flags, .data = &keys });
	keys_wipe(&keys);
	return error;
}

/* ---- Handles ---- */

int haul_peer_close(struct haul_engine *engine, haul_peer peer)
{
	REQUIRE(engine);
	struct session *session = session_find(&engine->shared, peer);

	if (!session)
		return peers_stale(peer);
	session_close(session, "this side closed the session", true);
	session_put(session);
	return 0;
}

static int peers_dismiss(struct control_peer *peer, struct request *request)
{
	if (peer->snapshot.dialled)
		return fail(-EINVAL, "this side dialled peer %#jx; close it, and connect again",
			    (uintmax_t)request->id);
	control_peer_dismiss(peer, "the dialler was dismissed, and may dial again");
	return 0;
}

int haul_peer_dismiss(struct haul_engine *engine, haul_peer peer)
{
	REQUIRE(engine);
	return control_call(&engine->control, peers_find,
			    &(struct request){ .id = peer, .about_peer = peers_dismiss });
}

int haul_peer_set_user(struct haul_engine *engine, haul_peer peer, void *user)
{
	REQUIRE(engine);
	struct session *session = session_find(&engine->shared, peer);

	if (!session)
		return peers_stale(peer);
	store_release(&session->user, user);
	session_put(session);
	return 0;
}

int haul_peer_next(struct haul_engine *engine, haul_peer *peer)
{
	REQUIRE(engine);
	REQUIRE(peer);
	return session_next(&engine->shared, peer) ? fail(-ENOENT, "there are no more peers") : 0;
}

/* ---- Looking at a peer ---- */

static int peers_describe(struct control_peer *peer, struct request *request)
{
	struct haul_peer_info *info = request->data;

	info->instance = peer->theirs.instance;
	info->state = peer->snapshot.state;
	info->transport = peer->conn ? snapshot_transport(&peer->snapshot) : HAUL_TRANSPORT_NONE;
	info->dialled = peer->snapshot.dialled;
	info->error = peer->snapshot.error;
	text_format(info->reason, sizeof(info->reason), "%s", peer->snapshot.reason);
	text_format(info->address, sizeof(info->address), "%s", peer->address);
	text_format(info->key_id, sizeof(info->key_id), "%s", peer->snapshot.key_id);
	return 0;
}

int haul_peer_describe(struct haul_engine *engine, haul_peer peer, struct haul_peer_info *info,
		       size_t size)
{
	REQUIRE(engine);
	REQUIRE(info);
	struct haul_peer_info ours = { 0 };
	const int error = control_call(
		&engine->control, peers_find,
		&(struct request){ .id = peer, .data = &ours, .about_peer = peers_describe });

	if (!error)
		copy_out(info, size, &ours, sizeof(ours));
	return error;
}

static int peers_security(struct control_peer *peer, struct request *request)
{
	*(enum haul_security *)request->data = peer->security;
	return 0;
}

int haul_peer_security(struct haul_engine *engine, haul_peer peer, enum haul_security *security)
{
	REQUIRE(engine);
	REQUIRE(security);
	return control_call(
		&engine->control, peers_find,
		&(struct request){ .id = peer, .data = security, .about_peer = peers_security });
}

static int peers_explain(struct control_peer *peer, struct request *request)
{
	transport_explain(peer, request->index, request->data);
	return 0;
}

int haul_peer_explain(struct haul_engine *engine, haul_peer peer, enum haul_transport transport,
		      char text[HAUL_TEXT_MAX])
{
	REQUIRE(engine);
	REQUIRE(text);
	if (transport == HAUL_TRANSPORT_NONE || (unsigned)transport >= TRANSPORTS)
		return fail(-EINVAL, "%d is not a transport", transport);
	return control_call(&engine->control, peers_find,
			    &(struct request){ .id = peer,
					       .index = transport,
					       .data = text,
					       .about_peer = peers_explain });
}

static int peers_check_rail(const struct control_peer *peer, unsigned index)
{
	if (index >= peer->snapshot.rail_count)
		return fail(-ENOENT, "the peer has %u rails, so none has index %u",
			    peer->snapshot.rail_count, index);
	return 0;
}

static int peers_describe_rail(struct control_peer *peer, struct request *request)
{
	struct haul_rail_info *info = request->data;
	const unsigned index = request->index;
	const int error = peers_check_rail(peer, index);

	if (error)
		return error;
	info->transport = peer->snapshot.rails[index].transport;
	info->up = peer->conn && peer->snapshot.rails[index].state == RAIL_UP;
	rail_name(peer, index, info->name, sizeof(info->name));
	if (!info->up)
		text_format(info->reason, sizeof(info->reason), "%s",
			    peer->conn ? peer->rails[index]->reason : peer->snapshot.reason);
	return 0;
}

int haul_rail_describe(struct haul_engine *engine, haul_peer peer, unsigned rail,
		       struct haul_rail_info *info, size_t size)
{
	REQUIRE(engine);
	REQUIRE(info);
	struct haul_rail_info ours = { 0 };
	const int error = control_call(&engine->control, peers_find,
				       &(struct request){ .id = peer,
							  .index = rail,
							  .data = &ours,
							  .about_peer = peers_describe_rail });

	if (!error)
		copy_out(info, size, &ours, sizeof(ours));
	return error;
}

static int peers_read_setting(struct control_peer *peer, struct request *request)
{
	struct config settings = peer->control->shared->config;
	const int error = peers_check_rail(peer, request->index);

	if (error)
		return error;
	list_for_each (lane, &peer->lanes, struct control_lane, in_peer) {
		if (lane->worker_lane->rail != request->index || lane->state != CONTROL_LANE_LIVE ||
		    lane->spec.datagram)
			continue;
		settings.lanes_per_rail =
			auto_or(settings.lanes_per_rail,
				MAX(peer->snapshot.rails[request->index].lanes, 1U));
		if (lane->io->ops->settings)
			lane->io->ops->settings(lane->io, &settings);
		return config_number(&settings, request->text, request->data);
	}
	return fail(-ENOTCONN, "the rail has no connected lane; lanes open when ops need them");
}

int haul_rail_setting(struct haul_engine *engine, haul_peer peer, unsigned rail, const char *key,
		      uint64_t *value)
{
	REQUIRE(engine);
	REQUIRE(key);
	REQUIRE(value);
	return control_call(&engine->control, peers_find,
			    &(struct request){ .id = peer,
					       .index = rail,
					       .text = key,
					       .data = value,
					       .about_peer = peers_read_setting });
}

/* ---- A peer's counters ---- */

static int peers_read_counters(struct haul_engine *engine, haul_peer peer, bool one_rail,
			       unsigned rail, struct haul_counters *counters, size_t size)
{
	struct session *session = session_find(&engine->shared, peer);
	struct haul_counters sum = { 0 };
	struct session_snapshot snapshot = { 0 };

	if (!session)
		return peers_stale(peer);
	session_read(session, &snapshot);
	remote_engine_put(snapshot.remote);
	const bool exists = !one_rail || rail < snapshot.rail_count;

	if (exists)
		session_counters(session, one_rail ? rail : RAILS_MAX, &sum);
	session_put(session);
	if (!exists)
		return fail(-ENOENT, "the peer has no rail with index %u", rail);
	copy_out(counters, size, &sum, sizeof(sum));
	return 0;
}

int haul_peer_counters(struct haul_engine *engine, haul_peer peer, struct haul_counters *counters,
		       size_t size)
{
	REQUIRE(engine);
	REQUIRE(counters);
	return peers_read_counters(engine, peer, false, 0, counters, size);
}

int haul_rail_counters(struct haul_engine *engine, haul_peer peer, unsigned rail,
		       struct haul_counters *counters, size_t size)
{
	REQUIRE(engine);
	REQUIRE(counters);
	return peers_read_counters(engine, peer, true, rail, counters, size);
}
