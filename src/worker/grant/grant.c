/*
 * Opens and closes one grant. On the worker, except for the jobs.
 *
 * On TCP and shared memory a grant is just a share. On verbs it also has a memory window on each
 * device, or else a registration of its own. Closing it needs nothing from the holder. But if the
 * holder may still have the ticket, the windows are not reused until the holder has been told.
 * session/remote_engine.h explains why.
 */
#include "worker/grant/grant.h"

#include "base/error.h"
#include "memory/share.h"
#include "worker/path/admit.h"

#define QUIET_RETRY (20 * MICROSECOND)
#define SLOW_RETRY (10 * MILLISECOND)
#define SPARES_MAX (SHARES_MAX / 32) /* for all workers together, since each keeps its share */

/* A holder that owes this many promises gets registrations, whose keys need none. */
#define TELLING_MAX 1024

static void grant_move(struct grant *grant, enum grant_state state)
{
	static const uint32_t moves[] = {
		[GRANT_SPARE] = STATE(GRANT_OPENING), [GRANT_OPENING] = STATE(GRANT_OPEN),
		[GRANT_OPEN] = STATE(GRANT_CLOSING),  [GRANT_CLOSING] = STATE(GRANT_TELLING),
		[GRANT_TELLING] = STATE(GRANT_SPARE),
	};

	ASSERT(!grant->pending);
	ASSERT_MOVE(moves, grant->state, state);
	grant->state = state;
}

static void grant_retry_after(struct grant *grant, uint64_t delay)
{
	timer_set(&grant->worker->timers, &grant->timer, grant->worker->now + delay);
}

static void grant_start_job(struct grant *grant, struct job_thread *thread,
			    void (*run)(struct job *job))
{
	grant->job.run = run;
	grant->pending++;
	(void)job_thread_add(thread, &grant->job); /* cannot fail: the thread has started */
}

static inline void grant_return_windows(struct grant *grant)
{
	while (grant->window_count) {
		struct window *window = grant->windows[--grant->window_count];

		window->device->ops->window_return(window);
	}
}

static inline void grant_release_op(struct grant *grant)
{
	if (grant->op)
		op_drop_pending(grant->op);
	grant->op = NULL;
}

static void grant_register_job(struct job *job)
{
	struct grant *grant = container_of(job, struct grant, job);

	job_error_keep(&grant->job_error, share_register(grant->share));
}

static COLD void grant_register(struct grant *grant)
{
	worker_peer_count_registrations(grant->channel->peer, 1);
	grant_start_job(grant, &grant->worker->shared->registrar, grant_register_job);
}

/* ---- Closing ---- */

static void grant_drop_share(struct grant *grant)
{
	if (!grant->share)
		return;
	index_remove(&grant->worker->grant_slots, &grant->slot);
	share_delete(grant->share);
	grant->share = NULL;
}

static COLD void grant_destroy(struct grant *grant)
{
	grant_drop_share(grant);
	free(grant);
}

static inline void grant_recycle(struct grant *grant)
{
	struct haul_worker *worker = grant->worker;

	grant_return_windows(grant);
	grant_move(grant, GRANT_SPARE);
	worker->grant_count--;
	channel_put(grant->channel);
	if (likely(grant->share && worker->spare_grant_room)) {
		list_append(&worker->spare_grants, &grant->node);
		worker->spare_grant_room--;
	} else {
		grant_destroy(grant);
	}
}

static void grant_end_telling(struct grant *grant)
{
	grant->channel->telling--;
	grant_recycle(grant);
}

/* Until a closed session has settled, another worker's lane may still accept a window's key. */
static bool grant_is_out_of_reach(const struct grant *grant)
{
	const struct session_snapshot *snapshot = &grant->channel->peer->snapshot;

	return !grant->window_count || snapshot->state != HAUL_PEER_CLOSED || snapshot->settled ||
	       grant->worker->closing;
}

static NOINLINE void grant_tell_holder(struct grant *grant)
{
	if (grant->channel->closed && grant_is_out_of_reach(grant)) {
		grant_end_telling(grant);
		return;
	}
	struct op *op = grant->channel->closed ? NULL : op_alloc(grant->worker);

	if (!op) {
		grant_retry_after(grant, SLOW_RETRY);
		return;
	}
	op->grant = grant;
	op->rma.ticket = grant->ticket;
	op_spawn(op, grant->channel, OP_KIND_TELL_REVOKED, NEVER);
}

void grant_told(struct op *op)
{
	if (op->status)
		grant_retry_after(op->grant, SLOW_RETRY);
	else
		grant_end_telling(op->grant);
	op_free(op);
}

/* A holder may take any time to answer, so it must not keep one of the engine's shares. */
static NOINLINE void grant_start_telling(struct grant *grant)
{
	if (!grant->window_count && grant->channel->telling >= TELLING_MAX) {
		grant_recycle(grant);
		return;
	}
	grant_drop_share(grant);
	grant->channel->telling++;
	grant_tell_holder(grant);
}

static void grant_deregister_job(struct job *job)
{
	struct grant *grant = container_of(job, struct grant, job);

	grant->stuck = share_deregister(grant->share) != 0;
}

static NOINLINE void grant_leave_queue(struct grant *grant)
{
	list_remove(&grant->in_queue);
	grant->channel->peer->kept_grants--;
	list_for_each (op, &grant->revokes, struct op, wait) {
		list_remove(&op->wait);
		op_drop_pending(op);
	}
}

static void grant_go_on_closing(struct grant *grant)
{
	if (!share_is_quiet(grant->share)) {
		grant_retry_after(grant, QUIET_RETRY);
		return;
	}
	if (grant->share->is_registered) {
		grant_start_job(grant, &grant->worker->shared->revoker, grant_deregister_job);
		return;
	}
	share_clear(grant->share);
	grant_release_op(grant);
	if (grant->queue)
		grant_leave_queue(grant);
	grant_move(grant, GRANT_TELLING);
	if (grant->early && (grant->ticket.key_mask || grant->ticket.part_bits))
		grant_start_telling(grant);
	else
		grant_recycle(grant);
}

/* One bind, unbind or job has finished. */
static inline void grant_drop_pending(struct grant *grant)
{
	ASSERT(grant->pending);
	if (--grant->pending)
		return;
	if (grant->state == GRANT_CLOSING) {
		grant_go_on_closing(grant);
		return;
	}
	if (unlikely(grant->windowless)) {
		grant->windowless = false;
		if (!grant->op->status) {
			grant_register(grant);
			return;
		}
	}
	grant_move(grant, GRANT_OPEN);
	grant_release_op(grant);
}

void grant_close(struct grant *grant, bool early)
{
	if (grant->state == GRANT_CLOSING)
		return;
	grant_move(grant, GRANT_CLOSING);
	grant->early = early;
	grant->pending = 1;
	if (grant->queue) {
		timer_stop(&grant->timer);
		list_remove(&grant->node);
	}
	share_close(grant->share);
	for (uint32_t i = 0; i < grant->window_count; i++) {
		struct window *window = grant->windows[i];

		grant->pending++;
		window->device->ops->window_bind(window, NULL, NULL, 0, 0);
	}
	grant_drop_pending(grant);
}

void grants_close_on(struct channel *channel)
{
	list_for_each (grant, &channel->grants, struct grant, node)
		grant_close(grant, true);
}

static void grant_timer_expired(struct timer *timer)
{
	struct grant *grant = container_of(timer, struct grant, timer);

	ASSERT(grant->state != GRANT_SPARE && !grant->pending);
	if (grant->state == GRANT_OPEN)
		grant_close(grant, true);
	else if (grant->state == GRANT_CLOSING)
		grant_go_on_closing(grant);
	else
		grant_tell_holder(grant);
}

/* ---- Opening ---- */

static COLD void grant_window_failed(struct grant *grant, const struct window *window)
{
	grant->windowless |=
		grant->state == GRANT_OPENING && !load_relaxed(&window->device->removed);
	grant_drop_pending(grant);
}

static void grant_window_done(struct window *window, int error)
{
	struct grant *grant = window->owner;

	if (unlikely(error)) {
		grant_window_failed(grant, window);
		return;
	}
	if (grant->state == GRANT_OPENING) {
		grant->ticket.keys[window->device->slot] = window->rkey;
		grant->ticket.key_mask |= (uint8_t)(1U << window->device->slot);
	}
	grant_drop_pending(grant);
}

static void grant_job_done(struct mail *mail, uint32_t bits)
{
	struct grant *grant = container_of(mail, struct grant, job.done);

	(void)bits;
	if (grant->stuck) {
		/* The buffer does not go back to the caller while the peer can still reach it. */
		log_line(&grant->worker->shared->log, HAUL_LOG_ERROR,
			 "a device will not deregister a grant");
		grant->pending--;
		grant_retry_after(grant, SLOW_RETRY);
		return;
	}
	if (grant->share->is_registered)
		share_ticket(grant->share, &grant->ticket);
	job_error_report(&grant->job_error, grant->op);
	grant_drop_pending(grant);
}

/* A ticket has only one address, so it uses windows on all of the session's devices or on none. */
static inline bool grant_take_windows(struct grant *grant, uint32_t devices)
{
	const struct engine_shared *shared = grant->worker->shared;
	const struct haul_region *region = grant->share->region;

	if (!devices || !region || !shared->config.windows || region->kind == REGION_DMABUF ||
	    region->registered.request.read_only || grant->channel->telling >= TELLING_MAX)
		return false;
	for (; devices; devices &= devices - 1) {
		const unsigned slot = (unsigned)__builtin_ctz(devices);
		struct device *device = memory_device(shared->memory, slot);
		const struct registration *over = load_acquire(&region->registered.on[slot]);
		struct window *window = NULL;

		if (!device || load_relaxed(&device->removed))
			continue;
		if (over && over->device == device && grant->ticket.length <= device->max_window)
			window = device->ops->window_take(device, grant->worker->index);
		if (!window) {
			grant_return_windows(grant);
			return false;
		}
		grant->windows[grant->window_count++] = window;
	}
	return true;
}

static inline void grant_bind_windows(struct grant *grant, const struct loan *loan)
{
	const struct registration_set *registered = &grant->share->region->registered;

	grant->pending += grant->window_count;
	for (uint32_t i = 0; i < grant->window_count; i++) {
		struct window *window = grant->windows[i];

		window->owner = grant;
		window->done = grant_window_done;
		window->device->ops->window_bind(
			window, load_relaxed(&registered->on[window->device->slot]), loan->buf,
			loan->length, loan->rights);
	}
}

static inline void grant_get_keys(struct grant *grant, const struct loan *loan)
{
	struct engine_shared *shared = grant->worker->shared;
	struct worker_peer *peer = grant->channel->peer;

	if (likely(grant_take_windows(grant, peer->snapshot.devices))) {
		grant_bind_windows(grant, loan);
	} else if (!grant->share->region && !shared->config.op_registration) {
		op_fail(grant->op, -EPERM, refusal_reason(-EPERM));
	} else {
		grant_register(grant);
	}
}

/* For a worker that has none. */
static COLD int grant_add_spare(struct haul_worker *worker)
{
	struct grant *grant = calloc(1, sizeof(*grant));

	if (!grant)
		return fail(-ENOMEM, "out of memory for a grant");
	const int error = share_new(worker->shared->memory, &grant->share);

	if (error) {
		free(grant);
		return error;
	}
	worker->spare_grant_room = SPARES_MAX / (uint32_t)worker->shared->config.workers - 1;
	grant->worker = worker;
	grant->job.reply_to = &worker->mail.box;
	mail_init(&grant->job.done, grant_job_done);
	timer_init(&grant->timer, grant_timer_expired);
	list_init(&grant->job.node);
	list_init(&grant->revokes);
	list_init(&grant->in_queue);
	index_add(&worker->grant_slots, &grant->slot, share_slot(grant->share->id));
	list_append(&worker->spare_grants, &grant->node);
	return 0;
}

int grant_open(struct op *op, struct loan *loan)
{
	struct haul_worker *worker = op->worker;
	struct channel *channel = op->channel;
	int error = list_empty(&worker->spare_grants) ? grant_add_spare(worker) : 0;

	if (error)
		return error;
	struct grant *grant = container_of(worker->spare_grants.prev, struct grant, node);

	if (likely(loan->region && loan->region->kind == REGION_CHUNK))
		share_open_in_chunk(grant->share, loan->region, loan->buf, loan->length,
				    loan->rights, channel->wire_id);
	else if ((error = share_open(grant->share, loan->buf, loan->length, loan->rights,
				     channel->wire_id)))
		return error;
	share_ticket(grant->share, &grant->ticket);
	list_unlink(&grant->node);
	worker->spare_grant_room++;
	worker->grant_count++;
	grant_move(grant, GRANT_OPENING);
	grant->pending = 1;
	grant->channel = channel_get(channel);
	grant->queue = NULL;
	loan->grant = grant;
	grant_await(grant, op);
	if (channel->peer->needs_keys && loan->rights & (HAUL_READ | HAUL_WRITE))
		grant_get_keys(grant, loan);
	grant_drop_pending(grant);
	return 0;
}

void grant_withdraw(struct grant *grant)
{
	if (grant->state != GRANT_OPENING)
		return;
	for (uint32_t i = 0; i < grant->window_count; i++)
		grant->windows[i]->device->ops->window_withdraw(grant->windows[i]);
	if (job_thread_withdraw(&grant->worker->shared->registrar, &grant->job))
		grant_drop_pending(grant);
}

void grant_keep(struct grant *grant, struct queue_shared *queue, uint64_t expires)
{
	ASSERT(grant->state == GRANT_OPEN && !grant->channel->closed);
	grant->queue = queue;
	grant->channel->peer->kept_grants++;
	list_append(&queue->grants, &grant->in_queue);
	list_append(&grant->channel->grants, &grant->node);
	timer_set(&grant->worker->timers, &grant->timer, expires);
}

struct grant *grant_find(struct haul_worker *worker, uint64_t share)
{
	struct index_entry *entry = index_find(&worker->grant_slots, share_slot(share));

	return entry ? container_of(entry, struct grant, slot) : NULL;
}

void grants_free(struct haul_worker *worker)
{
	ASSERT(!worker->grant_count);
	list_for_each (grant, &worker->spare_grants, struct grant, node)
		grant_destroy(grant);
}
