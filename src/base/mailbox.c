/* How threads talk off the data path. */
#include "base/mailbox.h"

void mail_init(struct mail *mail, void (*deliver)(struct mail *mail, uint32_t bits))
{
	*mail = (struct mail){ .deliver = deliver };
	list_init(&mail->node);
}

void mailbox_init(struct mailbox *box, struct poller *poller)
{
	*box = (struct mailbox){ .lock = PTHREAD_MUTEX_INITIALIZER, .poller = poller };
	list_init(&box->mails);
}

void mailbox_fini(struct mailbox *box)
{
	pthread_mutex_destroy(&box->lock);
}

void mailbox_post(struct mailbox *box, struct mail *mail, uint32_t bits)
{
	pthread_mutex_lock(&box->lock);
	if (!mail->sealed) {
		mail->bits |= bits;
		list_enlist(&box->mails, &mail->node);
		if (!atomic_exchange(&box->waiting, true))
			poller_ring(box->poller);
	}
	pthread_mutex_unlock(&box->lock);
}

void mailbox_seal(struct mailbox *box, struct mail *mail)
{
	pthread_mutex_lock(&box->lock);
	mail->sealed = true;
	list_remove(&mail->node);
	pthread_mutex_unlock(&box->lock);
}

void mailbox_deliver(struct mailbox *box)
{
	struct list batch; /* what is posted meanwhile waits, so that this ends */

	pthread_mutex_lock(&box->lock);
	list_take(&batch, &box->mails);
	atomic_store(&box->waiting, false);
	while (!list_empty(&batch)) {
		struct mail *mail = list_first(&batch, struct mail, node);
		const uint32_t bits = mail->bits;

		list_remove(&mail->node);
		mail->bits = 0;
		pthread_mutex_unlock(&box->lock);
		mail->deliver(mail, bits);
		pthread_mutex_lock(&box->lock);
	}
	pthread_mutex_unlock(&box->lock);
}
