/*
 * How sessions begin and end. Nothing may follow PEER_CLOSED, and nothing that goes by an evicted
 * handle may take effect. On the actor's thread.
 */
#include "sim.h"

#define TEND_MS 10
#define GIFT_SIZE 4096
#define HESITATE_MS 200 /* before an eviction, so that the dialler may have returned */
#define WATCH_MS 100

static struct acquaintance *find(struct actor *actor, haul_peer peer)
{
	for (uint32_t age = 1; age <= ACQUAINTANCES; age++) {
		struct acquaintance *known =
			&actor->acquaintances[(actor->acquaintance_count - age) % ACQUAINTANCES];

		if (!known->peer)
			break;
		if (known->peer == peer)
			return known;
	}
	return NULL;
}

static struct acquaintance *meet(struct actor *actor, haul_peer peer)
{
	struct acquaintance *known = find(actor, peer);

	if (!known) {
		known = &actor->acquaintances[actor->acquaintance_count++ % ACQUAINTANCES];
		*known = (struct acquaintance){ .peer = peer };
	}
	return known;
}

/* ---- Dialling ---- */

/* Dials each server, and again whenever its session is closed. */
void client_tend(struct actor *actor)
{
	static _Thread_local int64_t last;
	struct node *node = actor->node;

	if (actor->now - last < TEND_MS)
		return;
	last = actor->now;
	if (atomic_exchange(&node->parting, false))
		haul_peer_close(node->engine,
				world.dials[node->dials[roll(&actor->dice, SERVERS)]].peer);
	for (unsigned server = 0; server < SERVERS; server++) {
		struct haul_peer_info info;
		haul_peer peer = world.dials[node->dials[server]].peer;

		if (!haul_peer_describe(node->engine, peer, &info, sizeof(info)) &&
		    info.state != HAUL_PEER_CLOSED)
			continue;
		haul_peer_close(node->engine, peer);
		if (haul_connect(node->engine, relay_address(server), &peer))
			continue;
		const uint32_t dial = ++world.dial_count;

		if (dial >= DIALS)
			die("the clients have dialled %d times", DIALS);
		world.dials[dial].peer = peer;
		node->dials[server] = (uint16_t)dial;
	}
}

/* ---- Evictions ---- */

/* It takes two words to name a write, because one may be a mixture of several. */
static void watched(struct actor *actor, struct task *task)
{
	static _Thread_local uint64_t words[SLOT_WORDS];

	for (size_t first = 0; first < POOL_WORDS && actor->node->running; first += SLOT_WORDS) {
		const uint64_t *before = actor->watched + first;

		peek(words, actor->node->pool + first, SLOT_WORDS);
		if (!memcmp(words, before, sizeof(words)))
			continue;
		for (uint32_t i = 1; i < SLOT_WORDS; i++) {
			if (words[i] == before[i] || words[i] != words[i - 1] + 1)
				continue;
			const struct fate *fate = fate_of(words[i]);

			if (fate && fate->dial == task->dial && words[i - 1] != before[i - 1])
				breach(4, "write %#jx has landed after an eviction",
				       (uintmax_t)words[i] - i);
		}
	}
	actor->watching = false;
	task_end(actor, task);
}

/* The client checks the ops that it submits from now on. Earlier writes would show in the pool. */
static void evicted(struct actor *actor, struct task *task, const struct haul_result *result)
{
	const bool holds = !result->status && task->dial && actor->node->running;

	if (holds)
		world.dials[task->dial].evicted_in = actor->node->life;
	if (!holds || actor->watching) {
		task_end(actor, task);
		return;
	}
	actor->watching = true;
	peek(actor->watched, actor->node->pool, POOL_WORDS);
	task_sleep(actor, task, WATCH_MS, watched);
}

static void evict(struct actor *actor, struct task *task)
{
	task_submit(actor, task, evicted);
}

static void evict_after(struct actor *actor, const struct acquaintance *known,
			uint32_t milliseconds)
{
	struct task *task = task_new(actor);

	if (!task)
		return;
	task->op = (struct haul_op){ .kind = HAUL_OP_EVICT, .peer = known->peer };
	task->dial = known->dial;
	task_sleep(actor, task, milliseconds, evict);
}

/* Evicts the oldest peer, when asked to. */
void server_tend(struct actor *actor)
{
	haul_peer peer = 0;

	if (actor->node->parting && atomic_exchange(&actor->node->parting, false) &&
	    !haul_peer_next(actor->node->engine, &peer))
		evict_after(actor, meet(actor, peer), 0);
}

/* ---- Gifts: haul_free() refuses a granted block, which shows when a grant ends ---- */

static void given(struct actor *actor, struct task *task, const struct haul_result *result)
{
	if (!result->status)
		meet(actor, task->op.peer)->gift = task->op.buf;
	else if (actor->node->running)
		must(haul_free(actor->node->engine, task->op.buf));
	task_end(actor, task);
}

static void give(struct actor *actor, haul_peer peer)
{
	struct task *task = task_new(actor);

	if (!task)
		return;
	task->op = (struct haul_op){ .kind = HAUL_OP_GRANT,
				     .peer = peer,
				     .buf = haul_alloc(actor->node->engine, GIFT_SIZE),
				     .len = GIFT_SIZE,
				     .rights = HAUL_WRITE,
				     .ticket_out = &task->ticket };
	if (task->op.buf)
		task_submit(actor, task, given);
	else
		task_end(actor, task);
}

/* ---- What a queue says ---- */

static void closed(struct actor *actor, struct acquaintance *known, int status)
{
	struct dice *dice = &actor->dice;

	known->closed = true;
	if (!actor->node->running)
		return;
	if (known->gift && haul_free(actor->node->engine, known->gift))
		breach(5, "a grant is still open after PEER_CLOSED: %s", haul_last_error());
	if (status == -ETIMEDOUT && known->dial && !world.calm && one_in(dice, 2))
		evict_after(actor, known, one_in(dice, 2) ? 0 : roll(dice, HESITATE_MS));
}

void peer_heard(struct actor *actor, const struct haul_result *result)
{
	struct acquaintance *known = meet(actor, result->peer);

	if (known->closed)
		die("an arrival of kind %u came after PEER_CLOSED", result->kind);
	if (result->message && !known->dial && result->message->len >= sizeof(struct letter)) {
		const struct fate *fate =
			fate_of(((const struct letter *)result->message->data)->stamp);

		known->dial = fate ? fate->dial : 0;
	}
	if (result->message || result->kind == HAUL_GOT_NOTICE)
		server_receive(actor, result);
	else if (result->kind == HAUL_GOT_PEER_CLOSED)
		closed(actor, known, result->status);
	else if (result->kind == HAUL_GOT_PEER_UP && !known->gift && actor->node->running)
		give(actor, known->peer);
}

void peer_check_result(struct actor *actor, const struct task *task,
		       const struct haul_result *result)
{
	if (result->outcome == HAUL_NOT_APPLIED || result->kind == HAUL_OP_EVICT ||
	    result->kind == HAUL_OP_REVOKE)
		return;
	const struct acquaintance *known = find(actor, result->peer);

	if (known && known->closed)
		die("an op of kind %u had started, and its result came after PEER_CLOSED",
		    result->kind);
	/* Fences and grants need nothing from the server, and one that restarts forgets. */
	if (task->evicted_in && task->evicted_in == task->contact->server->life &&
	    result->outcome == HAUL_APPLIED && result->kind != HAUL_OP_FENCE &&
	    result->kind != HAUL_OP_GRANT)
		breach(4, "op %#jx of kind %u began after an eviction, and took effect",
		       (uintmax_t)task->stamp, result->kind);
}
