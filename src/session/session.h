/*
 * A session is the part of a peer that every thread sees. The control thread publishes snapshots of
 * it. Each worker keeps a copy of the latest, and renews that when the version changes.
 */
#pragma once

#include "base/mailbox.h"
#include "lane/transport.h"
#include "session/remote_engine.h"

#define RAILS_MAX (PORTS_MAX + 2)

/* The optional parts of the protocol. An end uses one only if the other has offered it too. */
enum feature {
	FEATURE_BUNDLES = 1 << 0,     /* several frames may travel as one */
	FEATURE_PUSH = 1 << 1,        /* a long payload may be sent ahead of its frame */
	FEATURE_LOANS_ENDED = 1 << 2, /* a reply may have FRAME_LOANS_ENDED */
	FEATURE_DEFER = 1 << 3,       /* a frame that is refused with -EBUSY is sent again */
	FEATURES_KNOWN = FEATURE_BUNDLES | FEATURE_PUSH | FEATURE_LOANS_ENDED | FEATURE_DEFER
};

enum rail_state {
	RAIL_UP,    /* works, or has not been tried */
	RAIL_RETRY, /* worth another try, but no op waits for it */
	RAIL_DOWN
};

struct rail_snapshot {
	enum haul_transport transport;
	enum rail_state state;
	int numa_node;
	uint8_t remote_slot; /* the slot and epoch of the device at its other end */
	uint32_t remote_epoch;
};

struct session_snapshot {
	enum haul_peer_state state;
	bool dialled;
	bool refused; /* it is down for a reason that waiting will not fix */
	bool settled; /* it is closed, and its lanes are gone */
	int error;
	char reason[HAUL_TEXT_MAX];
	uint64_t wire_id;  /* it changes when the peer has lost the session's state */
	uint64_t features; /* the optional ones that both ends offered in the latest handshake */
	struct remote_engine *remote;
	uint32_t workers; /* how many the peer has */
	uint32_t spread;  /* the listener's worker that the dialler's worker 0 talks to */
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
	char address[HAUL_ADDRESS_MAX];   /* for error messages; under the table's lock */
	struct peer_counters *counters[]; /* by worker, under the table's lock */
};

struct sessions {
	pthread_mutex_t lock;
	struct session **by_index; /* those whose handles are valid */
	uint32_t mask, count, next_index;
	uint64_t serial;
	struct list all; /* oldest first, including closed ones that are still in use */
	struct haul_counters *departed; /* for each worker, the sum over freed sessions */
};

int sessions_init(struct sessions *sessions, const struct config *config);
void sessions_fini(struct sessions *sessions);

/* These two give the caller a reference. session_find() gives NULL for a stale handle. */
int session_new(struct engine_shared *shared, bool dialled, struct session **session);
struct session *session_find(struct engine_shared *shared, haul_peer id);
struct session *session_get(struct session *session);
void session_put(struct session *session);
uint32_t sessions_count(struct sessions *sessions);
void session_set_address(struct session *session, const char *address);
void session_address(struct engine_shared *shared, haul_peer id, char address[HAUL_ADDRESS_MAX]);

int session_next(struct engine_shared *shared, haul_peer *id);

/*
 * Finds the session of a stale handle, and gives a reference. It gives NULL if that session has
 * settled, and returns -ENOTCONN if the handle was never issued.
 */
int session_find_closed(struct engine_shared *shared, haul_peer id, struct session **session);

/* Once a session is closed, only `settled` changes. */
void session_publish(struct session *session, const struct session_snapshot *snapshot);

/* Renews a copy of the snapshot, and returns its version. The copy holds its remote engine. */
uint32_t session_read(struct session *session, struct session_snapshot *copy);

/* Makes the handle stale. Returns false if it was already. */
bool session_forget(struct session *session);

/* Closes a session from this side. The workers see that at once; the control thread gets mail. */
void session_close(struct session *session, const char *reason);

struct peer_counters *session_peer_counters(struct session *session, unsigned worker);

/* The best transport that has a rail up. */
enum haul_transport snapshot_transport(const struct session_snapshot *snapshot);

/* These add to `sum`. A rail of RAILS_MAX means all rails, and the counters of ops too. */
void session_counters(struct session *session, unsigned rail, struct haul_counters *sum);
void sessions_counters(struct engine_shared *shared, unsigned worker, struct haul_counters *sum);
void counters_add_ops(struct haul_counters *sum, struct op_counters *ops);
