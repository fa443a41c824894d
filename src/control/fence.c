/*
 * A write that its lane has given up may still be on the wire. Only the target can make it
 * harmless, by destroying its own end. So the worker closes the gate to that instance, and it opens
 * when the target says that the lane is gone. A fence names a lane by its random id and belongs to
 * the instance, not the session: it goes over any connection to it, now or later, any number of
 * times. A target that does not know the lane has destroyed it. On the control thread.
 */
#include "base/error.h"
#include "control/peer.h"

/* Beyond this many, fences are dropped for the instances that have had no session for longest. */
#define FENCES_MAX 16384

struct remote *remotes_find(struct control *control, uint64_t instance)
{
	list_for_each (remote, &control->remotes, struct remote, node)
		if (remote->instance == instance)
			return remote;
	struct remote *remote = remote_new(instance);

	if (remote)
		list_append(&control->remotes, &remote->node);
	return remote;
}

void remotes_tidy(struct remote *remote)
{
	if (remote->peers || remote->lines)
		return;
	list_remove(&remote->node);
	remote_put(remote);
}

static void free_line(struct line *line)
{
	line->remote->lines--;
	remotes_tidy(line->remote);
	free(line);
}

static void open_gate(struct control *control, struct line *line)
{
	if (atomic_fetch_sub(&line->remote->fences, 1) == 1 && !control->stopping)
		hub_poke(control->hub);
	free_line(line);
}

static void lift(struct control *control, struct line *fence)
{
	list_remove(&fence->node);
	control->fence_count--;
	open_gate(control, fence);
}

static void tell_gone(struct peer *peer, const struct line *line, bool ask)
{
	struct record record = { .type = RECORD_LANE_GONE,
				 .lane = { .id = line->spec.id, .ask = ask, .path = line->path } };

	text_format(record.lane.why, sizeof(record.lane.why), "%s", line->why);
	peer_send(peer, &record);
}

static void drop_an_orphan(struct control *control)
{
	list_for_each (fence, &control->fences, struct line, node) {
		if (!fence->remote->peers) {
			lift(control, fence);
			return;
		}
	}
}

void fence_or_free(struct control *control, struct line *line, bool fence)
{
	const bool ask = fence && !line->gone_there;

	if (ask || line->asked) {
		list_for_each (peer, &control->peers, struct peer, node)
			if (peer->view.remote == line->remote)
				tell_gone(peer, line, ask);
	} else if (line->announced && !line->gone_there &&
		   line->peer->view.remote == line->remote) {
		tell_gone(line->peer, line, false);
	}
	if (ask) {
		list_append(&control->fences, &line->node);
		if (++control->fence_count > FENCES_MAX)
			drop_an_orphan(control);
	} else if (fence) {
		open_gate(control, line);
	} else {
		free_line(line);
	}
}

static struct line *find_in_any_session(struct peer *peer, uint64_t id)
{
	struct line *line = line_find(peer, id);

	list_for_each (other, &peer->control->peers, struct peer, node)
		if (!line)
			line = line_find(other, id);
	return line && line->remote == peer->view.remote ? line : NULL;
}

void fences_receive(struct peer *peer, const struct lane_record *gone)
{
	struct control *control = peer->control;
	struct line *line = find_in_any_session(peer, gone->id);

	if (line) {
		line->gone_there = true;
		line->asked |= gone->ask;
		line_stop(line);
		return;
	}
	if (gone->ask)
		peer_send(peer, &(struct record){ .type = RECORD_LANE_GONE, .lane.id = gone->id });
	list_for_each (fence, &control->fences, struct line, node)
		if (fence->remote == peer->view.remote && fence->spec.id == gone->id)
			lift(control, fence);
}

void fences_resend(struct peer *peer)
{
	list_for_each (fence, &peer->control->fences, struct line, node)
		if (fence->remote == peer->view.remote)
			tell_gone(peer, fence, true);
}

void fences_free(struct control *control)
{
	list_for_each (fence, &control->fences, struct line, node)
		lift(control, fence);
}
