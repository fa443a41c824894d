/*
 * A follower is how one worker hears about one session. It gets mail when the session's snapshot
 * changes, or when a gate that it waits at opens. So no change makes a worker look at its other
 * peers. Any thread, under the session table's lock.
 */
#pragma once

#include "session/session.h"

struct follower {
	struct session *session;
	struct mailbox *box;
	struct mail news;
	struct list in_session, at_gate;
	bool engaged; /* its worker may have ops, messages or grants of the session */
};

/* ---- On the follower's worker ---- */

/* A follower starts engaged, unless the session is closed already. */
void follower_start(struct follower *follower, struct session *session, struct mailbox *box,
		    void (*deliver)(struct mail *mail, uint32_t bits));
void follower_stop(struct follower *follower);

/* The worker has finished with a closed session, and has published all that came of it. */
void follower_disengage(struct follower *follower);

/* Asks for mail once the gate is open. Leave the gate before letting go of its remote engine. */
void follower_await_gate(struct follower *follower, struct remote_engine *remote);
void follower_leave_gate(struct follower *follower);

/* ---- On any thread ---- */

/* For these two, the caller holds the table's lock. */
void followers_tell(struct session *session);

/*
 * Closing a session abandons its writes, before its workers know. So this closes the gate until
 * every follower has disengaged.
 */
void followers_hold_gate(struct session *session);

/*
 * For a closed session: whether no follower is engaged. After false, the control thread gets
 * SESSION_DESERTED once that is so.
 */
bool followers_have_finished(struct session *session);

/* Closes the gate of a peer's engine, and gives a reference to that. NULL if the peer has none. */
struct remote_engine *gate_close_for(struct engine_shared *shared, haul_peer id);

/* Undoes one closing of the gate. The gate opens when every closing is undone. */
void gate_release(struct engine_shared *shared, struct remote_engine *remote);
