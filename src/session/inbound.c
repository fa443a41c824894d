/* The budgets for received messages. inbound.h states the rules. Any thread. */
#include "session/inbound.h"

void inbound_init(struct inbound *inbound, uint64_t limit)
{
	*inbound = (struct inbound){ .frame_limit = limit / 4,
				     .payload_limit = limit - limit / 4,
				     .lock = PTHREAD_MUTEX_INITIALIZER };
	timers_init(&inbound->holders);
	timers_init(&inbound->newcomers);
	for (size_t class = 0; class < HAUL_CLASSES; class ++)
		list_init(&inbound->overdrafts[class].line);
}

void inbound_fini(struct inbound *inbound)
{
	ASSERT(timers_next(&inbound->holders) == NEVER &&
	       timers_next(&inbound->newcomers) == NEVER);
	ASSERT(!inbound->payload_bytes && !inbound->frame_bytes);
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
	timer_init(&account->need, NULL);
	list_init(&account->in_line);
}

static void inbound_leave_line(struct inbound_account *account)
{
	timer_stop(&account->need);
	list_remove(&account->in_line);
}

static void inbound_join_line(struct inbound *inbound, struct inbound_account *account)
{
	if (account->held) {
		timer_set(&inbound->holders, &account->need, account->held + 2 * account->wanted);
	} else {
		timer_set(&inbound->newcomers, &account->need, account->wanted);
		list_append(&inbound->overdrafts[account->class].line, &account->in_line);
	}
}

/* Gives an account what it wants, if there is room. */
static bool inbound_grant(struct inbound *inbound, struct inbound_account *account)
{
	struct overdraft *overdraft = &inbound->overdrafts[account->class];
	const uint64_t limit = inbound->payload_limit;
	const uint64_t used = inbound->payload_bytes;

	if (account->wanted <= (account->held
					? inbound_growth(limit - limit / 4, used, account->held)
					: limit - used)) {
		inbound->payload_bytes += account->wanted;
	} else if (!account->held && !overdraft->account) {
		overdraft->account = account;
		overdraft->bytes = account->wanted;
	} else {
		return false;
	}
	account->held += account->wanted;
	return true;
}

bool inbound_take_payload(struct inbound *inbound, struct inbound_account *account, uint64_t bytes)
{
	pthread_mutex_lock(&inbound->lock);
	if (!account->wanted) {
		account->wanted = bytes;
		if (!inbound_grant(inbound, account))
			inbound_join_line(inbound, account);
	}
	ASSERT(account->wanted == bytes);
	const bool granted = !timer_is_running(&account->need);

	if (granted)
		account->wanted = 0;
	pthread_mutex_unlock(&inbound->lock);
	return granted;
}

static bool inbound_serve(struct inbound *inbound, struct inbound_account *account)
{
	if (!inbound_grant(inbound, account))
		return false;
	inbound_leave_line(account);
	mailbox_post(account->box, account->mail, 1U << account->class);
	return true;
}

static void inbound_serve_least_needy(struct inbound *inbound, struct timers *waiting)
{
	while (timers_next(waiting) != NEVER &&
	       inbound_serve(inbound,
			     container_of(timers_first(waiting), struct inbound_account, need)))
		;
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
	if (timer_is_running(&account->need))
		inbound_join_line(inbound, account); /* it needs less now */
	while (!list_empty(&overdraft->line) &&
	       inbound_serve(inbound,
			     list_first(&overdraft->line, struct inbound_account, in_line)))
		;
	inbound_serve_least_needy(inbound, &inbound->newcomers);
	inbound_serve_least_needy(inbound, &inbound->holders);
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
	if (account->wanted && !timer_is_running(&account->need))
		inbound_give_locked(inbound, account, account->wanted);
	inbound_leave_line(account);
	account->wanted = 0;
	pthread_mutex_unlock(&inbound->lock);
}
