/* Opens and closes one device, on its own context. On the device thread or its hotplug thread. */
#include "transport/verbs/adapter.h"

#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include "base/process.h"
#include "transport/verbs/worker_device.h"

#define ODP_NEEDED (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ)
#define WINDOW_MAX (2 * GIB) /* for QUIRK_WINDOW_LIMIT */
#define PAGE_MAX (2 * GIB)   /* for QUIRK_PAGES_FROM_ADDRESS */

static const uint32_t adapter_moves[] = {
	[ADAPTER_DECLINED] =
		STATE(ADAPTER_DECLINED) | STATE(ADAPTER_SPARE) | STATE(ADAPTER_LEAVING),
	[ADAPTER_SPARE] = STATE(ADAPTER_DECLINED) | STATE(ADAPTER_JOINING) | STATE(ADAPTER_REMOVED),
	[ADAPTER_JOINING] = STATE(ADAPTER_LIVE) | STATE(ADAPTER_REMOVED),
	[ADAPTER_LIVE] = STATE(ADAPTER_REMOVED),
	[ADAPTER_REMOVED] = STATE(ADAPTER_LEAVING),
	[ADAPTER_LEAVING] = STATE(ADAPTER_RELEASING),
	[ADAPTER_RELEASING] = STATE(ADAPTER_DECLINED) | STATE(ADAPTER_GONE),
	[ADAPTER_GONE] = 0,
};

static const struct device_ops device_ops = {
	.register_memory = verbs_register_memory,
	.deregister_memory = verbs_deregister_memory,
	.window_take = verbs_window_take,
	.window_bind = verbs_window_bind,
	.window_withdraw = verbs_window_withdraw,
	.window_return = verbs_window_return,
};

static int adapter_read_numa_node(const struct ibv_device *device)
{
	char line[SYSFS_LINE_MAX];

	return sysfs_read(line, "%s/device/numa_node", device->ibdev_path)
		       ? (int)strtol(line, NULL, 10)
		       : -1;
}

struct adapter *adapter_find(struct verbs *verbs, const char *name)
{
	list_for_each (adapter, &verbs->adapters, struct adapter, node)
		if (adapter->state != ADAPTER_GONE && strcmp(adapter->device.name, name) == 0)
			return adapter;
	return NULL;
}

struct adapter *adapter_for_port(struct verbs *verbs, const struct port *port)
{
	struct adapter *adapter = adapter_find(verbs, port->device);

	if (adapter && adapter->state == ADAPTER_LIVE && adapter->device.epoch == port->epoch &&
	    port->number >= 1 && port->number <= adapter->port_count &&
	    adapter->ports[port->number - 1].port.up)
		return adapter;
	fail(-ENETDOWN, "%s:%u is down or gone", port->device, port->number);
	return NULL;
}

void adapter_set_state(struct adapter *adapter, enum adapter_state state, const char *reason)
{
	ASSERT_MOVE(adapter_moves, adapter->state, state);
	pthread_mutex_lock(&adapter->verbs->lock);
	adapter->state = state;
	if (reason)
		text_format(adapter->reason, sizeof(adapter->reason), "%s", reason);
	pthread_mutex_unlock(&adapter->verbs->lock);
}

/* Allocates a window to find out whether the device has them: see QUIRK_CLAIMS_WINDOWS. */
static bool adapter_probe_windows(const struct adapter *adapter)
{
	if (!(adapter->attr.orig_attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW))
		return false;
	struct ibv_mw *mw = ibv_alloc_mw(adapter->pd, IBV_MW_TYPE_1);

	if (!mw)
		return errno == ENOMEM;
	(void)ibv_dealloc_mw(mw);
	return true;
}

static void adapter_learn_features(struct adapter *adapter)
{
	const struct config *config = adapter->verbs->config;
	const struct ibv_device_attr *attr = &adapter->attr.orig_attr;
	const struct ibv_odp_caps *odp = &adapter->attr.odp_caps;

	adapter->quirks = quirks_of(attr->vendor_id, attr->vendor_part_id);
	if (adapter->quirks & QUIRK_PAGES_FROM_ADDRESS)
		adapter->device.iova_unit = PAGE_MAX;
	adapter->device.max_registration = attr->max_mr_size;
	adapter->device.atomics = attr->atomic_cap != IBV_ATOMIC_NONE;
	adapter->has_windows = adapter_probe_windows(adapter);
	if (config->windows && adapter->has_windows)
		adapter->device.max_window = MIN(WINDOW_MAX, attr->max_mr_size);
	adapter->srq = config->srq && attr->max_srq > 0;
	adapter->odp = config->odp && (odp->general_caps & IBV_ODP_SUPPORT) &&
		       (odp->per_transport_caps.rc_odp_caps & ODP_NEEDED) == ODP_NEEDED;
}

static int adapter_open_context(struct adapter *adapter, struct ibv_device *device)
{
	adapter->context = ibv_open_device(device);
	if (!adapter->context)
		return fail_errno("cannot open %s under /dev/infiniband", adapter->device.name);
	if (verb_failed(ibv_query_device_ex(adapter->context, NULL, &adapter->attr)))
		return fail_errno("cannot query %s", adapter->device.name);
	adapter->pd = ibv_alloc_pd(adapter->context);
	if (!adapter->pd)
		return fail_errno("cannot allocate a protection domain on %s",
				  adapter->device.name);
	const uint8_t count = adapter->attr.orig_attr.phys_port_cnt;
	struct adapter_port *ports = calloc(count, sizeof(*ports));

	if (!ports)
		return fail(-ENOMEM, "no memory for the ports of %s", adapter->device.name);
	pthread_mutex_lock(&adapter->verbs->lock);
	adapter->ports = ports;
	adapter->port_count = count;
	pthread_mutex_unlock(&adapter->verbs->lock);
	adapter_learn_features(adapter);
	ports_refresh(adapter);
	return 0;
}

static int adapter_check_wanted(const struct adapter *adapter, const struct ibv_device *device)
{
	const char *name = adapter->device.name;

	if (device->transport_type == IBV_TRANSPORT_IWARP)
		return fail(-EOPNOTSUPP,
			    "%s is an iWARP device, whose writes complete before the other end has "
			    "them; switch it to RoCE if it can, or else use TCP",
			    name);
	if (device->transport_type != IBV_TRANSPORT_IB)
		return fail(-EOPNOTSUPP,
			    "%s has no reliable connected queue pairs, as EFA has none; use TCP",
			    name);
	for (unsigned i = 0; i < adapter->port_count; i++)
		if (adapter->ports[i].allowed)
			return 0;
	return fail(-ENODEV, "%s is not among devices=%s", name, adapter->verbs->config->devices);
}

static int adapter_open_dummy_buffers(struct adapter *adapter)
{
	const unsigned binds = adapter->device.max_window ? IBV_ACCESS_MW_BIND : 0;

	/* Newer kernels copy pinned pages at a fork, and need no help. */
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && verb_failed(ibv_fork_init()))
		log_line(adapter->verbs->host->log, HAUL_LOG_WARNING,
			 "fork() is not safe with this kernel; set RDMAV_FORK_SAFE=1");
	const int error = buffer_open(&adapter->dummy_sink, adapter,
				      adapter->verbs->config->workers * CACHE_LINE, 0);

	if (error)
		return error;
	return buffer_open(&adapter->dummy_source, adapter, DUMMY_SOURCE_SIZE,
			   IBV_ACCESS_REMOTE_READ | binds);
}

int adapter_open(struct adapter *adapter, struct ibv_device *device)
{
	int error = adapter_open_context(adapter, device);

	adapter->unopened = error != 0;
	if (error || (error = adapter_check_wanted(adapter, device)) ||
	    (error = limits_settle(adapter)))
		return error;
	return ports_check_settings(adapter);
}

int adapter_enlist(struct adapter *adapter, unsigned slot)
{
	int error;

	adapter->device.slot = (uint8_t)slot;
	adapter->device.epoch = ++adapter->verbs->epoch;
	if ((error = adapter_open_dummy_buffers(adapter)) || (error = limits_try(adapter)))
		return error;
	if (adapter->verbs->config->odp && !adapter->odp)
		log_line(adapter->verbs->host->log, HAUL_LOG_WARNING,
			 "%s has no on-demand paging, so its memory is pinned",
			 adapter->device.name);
	return 0;
}

static bool adapter_has_worker_devices(const struct adapter *adapter)
{
	for (unsigned i = 0; i < adapter->verbs->config->workers; i++)
		if (load_acquire(&adapter->worker_devices[i]))
			return true;
	return false;
}

void adapter_close(struct adapter *adapter)
{
	ASSERT(!adapter_has_worker_devices(adapter));
	pthread_rwlock_wrlock(&adapter->open);
	list_for_each (entry, &adapter->registrations, struct verbs_registration, node) {
		if (entry->mr)
			(void)ibv_dereg_mr(entry->mr);
		entry->mr = NULL;
	}
	buffer_close(&adapter->dummy_source);
	buffer_close(&adapter->dummy_sink);
	if (adapter->pd)
		(void)ibv_dealloc_pd(adapter->pd);
	if (adapter->context)
		(void)ibv_close_device(adapter->context);
	adapter->pd = NULL;
	adapter->context = NULL;
	pthread_rwlock_unlock(&adapter->open);
}

/* Each worker device's worker clears its own entry, and only after this mail has reached it. */
static void adapter_dismiss_worker_devices(struct adapter *adapter)
{
	for (unsigned i = 0; i < adapter->verbs->config->workers; i++) {
		struct worker_device *worker_device = load_acquire(&adapter->worker_devices[i]);

		if (worker_device)
			mailbox_post(&adapter->verbs->workers[i].mailbox, &worker_device->leave, 0);
	}
}

static void adapter_release(struct job *job)
{
	struct adapter *adapter = container_of(job, struct adapter, job);

	adapter_close(adapter);
	/* librdmacm closes its own context on a device only when it next lists them. */
	process_enter_library();
	struct ibv_context **contexts = adapter->cm_was_used ? rdma_get_devices(NULL) : NULL;

	process_leave_library();
	if (contexts)
		rdma_free_devices(contexts);
}

static void adapter_released(struct mail *mail, uint32_t bits)
{
	struct adapter *adapter = container_of(mail, struct adapter, job.done);

	(void)bits;
	if (!adapter->verbs->closing)
		adapter_set_state(adapter, *adapter->join_failure ? ADAPTER_DECLINED : ADAPTER_GONE,
				  NULL);
}

void adapter_advance(struct adapter *adapter)
{
	if (adapter->verbs->closing)
		return;
	if (adapter->state == ADAPTER_REMOVED && adapter->lanes == 0) {
		adapter_set_state(adapter, ADAPTER_LEAVING, NULL);
		adapter_dismiss_worker_devices(adapter);
	}
	if (adapter->state == ADAPTER_LEAVING && !adapter_has_worker_devices(adapter)) {
		adapter->job.run = adapter_release;
		mail_init(&adapter->job.done, adapter_released);
		adapter->cm_was_used = adapter->verbs->cm != NULL;
		if (job_thread_add(&adapter->verbs->hotplug, &adapter->job) == 0)
			adapter_set_state(adapter, ADAPTER_RELEASING, NULL);
	}
}

static void adapter_worker_device_closed(struct mail *mail, uint32_t bits)
{
	(void)bits;
	adapter_advance(container_of(mail, struct adapter, worker_device_closed));
}

void adapter_mark_removed(struct adapter *adapter, const char *why)
{
	pthread_mutex_lock(&adapter->lock);
	atomic_store(&adapter->device.removed, true);
	pthread_mutex_unlock(&adapter->lock);
	adapter_set_state(adapter, ADAPTER_REMOVED, why);
}

void adapter_remove(struct adapter *adapter, const char *why)
{
	struct verbs *verbs = adapter->verbs;

	if (adapter->state != ADAPTER_LIVE && adapter->state != ADAPTER_SPARE)
		return;
	log_line(verbs->host->log, HAUL_LOG_WARNING, "%s is gone: %s", adapter->device.name, why);
	poller_remove(&verbs->poller, &adapter->events);
	adapter_mark_removed(adapter, why);
	ports_destroy_ids(adapter);
	verbs_ports_changed(verbs);
	adapter_advance(adapter);
}

struct adapter *adapter_new(struct verbs *verbs, struct ibv_device *device)
{
	struct adapter *adapter = calloc_lines(sizeof(*adapter));

	if (!adapter)
		return NULL;
	adapter->verbs = verbs;
	adapter->device.ops = &device_ops;
	adapter->device.numa_node = adapter_read_numa_node(device);
	text_format(adapter->device.name, sizeof(adapter->device.name), "%s",
		    ibv_get_device_name(device));
	text_format(adapter->sysfs, sizeof(adapter->sysfs), "%s", device->ibdev_path);
	pthread_rwlock_init(&adapter->open, NULL);
	pthread_mutex_init(&adapter->lock, NULL);
	list_init(&adapter->registrations);
	list_init(&adapter->ud_qps);
	mail_init(&adapter->worker_device_closed, adapter_worker_device_closed);
	adapter->job.reply_to = &verbs->mailbox;
	pthread_mutex_lock(&verbs->lock);
	list_append(&verbs->adapters, &adapter->node);
	pthread_mutex_unlock(&verbs->lock);
	return adapter;
}

void adapter_free(struct adapter *adapter)
{
	list_for_each (entry, &adapter->registrations, struct verbs_registration, node)
		free(entry);
	pthread_mutex_destroy(&adapter->lock);
	pthread_rwlock_destroy(&adapter->open);
	free(adapter->ports);
	free(adapter);
}
