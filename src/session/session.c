/* The table of sessions, with their snapshots and counters. Any thread, under one mutex. */
#include "session/session.h"

#include <search.h>

#include "base/error.h"
#include "session/engine_shared.h"
#include "session/follower.h"

#define INDEX_BITS 16 /* the low bits of a handle. Those above are a serial number */

int sessions_init(struct sessions *sessions, const struct config *config)
{
	const uint32_t size = round_up_to_power_of_2((uint32_t)config->max_peers);

	*sessions = (struct sessions){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.by_index = calloc(size, sizeof(struct session *)),
		.free_indexes = calloc(size, sizeof(uint16_t)),
		.mask = size - 1,
	};
	history_init(&sessions->history, (uint32_t)config->max_peers);
	if (!sessions->by_index || !sessions->free_indexes) {
		sessions_fini(sessions);
		return fail(-ENOMEM, "out of memory for the table of peers");
	}
	for (uint32_t i = 0; i < size; i++)
		sessions->free_indexes[i] = (uint16_t)i;
	return 0;
}

void sessions_fini(struct sessions *sessions)
{
	history_fini(&sessions->history);
	free(sessions->by_index);
	free(sessions->free_indexes);
	pthread_mutex_destroy(&sessions->lock);
}

static int session_compare(const void *a, const void *b)
{
	const struct session *first = a;
	const struct session *second = b;

	return (first->id > second->id) - (first->id < second->id);
}

static int sessions_enter(struct sessions *sessions, struct session *session, uint64_t max_peers)
{
	const uint16_t index = sessions->free_indexes[sessions->serial & sessions->mask];

	if (sessions->count == max_peers)
		return fail(-EUSERS, "the engine has its limit of %ju peers; raise max_peers",
			    (uintmax_t)max_peers);
	session->id = (sessions->serial + 1) << INDEX_BITS | index;
	if (!tsearch(session, &sessions->by_age, session_compare))
		return fail(-ENOMEM, "out of memory for a peer");
	sessions->by_index[index] = session;
	sessions->serial++;
	sessions->count++;
	history_add(&sessions->history, session->trace, session, session->id);
	return 0;
}

int session_new(struct engine_shared *shared, bool dialled, struct session **out)
{
	struct session *session = calloc_lines(
		sizeof(*session) + shared->config.workers * sizeof(struct peer_counters *));

	if (!session || !(session->trace = malloc(sizeof(struct trace)))) {
		free(session);
		return fail(-ENOMEM, "out of memory for a peer");
	}
	session->version = 1;
	session->shared = shared;
	session->refs = 2; /* the table's and the caller's */
	session->snapshot.dialled = dialled;
	list_init(&session->followers);
	mail_init(&session->to_control, shared->session_news);

	pthread_mutex_lock(&shared->sessions.lock);
	const int error = sessions_enter(&shared->sessions, session, shared->config.max_peers);

	pthread_mutex_unlock(&shared->sessions.lock);
	if (error) {
		free(session->trace);
		free(session);
		return error;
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

bool session_was_issued(struct engine_shared *shared, haul_peer id)
{
	const uint64_t serial = id >> INDEX_BITS;

	pthread_mutex_lock(&shared->sessions.lock);
	const bool issued = serial && serial <= shared->sessions.serial;

	pthread_mutex_unlock(&shared->sessions.lock);
	return issued;
}

struct successor {
	haul_peer after, *found;
};

/* It matches nothing, so tfind() goes down to a leaf. Its last turn left is at the successor. */
static int session_seek_successor(const void *key, const void *node)
{
	const struct successor *successor = key;
	const struct session *session = node;

	if (session->id <= successor->after)
		return 1;
	*successor->found = session->id;
	return -1;
}

int session_next(struct engine_shared *shared, haul_peer *id)
{
	const struct successor successor = { *id, id };

	pthread_mutex_lock(&shared->sessions.lock);
	(void)tfind(&successor, &shared->sessions.by_age, session_seek_successor);
	pthread_mutex_unlock(&shared->sessions.lock);
	return *id == successor.after ? -ENOENT : 0;
}

static bool session_forget_locked(struct session *session)
{
	struct sessions *sessions = &session->shared->sessions;
	struct session **place = sessions_place_of(sessions, session->id);

	if (place) {
		*place = NULL;
		(void)tdelete(session, &sessions->by_age, session_compare);
		sessions->free_indexes[(sessions->serial - sessions->count--) & sessions->mask] =
			(uint16_t)session->id;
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

void session_put(struct session *session)
{
	struct engine_shared *shared = session->shared;

	if (atomic_fetch_sub(&session->refs, 1) > 1)
		return;
	pthread_mutex_lock(&shared->sessions.lock);
	/* Unless it has closed the session itself, the dialler will try to resume it. */
	history_retire(&shared->sessions.history, session->trace,
		       session->snapshot.error != -ECONNRESET);
	pthread_mutex_unlock(&shared->sessions.lock);
	for (size_t worker = 0; worker < shared->config.workers; worker++)
		free(session->counters[worker]);
	remote_engine_put(session->snapshot.remote);
	free(session);
}

static void snapshot_copy(struct session_snapshot *to, const struct session_snapshot *from)
{
	remote_engine_get(from->remote);
	remote_engine_put(to->remote);
	*to = *from;
}

static void session_changed(struct session *session)
{
	atomic_fetch_add(&session->version, 1);
	followers_tell(session);
}

void session_publish(struct session *session, const struct session_snapshot *snapshot)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	if (session->snapshot.state == HAUL_PEER_CLOSED)
		session->snapshot.settled = snapshot->settled;
	else
		snapshot_copy(&session->snapshot, snapshot);
	session_changed(session);
	pthread_mutex_unlock(&session->shared->sessions.lock);
}

uint32_t session_read(struct session *session, struct session_snapshot *copy)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	const uint32_t version = session->version;

	snapshot_copy(copy, &session->snapshot);
	pthread_mutex_unlock(&session->shared->sessions.lock);
	return version;
}

/* All under one lock, or a worker could see a new session at its index while this one is open. */
static bool session_close_locked(struct session *session, const char *reason, bool bar)
{
	if (!session_forget_locked(session))
		return false;
	session->snapshot.state = HAUL_PEER_CLOSED;
	session->snapshot.error = -ECANCELED;
	text_format(session->snapshot.reason, sizeof(session->snapshot.reason), "%s", reason);
	session->trace->barred |= bar;
	followers_hold_gate(session);
	session_changed(session);
	mailbox_post(&session->shared->control, &session->to_control, SESSION_CLOSED_HERE);
	return true;
}

bool session_close(struct session *session, const char *reason, bool bar)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	const bool closed = session_close_locked(session, reason, bar);

	pthread_mutex_unlock(&session->shared->sessions.lock);
	return closed;
}

static struct session *sessions_evict_kin(struct sessions *sessions, struct trace *trace)
{
	struct session *unsettled = NULL;
	const struct trace *kin = trace;

	do {
		if (!kin->session)
			continue;
		session_close_locked(kin->session, "the peer was evicted", true);
		/* The control thread holds a reference until the session has settled. */
		if (!unsettled && !kin->session->snapshot.settled)
			unsettled = session_get(kin->session);
	} while ((kin = trace_next_kin(kin)) != trace);
	history_bar_kin(&sessions->history, trace);
	return unsettled;
}

struct session *session_evict(struct engine_shared *shared, haul_peer id)
{
	pthread_mutex_lock(&shared->sessions.lock);
	struct trace *trace = history_find(&shared->sessions.history, id);
	struct session *unsettled = trace ? sessions_evict_kin(&shared->sessions, trace) : NULL;

	pthread_mutex_unlock(&shared->sessions.lock);
	return unsettled;
}

static int trace_check_not_barred(const struct trace *trace)
{
	return trace && trace->barred ? fail(-ECONNRESET, "the peer closed the session") : 0;
}

int session_resume(struct engine_shared *shared, const struct claim *claim, struct session **out)
{
	pthread_mutex_lock(&shared->sessions.lock);
	const struct trace *trace = history_find_accepted(&shared->sessions.history, claim);
	struct session *session =
		trace && !strcmp(trace->claim.key_id, claim->key_id) ? trace->session : NULL;
	const int error = trace_check_not_barred(trace);

	*out = session && session->snapshot.state != HAUL_PEER_CLOSED ? session : NULL;
	pthread_mutex_unlock(&shared->sessions.lock);
	return error;
}

int session_accept(struct session *session, uint64_t wire_id, const struct claim *claim)
{
	struct sessions *sessions = &session->shared->sessions;
	struct claim next = *claim;

	next.wire_id = wire_id;
	pthread_mutex_lock(&sessions->lock);
	struct trace *earlier = history_find_accepted(&sessions->history, claim);
	const int error = trace_check_not_barred(earlier);

	if (error)
		session_close_locked(session, "the peer was evicted", true);
	else
		history_accept(&sessions->history, session->trace, &next, earlier);
	pthread_mutex_unlock(&sessions->lock);
	return error;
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

uint8_t snapshot_rank(const struct session_snapshot *snapshot)
{
	uint8_t best = 0;

	for (const struct rail_snapshot *rail = snapshot->rails;
	     rail < snapshot->rails + snapshot->rail_count; rail++)
		if (rail->state == RAIL_UP && (!best || rail_rank(rail) < best))
			best = rail_rank(rail);
	return best;
}

enum haul_transport snapshot_transport(const struct session_snapshot *snapshot)
{
	return snapshot_rank(snapshot) / 2;
}

static void counters_add_peer(struct haul_counters *sum, struct peer_counters *counters)
{
	if (!counters)
		return;
	counters_add_ops(sum, &counters->ops);
	for (size_t rail = 0; rail < RAILS_MAX; rail++)
		counters_add_rail(sum, &counters->rails[rail], false);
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
