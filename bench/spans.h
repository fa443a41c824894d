/*
 * Spans: the memory that the target exposes to its clients, one span for each. Any of the target's
 * threads may call these functions.
 */
#pragma once

#include <haul.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct span {
	struct span *next;
	haul_peer peer;
	unsigned holds; /* references: one for the list, and one for each user */
	struct haul_share *share;
	uint8_t *base;
	uint64_t length;
	bool mappable;
	_Atomic uint64_t messages, digest;
};

struct spans {
	struct haul_engine *engine;
	pthread_mutex_t lock; /* guards what follows, and each span's next and holds */
	struct span *first;
	uint64_t used; /* bytes, over all clients */
	uint64_t made;
};

void spans_init(struct spans *spans, struct haul_engine *engine);

/* No span may be held. */
void spans_destroy(struct spans *spans);

/*
 * Replaces the peer's span with a new, zeroed one, and returns a reference to it. On failure,
 * returns NULL and describes the failure in `error`.
 */
struct span *spans_attach(struct spans *spans, haul_peer peer, uint64_t length, uint32_t rights,
			  bool mappable, char error[HAUL_TEXT_MAX]);

/* The peer's span, if it has one, is freed once nobody holds it. */
void spans_detach(struct spans *spans, haul_peer peer);

/* Returns a reference to the peer's span, or NULL if it has none. spans_drop() releases it. */
struct span *spans_hold(struct spans *spans, haul_peer peer);
void spans_drop(struct spans *spans, struct span *span);
