/*
 * A session is the part of a peer that every thread sees. The control thread publishes snapshots of
 * it. Each worker keeps a copy of the latest, and renews that when the version changes.
 */
#pragma once

#include "base/mailbox.h"
#include "lane/transport.h"
#include "session/history.h"
#include "session/remote_engine.h"

#define RAILS_MAX (PORTS_MAX + 2)

/* The optional parts of the protocol. An end uses one only if the other has offered it too. */
enum feature {
	FEATURE_BUNDLES = 1 << 0,       /* several frames may travel as one */
	FEATURE_PUSH = 1 << 1,          /* a long payload may be sent ahead of its frame */
	FEATURE_LOANS_ENDED = 1 << 2,   /* a reply may have FRAME_LOANS_ENDED */
	FEATURE_DEFER = 1 << 3,         /* a frame that is refused with -EBUSY is sent again */
	FEATURE_INTERFACES = 1 << 4,    /* a TCP lane may be between two named interfaces */
	FEATURE_ADDRESSES = 1 << 5,     /* a port may have several */
	FEATURE_LONG_ENDPOINT = 1 << 6, /* a verbs endpoint has more fields */
	FEATURE_PRIORITIES = 1 << 7,    /* a lane may have a priority */
	FEATURE_CHECKSUMS = 1 << 8,     /* FRAME_SUMMED, and SERVICE_CHECK */
	FEATURE_GATHER = 1 << 9,        /* FRAME_GATHERED */
	FEATURE_TLS = 1 << 10,   /* with a key, TLS follows the HELLOs; and INTRO has more fields */
	FEATURE_DRAIN = 1 << 11, /* SERVICE_DRAINING */
	FEATURE_WIDE_ATOMICS = 1 << 12, /* SERVICE_ATOMIC may have several words */
	FEATURE_CLOSING = 1 << 13,      /* LANE_USE and LANE_QUIET */
	FEATURE_DATAGRAMS = 1 << 14,    /* a verbs lane may be a datagram lane */
	FEATURES_KNOWN = (1 << 15) - 1
};

enum rail_state {
	RAIL_UP,    /* works, or has not been tried */
	RAIL_RETRY, /* worth another try, but no op waits for it */
	RAIL_DOWN
};

struct rail_snapshot {
	enum haul_transport transport;
	enum rail_state state;
	bool standby;  /* it is used only while no other rail of its transport is up */
	uint8_t lanes; /* how many a worker should have on it */
	int numa_node;
	uint8_t local_slot;
	uint8_t remote_slot; /* the slot and epoch of the device at its other end */
	uint32_t remote_epoch;
};

/* A channel uses only the lanes of the lowest rank that it has. No rail has rank 0. */
static inline uint8_t rail_rank(const struct rail_snapshot *rail)
{
	return (uint8_t)(2 * rail->transport + rail->standby);
}

struct session_snapshot {
	enum haul_peer_state state;
	bool dialled;
	bool refused; /* it is down for a reason that waiting will not fix */
	bool settled; /* it is closed, and its lanes, ops and grants are gone */
	bool crowded; /* in the latest handshake, either end wanted datagrams */
	int error;
	char reason[HAUL_TEXT_MAX];
	uint64_t wire_id;           /* it changes when the peer has lost the session's state */
	char key_id[HAUL_WORD_MAX]; /* or "". It changes only with the wire id */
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

/* Mail to the control thread. */
enum session_news {
	SESSION_CLOSED_HERE = 1 << 0,
	SESSION_DESERTED = 1 << 1 /* see followers_have_finished() */
};

struct session {
	_Atomic uint32_t version;
	haul_peer id;
	struct engine_shared *shared;
	void *_Atomic user;
	_Alignas(CACHE_LINE) _Atomic uint32_t refs;
	_Atomic uint32_t unreaped_closes; /* its HAUL_GOT_PEER_CLOSED events, on all queues */
	struct mail to_control;
	void *control_data;

	/* Under the table's lock. */
	struct trace *trace;
	struct list followers;
	uint32_t engaged; /* how many of those are */
	bool awaited;     /* the control thread waits for that to be 0 */
	bool holds_gate;  /* until then */
	struct session_snapshot snapshot;
	char address[HAUL_ADDRESS_MAX];   /* for error messages */
	struct peer_counters *counters[]; /* by worker */
};

struct sessions {
	pthread_mutex_t lock;
	/* Those whose handles are valid: by the index in the handle, and in a tsearch() tree. */
	struct session **by_index;
	void *by_age;
	uint16_t *free_indexes; /* a ring, which starts at `serial` */
	uint32_t mask, count;
	uint64_t serial;
	struct history history;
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

bool session_was_issued(struct engine_shared *shared, haul_peer id);

/*
 * On the control thread: finds the session that a dialler claims, and gives no reference. It gives
 * NULL unless that is still open and has the same key, and fails with -ECONNRESET if it is barred.
 */
int session_resume(struct engine_shared *shared, const struct claim *claim,
		   struct session **session);

/*
 * On the control thread: gives a new session to the dialler that made this claim. If its old one
 * has been barred since session_resume(), this closes the new one too, and fails in the same way.
 */
int session_accept(struct session *session, uint64_t wire_id, const struct claim *claim);

/* Once a session is closed, only `settled` changes. */
void session_publish(struct session *session, const struct session_snapshot *snapshot);

/* Renews a copy of the snapshot, and returns its version. The copy holds its remote engine. */
uint32_t session_read(struct session *session, struct session_snapshot *copy);

/* Makes the handle stale. Returns false if it was already. */
bool session_forget(struct session *session);

/*
 * Closes a session from this side. The workers see that at once; the control thread gets mail. With
 * `bar`, its dialler may not return. Returns false if the handle was stale already.
 */
bool session_close(struct session *session, const char *reason, bool bar);

/*
 * Closes and bars a session and its kin (see session/history.h). The handle may be stale. Gives a
 * reference to one of them that has not settled, or NULL if all have.
 */
struct session *session_evict(struct engine_shared *shared, haul_peer id);

/*
 * A queue has reaped HAUL_GOT_PEER_CLOSED. After the last such queue the application may free what
 * `user` points to, although another queue may still hold messages. So those will not have it.
 */
static inline void session_close_reaped(struct session *session)
{
	if (atomic_fetch_sub(&session->unreaped_closes, 1) == 1)
		store_release(&session->user, NULL);
}

struct peer_counters *session_peer_counters(struct session *session, unsigned worker);

/* Of the best rail that is up. They are 0 and HAUL_TRANSPORT_NONE if none is. */
uint8_t snapshot_rank(const struct session_snapshot *snapshot);
enum haul_transport snapshot_transport(const struct session_snapshot *snapshot);

/* Adds to `sum`. A rail of RAILS_MAX means all rails, and the counters of ops too. */
void session_counters(struct session *session, unsigned rail, struct haul_counters *sum);
