/* Mailboxes: mail merges, keeps its order, and always wakes its reader. */
#include "base/mailbox.h"
#include "unit.h"

#define ROUNDS 2000

static struct poller poller;
static struct mailbox box;
static struct mail mails[2];
static uint32_t delivered[4];
static _Atomic size_t deliveries;

static void open_box(void (*deliver)(struct mail *mail, uint32_t bits))
{
	succeeds(poller_init(&poller));
	mailbox_init(&box, &poller);
	mail_init(&mails[0], deliver);
	mail_init(&mails[1], deliver);
	deliveries = 0;
}

static void record(struct mail *mail, uint32_t bits)
{
	(void)mail;
	delivered[deliveries++ % COUNT_OF(delivered)] = bits;
}

START_TEST(posts_merge_and_keep_their_order)
{
	open_box(record);
	mailbox_post(&box, &mails[1], 1);
	mailbox_post(&box, &mails[0], 2);
	mailbox_post(&box, &mails[1], 4);
	require(mailbox_has_mail(&box) && poller_dispatch(&poller, 0) == 1);
	mailbox_deliver(&box);
	require(deliveries == 2 && delivered[0] == 5 && delivered[1] == 2);
	require(!mailbox_has_mail(&box));
}
END_TEST

static void repost_and_seal(struct mail *mail, uint32_t bits)
{
	record(mail, bits);
	mailbox_post(&box, mail, bits * 2);
	mailbox_seal(&box, &mails[1]);
}

START_TEST(a_handler_may_post_and_seal)
{
	open_box(repost_and_seal);
	mailbox_post(&box, &mails[0], 1);
	mailbox_post(&box, &mails[1], 8);
	mailbox_deliver(&box);
	require(deliveries == 1 && mailbox_has_mail(&box));
	mailbox_post(&box, &mails[1], 8);
	mailbox_deliver(&box);
	require(deliveries == 2 && delivered[1] == 2);
}
END_TEST

static void *post_each_in_turn(void *unused)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		mailbox_post(&box, &mails[0], 1);
		while (deliveries == round)
			sched_yield();
	}
	return unused;
}

START_TEST(no_wake_up_is_lost)
{
	pthread_t thread;

	open_box(record);
	succeeds(pthread_create(&thread, NULL, post_each_in_turn, NULL));
	while (deliveries < ROUNDS) {
		poller_dispatch(&poller, -1);
		mailbox_deliver(&box);
	}
	pthread_join(thread, NULL);
	ck_assert_uint_eq(deliveries, ROUNDS);
}
END_TEST

void mailbox_tests(TCase *tests)
{
	tcase_add_test(tests, posts_merge_and_keep_their_order);
	tcase_add_test(tests, a_handler_may_post_and_seal);
	tcase_add_test(tests, no_wake_up_is_lost);
}
