/* The control thread's loop, and the calls by which other threads start, use and stop it. */
#include "control/control.h"

#include <fcntl.h>
#include <semaphore.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "control/fence.h"
#include "control/handshake.h"
#include "control/interfaces.h"
#include "control/lane.h"
#include "control/listener.h"
#include "control/peer.h"
#include "worker/core/worker.h"

static void *control_run(void *arg)
{
	struct control *control = arg;

	while (!control->stopping) {
		const uint64_t wake_at = timers_next(&control->timers);

		poller_wait(&control->poller, clock_timeout_ms(clock_now(), wake_at));
		control->now = clock_now();
		poller_dispatch(&control->poller, 0);
		mailbox_deliver(&control->shared->control);
		timers_expire(&control->timers, control->now);
	}
	return NULL;
}

static void control_read_ports(struct control *control)
{
	struct transport *verbs = control->shared->transports[HAUL_TRANSPORT_VERBS];

	control->ports.count = verbs ? (uint8_t)verbs->ops->ports(verbs, control->ports.all) : 0;
	if (verbs && !control->ports.count)
		text_format(control->no_ports, sizeof(control->no_ports), "%s", error_text());
}

static void control_ports_changed(struct transport_host *host)
{
	struct control *control = container_of(host, struct control, host);

	control_read_ports(control);
	control_peers_ports_changed(control);
}

/* Without /proc the boot id stays empty, and then no peer counts as being on this host. */
static void control_identify(struct host *host)
{
	const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	struct stat network;

	if (fd >= 0 && read(fd, host->boot_id, sizeof(host->boot_id) - 1) > 0)
		host->boot_id[strcspn(host->boot_id, "\n")] = '\0';
	if (fd >= 0)
		close(fd);
	if (stat("/proc/self/ns/net", &network) == 0)
		host->network = network.st_ino;
	host->user = geteuid();
}

int control_init(struct control *control, struct engine_shared *shared)
{
	const struct config *config = &shared->config;

	control->shared = shared;
	control->host = (struct transport_host){
		.config = config,
		.log = &shared->log,
		.memory = shared->memory,
		.control = &control->poller,
		.ports_changed = control_ports_changed,
	};
	for (size_t i = 0; i < config->workers; i++)
		control->host.workers[i] = &shared->workers[i]->poller;
	control->interface_news.fd = -1;
	control->features = FEATURES_KNOWN;
	if (config->datagrams == DATAGRAMS_NO)
		control->features &= ~(uint64_t)FEATURE_DATAGRAMS;
	control->now = clock_now();
	timers_init(&control->timers);
	list_init(&control->listeners);
	list_init(&control->handshakes);
	list_init(&control->unbegun);
	list_init(&control->peers);
	list_init(&control->orphans);
	index_init(&control->remotes);
	index_init(&control->lanes);
	control_peers_init(control);
	control_lanes_init(control);
	control_identify(&control->identity);

	int error = config_has_keys(config)
			    ? keys_load(&control->keys, config->key_file, &shared->log)
			    : 0;

	if (!error && control->keys.count)
		error = tls_context_new(&control->tls);
	if (!error)
		error = quotas_init(control);
	if (!error)
		error = poller_init(&control->poller);
	if (error) {
		quotas_fini(control);
		tls_context_free(control->tls);
		keys_wipe(&control->keys);
		return error;
	}
	job_thread_init(&control->tls_thread, "haul-tls");
	resolver_init(&control->resolver, &shared->control);
	mailbox_init(&shared->control, &control->poller);
	return 0;
}

int control_start(struct control *control)
{
	control_read_ports(control);
	int error = interfaces_open(control, control_peers_ports_changed);

	for (size_t i = 0; i < TRANSPORTS && !error; i++) {
		struct transport *transport = control->shared->transports[i];

		if (transport && transport->ops->start)
			error = transport->ops->start(transport);
	}
	if (!error && control->tls)
		error = job_thread_start(&control->tls_thread);
	if (!error)
		error = thread_start(&control->thread, "haul-control", control_run, control);
	control->started = !error;
	return error;
}

/* A control_call() in progress. It lives on the stack of the calling thread. */
struct call {
	struct mail mail;
	struct control *control;
	int (*function)(struct control *control, void *arg);
	void *arg;
	int result;
	char words[2 * HAUL_TEXT_MAX];
	sem_t done;
};

static void control_answer_call(struct mail *mail, uint32_t bits)
{
	struct call *call = container_of(mail, struct call, mail);

	(void)bits;
	call->result = call->function(call->control, call->arg);
	if (call->result < 0)
		text_format(call->words, sizeof(call->words), "%s", error_text());
	sem_post(&call->done);
}

int control_call(struct control *control, int (*function)(struct control *control, void *arg),
		 void *arg)
{
	struct call call = { .control = control, .function = function, .arg = arg };

	/* The control thread would wait for itself. */
	ASSERT(!control->started || !pthread_equal(pthread_self(), control->thread));
	sem_init(&call.done, 0, 0);
	mail_init(&call.mail, control_answer_call);
	mailbox_post(&control->shared->control, &call.mail, 0);
	while (sem_wait(&call.done))
		;
	sem_destroy(&call.done);
	return call.result < 0 ? fail(call.result, "%s", call.words) : call.result;
}

static int control_close_all(struct control *control, void *arg)
{
	(void)arg;
	control->shared->closing = true;
	listeners_close(control, true);
	handshakes_close(control);
	list_for_each (peer, &control->peers, struct control_peer, node) {
		session_close(peer->session, "the engine was closed", true);
		control_peer_close(peer, -ECANCELED, "the engine was closed");
	}
	return 0;
}

void control_close(struct control *control)
{
	if (control->started)
		control_call(control, control_close_all, NULL);
}

static int control_stop_running(struct control *control, void *arg)
{
	(void)arg;
	control->stopping = true;
	return 0;
}

void control_stop(struct control *control)
{
	if (control->started) {
		control_call(control, control_stop_running, NULL);
		pthread_join(control->thread, NULL);
	}
	resolver_stop(&control->resolver);
	job_thread_fini(&control->tls_thread);
	mailbox_deliver(&control->shared->control);
	/* The first pass destroys the last lanes. That sets their peers' timers for the second. */
	timers_expire(&control->timers, NEVER - 1);
	timers_expire(&control->timers, NEVER - 1);
	fences_free(control);
	ASSERT(list_empty(&control->peers) && !control->remotes.count && !control->lanes.count);
	ASSERT(timers_next(&control->timers) == NEVER);
}

void control_fini(struct control *control)
{
	tls_context_free(control->tls);
	keys_wipe(&control->keys);
	resolver_fini(&control->resolver);
	interfaces_close(control);
	quotas_fini(control);
	index_fini(&control->remotes);
	index_fini(&control->lanes);
	mailbox_fini(&control->shared->control);
	poller_fini(&control->poller);
}
