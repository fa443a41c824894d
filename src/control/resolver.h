/*
 * Looks up names. On the control thread.
 *
 * getaddrinfo() can take half a minute, and cannot be cancelled. So each name has a thread of its
 * own, which all who ask for that name share, and which is left behind if the engine closes.
 */
#pragma once

#include "base/address.h"
#include "base/index.h"
#include "base/mailbox.h"

struct resolver {
	struct mailbox *box;
	struct index lookups;         /* by a hash of the name */
	struct list running, waiting; /* those that have a thread, and those that wait for one */
	uint32_t running_count;
};

struct question {
	struct list node; /* remove it from its list to withdraw the question */
	/* `count` is as address_resolve() returns it. An error's words are in error_text(). */
	void (*answered)(struct question *question, const struct address *found, int count);
};

void resolver_init(struct resolver *resolver, struct mailbox *box);

/* Unless this fails, answered() follows from the mailbox. */
int resolver_ask(struct resolver *resolver, const struct host_port *where,
		 struct question *question);

/* Every question must have been withdrawn. The mailbox must be delivered between these two. */
void resolver_stop(struct resolver *resolver);
void resolver_fini(struct resolver *resolver);
