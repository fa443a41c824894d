/*
 * What an engine knows of its sessions, for longer than they last. Under the session table's lock.
 *
 * A dialler whose session has timed out here keeps its handle, and gets a new session when it
 * returns. The sessions of one such handle are "kin". An eviction must end them all, and refuse the
 * handle from then on, however late it comes.
 */
#pragma once

#include <haul.h>

#include "base/index.h"

struct session;

#define CLAIM_SIZE 16

/*
 * How a dialler shows that a session was its own. The wire id alone will not do, because it is in
 * the tickets of grants. A dialler of version 0.1 has no secret, so it needs the same key instead.
 */
struct claim {
	uint64_t instance, wire_id;
	uint8_t secret[CLAIM_SIZE]; /* random for each of the dialler's handles, or all zeros */
	char key_id[HAUL_WORD_MAX];
};

struct trace {
	struct index_entry by_handle;
	struct index_entry by_wire_id; /* only if the session was accepted */
	struct list kin;               /* a ring, which has no head */
	struct list age;         /* in one of the history's lists, once the session is freed */
	struct session *session; /* NULL from then on */
	struct claim claim;      /* that its dialler must make */
	bool barred;             /* this side ended it, so its dialler may not return */
};

struct traces {
	struct list all; /* oldest first */
	uint32_t count;
};

struct history {
	struct index by_handle, by_wire_id;
	struct traces timed_out, barred; /* apart, so that neither kind displaces the other */
	uint32_t limit;                  /* for each of those */
};

void history_init(struct history *history, uint32_t max_peers);
void history_fini(struct history *history);

/* Takes over a trace from malloc(). */
void history_add(struct history *history, struct trace *trace, struct session *session,
		 uint64_t handle);

/* Notes that a session was accepted. `earlier` is its dialler's previous session, or NULL. */
void history_accept(struct history *history, struct trace *trace, const struct claim *claim,
		    struct trace *earlier);

/* The session is being freed. Its trace is kept if its dialler may still try to resume it. */
void history_retire(struct history *history, struct trace *trace, bool may_return);

/* These return NULL if the session is unknown or forgotten. */
struct trace *history_find(const struct history *history, uint64_t handle);
struct trace *history_find_accepted(const struct history *history, const struct claim *claim);

/* Bars a session and its kin. This may free any trace whose session has been freed. */
void history_bar_kin(struct history *history, struct trace *trace);

static inline struct trace *trace_next_kin(const struct trace *trace)
{
	return container_of(trace->kin.next, struct trace, kin);
}
