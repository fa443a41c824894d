/* The worker's loop, and how it sleeps and stops. */
#include "worker/core/worker.h"

#include <poll.h>

#include "base/error.h"
#include "base/spin.h"
#include "base/thread.h"
#include "queue/queue.h"
#include "worker/grant/grant.h"
#include "worker/message/message.h"
#include "worker/rma/plain.h"

#define STOPPING_POLL MILLISECOND /* a lane that is draining may give no event */

static void poked(struct mail *mail, uint32_t bits)
{
	struct haul_worker *worker = container_of(mail, struct haul_worker, poke);

	if (bits & POKE_CLOSE)
		worker->closing = true;
	if (bits & (POKE_SESSIONS | POKE_CLOSE))
		worker_peers_refresh(worker);
	if (bits & POKE_CANCELS)
		worker->sweep_at = 0;
}

void engine_poke_workers(struct engine_shared *shared)
{
	for (size_t i = 0; i < shared->config.workers; i++)
		mailbox_post(&shared->workers[i]->mailbox, &shared->workers[i]->poke,
			     POKE_SESSIONS);
}

static struct handoff *next_inbound(struct haul_worker *worker)
{
	struct handoff *list = mpsc_pop(&worker->inbound);

	return list ? list : handoff_list_take(&worker->own);
}

static unsigned take_inbound(struct haul_worker *worker, unsigned budget)
{
	struct handoff *next = worker->taken;
	unsigned count = 0;

	while (count < budget && (next || (next = next_inbound(worker)))) {
		struct handoff *handoff = next;
		const unsigned started =
			handoff->kind == HANDOFF_PLAIN ? plain_start(worker, &next) : 0;

		count += MAX(started, 1U);
		if (started)
			continue;
		next = handoff->next;
		if (handoff->kind == HANDOFF_MESSAGE)
			message_released(container_of(handoff, struct message, handoff));
		else
			op_start(op_of(handoff));
	}
	worker->taken = next;
	return count;
}

static unsigned resume_deferred(struct haul_worker *worker)
{
	unsigned count = 0;

	while (worker->deferred.first) {
		for (struct handoff *next = handoff_list_take(&worker->deferred); next; count++) {
			struct op *op = op_of(next);

			next = next->next;
			op_drop_pending(op);
		}
	}
	return count;
}

/* Posts all that can be posted, and then rings each lane's doorbell once. */
static unsigned post(struct haul_worker *worker)
{
	unsigned count = resume_deferred(worker);

	if (!list_empty(&worker->scheduled))
		count += channels_pump(worker);
	if (!list_empty(&worker->unflushed))
		worker_lanes_flush(worker);
	return count;
}

static void sweep(struct haul_worker *worker)
{
	worker->sweep_at = NEVER;
	ops_sweep(worker);
	grants_sweep(worker);
	worker_lanes_sweep(worker);
}

unsigned worker_poll(struct haul_worker *worker, unsigned budget)
{
	struct transport *const *transports = worker->shared->transports;
	unsigned work = 0;

	worker->now = worker->own.first ? clock_recent(worker->now) : clock_now();
	if (unlikely(worker->armed)) {
		worker->armed = false;
		store_relaxed(&worker->state, WORKER_AWAKE);
		work += (unsigned)poller_dispatch(&worker->poller, 0);
	}
	if (unlikely(mailbox_has_mail(&worker->mailbox))) {
		mailbox_deliver(&worker->mailbox);
		work++;
	}
	work += take_inbound(worker, budget);
	if (!list_empty(&worker->owing))
		outbox_pay(worker, worker->now);
	work += post(worker);

	for (size_t i = HAUL_TRANSPORT_NONE + 1; i < TRANSPORTS; i++)
		if (transports[i])
			work += transports[i]->ops->poll(transports[i], worker->index);
	if (unlikely(worker->now >= worker->sweep_at))
		sweep(worker);
	if (unlikely(!list_empty(&worker->stopping)))
		worker_lanes_stop(worker);
	work += post(worker);
	worker->published = queues_publish(worker);
	return work + worker->published;
}

static bool has_work(struct haul_worker *worker)
{
	return worker->taken || worker->own.first || worker->deferred.first ||
	       !list_empty(&worker->scheduled) || !list_empty(&worker->unflushed) ||
	       !list_empty(&worker->staged) || mailbox_has_mail(&worker->mailbox) ||
	       !mpsc_is_empty(&worker->inbound);
}

/* The barrier pairs with worker_send()'s: either that sees the state, or this sees its parcel. */
static void set_state(struct haul_worker *worker, enum worker_state state)
{
	store_release(&worker->state, state);
	atomic_thread_fence(memory_order_seq_cst);
}

bool worker_arm(struct haul_worker *worker)
{
	struct transport *const *transports = worker->shared->transports;

	outbox_pay(worker, NEVER);
	if (has_work(worker))
		return false;
	worker->armed = true;
	for (size_t i = HAUL_TRANSPORT_NONE + 1; i < TRANSPORTS; i++)
		if (transports[i] && !transports[i]->ops->arm(transports[i], worker->index))
			return false;
	set_state(worker, WORKER_ASLEEP);
	return !has_work(worker);
}

static uint64_t next_timer(const struct haul_worker *worker)
{
	if (list_empty(&worker->stopping))
		return worker->sweep_at;
	return MIN(worker->sweep_at, worker->now + STOPPING_POLL);
}

int worker_timeout(const struct haul_worker *worker)
{
	return clock_timeout_ms(clock_now(), next_timer(worker));
}

void worker_sleep(struct haul_worker *worker, uint64_t until, int also)
{
	struct pollfd ready[] = { { worker->poller.fd, POLLIN, 0 }, { also, POLLIN, 0 } };

	if (worker_arm(worker))
		(void)poll(ready, COUNT_OF(ready),
			   clock_timeout_ms(clock_now(), MIN(until, next_timer(worker))));
}

/* With no sessions left, every op fails at once, so any thread can see to it. */
static void serve_stopped(struct haul_worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	while (!mpsc_is_empty(&worker->inbound)) {
		worker->now = clock_now();
		take_inbound(worker, UINT_MAX);
		resume_deferred(worker);
		queues_publish(worker);
	}
	pthread_mutex_unlock(&worker->lock);
}

void worker_rouse(struct haul_worker *worker)
{
	enum worker_state state = WORKER_ASLEEP;

	if (atomic_compare_exchange_strong(&worker->state, &state, WORKER_AWAKE))
		poller_ring(&worker->poller);
	else if (state == WORKER_STOPPED)
		serve_stopped(worker);
}

static bool is_done(struct haul_worker *worker)
{
	return worker->closing && !worker->taken && !worker->own.first &&
	       !mailbox_has_mail(&worker->mailbox) && list_empty(&worker->ops) &&
	       list_empty(&worker->lanes) && list_empty(&worker->grants);
}

static void *run(void *arg)
{
	struct haul_worker *worker = arg;
	struct spin spin = { 0 };

	for (;;) {
		const unsigned work = worker_poll(worker, WORKER_BUDGET);

		if (unlikely(is_done(worker)))
			break;
		/* An application on this core must run now, to refill the lanes in time. */
		if (spin.crowded && worker->published)
			spin_offer(&spin);
		if (work)
			spin_reset(&spin);
		else if (!spin_again(&spin, worker->now, worker->shared->config.spin))
			worker_sleep(worker, NEVER, -1);
	}
	set_state(worker, WORKER_STOPPED);
	serve_stopped(worker);
	return NULL;
}

int worker_start(struct haul_worker *worker, int cpu)
{
	char name[16];

	text_format(name, sizeof(name), "haul-worker%u", worker->index);
	const int error = thread_start(&worker->thread, name, cpu, run, worker);

	worker->threaded = !error;
	return error;
}

void worker_stop(struct haul_worker *worker)
{
	mailbox_post(&worker->mailbox, &worker->poke, POKE_CLOSE);
	if (worker->threaded)
		pthread_join(worker->thread, NULL);
	else
		run(worker);
}

int worker_new(struct engine_shared *shared, unsigned index, struct haul_worker **out)
{
	struct haul_worker *worker = calloc_lines(sizeof(*worker));
	struct worker_peer **peers =
		calloc(shared->sessions.mask + 1, sizeof(struct worker_peer *));
	const int error = worker && peers ? poller_init(&worker->poller)
					  : fail(-ENOMEM, "out of memory for a worker");

	if (!worker || !peers || error) {
		free(peers);
		free(worker);
		return error;
	}
	struct list *const lists[] = {
		&worker->ops,      &worker->scheduled, &worker->unflushed,    &worker->staged,
		&worker->owing,    &worker->stopping,  &worker->all_peers,    &worker->lanes,
		&worker->messages, &worker->grants,    &worker->spare_grants, &worker->queues
	};

	for (size_t i = 0; i < COUNT_OF(lists); i++)
		list_init(lists[i]);
	for (size_t i = 0; i < MESSAGE_POOLS; i++)
		list_init(&worker->pools[i].spare);
	mpsc_init(&worker->inbound);
	handoff_list_init(&worker->own);
	handoff_list_init(&worker->deferred);
	mailbox_init(&worker->mailbox, &worker->poller);
	mail_init(&worker->poke, poked);
	pthread_mutex_init(&worker->lock, NULL);
	index_init(&worker->calls);
	index_init(&worker->grant_slots);
	worker->shared = shared;
	worker->index = index;
	worker->numa_node = -1;
	worker->sweep_at = NEVER;
	worker->peers = peers;
	worker->peer_mask = shared->sessions.mask;
	*out = worker;
	return 0;
}

void worker_empty(struct haul_worker *worker)
{
	messages_free(worker);
	grants_free(worker);
}

void worker_free(struct haul_worker *worker)
{
	pthread_mutex_destroy(&worker->lock);
	mailbox_fini(&worker->mailbox);
	poller_fini(&worker->poller);
	free(worker->peers);
	free(worker);
}
