/*
 * A worker's type 1 memory windows. They are bound through a loopback QP, so they outlive any lane
 * and never wait for a peer. A window whose bind goes wrong is deallocated, which closes it
 * whatever state it was left in.
 *
 * A window comes back to the pool only when no peer will present any of its old keys. So it is as
 * safe to deallocate a free window, whose index the device may then reuse, as to bind it again.
 */
#include "transport/verbs/window.h"

#include "base/clock.h"
#include "transport/verbs/qp.h"

/* A key has 8 bits to change, so even one grant at a time should go round many windows. */
#define WINDOW_BATCH 32
#define BINDER_RETRY SECOND /* after a QP could not be had. Grants use registrations meanwhile */

/*
 *   a window that is   has                     and is on the list
 *   unmade             `maker`                 `unmade`, once it is to be bound
 *   allocated          `worker_device`, `mw`   `free`, `waiting` or `posted`, or a grant has it
 *   dead               neither of the two      `failed_windows`, or a grant has it
 */
struct verbs_window {
	struct window window;
	struct verbs_worker *worker;
	struct worker_device *worker_device; /* NULL unless it is allocated */
	struct binder *maker;                /* until then */
	struct ibv_mw *mw;
	struct ibv_mw_bind bind;
	uint64_t deadline;
	struct list node; /* on a list unless a grant has it, and no bind is under way */
	struct list all;
};

static struct verbs_window *window_of(struct window *window)
{
	return container_of(window, struct verbs_window, window);
}

static void window_free(struct verbs_window *window)
{
	list_remove(&window->all);
	free(window);
}

static bool window_deallocate(struct verbs_window *window)
{
	if (!window->worker_device)
		return true;
	if (!verb_destroyed(window->worker_device->adapter->context, ibv_dealloc_mw(window->mw)))
		return false;
	window->worker_device->binder.count--;
	window->worker_device = NULL;
	return true;
}

static void window_fail(struct verbs_window *window)
{
	window->maker = NULL;
	list_remove(&window->node);
	list_append(&window->worker->failed_windows, &window->node);
	mailbox_post(&window->worker->mailbox, &window->worker->finish, 0);
}

static COLD bool binder_open(struct worker_device *worker_device)
{
	struct adapter *adapter = worker_device->adapter;
	struct ibv_qp_init_attr init = {
		.send_cq = worker_device->cq,
		.recv_cq = worker_device->cq,
		.cap = { .max_send_wr = adapter->limits.bind_depth,
			 .max_recv_wr = 1,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	if (clock_now() < worker_device->binder.retry_at)
		return false;
	struct ibv_qp *qp = qp_create(adapter, worker_device->pd, &init, false);

	if (qp && qp_connect_loopback(adapter, qp) == 0)
		worker_device->binder.qp = qp;
	else if (qp)
		(void)ibv_destroy_qp(qp);
	if (!worker_device->binder.qp)
		worker_device->binder.retry_at = clock_now() + BINDER_RETRY;
	return worker_device->binder.qp != NULL;
}

/* Gives up the QP, and every bind that it has or that waits for it. */
static COLD void binder_break(struct binder *binder)
{
	if (binder->qp) {
		qp_stop(binder->qp);
		(void)ibv_destroy_qp(binder->qp);
		binder->stale = true;
		container_of(binder, struct worker_device, binder)->destroyed++;
	}
	binder->qp = NULL;
	binder->done = binder->next;
	binder->busy = 0;
	list_for_each (window, &binder->posted, struct verbs_window, node)
		window_fail(window);
	list_for_each (window, &binder->waiting, struct verbs_window, node)
		window_fail(window);
}

void binder_post(struct worker_device *worker_device)
{
	const struct adapter *adapter = worker_device->adapter;
	struct binder *binder = &worker_device->binder;
	const uint32_t end = binder->done + MIN(binder->busy, adapter->limits.bind_depth);

	if (binder->next == end || binder->stale)
		return;
	if (!binder->qp && !binder_open(worker_device)) {
		binder_break(binder);
		return;
	}
	const uint64_t deadline = clock_now() + adapter->verbs->config->stop_time / 2;

	do {
		struct verbs_window *window =
			list_first(&binder->waiting, struct verbs_window, node);

		window->bind.wr_id = wr_id_make(WR_BIND, 0, binder->next++);
		window->bind.send_flags = binder->next == end ? IBV_SEND_SIGNALED : 0;
		if (unlikely(ibv_bind_mw(binder->qp, window->mw, &window->bind))) {
			binder_break(binder);
			return;
		}
		window->window.rkey = window->mw->rkey;
		window->deadline = deadline;
		list_unlink(&window->node);
		list_append(&binder->posted, &window->node);
	} while (binder->next != end);
}

/* Binds complete in order, so all before the first error have succeeded. */
void binder_completed(struct worker_device *worker_device, const struct ibv_wc *wc)
{
	struct binder *binder = &worker_device->binder;
	const uint32_t number = (uint32_t)wc->wr_id;
	const bool succeeded = wc->status == IBV_WC_SUCCESS;

	if (number - binder->done >= binder->next - binder->done)
		return;
	for (const uint32_t end = number + succeeded; binder->done != end; binder->done++) {
		struct verbs_window *window =
			list_first(&binder->posted, struct verbs_window, node);

		list_unlink(&window->node);
		binder->busy--;
		window->window.done(&window->window, 0);
	}
	if (!succeeded)
		binder_break(binder);
}

/* With entries left in the CQ, a worker that was held up would blame the device. */
void binder_check_deadline(struct binder *binder)
{
	if (!list_empty(&binder->posted) &&
	    clock_now() > list_first(&binder->posted, struct verbs_window, node)->deadline)
		binder_break(binder);
}

void binder_close(struct worker_device *worker_device)
{
	binder_break(&worker_device->binder);
	list_for_each (window, &verbs_worker_of(worker_device)->windows, struct verbs_window, all) {
		/* If that fails, closing the context does it. */
		if (window->worker_device == worker_device && !window_deallocate(window))
			window->worker_device = NULL;
	}
	list_for_each (window, &worker_device->binder.free, struct verbs_window, node)
		window_free(window);
}

/* An unbind that failed reports success, because deallocating the window has closed it. */
static void windows_finish(struct mail *mail, uint32_t bits)
{
	struct verbs_worker *worker = container_of(mail, struct verbs_worker, finish);
	struct list batch;

	(void)bits;
	list_take(&batch, &worker->failed_windows);
	while (!list_empty(&batch)) {
		struct verbs_window *window = list_first(&batch, struct verbs_window, node);

		list_remove(&window->node);
		if (window_deallocate(window))
			window->window.done(&window->window,
					    window->bind.bind_info.length ? -EIO : 0);
		else
			window_fail(window);
	}
}

void windows_free(struct verbs_worker *worker)
{
	list_for_each (window, &worker->windows, struct verbs_window, all)
		window_free(window);
}

/* ---- Supply ---- */

static struct verbs_window *window_new(struct worker_device *worker_device)
{
	struct verbs_window *window = calloc(1, sizeof(*window));

	if (!window)
		return NULL;
	window->window.device = &worker_device->adapter->device;
	window->worker = verbs_worker_of(worker_device);
	window->maker = &worker_device->binder;
	list_init(&window->node);
	list_append(&window->worker->windows, &window->all);
	return window;
}

/* On the supplier's thread. */
static void binder_allocate(struct job *job)
{
	struct binder *binder = container_of(job, struct binder, supply);
	struct ibv_pd *pd = container_of(binder, struct worker_device, binder)->adapter->pd;

	while (binder->supplied < SUPPLY_BATCH &&
	       (binder->supplies[binder->supplied] = ibv_alloc_mw(pd, IBV_MW_TYPE_1)))
		binder->supplied++;
}

/* Gives it to the oldest bind that waits, or else to the pool. */
static void binder_take_in(struct worker_device *worker_device, struct ibv_mw *mw)
{
	struct binder *binder = &worker_device->binder;
	const bool awaited = !list_empty(&binder->unmade);
	struct verbs_window *window =
		awaited ? list_first(&binder->unmade, struct verbs_window, node)
			: window_new(worker_device);

	if (!window) {
		(void)ibv_dealloc_mw(mw);
		return;
	}
	window->mw = mw;
	window->worker_device = worker_device;
	window->maker = NULL;
	list_remove(&window->node);
	list_append(awaited ? &binder->waiting : &binder->free, &window->node);
	*(awaited ? &binder->busy : &binder->ready) += 1;
	if (++binder->count > WINDOW_BATCH)
		store_relaxed(&window->worker->may_trim, true);
}

static void binder_refuse_unmade(struct binder *binder)
{
	list_for_each (window, &binder->unmade, struct verbs_window, node)
		window_fail(window);
}

static void binder_supplied(struct mail *mail, uint32_t bits);

static void binder_order(struct binder *binder)
{
	struct worker_device *worker_device = container_of(binder, struct worker_device, binder);

	if (binder->supplying)
		return;
	binder->supplied = 0;
	binder->supply = (struct job){ .run = binder_allocate,
				       .reply_to = &verbs_worker_of(worker_device)->mailbox };
	mail_init(&binder->supply.done, binder_supplied);
	binder->supplying =
		!job_thread_add(&worker_device->adapter->verbs->supplier, &binder->supply);
	if (!binder->supplying)
		binder_refuse_unmade(binder);
}

static void binder_supplied(struct mail *mail, uint32_t bits)
{
	struct binder *binder = container_of(mail, struct binder, supply.done);
	struct worker_device *worker_device = container_of(binder, struct worker_device, binder);

	(void)bits;
	binder->supplying = false;
	for (uint32_t i = 0; i < binder->supplied; i++)
		binder_take_in(worker_device, binder->supplies[i]);
	if (worker_device->leaving)
		mailbox_post(&verbs_worker_of(worker_device)->mailbox, &worker_device->leave, 0);
	if (binder->supplied < SUPPLY_BATCH || worker_device->leaving ||
	    load_relaxed(&worker_device->adapter->verbs->closing))
		binder_refuse_unmade(binder);
	else if (!list_empty(&binder->unmade) || binder->count < WINDOW_BATCH)
		binder_order(binder);
}

/* ---- Grants ---- */

static inline struct window *binder_take_ready(struct binder *binder)
{
	struct verbs_window *window = list_first(&binder->free, struct verbs_window, node);

	list_unlink(&window->node);
	binder->ready--;
	return &window->window;
}

static COLD struct window *window_take_slowly(struct adapter *adapter, unsigned worker)
{
	struct worker_device *worker_device;

	if (!adapter->device.max_window || worker_device_get(adapter, worker, &worker_device) ||
	    (!worker_device->binder.qp && !binder_open(worker_device)))
		return NULL;
	list_enlist(&verbs_worker_of(worker_device)->worker_devices, &worker_device->node);
	struct binder *binder = &worker_device->binder;

	if (!binder->ready && binder->idle) {
		binder->idle--;
		binder->ready++;
	}
	if (binder->ready)
		return binder_take_ready(binder);
	struct verbs_window *window = window_new(worker_device);

	return window ? &window->window : NULL;
}

struct window *verbs_window_take(struct device *device, unsigned worker)
{
	struct worker_device *worker_device =
		load_acquire(&adapter_of(device)->worker_devices[worker]);

	if (unlikely(!worker_device || !worker_device->binder.qp || !worker_device->binder.ready))
		return window_take_slowly(adapter_of(device), worker);
	return binder_take_ready(&worker_device->binder);
}

static inline void window_aim(struct verbs_window *window, const struct verbs_registration *entry,
			      void *base, uint32_t rights)
{
	struct ibv_mw_bind_info *info = &window->bind.bind_info;

	info->mr = entry->mr;
	info->addr = (uintptr_t)base;
	info->mw_access_flags = (rights & HAUL_READ ? IBV_ACCESS_REMOTE_READ : 0) |
				(rights & HAUL_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static COLD void window_bind_later(struct verbs_window *window,
				   const struct verbs_registration *entry, void *base,
				   uint32_t rights)
{
	struct binder *maker = window->maker;

	list_init(&window->node);
	if (!maker || !entry || !entry->bindable) {
		window_fail(window);
		return;
	}
	window_aim(window, entry, base, rights);
	list_append(&maker->unmade, &window->node);
	binder_order(maker);
}

void verbs_window_bind(struct window *generic, const struct registration *over, void *base,
		       uint64_t length, uint32_t rights)
{
	struct verbs_window *window = window_of(generic);
	struct worker_device *worker_device = window->worker_device;
	struct ibv_mw_bind_info *info = &window->bind.bind_info;
	const struct verbs_registration *entry =
		over ? container_of(over, struct verbs_registration, registration) : NULL;

	info->length = over ? length : 0;
	if (unlikely(!worker_device || (entry && !entry->bindable))) {
		window_bind_later(window, entry, base, rights);
		return;
	}
	if (entry) {
		window_aim(window, entry, base, rights);
	} else {
		/* A length of 0 unbinds. The MR is only for QUIRK_UNBIND_NEEDS_MR. */
		info->mr = worker_device->adapter->dummy_source.mr;
		info->addr = (uintptr_t)worker_device->adapter->dummy_source.bytes;
		info->mw_access_flags = 0;
	}
	list_append(&worker_device->binder.waiting, &window->node);
	worker_device->binder.busy++;
}

void verbs_window_withdraw(struct window *generic)
{
	if (window_of(generic)->maker)
		window_fail(window_of(generic));
}

void verbs_window_return(struct window *generic)
{
	struct verbs_window *window = window_of(generic);

	if (unlikely(!window->worker_device)) {
		window_free(window);
		return;
	}
	window->worker_device->binder.ready++;
	list_append(&window->worker_device->binder.free, &window->node);
}

/* ---- Trimming. A worker whose pools are small is left to sleep. ---- */

/* Deallocates one idle window, since the worker waits for that. Returns whether there was one. */
static bool binder_trim(struct binder *binder)
{
	struct verbs_window *window = list_first(&binder->free, struct verbs_window, node);

	if (binder->idle <= WINDOW_BATCH || !window_deallocate(window))
		return false;
	list_unlink(&window->node);
	window_free(window);
	binder->idle--;
	return true;
}

static void windows_trim(struct mail *mail, uint32_t bits)
{
	struct verbs_worker *worker = container_of(mail, struct verbs_worker, trim);
	bool large = false;

	(void)bits;
	list_for_each (worker_device, &worker->worker_devices, struct worker_device, node) {
		if (binder_trim(&worker_device->binder)) {
			mailbox_post(&worker->mailbox, mail, 0);
			return;
		}
	}
	list_for_each (worker_device, &worker->worker_devices, struct worker_device, node) {
		struct binder *binder = &worker_device->binder;

		binder->idle += binder->ready;
		binder->ready = 0;
		large |= binder->count > WINDOW_BATCH;
	}
	store_relaxed(&worker->may_trim, large);
}

void windows_ask_to_trim(struct verbs *verbs)
{
	for (struct verbs_worker *worker = verbs->workers;
	     worker < verbs->workers + verbs->config->workers; worker++)
		if (load_relaxed(&worker->may_trim))
			mailbox_post(&worker->mailbox, &worker->trim, 0);
}

void windows_init(struct verbs_worker *worker)
{
	list_init(&worker->windows);
	list_init(&worker->failed_windows);
	mail_init(&worker->finish, windows_finish);
	mail_init(&worker->trim, windows_trim);
}
