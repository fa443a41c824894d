/* A thread for each name that is being looked up. On the control thread, but lookup_run(). */
#include "control/resolver.h"

#include "base/error.h"
#include "base/thread.h"

#define THREADS_MAX 256

struct lookup {
	struct index_entry by_name;
	struct list node, questions;
	struct resolver *resolver;
	struct host_port where;
	pthread_t thread;
	bool has_thread;

	/* Decides who frees the lookup: `done`, or else its thread, if the engine has closed. */
	pthread_mutex_t lock;
	bool finished, abandoned;

	struct mail done;
	struct address found[ADDRESSES_MAX];
	int count;
	char why[2 * HAUL_TEXT_MAX];
};

static void lookup_free(struct lookup *lookup)
{
	pthread_mutex_destroy(&lookup->lock);
	free(lookup);
}

static void lookup_finish(struct lookup *lookup, int count)
{
	lookup->count = count;
	if (count < 0)
		text_format(lookup->why, sizeof(lookup->why), "%s", error_text());
	pthread_mutex_lock(&lookup->lock);
	const bool abandoned = lookup->abandoned;

	lookup->finished = true;
	if (!abandoned)
		mailbox_post(lookup->resolver->box, &lookup->done, 0);
	pthread_mutex_unlock(&lookup->lock);
	if (abandoned)
		lookup_free(lookup);
}

static void *lookup_run(void *arg)
{
	struct lookup *lookup = arg;

	lookup_finish(lookup, address_resolve(&lookup->where, true, lookup->found,
					      COUNT_OF(lookup->found)));
	return NULL;
}

/* If the process may have no more threads, a lookup waits for one that is running to end. */
static void resolver_start_waiting(struct resolver *resolver)
{
	while (!list_empty(&resolver->waiting) && resolver->running_count < THREADS_MAX) {
		struct lookup *lookup = list_first(&resolver->waiting, struct lookup, node);
		const int error =
			thread_start(&lookup->thread, "haul-resolver", lookup_run, lookup);

		if (error && resolver->running_count)
			return;
		lookup->has_thread = !error;
		list_remove(&lookup->node);
		list_append(&resolver->running, &lookup->node);
		resolver->running_count++;
		if (error)
			lookup_finish(lookup, error);
	}
}

static void lookup_leave(struct lookup *lookup)
{
	list_remove(&lookup->node);
	index_remove(&lookup->resolver->lookups, &lookup->by_name);
}

static void lookup_done(struct mail *mail, uint32_t bits)
{
	struct lookup *lookup = container_of(mail, struct lookup, done);
	struct resolver *resolver = lookup->resolver;

	(void)bits;
	if (lookup->has_thread)
		pthread_join(lookup->thread, NULL);
	lookup_leave(lookup);
	resolver->running_count--;
	while (!list_empty(&lookup->questions)) {
		struct question *question = list_first(&lookup->questions, struct question, node);

		list_remove(&question->node);
		if (lookup->count < 0)
			fail(lookup->count, "%s", lookup->why);
		question->answered(question, lookup->found, lookup->count);
	}
	lookup_free(lookup);
	resolver_start_waiting(resolver);
}

void resolver_init(struct resolver *resolver, struct mailbox *box)
{
	resolver->box = box;
	index_init(&resolver->lookups);
	list_init(&resolver->running);
	list_init(&resolver->waiting);
}

static struct lookup *resolver_find(struct resolver *resolver, const struct host_port *where)
{
	list_for_each (lookup, index_bucket(&resolver->lookups, host_port_hash(where)),
		       struct lookup, by_name.node)
		if (lookup->where.port == where->port && !strcmp(lookup->where.host, where->host))
			return lookup;
	return NULL;
}

int resolver_ask(struct resolver *resolver, const struct host_port *where,
		 struct question *question)
{
	struct lookup *lookup = resolver_find(resolver, where);

	if (!lookup) {
		lookup = malloc(sizeof(*lookup));
		if (!lookup)
			return fail(-ENOMEM, "no memory to resolve %s", where->host);
		*lookup = (struct lookup){ .resolver = resolver,
					   .where = *where,
					   .lock = PTHREAD_MUTEX_INITIALIZER };
		list_init(&lookup->questions);
		mail_init(&lookup->done, lookup_done);
		index_add(&resolver->lookups, &lookup->by_name, host_port_hash(where));
		list_append(&resolver->waiting, &lookup->node);
	}
	list_append(&lookup->questions, &question->node);
	resolver_start_waiting(resolver);
	return 0;
}

void resolver_stop(struct resolver *resolver)
{
	list_for_each (lookup, &resolver->waiting, struct lookup, node) {
		lookup_leave(lookup);
		lookup_free(lookup);
	}
	list_for_each (lookup, &resolver->running, struct lookup, node) {
		ASSERT(list_empty(&lookup->questions));
		pthread_mutex_lock(&lookup->lock);
		lookup->abandoned = !lookup->finished;
		if (lookup->abandoned) {
			lookup_leave(lookup);
			pthread_detach(lookup->thread);
		}
		pthread_mutex_unlock(&lookup->lock);
	}
}

void resolver_fini(struct resolver *resolver)
{
	ASSERT(!resolver->lookups.count);
	index_fini(&resolver->lookups);
}
