/* The verbs transport's table, and its opening and closing, when no other thread runs. */
#include "transport/verbs/transport.h"

#include <rdma/rdma_cma.h>

#include "transport/transports.h"
#include "transport/verbs/complete.h"
#include "transport/verbs/device_thread.h"
#include "transport/verbs/hotplug.h"
#include "transport/verbs/port_counters.h"
#include "transport/verbs/post.h"
#include "transport/verbs/proxy.h"
#include "transport/verbs/qp.h"

static void verbs_news_ready(struct watch *watch, uint32_t events)
{
	struct verbs *verbs = container_of(watch, struct verbs, news_watch);

	(void)events;
	poller_dispatch(&verbs->news_poller, 0);
	mailbox_deliver(&verbs->news);
}

static void verbs_on_ports_changed(struct mail *mail, uint32_t bits)
{
	struct transport_host *host = container_of(mail, struct verbs, ports_changed)->host;

	(void)bits;
	host->ports_changed(host);
}

static void verbs_close_worker_devices(struct adapter *adapter)
{
	for (unsigned i = 0; i < adapter->verbs->config->workers; i++) {
		struct worker_device *worker_device = load_relaxed(&adapter->worker_devices[i]);

		if (worker_device)
			worker_device_close(worker_device);
	}
}

static void verbs_close(struct transport *transport)
{
	struct verbs *verbs = verbs_of(transport);

	verbs_halt(transport);
	mailbox_deliver(&verbs->mailbox);
	for (unsigned i = 0; i < verbs->config->workers; i++)
		mailbox_deliver(&verbs->workers[i].mailbox);
	mailbox_deliver(&verbs->mailbox); /* their answers */
	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		ports_destroy_ids(adapter);
		verbs_close_worker_devices(adapter);
		adapter_close(adapter);
	}
	list_for_each (adapter, &verbs->adapters, struct adapter, node)
		adapter_free(adapter);
	for (unsigned i = 0; i < verbs->config->workers; i++) {
		windows_free(&verbs->workers[i]);
		mailbox_fini(&verbs->workers[i].mailbox);
	}
	if (verbs->cm)
		rdma_destroy_event_channel(verbs->cm);
	poller_remove(verbs->host->control, &verbs->news_watch);
	poller_fini(&verbs->news_poller);
	poller_fini(&verbs->poller);
	mailbox_fini(&verbs->news);
	mailbox_fini(&verbs->mailbox);
	index_fini(&verbs->accepting);
	pthread_mutex_destroy(&verbs->lock);
	free(verbs);
}

static void verbs_init(struct verbs *verbs, struct transport_host *host)
{
	verbs->transport.ops = &verbs_transport;
	verbs->host = host;
	verbs->config = host->config;
	verbs->news_watch = (struct watch){ verbs->news_poller.fd, verbs_news_ready };
	mailbox_init(&verbs->news, &verbs->news_poller);
	mail_init(&verbs->ports_changed, verbs_on_ports_changed);
	pthread_mutex_init(&verbs->lock, NULL);
	list_init(&verbs->adapters);
	index_init(&verbs->accepting);
	job_thread_init(&verbs->hotplug, "haul-hotplug");
	for (size_t i = 0; i < CONNECTORS; i++)
		job_thread_init(&verbs->connectors[i], "haul-connect");
	job_thread_init(&verbs->supplier, "haul-windows");
	list_init(&verbs->unmade);
	mailbox_init(&verbs->mailbox, &verbs->poller);
	for (unsigned i = 0; i < host->config->workers; i++) {
		struct verbs_worker *worker = &verbs->workers[i];

		mailbox_init(&worker->mailbox, host->workers[i]);
		list_init(&worker->worker_devices);
		list_init(&worker->ud_qps);
		windows_init(worker);
	}
}

static int verbs_open(struct transport_host *host, struct transport **transport)
{
	const struct config *config = host->config;
	const char *key = endpoint_direct_key(config);

	if (key && config->bringup == BRINGUP_CM)
		return fail(-EINVAL, "rdma_cm cannot carry %s: use bringup=auto or direct", key);
	struct verbs *verbs =
		calloc_lines(sizeof(*verbs) + config->workers * sizeof(verbs->workers[0]));

	if (!verbs)
		return fail(-ENOMEM, "no memory for the verbs transport");
	int error = poller_init(&verbs->poller);

	if (!error && (error = poller_init(&verbs->news_poller)))
		poller_fini(&verbs->poller);
	if (error) {
		free(verbs);
		return error;
	}
	verbs_init(verbs, host);
	error = poller_add(host->control, &verbs->news_watch, EPOLLIN);
	if (!error)
		error = hotplug_open(verbs);
	if (error) {
		verbs_close(&verbs->transport);
		return error;
	}
	*transport = &verbs->transport;
	return 0;
}

const struct transport_ops verbs_transport = {
	.open = verbs_open,
	.start = verbs_start,
	.halt = verbs_halt,
	.close = verbs_close,
	.ports = verbs_ports,
	.create = verbs_create,
	.connect = verbs_connect,
	.settings = verbs_settings,
	.destroy = verbs_destroy,
	.attach = verbs_attach,
	.open_bundle = verbs_open_bundle,
	.close_bundle = verbs_close_bundle,
	.flush = verbs_flush,
	.idle = verbs_idle,
	.stop = verbs_stop,
	.drained = verbs_drained,
	.detach = verbs_detach,
	.poll = verbs_poll,
	.arm = verbs_arm,
	.describe = verbs_describe,
	.counter = verbs_counter,
};
