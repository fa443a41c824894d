/* The table of sessions, with their snapshots and counters. Any thread, under one mutex. */
#include "session/session.h"

#include "base/error.h"
#include "session/engine_shared.h"

#define INDEX_BITS 16 /* the low bits of a handle. Those above are a serial number */

int sessions_init(struct sessions *sessions, const struct config *config)
{
	const uint32_t size = round_up_to_power_of_2((uint32_t)config->max_peers);

	*sessions = (struct sessions){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.by_index = calloc(size, sizeof(struct session *)),
		.mask = size - 1,
		.departed = calloc(config->workers, sizeof(struct haul_counters)),
	};
	list_init(&sessions->all);
	if (sessions->by_index && sessions->departed)
		return 0;
	sessions_fini(sessions);
	return fail(-ENOMEM, "out of memory for the table of peers");
}

void sessions_fini(struct sessions *sessions)
{
	free(sessions->by_index);
	free(sessions->departed);
	pthread_mutex_destroy(&sessions->lock);
}

static void sessions_enter(struct sessions *sessions, struct session *session)
{
	while (sessions->by_index[sessions->next_index])
		sessions->next_index = (sessions->next_index + 1) & sessions->mask;
	session->id = ++sessions->serial << INDEX_BITS | sessions->next_index;
	sessions->by_index[sessions->next_index] = session;
	sessions->count++;
	list_append(&sessions->all, &session->node);
}

int session_new(struct engine_shared *shared, bool dialled, struct session **out)
{
	struct sessions *sessions = &shared->sessions;
	struct session *session = calloc_lines(
		sizeof(*session) + shared->config.workers * sizeof(struct peer_counters *));

	if (!session)
		return fail(-ENOMEM, "out of memory for a peer");
	session->version = 1;
	session->shared = shared;
	session->refs = 2; /* the table's and the caller's */
	session->snapshot.dialled = dialled;
	mail_init(&session->closing, shared->session_closed);

	pthread_mutex_lock(&sessions->lock);
	const bool room = sessions->count < shared->config.max_peers;

	if (room)
		sessions_enter(sessions, session);
	pthread_mutex_unlock(&sessions->lock);
	if (!room) {
		free(session);
		return fail(-EUSERS, "the engine has its limit of %ju peers; raise max_peers",
			    (uintmax_t)shared->config.max_peers);
	}
	*out = session;
	return 0;
}

static struct session **sessions_place_of(struct sessions *sessions, haul_peer id)
{
	struct session **place = &sessions->by_index[id & sessions->mask];

	return *place && (*place)->id == id ? place : NULL;
}

struct session *session_find(struct engine_shared *shared, haul_peer id)
{
	pthread_mutex_lock(&shared->sessions.lock);
	struct session **place = sessions_place_of(&shared->sessions, id);
	struct session *session = place ? session_get(*place) : NULL;

	pthread_mutex_unlock(&shared->sessions.lock);
	return session;
}

uint32_t sessions_count(struct sessions *sessions)
{
	pthread_mutex_lock(&sessions->lock);
	const uint32_t count = sessions->count;

	pthread_mutex_unlock(&sessions->lock);
	return count;
}

void session_set_address(struct session *session, const char *address)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	text_format(session->address, sizeof(session->address), "%s", address);
	pthread_mutex_unlock(&session->shared->sessions.lock);
}

void session_address(struct engine_shared *shared, haul_peer id, char address[HAUL_ADDRESS_MAX])
{
	pthread_mutex_lock(&shared->sessions.lock);
	struct session **place = sessions_place_of(&shared->sessions, id);

	text_format(address, HAUL_ADDRESS_MAX, "%s", place ? (*place)->address : "stale");
	pthread_mutex_unlock(&shared->sessions.lock);
}

int session_find_closed(struct engine_shared *shared, haul_peer id, struct session **found)
{
	const uint64_t serial = id >> INDEX_BITS;

	*found = NULL;
	pthread_mutex_lock(&shared->sessions.lock);
	const bool issued = serial && serial <= shared->sessions.serial;

	/* The control thread holds a reference until the session has settled. */
	list_for_each (session, &shared->sessions.all, struct session, node)
		if (session->id == id && !session->snapshot.settled)
			*found = session_get(session);
	pthread_mutex_unlock(&shared->sessions.lock);
	return issued ? 0 : -ENOTCONN;
}

int session_next(struct engine_shared *shared, haul_peer *id)
{
	struct sessions *sessions = &shared->sessions;
	int error = -ENOENT;

	pthread_mutex_lock(&sessions->lock);
	struct session **last = sessions_place_of(sessions, *id);

	for (struct list *node = last ? (*last)->node.next : sessions->all.next;
	     error && node != &sessions->all; node = node->next) {
		const haul_peer next = container_of(node, struct session, node)->id;

		if (next > *id && sessions_place_of(sessions, next)) {
			*id = next;
			error = 0;
		}
	}
	pthread_mutex_unlock(&sessions->lock);
	return error;
}

static bool session_forget_locked(struct session *session)
{
	struct sessions *sessions = &session->shared->sessions;
	struct session **place = sessions_place_of(sessions, session->id);

	if (place) {
		*place = NULL;
		sessions->count--;
		ASSERT(session->refs > 1); /* the caller has another */
		atomic_fetch_sub(&session->refs, 1);
	}
	return place;
}

bool session_forget(struct session *session)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	const bool found = session_forget_locked(session);

	pthread_mutex_unlock(&session->shared->sessions.lock);
	return found;
}

struct session *session_get(struct session *session)
{
	atomic_fetch_add(&session->refs, 1);
	return session;
}

static void counters_add_rail(struct haul_counters *sum, struct rail_counters *rail, bool alone)
{
	if (alone) {
		sum->ops += load_relaxed(&rail->ops);
		sum->errors += load_relaxed(&rail->errors);
	}
	sum->replays += load_relaxed(&rail->replays);
	sum->bytes += load_relaxed(&rail->bytes);
	sum->wrs += load_relaxed(&rail->wrs);
	sum->doorbells += load_relaxed(&rail->doorbells);
	sum->completions += load_relaxed(&rail->completions);
}

void counters_add_ops(struct haul_counters *sum, struct op_counters *ops)
{
	sum->errors += load_relaxed(&ops->errors);
	sum->timeouts += load_relaxed(&ops->timeouts);
	sum->op_registrations += load_relaxed(&ops->op_registrations);
	sum->latency_ns += load_relaxed(&ops->latency_ns);
	for (size_t bucket = 0; bucket < HAUL_LATENCY_BUCKETS; bucket++) {
		const uint64_t ops_there = load_relaxed(&ops->latency[bucket]);

		sum->latency[bucket] += ops_there;
		sum->ops += ops_there;
	}
}

static void counters_add_peer(struct haul_counters *sum, struct peer_counters *counters)
{
	if (!counters)
		return;
	counters_add_ops(sum, &counters->ops);
	for (size_t rail = 0; rail < RAILS_MAX; rail++)
		counters_add_rail(sum, &counters->rails[rail], false);
}

void session_put(struct session *session)
{
	struct engine_shared *shared = session->shared;

	if (atomic_fetch_sub(&session->refs, 1) > 1)
		return;
	pthread_mutex_lock(&shared->sessions.lock);
	list_remove(&session->node);
	for (size_t worker = 0; worker < shared->config.workers; worker++) {
		counters_add_peer(&shared->sessions.departed[worker], session->counters[worker]);
		free(session->counters[worker]);
	}
	pthread_mutex_unlock(&shared->sessions.lock);
	remote_engine_put(session->snapshot.remote);
	free(session);
}

static void snapshot_copy(struct session_snapshot *to, const struct session_snapshot *from)
{
	remote_engine_get(from->remote);
	remote_engine_put(to->remote);
	*to = *from;
}

void session_publish(struct session *session, const struct session_snapshot *snapshot)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	if (session->snapshot.state == HAUL_PEER_CLOSED)
		session->snapshot.settled = snapshot->settled;
	else
		snapshot_copy(&session->snapshot, snapshot);
	atomic_fetch_add(&session->version, 1);
	pthread_mutex_unlock(&session->shared->sessions.lock);
	engine_poke_workers(session->shared);
}

uint32_t session_read(struct session *session, struct session_snapshot *copy)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	const uint32_t version = session->version;

	snapshot_copy(copy, &session->snapshot);
	pthread_mutex_unlock(&session->shared->sessions.lock);
	return version;
}

void session_close(struct session *session, const char *reason)
{
	struct engine_shared *shared = session->shared;

	/* Both under one lock, or a worker could see a new session here while this one is open. */
	pthread_mutex_lock(&shared->sessions.lock);
	const bool found = session_forget_locked(session);

	if (found) {
		session->snapshot.state = HAUL_PEER_CLOSED;
		session->snapshot.error = -ECANCELED;
		text_format(session->snapshot.reason, sizeof(session->snapshot.reason), "%s",
			    reason);
		atomic_fetch_add(&session->version, 1);
	}
	pthread_mutex_unlock(&shared->sessions.lock);
	if (!found)
		return;
	engine_poke_workers(shared);
	mailbox_post(&shared->control, &session->closing, 0);
}

struct peer_counters *session_peer_counters(struct session *session, unsigned worker)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	if (!session->counters[worker])
		session->counters[worker] = calloc_lines(sizeof(struct peer_counters));
	struct peer_counters *counters = session->counters[worker];

	pthread_mutex_unlock(&session->shared->sessions.lock);
	return counters;
}

enum haul_transport snapshot_transport(const struct session_snapshot *snapshot)
{
	enum haul_transport best = HAUL_TRANSPORT_NONE;

	for (uint32_t i = 0; i < snapshot->rail_count; i++)
		if (snapshot->rails[i].state == RAIL_UP &&
		    (!best || snapshot->rails[i].transport < best))
			best = snapshot->rails[i].transport;
	return best;
}

void session_counters(struct session *session, unsigned rail, struct haul_counters *sum)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	for (size_t worker = 0; worker < session->shared->config.workers; worker++) {
		struct peer_counters *counters = session->counters[worker];

		if (rail == RAILS_MAX)
			counters_add_peer(sum, counters);
		else if (counters)
			counters_add_rail(sum, &counters->rails[rail], true);
	}
	pthread_mutex_unlock(&session->shared->sessions.lock);
}

void sessions_counters(struct engine_shared *shared, unsigned worker, struct haul_counters *sum)
{
	/* Every field of the struct is a 64-bit total. */
	const uint64_t *departed = (const uint64_t *)&shared->sessions.departed[worker];
	uint64_t *totals = (uint64_t *)sum;

	pthread_mutex_lock(&shared->sessions.lock);
	for (size_t i = 0; i < sizeof(*sum) / sizeof(*totals); i++)
		totals[i] += departed[i];
	list_for_each (session, &shared->sessions.all, struct session, node)
		counters_add_peer(sum, session->counters[worker]);
	pthread_mutex_unlock(&shared->sessions.lock);
}
