/* The budgets for received messages. inbound.h states the rules. Any thread. */
#include "session/inbound.h"

void inbound_init(struct inbound *inbound, uint64_t limit)
{
	*inbound = (struct inbound){ .frame_limit = limit / 4,
				     .payload_limit = limit - limit / 4,
				     .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&inbound->waiting);
}

void inbound_fini(struct inbound *inbound)
{
	ASSERT(list_empty(&inbound->waiting) && !inbound->payload_bytes && !inbound->frame_bytes);
	pthread_mutex_destroy(&inbound->lock);
}

/* How much a sender may add to what it holds, and still hold no more than is left. */
static uint64_t inbound_growth(uint64_t shared, uint64_t used, uint64_t held)
{
	return used + held < shared ? (shared - used - held) / 2 : 0;
}

/* ---- Frames. Half of their budget is the reserve, of which a higher class may use more. ---- */

static enum inbound_source inbound_frame_source(const struct inbound *inbound, uint64_t used,
						unsigned class, uint32_t held, uint64_t bytes)
{
	const uint64_t half = inbound->frame_limit / 2;

	if (bytes <= inbound_growth(half, used, held * bytes))
		return INBOUND_SHARED;
	if (!held && class < INBOUND_CLASSES &&
	    used + bytes <= half + half / INBOUND_CLASSES * (class + 1))
		return INBOUND_RESERVE;
	return INBOUND_NONE;
}

uint64_t inbound_frame_room(struct inbound *inbound, unsigned class, uint32_t held, uint64_t bytes)
{
	const uint64_t used = load_relaxed(&inbound->frame_bytes);
	const uint64_t shared =
		inbound_growth(inbound->frame_limit / 2, used, held * bytes) / bytes;

	return shared ? shared
		      : inbound_frame_source(inbound, used, class, held, bytes) != INBOUND_NONE;
}

enum inbound_source inbound_take_frame(struct inbound *inbound, unsigned class, uint32_t held,
				       uint64_t bytes)
{
	uint64_t used = load_relaxed(&inbound->frame_bytes);
	enum inbound_source source;

	do
		source = inbound_frame_source(inbound, used, class, held, bytes);
	while (source && !atomic_compare_exchange_weak(&inbound->frame_bytes, &used, used + bytes));
	return source;
}

void inbound_give_frame(struct inbound *inbound, uint64_t bytes)
{
	atomic_fetch_sub(&inbound->frame_bytes, bytes);
}

/* ---- Long payloads. A quarter of their budget is the reserve. ---- */

void inbound_account_init(struct inbound_account *account, unsigned class, struct mailbox *box,
			  struct mail *mail)
{
	*account = (struct inbound_account){ .class = (uint8_t) class, .box = box, .mail = mail };
	list_init(&account->waiting);
}

/* Gives an account what it wants, if there is room. */
static bool inbound_grant(struct inbound *inbound, struct inbound_account *account)
{
	struct overdraft *overdraft = &inbound->overdrafts[account->class];
	const uint64_t limit = inbound->payload_limit;
	const uint64_t used = inbound->payload_bytes;

	if (account->wanted <=
	    (account->held ? inbound_growth(limit - limit / 4, used, account->held) : limit - used))
		inbound->payload_bytes += account->wanted;
	else if (!account->held && !overdraft->account)
		*overdraft = (struct overdraft){ account, account->wanted };
	else
		return false;
	account->held += account->wanted;
	return true;
}

bool inbound_take_payload(struct inbound *inbound, struct inbound_account *account, uint64_t bytes)
{
	pthread_mutex_lock(&inbound->lock);
	if (!account->wanted) {
		account->wanted = bytes;
		if (!inbound_grant(inbound, account))
			list_append(&inbound->waiting, &account->waiting);
	}
	ASSERT(account->wanted == bytes);
	const bool granted = list_empty(&account->waiting);

	if (granted)
		account->wanted = 0;
	pthread_mutex_unlock(&inbound->lock);
	return granted;
}

/* Those that wait get the room now, or a worker that frees it would always take it back. */
static void inbound_give_locked(struct inbound *inbound, struct inbound_account *account,
				uint64_t bytes)
{
	struct overdraft *overdraft = &inbound->overdrafts[account->class];

	account->held -= bytes;
	if (overdraft->account == account && overdraft->bytes == bytes)
		overdraft->account = NULL;
	else
		inbound->payload_bytes -= bytes;
	list_for_each (next, &inbound->waiting, struct inbound_account, waiting) {
		if (inbound_grant(inbound, next)) {
			list_remove(&next->waiting);
			mailbox_post(next->box, next->mail, 1U << next->class);
		}
	}
}

void inbound_give_payload(struct inbound *inbound, struct inbound_account *account, uint64_t bytes)
{
	pthread_mutex_lock(&inbound->lock);
	inbound_give_locked(inbound, account, bytes);
	pthread_mutex_unlock(&inbound->lock);
}

void inbound_stop_waiting(struct inbound *inbound, struct inbound_account *account)
{
	pthread_mutex_lock(&inbound->lock);
	if (account->wanted && list_empty(&account->waiting))
		inbound_give_locked(inbound, account, account->wanted);
	list_remove(&account->waiting);
	account->wanted = 0;
	pthread_mutex_unlock(&inbound->lock);
}
