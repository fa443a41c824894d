/*
 * Finds devices, and handles their asynchronous events. On the device thread.
 *
 * A driver with QUIRK_NO_FATAL_EVENT does not say that its device is being removed. So a removal
 * also starts when rdma_cm reports it, or when a scan no longer finds the device.
 */
#include "transport/verbs/hotplug.h"

#include "base/clock.h"
#include "memory/memory.h"
#include "transport/verbs/lane.h"
#include "transport/verbs/ud.h"

#define EVENTS_PER_TURN 64
#define SLOT_GRACE (60 * SECOND) /* how long a device keeps its slot once its link is down */

/* A QP cannot be destroyed, nor its lane freed, until its event is acknowledged. */
static void hotplug_qp_event(struct ibv_async_event *event)
{
	struct verbs_lane *lane = event->element.qp->qp_context;
	const enum ibv_event_type type = event->event_type;
	const bool lost =
		lane && lane->stage != VERBS_LANE_FAILED && type != IBV_EVENT_QP_LAST_WQE_REACHED;

	if (lane && type == IBV_EVENT_QP_LAST_WQE_REACHED)
		store_release(&lane->last_wqe, true);
	else if (lane && type != IBV_EVENT_QP_ACCESS_ERR)
		store_release(&lane->fatal, true);
	ibv_ack_async_event(event);
	if (lost)
		verbs_lane_lost(lane,
				fail(-ECONNRESET, "a lane's queue pair failed: %s (QP %#x on %s)",
				     ibv_event_type_str(type), lane->local.qp_num,
				     lane->lane.device->name));
}

static void hotplug_ud_event(struct ibv_async_event *event)
{
	struct ud_qp *ud = event->element.qp->qp_context;
	const enum ibv_event_type type = event->event_type;

	ibv_ack_async_event(event);
	ud_qp_lost(ud, ibv_event_type_str(type));
}

static void hotplug_event(struct adapter *adapter, struct ibv_async_event *event)
{
	const enum ibv_event_type type = event->event_type;

	switch (type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		(event->element.qp->qp_type == IBV_QPT_UD ? hotplug_ud_event
							  : hotplug_qp_event)(event);
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		/* If it is still there, the next scan opens it afresh. */
		ibv_ack_async_event(event);
		adapter_remove(adapter, ibv_event_type_str(type));
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		ibv_ack_async_event(event);
		if (ports_refresh(adapter))
			verbs_ports_changed(adapter->verbs);
		break;
	default:
		ibv_ack_async_event(event);
	}
}

static void hotplug_events_ready(struct watch *watch, uint32_t events)
{
	struct adapter *adapter = container_of(watch, struct adapter, events);
	struct ibv_async_event event;

	(void)events;
	for (unsigned i = 0; i < EVENTS_PER_TURN && adapter->state < ADAPTER_REMOVED; i++) {
		if (ibv_get_async_event(adapter->context, &event) == 0) {
			hotplug_event(adapter, &event);
			continue;
		}
		if (errno != EAGAIN && errno != EINTR)
			adapter_remove(adapter, "its events have ended");
		break;
	}
}

static void hotplug_register_memory(struct job *job)
{
	struct adapter *adapter = container_of(job, struct adapter, job);

	if (memory_add_device(adapter->verbs->host->memory, &adapter->device))
		text_format(adapter->join_failure, HAUL_TEXT_MAX, "%s", error_text());
}

static void hotplug_finish_join(struct adapter *adapter)
{
	struct transport_host *host = adapter->verbs->host;

	if (!*adapter->join_failure && verbs_watch(&adapter->verbs->poller, &adapter->events))
		text_format(adapter->join_failure, HAUL_TEXT_MAX, "%s", error_text());
	if (!*adapter->join_failure) {
		adapter_set_state(adapter, ADAPTER_LIVE, "");
		return;
	}
	log_line(host->log, HAUL_LOG_WARNING, "%s", adapter->join_failure);
	adapter_mark_removed(adapter, adapter->join_failure);
	adapter_advance(adapter);
}

static void hotplug_joined(struct mail *mail, uint32_t bits)
{
	struct adapter *adapter = container_of(mail, struct adapter, job.done);

	(void)bits;
	if (adapter->verbs->closing)
		return;
	hotplug_finish_join(adapter);
	if (adapter->state == ADAPTER_LIVE) {
		log_line(adapter->verbs->host->log, HAUL_LOG_INFO, "%s was added",
			 adapter->device.name);
		verbs_ports_changed(adapter->verbs);
	}
}

/* A device that will not do is declined. Only a setting that it refuses is an error. */
static int hotplug_decline(struct adapter *adapter, int error, bool quietly)
{
	adapter_set_state(adapter, ADAPTER_DECLINED, error_text());
	adapter_close(adapter);
	if (!quietly && error != -ENODEV)
		log_line(adapter->verbs->host->log, HAUL_LOG_WARNING, "%s", adapter->reason);
	return error == -ERANGE ? fail(-EINVAL, "%s", adapter->reason) : 0;
}

static int hotplug_join(struct adapter *adapter, unsigned slot, bool may_block)
{
	int error = adapter_enlist(adapter, slot);

	/* Its events wait until it is live. */
	poller_remove(&adapter->verbs->poller, &adapter->events);
	mail_init(&adapter->job.done, hotplug_joined);
	adapter->job.run = hotplug_register_memory;
	if (!error && !may_block)
		error = job_thread_add(&adapter->verbs->hotplug, &adapter->job);
	if (error)
		return hotplug_decline(adapter, error, false);
	adapter_set_state(adapter, ADAPTER_JOINING, "it is being added");
	if (may_block) {
		hotplug_register_memory(&adapter->job);
		hotplug_finish_join(adapter);
	}
	return 0;
}

/* Who has the slots, and who wants one. */
struct census {
	uint32_t taken;
	bool vacating; /* a slot is about to be free */
	bool any_up;
	struct adapter *best_spare, *worst_live;
};

/* Of two that are as good, it is the one that has been down for longer. */
static bool hotplug_is_worse(const struct adapter *a, const struct adapter *b)
{
	return ports_merit(a) == ports_merit(b) ? a->up_at < b->up_at
						: ports_merit(a) < ports_merit(b);
}

static struct census hotplug_take_census(struct verbs *verbs)
{
	struct census census = { 0 };

	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		if (adapter->state == ADAPTER_SPARE &&
		    (!census.best_spare || hotplug_is_worse(census.best_spare, adapter)))
			census.best_spare = adapter;
		if (adapter->state <= ADAPTER_SPARE || adapter->state == ADAPTER_GONE ||
		    !adapter->device.epoch)
			continue;
		census.taken |= 1U << adapter->device.slot;
		census.vacating |= adapter->state > ADAPTER_LIVE;
		census.any_up |= ports_merit(adapter) > 0;
		if (ports_merit(adapter))
			adapter->up_at = clock_now();
		if (adapter->state == ADAPTER_LIVE &&
		    (!census.worst_live || hotplug_is_worse(adapter, census.worst_live)))
			census.worst_live = adapter;
	}
	return census;
}

static bool hotplug_must_yield(const struct census *census)
{
	const struct adapter *holder = census->worst_live;

	if (!census->best_spare || !holder || census->vacating ||
	    ports_merit(census->best_spare) / MERIT_STEP <= ports_merit(holder) / MERIT_STEP)
		return false;
	return ports_merit(holder) || !census->any_up || !holder->up_at ||
	       clock_now() - holder->up_at > SLOT_GRACE;
}

/* Free slots go to the best devices. One that works keeps its slot, even if a faster one comes. */
static int hotplug_fill_slots(struct verbs *verbs, bool opening)
{
	struct census census;

	while ((census = hotplug_take_census(verbs)).best_spare &&
	       census.taken != (1U << DEVICES_MAX) - 1) {
		const int error = hotplug_join(census.best_spare,
					       (unsigned)__builtin_ctz(~census.taken), opening);

		if (error && opening)
			return error;
	}
	if (hotplug_must_yield(&census))
		adapter_remove(census.worst_live, "its slot is for a device that works");
	return 0;
}

static int hotplug_look_at(struct adapter *adapter, struct ibv_device *device)
{
	const bool tried = adapter->unopened;
	int error = adapter_open(adapter, device);

	if (!error) {
		adapter->events =
			(struct watch){ adapter->context->async_fd, hotplug_events_ready };
		error = verbs_watch(&adapter->verbs->poller, &adapter->events);
	}
	if (error)
		return hotplug_decline(adapter, error, tried);
	fail(-ENOSPC,
	     "an engine uses at most %d devices, and prefers the fastest that are up; "
	     "choose others with devices=",
	     DEVICES_MAX);
	adapter_set_state(adapter, ADAPTER_SPARE, error_text());
	return 0;
}

static int hotplug_add_new(struct verbs *verbs, struct ibv_device **devices, bool opening)
{
	for (; *devices; devices++) {
		struct adapter *adapter = adapter_find(verbs, ibv_get_device_name(*devices));

		if (adapter && !adapter->unopened)
			continue;
		if (!adapter)
			adapter = adapter_new(verbs, *devices);
		const int error = adapter ? hotplug_look_at(adapter, *devices)
					  : fail(-ENOMEM, "no memory for an RDMA device");

		if (error && opening)
			return error;
	}
	return hotplug_fill_slots(verbs, opening);
}

int hotplug_open(struct verbs *verbs)
{
	struct ibv_device **devices = verbs_list_devices();
	int error = 0;

	if (devices) {
		error = hotplug_add_new(verbs, devices, true);
		ibv_free_device_list(devices);
	}
	return error ? error : ports_check_names(verbs);
}

static bool hotplug_is_listed(struct ibv_device **devices, const struct adapter *adapter)
{
	for (; *devices; devices++)
		if (strcmp(ibv_get_device_name(*devices), adapter->device.name) == 0)
			return true;
	return false;
}

/* An IPoIB address raises no event, and some drivers are slow to say that a port is up. */
static bool hotplug_awaits_change(const struct adapter *adapter)
{
	for (unsigned i = 0; i < adapter->port_count; i++) {
		const struct adapter_port *port = &adapter->ports[i];

		if (port->allowed && (!port->port.up || ip_is_none(&port->port.ip)))
			return true;
	}
	return false;
}

/* Even a device that haul declined may be open in librdmacm. */
static void hotplug_forget(struct adapter *adapter)
{
	adapter->unopened = false;
	*adapter->join_failure = '\0';
	adapter_set_state(adapter, ADAPTER_LEAVING, NULL);
}

void hotplug_scan(struct verbs *verbs)
{
	struct ibv_device **devices = verbs_list_devices();

	if (!devices)
		return;
	list_for_each (adapter, &verbs->adapters, struct adapter, node) {
		const bool listed = hotplug_is_listed(devices, adapter);

		if (!listed && adapter->state == ADAPTER_DECLINED)
			hotplug_forget(adapter);
		else if (!listed)
			adapter_remove(adapter, "it is no longer listed");
		else if (adapter->state == ADAPTER_LIVE && hotplug_awaits_change(adapter) &&
			 ports_refresh(adapter))
			verbs_ports_changed(verbs);
		adapter_advance(adapter);
	}
	hotplug_add_new(verbs, devices, false);
	ibv_free_device_list(devices);
}
