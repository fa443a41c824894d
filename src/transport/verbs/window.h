/* Type 1 memory windows, and the binder that binds them. On the worker that owns them. */
#pragma once

#include "transport/verbs/rdma_core.h"
#include "transport/verbs/transport.h"

struct worker_device;

/* A worker device's pool of windows, and the loopback QP that their binds are posted to. */
struct binder {
	struct ibv_qp *qp;   /* NULL until it is needed, and after an error */
	struct list free;    /* least recently used first */
	struct list waiting; /* for room in the QP */
	struct list posted;
	uint32_t posted_count;
	uint32_t generation; /* of the QP, so that an earlier one's completions are ignored */
	uint64_t retry_at;   /* no QP is created before this time */
	bool stale;          /* the CQ may still hold entries of the last QP */
};

static inline bool binder_is_busy(const struct binder *binder)
{
	return !list_empty(&binder->posted) || !list_empty(&binder->waiting);
}

/* Grows the pool if it is empty. NULL if the device will not give a window or a QP. */
struct window *binder_take_window(struct worker_device *worker_device);

void binder_completed(struct worker_device *worker_device, const struct ibv_wc *wc);

/* Posts binds that wait, and fails those that are late. `emptied`: the CQ was just found empty. */
void binder_poll(struct worker_device *worker_device, bool emptied);

/* Deallocates all of the worker device's windows, even those that a grant still has. */
void binder_close(struct worker_device *worker_device);

/* As in struct device_ops. */
void verbs_window_bind(struct window *generic, const struct registration *over, void *base,
		       uint64_t length, uint32_t rights);
void verbs_window_return(struct window *generic);

/* Deallocates the windows whose bind failed, and calls their done(). Returns how many it tried. */
unsigned windows_finish(struct verbs_worker *worker);

/* For when the transport closes. */
void windows_free(struct verbs_worker *worker);
