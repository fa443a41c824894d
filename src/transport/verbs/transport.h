/*
 * The verbs transport, which is the only user of rdma-core. Start reading here.
 *
 *   verbs                the transport of one engine
 *     adapter            an RDMA device: its context and protection domain
 *       port
 *       registration     a memory region
 *       worker_device    what one worker has on the device: a CQ and an SRQ
 *         lane           a reliable connected QP
 *         window         a memory window
 *       ud_qp            what one worker has on a port for datagrams: see ud.h
 *         ud_lane        an address handle
 *
 * A command to a device can take milliseconds, so the control thread gives none: it passes its
 * requests (proxy.c) to the device thread (device_thread.c), which creates and connects a lane's
 * QP. The CQ may have no lock, so only its worker posts, polls, or destroys the QP: a provider
 * cleans the CQ when it destroys one. The threads talk by mail, and each struct says which of them
 * owns each field.
 *
 * quirks.h lists what drivers get wrong.
 */
#pragma once

#include "base/index.h"
#include "base/job.h"
#include "lane/transport.h"

#define CONNECTORS 8

/* The transport's state on one worker, for all devices. Other threads only post mail to it. */
struct verbs_worker {
	_Alignas(CACHE_LINE) struct mailbox mailbox;
	struct list worker_devices; /* those that the worker polls */
	struct list ud_qps;         /* likewise */
	struct list windows;        /* all of them. A window may outlive its worker device */
	struct list failed_windows; /* those whose bind failed, until done() has been called */
	struct mail finish, trim;
	_Atomic bool may_trim; /* a pool may have more windows than it always keeps */
};

struct verbs {
	/* ---- Fixed once the transport is open ---- */
	struct transport transport;
	struct transport_host *host;
	const struct config *config;

	/* ---- The control thread's ---- */
	struct mailbox news;       /* from the device thread */
	struct poller news_poller; /* that mailbox's, nested in the control thread's poller */
	struct watch news_watch;
	struct mail ports_changed;

	/* ---- The device thread's ---- */
	pthread_t thread;
	bool started;
	_Atomic bool closing;
	struct poller poller;
	struct mailbox mailbox; /* any thread may post to it */

	/* Lets other threads read `adapters`, and each adapter's state, reason and ports. */
	pthread_mutex_t lock;
	struct list adapters;
	uint32_t epoch;     /* of the newest adapter */
	struct list unmade; /* lanes that wait for a QP, oldest first */

	struct job_thread hotplug; /* adds and releases devices, and destroys slow QPs */
	struct job_thread connectors[CONNECTORS]; /* do what may wait for a neighbour */
	struct job_thread supplier;               /* allocates windows, for the workers */

	struct rdma_event_channel *cm; /* NULL until a lane needs rdma_cm */
	struct watch cm_watch;
	struct index accepting; /* lanes that wait for a connection request, by id */

	/* ---- Each is its worker's ---- */
	struct verbs_worker workers[];
};

static inline struct verbs *verbs_of(struct transport *transport)
{
	return container_of(transport, struct verbs, transport);
}
