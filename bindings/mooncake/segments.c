/* Peers: their sessions, what is known of their memory, and the calls that go to one of them. */
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#include "layer.h"

static segment_id_t segment_find(const struct engine *engine, const char *name)
{
	for (size_t id = 0; name && id < engine->segment_count; id++)
		if (!strcmp(engine->segments[id]->name, name))
			return (segment_id_t)id;
	return -1;
}

segment_id_t segment_named(struct engine *engine, const char *name)
{
	const segment_id_t id = segment_find(engine, name);

	if (id >= 0)
		return id;
	if (!name || strlen(name) >= HAUL_ADDRESS_MAX)
		return complain(-1, "a peer's name must be HOST:PORT");
	struct segment **segments =
		reallocarray(engine->segments, engine->segment_count + 1, sizeof(struct segment *));
	struct segment *segment = segments ? calloc(1, sizeof(*segment)) : NULL;

	engine->segments = segments ? segments : engine->segments;
	if (!segment)
		return complain(-1, "out of memory for a peer");
	memcpy(segment->name, name, strlen(name) + 1);
	segments[engine->segment_count] = segment;
	return (segment_id_t)engine->segment_count++;
}

struct segment *segment_at(const struct engine *engine, int64_t id)
{
	if (id >= 0 && (size_t)id < engine->segment_count)
		return engine->segments[id];
	complain(0, "%" PRId64 " is not an id from openSegment()", id);
	return NULL;
}

int segment_dial(struct engine *engine, struct segment *segment)
{
	if (segment->peer)
		return 0;
	segment->dialled_ms = now_ms();
	const int error = haul_connect(engine->haul, segment->name, &segment->peer);

	return error ? error : haul_peer_set_user(engine->haul, segment->peer, segment);
}

void segment_hang_up(struct engine *engine, struct segment *segment, const struct haul_result *bad)
{
	if (engine->closing || segment->peer != bad->peer)
		return;
	(void)snprintf(segment->trouble, sizeof(segment->trouble), "%s", bad->reason);
	(void)haul_peer_close(engine->haul, bad->peer);
	segment->peer = 0;
	ranges_clear(&segment->ranges);
}

void segment_learn(struct segment *segment, const struct range *told)
{
	const uint64_t base = le64toh(told->base), length = le64toh(told->length);
	struct range *range;

	if (!length || base + length < base)
		return;
	while ((range = ranges_overlapping(&segment->ranges, base, length)))
		ranges_remove(&segment->ranges, range);
	if (!(range = malloc(sizeof(*range))))
		return;
	*range = (struct range){ base, length, told->ticket };
	if (!ranges_add(&segment->ranges, range))
		free(range);
}

void segments_free(struct engine *engine)
{
	for (size_t id = 0; id < engine->segment_count; id++) {
		ranges_clear(&engine->segments[id]->ranges);
		free(engine->segments[id]);
	}
	free(engine->segments);
}

/* Returns the segment's id if its peer answers, or -1. */
static segment_id_t segment_probe(transfer_engine_t handle, const char *name, uint64_t *first)
{
	LOCKED(engine, handle);
	const segment_id_t id = engine ? segment_named(engine, name) : -1;
	struct job *job = id < 0 ? NULL : job_new(0);

	if (!job)
		return -1;
	job->call.segment = engine->segments[id];
	job->method = METHOD_FIRST;
	const bool answered = job_run(engine, job);

	if (answered && first)
		*first = le64toh(job->answer);
	job_free(job);
	return answered ? id : -1;
}

int haul_mooncake_probe(transfer_engine_t engine, const char *name, uint64_t *first)
{
	return segment_probe(engine, name, first) < 0 ? -CODE_UNREACHABLE : 0;
}

segment_id_t openSegment(transfer_engine_t engine, const char *name)
{
	return segment_probe(engine, name, NULL);
}

segment_id_t openSegmentNoCache(transfer_engine_t engine, const char *name)
{
	return removeLocalSegment(engine, name) ? -1 : openSegment(engine, name);
}

int warmupEfaSegment(transfer_engine_t engine, const char *name)
{
	return haul_mooncake_probe(engine, name, NULL);
}

/* The session stays, since the same id may have been given to several callers. */
int closeSegment(transfer_engine_t handle, segment_id_t segment)
{
	LOCKED(engine, handle);

	return engine && segment_at(engine, segment) ? 0 : -CODE_INVALID;
}

int removeLocalSegment(transfer_engine_t handle, const char *name)
{
	LOCKED(engine, handle);
	const segment_id_t id = engine ? segment_find(engine, name) : -1;

	if (id >= 0)
		ranges_clear(&engine->segments[id]->ranges);
	return engine ? 0 : -CODE_INVALID;
}

int syncSegmentCache(transfer_engine_t handle)
{
	LOCKED(engine, handle);

	for (size_t id = 0; engine && id < engine->segment_count; id++)
		ranges_clear(&engine->segments[id]->ranges);
	return engine ? 0 : -CODE_INVALID;
}

int genNotifyInEngine(transfer_engine_t handle, uint64_t id, notify_msg_t notification)
{
	LOCKED(engine, handle);
	struct segment *segment = engine ? segment_at(engine, (int64_t)id) : NULL;
	struct job *job = segment ? job_new(0) : NULL;
	int result = -CODE_INVALID;

	if (job && job_add_notification(job, segment, notification))
		result = job_run(engine, job) ? 0 : -CODE_UNREACHABLE;
	job_free(job);
	return result;
}
