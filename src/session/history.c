/* Keeps the traces of sessions, and forgets the oldest. Under the session table's lock. */
#include "session/history.h"

#include "base/openssl.h"

#define HISTORY_MIN 4096U

/* The limit allows every peer to time out at once, and then to be evicted. */
void history_init(struct history *history, uint32_t max_peers)
{
	*history = (struct history){ .limit = MAX(max_peers, HISTORY_MIN) };
	index_init(&history->by_handle);
	index_init(&history->by_wire_id);
	list_init(&history->timed_out.all);
	list_init(&history->barred.all);
}

static void history_forget(struct history *history, struct trace *trace)
{
	index_remove(&history->by_handle, &trace->by_handle);
	index_remove(&history->by_wire_id, &trace->by_wire_id);
	list_remove(&trace->kin);
	list_remove(&trace->age);
	free(trace);
}

static void history_trim(struct history *history, struct traces *traces, uint32_t limit)
{
	list_for_each (trace, &traces->all, struct trace, age) {
		if (traces->count <= limit)
			return;
		traces->count--;
		history_forget(history, trace);
	}
}

void history_fini(struct history *history)
{
	history_trim(history, &history->timed_out, 0);
	history_trim(history, &history->barred, 0);
	index_fini(&history->by_handle);
	index_fini(&history->by_wire_id);
}

void history_add(struct history *history, struct trace *trace, struct session *session,
		 uint64_t handle)
{
	*trace = (struct trace){ .session = session };
	list_init(&trace->by_wire_id.node);
	list_init(&trace->kin);
	list_init(&trace->age);
	index_add(&history->by_handle, &trace->by_handle, handle);
}

void history_accept(struct history *history, struct trace *trace, const struct claim *claim,
		    struct trace *earlier)
{
	trace->claim = *claim;
	index_add(&history->by_wire_id, &trace->by_wire_id, claim->wire_id);
	if (earlier)
		list_append(&earlier->kin, &trace->kin);
}

static void traces_add(struct traces *traces, struct trace *trace)
{
	list_append(&traces->all, &trace->age);
	traces->count++;
}

void history_retire(struct history *history, struct trace *trace, bool may_return)
{
	struct traces *traces = trace->barred ? &history->barred : &history->timed_out;

	if (list_empty(&trace->by_wire_id.node) || (!trace->barred && !may_return)) {
		history_forget(history, trace);
		return;
	}
	trace->session = NULL;
	traces_add(traces, trace);
	history_trim(history, traces, history->limit);
}

struct trace *history_find(const struct history *history, uint64_t handle)
{
	struct index_entry *entry = index_find(&history->by_handle, handle);

	return entry ? container_of(entry, struct trace, by_handle) : NULL;
}

/* With the secret, a dialler is known under any key, so a new key does not escape an eviction. */
static bool claim_matches(const struct claim *claim, const struct claim *known)
{
	static const uint8_t none[CLAIM_SIZE];

	return claim->instance == known->instance &&
	       secrets_equal(claim->secret, known->secret, CLAIM_SIZE) &&
	       (!secrets_equal(known->secret, none, CLAIM_SIZE) ||
		!strcmp(claim->key_id, known->key_id));
}

struct trace *history_find_accepted(const struct history *history, const struct claim *claim)
{
	struct index_entry *entry = index_find(&history->by_wire_id, claim->wire_id);
	struct trace *trace = entry ? container_of(entry, struct trace, by_wire_id) : NULL;

	return trace && claim_matches(claim, &trace->claim) ? trace : NULL;
}

void history_bar_kin(struct history *history, struct trace *trace)
{
	struct trace *kin = trace;

	do {
		if (!kin->session && !kin->barred) {
			list_remove(&kin->age);
			history->timed_out.count--;
			traces_add(&history->barred, kin);
		}
		kin->barred = true;
	} while ((kin = trace_next_kin(kin)) != trace);
	history_trim(history, &history->barred, history->limit);
}
