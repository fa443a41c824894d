/*
 * The part of a peer that every thread sees. The control thread publishes a view of it, and each
 * worker keeps a copy, which it renews when the version changes.
 */
#pragma once

#include "base/mailbox.h"
#include "lane/transport.h"
#include "session/remote_engine.h"

#define RAILS_MAX (PORTS_MAX + 2)

enum rail_state {
	RAIL_UP,    /* works, or has not been tried */
	RAIL_RETRY, /* worth a try, but not a wait */
	RAIL_DOWN
};

struct rail_snapshot {
	enum haul_transport transport;
	enum rail_state state;
	int numa_node;
	uint8_t remote_slot; /* of the device at its other end, as is the epoch */
	uint32_t remote_epoch;
};

struct session_snapshot {
	enum haul_peer_state state;
	bool dialled;
	bool refused; /* it is down for a reason that waiting will not mend */
	bool settled; /* it is closed, and its lanes are gone */
	int error;
	char reason[HAUL_TEXT_MAX];
	uint64_t wire_id;  /* its name on the wire; a new one means that the old state is lost */
	uint64_t features; /* the optional ones that both ends offered in the latest handshake */
	struct remote_engine *remote;
	uint32_t workers; /* the other side's */
	uint32_t spread;  /* which of the listener's workers the dialler's first meets */
	uint32_t credits;
	uint32_t devices; /* a bit for each device slot here that has a rail with its ports up */
	uint32_t rail_count;
	struct rail_snapshot rails[RAILS_MAX];
};

/* What one worker has done with one peer. */
struct peer_counters {
	struct op_counters ops;
	struct rail_counters rails[RAILS_MAX];
};

struct session {
	_Atomic uint32_t version;
	haul_peer id;
	struct engine_shared *shared;
	void *_Atomic user;
	_Alignas(CACHE_LINE) _Atomic uint32_t refs;
	struct list node;
	struct session_snapshot snapshot; /* under the table's lock */
	struct mail closing;              /* to the control thread */
	void *control_data;
	struct peer_counters *counters[]; /* by worker, under the table's lock */
};

struct sessions {
	pthread_mutex_t lock;
	struct session **by_index; /* those whose handles are valid */
	uint32_t mask, count, next_index;
	uint64_t serial;
	struct list all; /* oldest first, with those that are only still referred to */
	struct haul_counters *departed; /* by worker */
};

int sessions_init(struct sessions *sessions, const struct config *config);
void sessions_fini(struct sessions *sessions);

/* These two give the caller a reference. session_find() gives NULL for a stale handle. */
int session_new(struct engine_shared *shared, bool dialled, struct session **session);
struct session *session_find(struct engine_shared *shared, haul_peer id);
struct session *session_get(struct session *session);
void session_put(struct session *session);
int session_next(struct engine_shared *shared, haul_peer *id);

/* For a stale handle: a reference to its session, or NULL if that has settled. Or -ENOTCONN. */
int session_find_closed(struct engine_shared *shared, haul_peer id, struct session **session);

/* Once a session is closed, only `settled` changes. */
void session_publish(struct session *session, const struct session_snapshot *snapshot);

/* Renews a copy, which holds a reference to its remote, and returns its version. */
uint32_t session_read(struct session *session, struct session_snapshot *copy);

/* Makes the handle stale. Returns false if it was already. */
bool session_forget(struct session *session);

/* Closes it from this side, at once for the workers, and tells the control thread. */
void session_close(struct session *session, const char *reason);

struct peer_counters *session_peer_counters(struct session *session, unsigned worker);

/* The best transport that has a rail up. */
enum haul_transport snapshot_transport(const struct session_snapshot *snapshot);

/* These add to `sum`. A rail of RAILS_MAX means all of them, and the ops. */
void session_counters(struct session *session, unsigned rail, struct haul_counters *sum);
void sessions_counters(struct engine_shared *shared, unsigned worker, struct haul_counters *sum);
void counters_add_ops(struct haul_counters *sum, struct op_counters *ops);
