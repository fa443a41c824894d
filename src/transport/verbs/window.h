/* Type 1 memory windows, and the binder that binds them. On the worker that owns them. */
#pragma once

#include "transport/verbs/rdma_core.h"
#include "transport/verbs/transport.h"

#define SUPPLY_BATCH 8

struct worker_device;

/* A worker device's pool of windows, and the loopback QP that their binds are posted to. */
struct binder {
	struct ibv_qp *qp; /* NULL until it is needed, and after an error */
	struct list free;  /* least recently used first */
	/* How many are free: those that have not been needed since the last trim, and the rest. */
	uint32_t idle, ready;
	uint32_t count;      /* of all its windows, free or not */
	struct list waiting; /* for the next poll, and for room in the QP */
	struct list posted;
	uint32_t busy; /* how many windows wait or are posted */
	/* Binds are numbered for ever, so that an earlier QP's completions are ignored. */
	uint32_t done, next;
	uint64_t retry_at; /* no QP is created before this time */
	bool stale;        /* the CQ may still hold entries of the last QP */

	/* Allocating a window is a command to the device's firmware, so a job does it. */
	struct list unmade; /* windows whose binds wait for that */
	struct job supply;
	bool supplying;
	uint32_t supplied;
	struct ibv_mw *supplies[SUPPLY_BATCH];
};

static inline bool binder_is_busy(const struct binder *binder)
{
	return binder->busy;
}

void binder_completed(struct worker_device *worker_device, const struct ibv_wc *wc);

/* Posts the binds that wait. Only the last is signaled. */
void binder_post(struct worker_device *worker_device);

/* Fails the binds that are late. Call it when the CQ has just been found empty. */
void binder_check_deadline(struct binder *binder);

/* Deallocates all of the worker device's windows, even those that a grant still has. */
void binder_close(struct worker_device *worker_device);

/* As in struct device_ops. */
struct window *verbs_window_take(struct device *device, unsigned worker);
void verbs_window_bind(struct window *generic, const struct registration *over, void *base,
		       uint64_t length, uint32_t rights);
void verbs_window_withdraw(struct window *generic);
void verbs_window_return(struct window *generic);

/* On the device thread, at intervals. Has the workers give back the windows that stayed idle. */
void windows_ask_to_trim(struct verbs *verbs);

/* For when the transport opens and closes. */
void windows_init(struct verbs_worker *worker);
void windows_free(struct verbs_worker *worker);
