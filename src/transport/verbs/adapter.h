/* An RDMA device that the engine has seen. The functions are for the device thread. */
#pragma once

#include "transport/verbs/limits.h"
#include "transport/verbs/port.h"
#include "transport/verbs/quirks.h"
#include "transport/verbs/registration.h"
#include "transport/verbs/transport.h"

/*
 * A dummy READ fetches bytes that nobody looks at. Only its completion matters: it shows that the
 * work requests before it have taken effect, or that a new lane's path works.
 */
#define DUMMY_READ_SIZE 8U
#define DUMMY_SOURCE_SIZE 4096U /* a packet of the largest MTU */

enum adapter_state {
	ADAPTER_DECLINED,  /* haul does not use the device, for `reason` */
	ADAPTER_SPARE,     /* it is open, and waits for a slot */
	ADAPTER_JOINING,   /* the hotplug thread is registering the engine's memory with it */
	ADAPTER_LIVE,      /* lanes may be created on it */
	ADAPTER_REMOVED,   /* waits for its lanes to be destroyed */
	ADAPTER_LEAVING,   /* waits for the workers to close its worker devices */
	ADAPTER_RELEASING, /* the hotplug thread is closing it */
	ADAPTER_GONE       /* only the struct is left, since registrations still point to it */
};

struct adapter {
	/* ---- Fixed from adapter_enlist() until it closes. Any thread may read them ---- */
	struct device device;
	struct verbs *verbs;
	char sysfs[IBV_SYSFS_PATH_MAX]; /* its directory */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr_ex attr;
	struct limits limits;
	uint32_t quirks; /* enum quirk */
	bool srq, odp;   /* the device has the feature, and the configuration allows it */
	bool wr_api;     /* likewise, for ibv_wr_*() */
	bool has_windows;
	struct buffer dummy_source; /* what the dummy READs of peers fetch */
	struct buffer dummy_sink;   /* where our own land, with a cache line for each worker */

	/* ---- The device thread's ---- */
	struct list node;
	enum adapter_state state;
	char reason[HAUL_TEXT_MAX];
	bool unopened; /* each scan tries again, since udev may not have set the permissions yet */
	struct adapter_port *ports;
	uint8_t port_count;
	uint64_t up_at;      /* when a scan last found it with a slot and a link, or 0 */
	struct watch events; /* the context's asynchronous events */
	uint32_t lanes;      /* how many have not been released, and how many UD QPs */
	struct list ud_qps;  /* that new lanes may use */
	struct mail worker_device_closed;
	struct job job;

	/* ---- The hotplug thread's while it has `job`, and otherwise the device thread's ---- */
	char join_failure[HAUL_TEXT_MAX];
	bool cm_was_used;

	/* ---- Shared by all threads ---- */

	/* Held for reading while memory is registered, so that the context cannot close. */
	pthread_rwlock_t open;
	/* Guards `registrations`, and keeps a worker device from being created after a removal. */
	pthread_mutex_t lock;
	struct list registrations;
	struct worker_device *_Atomic worker_devices[WORKERS_MAX];
};

static inline struct adapter *adapter_of(struct device *device)
{
	return container_of(device, struct adapter, device);
}

/* Adds a declined adapter to the transport's list, where it stays until the transport closes. */
struct adapter *adapter_new(struct verbs *verbs, struct ibv_device *device);
void adapter_free(struct adapter *adapter);

/* NULL if there is none of that name, or only ones that are gone. */
struct adapter *adapter_find(struct verbs *verbs, const char *name);

/* The adapter of a port that lanes may be created on. If that is NULL, error_text() says why. */
struct adapter *adapter_for_port(struct verbs *verbs, const struct port *port);

/*
 * The first learns what the device is like, and the second readies it for lanes. They return
 * -ERANGE if the configuration asks for more than it has. After any error, the caller closes it.
 */
int adapter_open(struct adapter *adapter, struct ibv_device *device);
int adapter_enlist(struct adapter *adapter, unsigned slot);

/* The worker devices must be closed already. Registrations lose their MRs, but stay allocated. */
void adapter_close(struct adapter *adapter);

/* A NULL reason keeps the last one. */
void adapter_set_state(struct adapter *adapter, enum adapter_state state, const char *reason);

/* Starts to remove an adapter, if it is spare or live. The engine then stops its lanes. */
void adapter_remove(struct adapter *adapter, const char *why);

/* Enters ADAPTER_REMOVED, and lets all threads know. The caller then calls adapter_advance(). */
void adapter_mark_removed(struct adapter *adapter, const char *why);

/* Takes a removal as far as it can go now. Does nothing to an adapter that is not being removed. */
void adapter_advance(struct adapter *adapter);
