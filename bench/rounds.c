/*
 * Decides when each client starts, and adds up what they measured.
 *
 * The first N clients that are ready make the team. It stays together, without those that leave,
 * so that their sizes are measured side by side. Other clients wait until all of it has left.
 */
#include "rounds.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "reverse.h"

#define LEAD_NS (3 * POLL_NS) /* time for all who poll to learn of the start */

enum member_state {
	MEMBER_PREPARING,
	MEMBER_READY,
	MEMBER_RUNNING,
	MEMBER_GONE
};

struct member {
	struct member *next;
	haul_peer peer;
	enum member_state state;
	bool in_team;
	bool was_dropped; /* from the team, while it was down */
	bool has_result;  /* for the present round */
	uint64_t start_ns;
	struct finish result;
	struct reverse *reverse;
};

static void forget_the_gone(struct rounds *rounds, bool wait)
{
	for (struct member **link = &rounds->members, *member; (member = *link);) {
		if (member->state != MEMBER_GONE || member->has_result ||
		    (member->reverse && !wait && !reverse_has_ended(member->reverse))) {
			link = &member->next;
			continue;
		}
		if (member->reverse)
			reverse_end(member->reverse, &(struct status){ 0 });
		*link = member->next;
		free(member);
	}
}

/* Returns the link to the client's entry, or to the end of the list. */
static struct member **find(struct rounds *rounds, haul_peer peer)
{
	struct member **link = &rounds->members;

	while (*link && ((*link)->peer != peer || (*link)->state == MEMBER_GONE))
		link = &(*link)->next;
	return link;
}

static void release(struct member *member, uint64_t start_ns)
{
	member->state = MEMBER_RUNNING;
	member->start_ns = start_ns;
	if (member->reverse)
		atomic_store(&member->reverse->start_ns, start_ns);
}

static void start_round(struct rounds *rounds)
{
	unsigned team = 0, team_ready = 0, ready = 0;

	for (const struct member *m = rounds->members; m; m = m->next) {
		team += m->in_team;
		team_ready += m->in_team && m->state == MEMBER_READY;
		ready += m->state == MEMBER_READY;
	}
	if (rounds->start_ns || (team ? team_ready < team : ready < rounds->options->clients))
		return;
	rounds->start_ns = now_ns() + LEAD_NS;
	rounds->start_cpu_ns = cpu_ns();

	unsigned places = team ? 0 : rounds->options->clients;

	for (struct member *m = rounds->members; m; m = m->next) {
		if (places && m->state == MEMBER_READY) {
			m->in_team = true;
			places--;
		}
		if (m->in_team)
			release(m, rounds->start_ns);
	}
}

/* Prints the round's total, once no member of the team is still running. */
static void end_round(struct rounds *rounds)
{
	struct total total = { 0 };

	for (const struct member *m = rounds->members; m; m = m->next)
		if (m->in_team && m->state == MEMBER_RUNNING)
			return;
	if (!rounds->start_ns)
		return;
	for (struct member *m = rounds->members; m; m = m->next) {
		if (m->has_result)
			total_add(&total, &m->result);
		m->has_result = false;
	}
	total.cpu_percent =
		percent(cpu_ns() - rounds->start_cpu_ns, now_ns() + LEAD_NS - rounds->start_ns);
	rounds->start_ns = 0;
	if (!total.clients)
		return;
	report_print_total(rounds->options, &total, !rounds->has_printed);
	rounds->has_printed = true;
}

static void answer_start(struct rounds *rounds, struct member *member, struct status *status)
{
	struct reverse *reverse = member->reverse;

	if (member->was_dropped) {
		snprintf(status->error, sizeof(status->error),
			 "this client was down for a time, and the others went on without it");
		return;
	}
	/* A reverse run that ends before its start has failed. */
	if (reverse && member->state != MEMBER_RUNNING && reverse_has_ended(reverse)) {
		reverse_end(reverse, status);
		member->reverse = NULL;
		return;
	}
	if (member->state == MEMBER_PREPARING && (!reverse || atomic_load(&reverse->ready)))
		member->state = MEMBER_READY;
	if (rounds->options->clients)
		start_round(rounds);
	else if (member->state == MEMBER_READY)
		release(member, status->clock_ns + (reverse ? LEAD_NS : 0));
	status->pending = member->state != MEMBER_RUNNING;
	status->delay_ns = member->start_ns - MIN(member->start_ns, status->clock_ns);
}

static void answer_finish(struct rounds *rounds, struct member *member, const struct finish *finish,
			  struct status *status)
{
	if (member->reverse) {
		if (finish->stop)
			atomic_store(&member->reverse->trial->stop, true);
		status->pending = !reverse_has_ended(member->reverse);
		if (status->pending)
			return;
		reverse_end(member->reverse, status);
		member->reverse = NULL;
	}
	member->result = *finish;
	member->result.figures.ops += status->reverse.ops;
	member->result.figures.errors += status->reverse.errors;
	member->result.figures.elapsed = MAX(finish->figures.elapsed, status->reverse.elapsed);
	member->has_result = member->in_team && member->state == MEMBER_RUNNING;
	member->state = MEMBER_PREPARING;
	end_round(rounds);
}

static bool read_words(const struct haul_message *call, void *words, size_t size)
{
	if (call->len == size)
		swap_words(memcpy(words, call->data, size), size);
	return call->len == size;
}

static void answer_member(struct rounds *rounds, struct member *member,
			  const struct haul_message *call, struct status *status)
{
	struct workload workload;
	struct finish finish;

	if (call->method == METHOD_START)
		answer_start(rounds, member, status);
	else if (call->method == METHOD_FINISH && read_words(call, &finish, sizeof(finish)) &&
		 finish.op < OP_KINDS)
		answer_finish(rounds, member, &finish, status);
	else if (call->method == METHOD_REVERSE && read_words(call, &workload, sizeof(workload)) &&
		 !member->reverse)
		member->reverse = reverse_start(rounds->options, rounds->engine, call->peer,
						&workload, status->error);
	else
		snprintf(status->error, sizeof(status->error),
			 "haul-bench %s does not understand the request", haul_version());
}

void rounds_answer(struct rounds *rounds, const struct haul_message *call, struct status *status)
{
	struct haul_peer_info info;

	pthread_mutex_lock(&rounds->lock);
	status->clock_ns = now_ns();
	status->cpu_ns = cpu_ns();

	struct member **link = find(rounds, call->peer);

	if (!*link && (*link = calloc(1, sizeof(**link))))
		(*link)->peer = call->peer;
	if (*link)
		answer_member(rounds, *link, call, status);
	else
		snprintf(status->error, sizeof(status->error), "out of memory");
	forget_the_gone(rounds, false);
	pthread_mutex_unlock(&rounds->lock);
	swap_words(status, offsetof(struct status, error));

	/* Another thread may have seen the client leave already, and found no member. */
	if (haul_peer_describe(rounds->engine, call->peer, &info, sizeof(info)) ||
	    info.state == HAUL_PEER_CLOSED)
		rounds_leave(rounds, call->peer, true);
}

static void dismiss(struct member *member)
{
	member->state = MEMBER_GONE;
	if (member->reverse)
		atomic_store(&member->reverse->trial->stop, true);
}

void rounds_leave(struct rounds *rounds, haul_peer peer, bool for_good)
{
	pthread_mutex_lock(&rounds->lock);

	struct member *member = *find(rounds, peer);

	if (member) {
		if (member->in_team && member->state == MEMBER_RUNNING)
			complain("a client left before it had finished, and is not in the total");
		member->was_dropped |= member->in_team;
		member->in_team = false;
		member->state = MEMBER_PREPARING;
		if (for_good)
			dismiss(member);
		end_round(rounds);
	}
	forget_the_gone(rounds, false);
	pthread_mutex_unlock(&rounds->lock);
}

void rounds_init(struct rounds *rounds, const struct options *options, struct haul_engine *engine)
{
	*rounds = (struct rounds){ .options = options, .engine = engine };
	pthread_mutex_init(&rounds->lock, NULL);
}

void rounds_destroy(struct rounds *rounds)
{
	for (struct member *member = rounds->members; member; member = member->next) {
		dismiss(member);
		member->has_result = false;
		if (member->reverse)
			haul_peer_close(rounds->engine, member->peer); /* ends its ops */
	}
	forget_the_gone(rounds, true);
	pthread_mutex_destroy(&rounds->lock);
}
