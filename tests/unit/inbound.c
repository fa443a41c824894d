/* The rules by which senders share the budget for long payloads. */
#include "session/inbound.h"

#include "unit.h"

#define LIMIT (4 * MIB)
#define SENDERS 60
#define HELD_MAX 4
#define STEPS 100000

static struct inbound inbound;
static struct poller poller;
static struct mailbox box;
static struct sender {
	struct inbound_account account;
	struct mail mail;
	uint64_t asked, held[HELD_MAX];
	unsigned count;
} senders[SENDERS];

static void ask(struct sender *sender, uint64_t bytes)
{
	sender->asked = bytes;
	if (!inbound_take_payload(&inbound, &sender->account, bytes))
		return;
	sender->held[sender->count++] = bytes;
	sender->asked = 0;
}

static void granted(struct mail *mail, uint32_t classes)
{
	struct sender *sender = container_of(mail, struct sender, mail);

	require(classes == 1U << sender->account.class);
	ask(sender, sender->asked);
	require(!sender->asked);
}

static void release(struct sender *sender)
{
	inbound_give_payload(&inbound, &sender->account, sender->held[--sender->count]);
	mailbox_deliver(&box);
}

static void require_no_needless_wait(const struct inbound_account *account)
{
	const uint64_t limit = inbound.payload_limit;
	const uint64_t after = inbound.payload_bytes + account->wanted;

	if (account->wanted && account->held)
		require(after + account->held + account->wanted > limit - limit / 4);
	else if (account->wanted)
		require(after > limit && inbound.overdrafts[account->class].account);
}

START_TEST(a_sender_waits_only_while_there_is_no_room_for_it)
{
	unsigned seed = 1, waits = 0;

	inbound_init(&inbound, LIMIT);
	succeeds(poller_init(&poller));
	mailbox_init(&box, &poller);
	for (unsigned i = 0; i < SENDERS; i++) {
		mail_init(&senders[i].mail, granted);
		inbound_account_init(&senders[i].account, i % 2, &box, &senders[i].mail);
	}
	for (unsigned step = 0; step < STEPS; step++) {
		struct sender *sender = &senders[(unsigned)rand_r(&seed) % SENDERS];
		const uint64_t most = step % 64 ? LIMIT / 32 : 2 * LIMIT;

		if (sender->count && (sender->count == HELD_MAX || rand_r(&seed) % 2))
			release(sender);
		else if (!sender->asked)
			ask(sender, 1 + (unsigned)rand_r(&seed) % most);
		waits += sender->asked != 0;
		require(inbound.payload_bytes <= inbound.payload_limit);
		for (size_t i = 0; i < SENDERS; i++)
			require_no_needless_wait(&senders[i].account);
	}
	ck_assert_uint_gt(waits, STEPS / 100);
	for (size_t round = 0; round < SENDERS; round++)
		for (struct sender *sender = senders; sender < senders + SENDERS; sender++)
			while (sender->count)
				release(sender);
	inbound_fini(&inbound); /* which asserts that nothing is held, and nobody waits */
}
END_TEST

void inbound_tests(TCase *tests)
{
	tcase_add_test(tests, a_sender_waits_only_while_there_is_no_room_for_it);
}
