/* The table of remote engines, and the processes of those on this host. On the control thread. */
#include "control/remotes.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "control/peer.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

/* ---- Its process ---- */

static void remotes_unwatch(struct control_remote *remote)
{
	if (remote->process.fd < 0)
		return;
	poller_remove(&remote->control->poller, &remote->process);
	close(remote->process.fd);
	remote->process.fd = -1;
}

static void remotes_process_exited(struct watch *watch, uint32_t events)
{
	struct control_remote *remote = container_of(watch, struct control_remote, process);

	(void)events;
	remotes_unwatch(remote);
	remote->exited = true;
	list_for_each (peer, &remote->carriers, struct control_peer, in_remote)
		conn_end_input(peer->conn);
	list_for_each (peer, &remote->standby, struct control_peer, in_remote)
		conn_end_input(peer->conn);
}

/* A process outside this one's pid namespace has no pid here, so only the socket can name it. */
static int remotes_open_pidfd(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	int fd;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return -1;
	if (peer.pid)
		return (int)syscall(SYS_pidfd_open, peer.pid, 0);
	size = sizeof(fd);
	return getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &fd, &size) ? -1 : fd;
}

int remotes_watch_process(struct remote_engine *engine, int socket)
{
	struct control_remote *remote = control_remote_of(engine);

	if (remote->process.fd >= 0)
		return 0;
	remote->process.fd = remotes_open_pidfd(socket);
	if (remote->process.fd < 0) {
		const int error = fail_errno("cannot watch a peer's process");

		if (error == -ESRCH || error == -EMFILE || error == -ENFILE || error == -ENOMEM)
			return error;
		/* The kernel or a sandbox gives no pidfd, so the sockets and keepalives must do. */
		log_refusal(&remote->control->shared->log, REFUSED_PIDFD);
		return 0;
	}
	const int error = poller_add(&remote->control->poller, &remote->process, EPOLLIN);

	if (error)
		remotes_unwatch(remote);
	return error;
}

/* ---- The table ---- */

struct remote_engine *remotes_find_or_add(struct control *control, uint64_t instance)
{
	struct index_entry *entry = index_find(&control->remotes, instance);

	if (entry)
		return container_of(entry, struct control_remote, by_instance)->engine;
	struct control_remote *remote = malloc(sizeof(*remote));
	struct remote_engine *engine = remote ? remote_engine_new(instance) : NULL;

	if (!engine) {
		free(remote);
		return NULL;
	}
	*remote = (struct control_remote){ .control = control,
					   .engine = engine,
					   .process = { -1, remotes_process_exited } };
	list_init(&remote->carriers);
	list_init(&remote->standby);
	list_init(&remote->fences);
	list_init(&remote->orphan);
	index_init(&remote->fences_by_lane);
	index_add(&control->remotes, &remote->by_instance, instance);
	engine->control_data = remote;
	return engine;
}

void remotes_drop_if_unused(struct remote_engine *engine)
{
	struct control_remote *remote = control_remote_of(engine);

	if (!remote->peer_count && !list_empty(&remote->fences))
		list_enlist(&remote->control->orphans, &remote->orphan);
	else
		list_remove(&remote->orphan);
	if (remote->peer_count || remote->lane_count)
		return;
	remotes_unwatch(remote);
	if (!list_empty(&remote->fences))
		return;
	index_remove(&remote->control->remotes, &remote->by_instance);
	index_fini(&remote->fences_by_lane);
	engine->control_data = NULL;
	remote_engine_put(engine);
	free(remote);
}

void remotes_send(struct remote_engine *engine, const struct record *record)
{
	list_for_each (peer, &control_remote_of(engine)->carriers, struct control_peer, in_remote)
		conn_send(peer->conn, record);
}
