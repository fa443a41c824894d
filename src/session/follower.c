/* Tells each worker about the sessions and gates that concern it. Any thread. */
#include "session/follower.h"

#include "session/engine_shared.h"

static pthread_mutex_t *follower_lock(const struct follower *follower)
{
	return &follower->session->shared->sessions.lock;
}

static void follower_tell(struct follower *follower)
{
	mailbox_post(follower->box, &follower->news, 0);
}

void follower_start(struct follower *follower, struct session *session, struct mailbox *box,
		    void (*deliver)(struct mail *mail, uint32_t bits))
{
	*follower = (struct follower){ .session = session, .box = box };
	mail_init(&follower->news, deliver);
	list_init(&follower->at_gate);
	pthread_mutex_lock(follower_lock(follower));
	list_append(&session->followers, &follower->in_session);
	follower->engaged = session->snapshot.state != HAUL_PEER_CLOSED;
	session->engaged += follower->engaged;
	pthread_mutex_unlock(follower_lock(follower));
}

void follower_stop(struct follower *follower)
{
	ASSERT(!follower->engaged);
	pthread_mutex_lock(follower_lock(follower));
	list_remove(&follower->in_session);
	list_remove(&follower->at_gate);
	pthread_mutex_unlock(follower_lock(follower));
	mailbox_seal(follower->box, &follower->news);
}

void follower_disengage(struct follower *follower)
{
	struct session *session = follower->session;

	pthread_mutex_lock(follower_lock(follower));
	const bool last = follower->engaged && --session->engaged == 0;
	struct remote_engine *gate = last && session->holds_gate ? session->snapshot.remote : NULL;

	if (last && session->awaited)
		mailbox_post(&session->shared->control, &session->to_control, SESSION_DESERTED);
	follower->engaged = false;
	pthread_mutex_unlock(follower_lock(follower));
	if (gate)
		gate_release(session->shared, gate);
}

void followers_hold_gate(struct session *session)
{
	session->holds_gate = session->engaged && session->snapshot.remote;
	if (session->holds_gate)
		remote_engine_close_gate(session->snapshot.remote);
}

void followers_tell(struct session *session)
{
	list_for_each (follower, &session->followers, struct follower, in_session)
		follower_tell(follower);
}

bool followers_have_finished(struct session *session)
{
	pthread_mutex_lock(&session->shared->sessions.lock);
	ASSERT(session->snapshot.state == HAUL_PEER_CLOSED);
	const bool finished = !session->engaged;

	session->awaited = !finished;
	pthread_mutex_unlock(&session->shared->sessions.lock);
	return finished;
}

/* ---- Gates ---- */

void follower_await_gate(struct follower *follower, struct remote_engine *remote)
{
	pthread_mutex_lock(follower_lock(follower));
	if (remote_engine_gate_is_open(remote))
		follower_tell(follower);
	else
		list_enlist(&remote->at_gate, &follower->at_gate);
	pthread_mutex_unlock(follower_lock(follower));
}

void follower_leave_gate(struct follower *follower)
{
	pthread_mutex_lock(follower_lock(follower));
	list_remove(&follower->at_gate);
	pthread_mutex_unlock(follower_lock(follower));
}

struct remote_engine *gate_close_for(struct engine_shared *shared, haul_peer id)
{
	struct session *session = session_find(shared, id);

	if (!session)
		return NULL;
	pthread_mutex_lock(&shared->sessions.lock);
	struct remote_engine *remote = remote_engine_get(session->snapshot.remote);

	pthread_mutex_unlock(&shared->sessions.lock);
	session_put(session);
	if (remote)
		remote_engine_close_gate(remote);
	return remote;
}

/* The gate opens before the lock is taken, so a follower either sees it open or is on the list. */
void gate_release(struct engine_shared *shared, struct remote_engine *remote)
{
	ASSERT(!remote_engine_gate_is_open(remote));
	if (atomic_fetch_sub(&remote->fences, 1) > 1)
		return;
	pthread_mutex_lock(&shared->sessions.lock);
	list_for_each (follower, &remote->at_gate, struct follower, at_gate) {
		list_remove(&follower->at_gate);
		follower_tell(follower);
	}
	pthread_mutex_unlock(&shared->sessions.lock);
}
