/*
 * Creates, finds and frees the clients' spans, within a memory limit. Runs on the target's threads.
 */
#include "spans.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util.h"

void spans_init(struct spans *spans, struct haul_engine *engine)
{
	*spans = (struct spans){ .engine = engine };
	pthread_mutex_init(&spans->lock, NULL);
}

void spans_destroy(struct spans *spans)
{
	while (spans->first)
		spans_detach(spans, spans->first->peer);
	pthread_mutex_destroy(&spans->lock);
}

/*
 * Reserves memory for a span. Returns a unique serial number, or 0 if the limit would be exceeded.
 */
static uint64_t reserve(struct spans *spans, uint64_t length)
{
	uint64_t serial = 0;

	pthread_mutex_lock(&spans->lock);
	if (length <= memory_limit() - spans->used) {
		spans->used += length;
		serial = ++spans->made;
	}
	pthread_mutex_unlock(&spans->lock);
	return serial;
}

static void free_span(struct spans *spans, struct span *span)
{
	if (span->share)
		haul_unexpose(span->share);
	if (!span->mappable)
		haul_free(spans->engine, span->base);
	pthread_mutex_lock(&spans->lock);
	spans->used -= span->length;
	pthread_mutex_unlock(&spans->lock);
	free(span);
}

static bool expose(struct haul_engine *engine, struct span *span, uint64_t serial, uint32_t rights)
{
	char name[HAUL_NAME_MAX];

	snprintf(name, sizeof(name), "span-%" PRIu64, serial);
	if (span->mappable) {
		if (haul_expose_mappable(engine, name, span->length, rights, &span->share))
			return false;
		span->base = haul_share_base(span->share);
	} else {
		span->base = haul_alloc_aligned(engine, PAGE, span->length);
		if (!span->base ||
		    haul_expose(engine, name, span->base, span->length, rights, &span->share))
			return false;
	}
	/* This also causes the page faults now, before the measurement starts. */
	memset(span->base, 0, span->length);
	return true;
}

static void insert(struct spans *spans, struct span *span)
{
	struct haul_peer_info info;

	pthread_mutex_lock(&spans->lock);
	span->holds = 2; /* the list's and the caller's */
	span->next = spans->first;
	spans->first = span;
	pthread_mutex_unlock(&spans->lock);

	/* Another thread may have seen the peer close already, and found nothing to free. */
	if (haul_peer_describe(spans->engine, span->peer, &info, sizeof(info)) ||
	    info.state == HAUL_PEER_CLOSED)
		spans_detach(spans, span->peer);
}

struct span *spans_attach(struct spans *spans, haul_peer peer, uint64_t length, uint32_t rights,
			  bool mappable, char error[HAUL_TEXT_MAX])
{
	struct span *span = malloc(sizeof(*span));

	if (!span) {
		snprintf(error, HAUL_TEXT_MAX, "out of memory");
		return NULL;
	}
	*span = (struct span){ .peer = peer, .length = length, .mappable = mappable };
	spans_detach(spans, peer);

	const uint64_t serial = reserve(spans, length);

	if (!serial) {
		snprintf(error, HAUL_TEXT_MAX,
			 "no room for %" PRIu64 " MiB: all clients together get %" PRIu64
			 " MiB, half of its memory. Use a smaller --span",
			 length / MIB, memory_limit() / MIB);
		free(span);
		return NULL;
	}
	if (!expose(spans->engine, span, serial, rights)) {
		snprintf(error, HAUL_TEXT_MAX, "%s", haul_last_error());
		free_span(spans, span);
		return NULL;
	}
	insert(spans, span);
	return span;
}

static struct span **link_to(struct spans *spans, haul_peer peer)
{
	struct span **link = &spans->first;

	while (*link && (*link)->peer != peer)
		link = &(*link)->next;
	return link;
}

void spans_detach(struct spans *spans, haul_peer peer)
{
	for (;;) {
		pthread_mutex_lock(&spans->lock);
		struct span **link = link_to(spans, peer);
		struct span *span = *link;

		if (span)
			*link = span->next;
		pthread_mutex_unlock(&spans->lock);
		if (!span)
			return;
		spans_drop(spans, span);
	}
}

struct span *spans_hold(struct spans *spans, haul_peer peer)
{
	pthread_mutex_lock(&spans->lock);
	struct span *span = *link_to(spans, peer);

	if (span)
		span->holds++;
	pthread_mutex_unlock(&spans->lock);
	return span;
}

void spans_drop(struct spans *spans, struct span *span)
{
	pthread_mutex_lock(&spans->lock);
	const bool last = !--span->holds;

	pthread_mutex_unlock(&spans->lock);
	if (last)
		free_span(spans, span);
}
