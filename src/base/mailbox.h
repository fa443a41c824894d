/*
 * How threads talk off the data path. A mail is embedded in the object that it is about, so
 * posting cannot fail, and posting it again before delivery only adds to its bits. Its object may
 * be freed once no thread can post it any more and it has been delivered or sealed.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "base/poller.h"

struct mail {
	struct list node;
	void (*deliver)(struct mail *mail, uint32_t bits);
	uint32_t bits;
	bool sealed;
};

struct mailbox {
	_Atomic bool waiting;
	pthread_mutex_t lock;
	struct list mails;
	struct poller *poller; /* rung for each mail that finds the box empty */
};

void mail_init(struct mail *mail, void (*deliver)(struct mail *mail, uint32_t bits));
void mailbox_init(struct mailbox *box, struct poller *poller);
void mailbox_fini(struct mailbox *box);

/* Any thread. */
void mailbox_post(struct mailbox *box, struct mail *mail, uint32_t bits);

/* The box's own thread. A sealed mail is withdrawn, and later posts of it do nothing. */
void mailbox_seal(struct mailbox *box, struct mail *mail);
void mailbox_deliver(struct mailbox *box);

static inline bool mailbox_has_mail(struct mailbox *box)
{
	return load_relaxed(&box->waiting);
}
