/*
 * A grant is a share for the CPU's transports, and for verbs a window on each device, or else a
 * registration of its own. Ending it needs nothing from the holder. But if the holder may still
 * have the ticket, the windows stay out of use until it has heard (see remote.h). On the worker,
 * but for the jobs.
 */
#include "worker/grant/grant.h"

#include "base/error.h"
#include "memory/share.h"
#include "worker/message/message.h"

#define QUIET_RETRY (20 * MICROSECOND)
#define SLOW_RETRY (10 * MILLISECOND)

enum grant_state {
	GRANT_SPARE,
	GRANT_OPENING,
	GRANT_OPEN,
	GRANT_CLOSING,
	GRANT_TELLING
};

struct grant {
	enum grant_state state;
	uint32_t pending; /* binds and jobs that are out */
	bool early;       /* the holder may yet use its ticket */
	uint64_t due;     /* when it expires, or a step is tried again */
	struct haul_worker *worker;
	struct channel *channel;
	struct haul_share *share; /* its own for good, so a ticket's slot leads back here */
	struct op *op;            /* that is busy until it has opened or closed */
	struct haul_queue *queue; /* for one that outlasts its op */
	struct list revokes;
	struct list node;
	struct index_entry slot;
	struct window *windows[DEVICES_MAX];
	struct ticket ticket;
	struct job job;
	struct job_error job_error; /* in registering it */
	bool stuck;                 /* a device would not deregister it */
	struct op telling;
};

void grant_ticket(const struct grant *grant, void *bytes)
{
	ticket_encode(bytes, &grant->ticket);
}

static void retry_after(struct grant *grant, uint64_t delay)
{
	grant->due = grant->worker->now + delay;
	worker_sweep_by(grant->worker, grant->due);
}

static void run_job(struct grant *grant, struct job_thread *job_thread,
		    void (*run)(struct job *job))
{
	grant->job.run = run;
	grant->pending++;
	(void)job_thread_add(job_thread,
			     &grant->job); /* cannot fail: the job threads have started */
}

static void return_windows(struct grant *grant)
{
	for (size_t slot = 0; slot < DEVICES_MAX; slot++) {
		if (grant->windows[slot])
			grant->windows[slot]->device->ops->window_return(grant->windows[slot]);
		grant->windows[slot] = NULL;
	}
}

/* ---- Ending ---- */

static void recycle(struct grant *grant)
{
	return_windows(grant);
	grant->state = GRANT_SPARE;
	list_remove(&grant->node);
	list_append(&grant->worker->spare_grants, &grant->node);
	channel_put(grant->channel);
}

static void told(struct op *op)
{
	struct grant *grant = container_of(op, struct grant, telling);

	if (op->progress.status && !grant->channel->dead)
		retry_after(grant, SLOW_RETRY);
	else
		recycle(grant);
}

static void tell_holder(struct grant *grant)
{
	grant->state = GRANT_TELLING;
	if (!grant->early || !grant->ticket.key_mask || grant->channel->dead) {
		recycle(grant);
		return;
	}
	grant->telling.ticket = grant->ticket;
	op_spawn(&grant->telling, grant->channel, OP_TELL_REVOKED, NEVER, told);
}

static void deregister_memory(struct job *job)
{
	struct grant *grant = container_of(job, struct grant, job);

	grant->stuck = share_deregister(grant->share) != 0;
}

static void go_on_closing(struct grant *grant)
{
	struct op *op = grant->op;
	struct list revokes;

	if (!share_is_quiet(grant->share)) {
		retry_after(grant, QUIET_RETRY);
		return;
	}
	if (grant->share->is_registered) {
		run_job(grant, &grant->worker->shared->revoker, deregister_memory);
		return;
	}
	share_clear(grant->share);
	grant->op = NULL;
	list_take(&revokes, &grant->revokes);
	tell_holder(grant);
	if (op)
		op_drop_pending(op);
	while (!list_empty(&revokes)) {
		op = list_first(&revokes, struct op, wait);
		list_remove(&op->wait);
		op_drop_pending(op);
	}
}

static void step_done(struct grant *grant);

static void close_grant(struct grant *grant, bool early)
{
	grant->state = GRANT_CLOSING;
	grant->early = early;
	grant->due = NEVER;
	grant->pending = 1;
	share_close(grant->share);
	for (size_t slot = 0; slot < DEVICES_MAX; slot++) {
		struct window *window = grant->windows[slot];

		if (window && grant->ticket.key_mask >> slot & 1) {
			grant->pending++;
			window->device->ops->window_bind(window, NULL, NULL, 0, 0);
		}
	}
	step_done(grant);
}

static void wait_for(struct grant *grant, struct op *op)
{
	grant->op = op;
	op->progress.pending++;
}

static void end_loan(struct op *op, struct segment *segment)
{
	struct grant *grant = segment->grant;

	if (!grant)
		return;
	segment->grant = NULL;
	wait_for(grant, op);
	close_grant(grant, op->progress.maybe_applied && !op->progress.applied);
}

void grants_end_for(struct op *op)
{
	if (op->kind < HAUL_OP_SEND)
		return;
	for (uint32_t i = 0; i < op->count; i++)
		end_loan(op, &op->segments[i]);
	end_loan(op, &op->single);
}

static void revoke_one(struct op *op)
{
	struct index_entry *entry =
		index_find(&op->worker->grant_slots, share_slot(op->ticket.share));
	struct grant *grant = entry ? container_of(entry, struct grant, slot) : NULL;
	const bool lives = grant && grant->ticket.share == op->ticket.share &&
			   (grant->state == GRANT_OPEN || grant->state == GRANT_CLOSING);

	if (!grant || (lives && grant->queue != op->queue)) {
		op_fail(op, -EINVAL,
			"only the queue that made a grant with a grant op can revoke it");
		return;
	}
	op->progress.step = STEP_WIND_UP;
	if (!lives)
		return;
	op->progress.pending++;
	list_append(&grant->revokes, &op->wait);
	if (grant->state == GRANT_OPEN)
		close_grant(grant, true);
}

static void revoke_all(struct op *op)
{
	op->progress.step = STEP_WIND_UP;
	list_for_each (grant, &op->worker->grants, struct grant, node) {
		if (grant->queue != op->queue || grant->state == GRANT_TELLING)
			continue;
		wait_for(grant, op);
		if (grant->state == GRANT_OPEN)
			close_grant(grant, true);
	}
}

void grants_revoke(struct op *op)
{
	op->progress.pending++;
	if (op->kind == HAUL_OP_REVOKE)
		revoke_one(op);
	else
		revoke_all(op);
	op_drop_pending(op);
}

void grants_end_with(struct channel *channel)
{
	list_for_each (grant, &channel->worker->grants, struct grant, node)
		if (grant->channel == channel && grant->queue && grant->state == GRANT_OPEN)
			close_grant(grant, false);
}

void grants_sweep(struct haul_worker *worker)
{
	list_for_each (grant, &worker->grants, struct grant, node) {
		if (grant->due > worker->now) {
			worker_sweep_by(worker, grant->due);
			continue;
		}
		grant->due = NEVER;
		if (grant->state == GRANT_OPEN)
			close_grant(grant, true);
		else if (grant->state == GRANT_CLOSING)
			go_on_closing(grant);
		else
			tell_holder(grant);
	}
}

/* ---- Opening ---- */

static void step_done(struct grant *grant)
{
	struct op *op = grant->op;

	if (--grant->pending)
		return;
	if (grant->state == GRANT_CLOSING) {
		go_on_closing(grant);
		return;
	}
	if (grant->share->is_registered)
		share_ticket(grant->share, &grant->ticket);
	grant->state = GRANT_OPEN;
	grant->op = NULL;
	op_drop_pending(op);
}

static void window_done(struct window *window, int error)
{
	struct grant *grant = window->owner;
	const unsigned slot = window->device->slot;

	if (grant->state == GRANT_OPENING && !error) {
		grant->ticket.keys[slot] = window->rkey;
		grant->ticket.key_mask |= (uint8_t)(1U << slot);
	} else if (grant->state == GRANT_OPENING && !load_relaxed(&window->device->removed)) {
		op_fail(grant->op, error,
			"the device could not bind a memory window to the buffer");
	}
	step_done(grant);
}

static void pin(struct job *job)
{
	struct grant *grant = container_of(job, struct grant, job);

	job_error_note(&grant->job_error, share_register(grant->share));
}

static void job_done(struct mail *mail, uint32_t bits)
{
	struct grant *grant = container_of(mail, struct grant, job.done);

	(void)bits;
	if (grant->stuck) {
		/* The buffer is not the caller's again until the peer really cannot reach it. */
		log_line(&grant->worker->shared->log, HAUL_LOG_ERROR,
			 "a device will not deregister a grant");
		grant->pending--;
		retry_after(grant, SLOW_RETRY);
		return;
	}
	job_error_blame(&grant->job_error, grant->op);
	step_done(grant);
}

/* A ticket has one address, so it is windows on all of the session's devices or on none. */
static bool take_windows(struct grant *grant)
{
	const struct engine_shared *shared = grant->worker->shared;
	const struct haul_region *region = grant->share->region;
	const uint32_t devices = grant->channel->peer->snapshot.devices;

	if (!devices || !region || !shared->config.windows || region->kind == REGION_DMABUF ||
	    region->registered.request.read_only)
		return false;
	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		struct device *device = memory_device(shared->memory, slot);
		const struct registration *over = load_acquire(&region->registered.on[slot]);

		if (!(devices >> slot & 1) || !device || load_relaxed(&device->removed))
			continue;
		if (over && over->device == device && grant->ticket.length <= device->max_window)
			grant->windows[slot] =
				device->ops->window_take(device, grant->worker->index);
		if (!grant->windows[slot]) {
			return_windows(grant);
			return false;
		}
	}
	return true;
}

static void bind_windows(struct grant *grant, const struct segment *segment)
{
	for (size_t slot = 0; slot < DEVICES_MAX; slot++) {
		struct window *window = grant->windows[slot];

		if (!window)
			continue;
		window->owner = grant;
		window->done = window_done;
		grant->pending++;
		window->device->ops->window_bind(
			window, load_relaxed(&grant->share->region->registered.on[slot]),
			segment->buf, segment->length, segment->rights & (HAUL_READ | HAUL_WRITE));
	}
}

/* Whether the holder may come by verbs, now or after a rail's return. */
static bool needs_keys(const struct session_snapshot *snapshot, uint32_t rights)
{
	if (!(rights & (HAUL_READ | HAUL_WRITE)) ||
	    snapshot_transport(snapshot) == HAUL_TRANSPORT_SHM)
		return false;
	for (uint32_t i = 0; i < snapshot->rail_count; i++)
		if (snapshot->rails[i].transport == HAUL_TRANSPORT_VERBS)
			return true;
	return false;
}

static int add_spare(struct haul_worker *worker)
{
	struct grant *grant = calloc(1, sizeof(*grant));

	if (!grant)
		return fail(-ENOMEM, "out of memory for a grant");
	const int error = share_new(worker->shared->memory, &grant->share);

	if (error) {
		free(grant);
		return error;
	}
	grant->worker = worker;
	list_init(&grant->revokes);
	list_init(&grant->job.node);
	mail_init(&grant->job.done, job_done);
	grant->job.reply_to = &worker->mailbox;
	op_init(&grant->telling, worker);
	list_init(&grant->slot.node);
	list_append(&worker->spare_grants, &grant->node);
	return 0;
}

static int open_grant(struct op *op, struct segment *segment)
{
	struct haul_worker *worker = op->worker;
	struct channel *channel = op->progress.channel;
	int error = list_empty(&worker->spare_grants) ? add_spare(worker) : 0;

	if (error)
		return error;
	struct grant *grant = container_of(worker->spare_grants.prev, struct grant, node);

	error = share_open(grant->share, segment->buf, segment->length, segment->rights,
			   channel->wire_id);
	if (error)
		return error;
	share_ticket(grant->share, &grant->ticket);
	if (list_empty(&grant->slot.node))
		index_add(&worker->grant_slots, &grant->slot, share_slot(grant->ticket.share));
	list_remove(&grant->node);
	list_append(&worker->grants, &grant->node);
	grant->state = GRANT_OPENING;
	grant->pending = 1;
	grant->due = NEVER;
	grant->channel = channel_get(channel);
	grant->queue = NULL;
	segment->grant = grant;
	wait_for(grant, op);
	if (needs_keys(&channel->peer->snapshot, segment->rights)) {
		if (take_windows(grant)) {
			bind_windows(grant, segment);
		} else if (!grant->share->region && !worker->shared->config.op_registration) {
			op_fail(op, -EPERM, refusal_reason(-EPERM));
		} else {
			count(&channel->peer->counters->ops.op_registrations, 1);
			run_job(grant, &worker->shared->registrar, pin);
		}
	}
	step_done(grant);
	return 0;
}

void grants_open_for(struct op *op)
{
	const bool lends_own = op->kind == HAUL_OP_GRANT || op->outgoing.rendezvous;
	int error = 0;

	if (!lends_own && !op->count) {
		outbox_post(op);
		return;
	}
	op->progress.step = STEP_GRANT;
	op->progress.has_ties = true;
	op->progress.pending++;
	for (uint32_t i = 0; i < op->count && !error; i++)
		error = open_grant(op, &op->segments[i]);
	if (lends_own && !error)
		error = open_grant(op, &op->single);
	if (error)
		op_failf(op, error, "%s", error_text());
	op_drop_pending(op);
}

void grants_opened(struct op *op)
{
	struct grant *grant = op->single.grant;

	if (op->kind != HAUL_OP_GRANT) {
		outbox_post(op);
		return;
	}
	op->single.grant = NULL;
	grant->queue = op->queue;
	grant->due = op->expires;
	worker_sweep_by(op->worker, grant->due);
	grant_ticket(grant, op->ticket_out);
	op_wind_up(op);
}

static void hurry(struct grant *grant)
{
	if (grant && grant->state == GRANT_OPENING &&
	    job_thread_withdraw(&grant->worker->shared->registrar, &grant->job))
		step_done(grant);
}

void grants_hurry(struct op *op)
{
	for (uint32_t i = 0; i < op->count; i++)
		hurry(op->segments[i].grant);
	hurry(op->single.grant);
}

void grants_free(struct haul_worker *worker)
{
	list_for_each (grant, &worker->spare_grants, struct grant, node) {
		share_delete(grant->share);
		free(grant);
	}
}
