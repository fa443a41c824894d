/* Checks a workload from the wire, and runs it on threads of the target. */
#include "reverse.h"

#include <stdio.h>
#include <stdlib.h>

struct workload reverse_workload(const struct options *options, uint64_t size)
{
#define TAKE(name, max) .name = options->name,
	return (struct workload){ .size = size, WORKLOAD_OPTIONS(TAKE) };
}

/* Returns false if the workload is one that no command line gives. */
static bool adopt(struct options *options, const struct workload *workload)
{
	const uint64_t size = workload->size;
	bool sound = true;

#define ADOPT(name, max)                                                                           \
	sound &= workload->name <= (uint64_t)(max);                                                \
	options->name = (typeof(options->name))workload->name;
	WORKLOAD_OPTIONS(ADOPT)
	return sound && size && size <= BYTES_MAX && size >= options->segments &&
	       (!options->span || options->span >= size) &&
	       (!op_is_atomic(options->op) || size == sizeof(uint64_t)) && options->threads &&
	       (options->count || options->duration_ns) && !options_conflict(options);
}

static void do_nothing(struct trial *trial, struct stream *stream)
{
	(void)trial, (void)stream;
}

static void await_start(struct trial *trial, struct stream *stream)
{
	struct reverse *reverse = trial->owner;

	atomic_store(&reverse->ready, true);
	while (!atomic_load(&reverse->start_ns) && stream_goes_on(stream))
		stream_sleep_until(stream, now_ns() + POLL_NS);
	stream_sleep_until(stream, atomic_load(&reverse->start_ns));
}

/* Returns an error message, or NULL. */
static const char *prepare(struct reverse *reverse, const struct options *own,
			   struct haul_engine *engine, const struct workload *workload)
{
	if (own->reactor)
		return "--bidirectional needs a target without --reactor";
	if (!adopt(&reverse->options, workload))
		return "the workload for --bidirectional is not valid";
	reverse->trial = trial_new(&reverse->options, engine, &reverse->client, workload->size);
	return reverse->trial ? NULL
			      : "cannot prepare for --bidirectional: see the target's output";
}

struct reverse *reverse_start(const struct options *own, struct haul_engine *engine,
			      haul_peer client, const struct workload *workload,
			      char error[HAUL_TEXT_MAX])
{
	static const struct trial_hooks hooks = { do_nothing, await_start, do_nothing };
	struct reverse *reverse = malloc(sizeof(*reverse));
	const char *why = "out of memory";

	if (reverse) {
		*reverse = (struct reverse){ .options.peers = 1,
					     .options.cpus = own->cpus,
					     .client.peer = client };
		why = prepare(reverse, own, engine, workload);
	}
	if (why) {
		snprintf(error, HAUL_TEXT_MAX, "%s", why);
		free(reverse);
		return NULL;
	}
	reverse->trial->hooks = &hooks;
	reverse->trial->owner = reverse;
	trial_start(reverse->trial);
	return reverse;
}

void reverse_end(struct reverse *reverse, struct status *status)
{
	struct stats total;

	trial_join(reverse->trial);

	const char *failure = trial_sum_up(reverse->trial, &total);

	if (!atomic_load(&reverse->trial->abandoned))
		status->reverse = figures_of(&total);
	else if (!failure)
		failure = "it ended before it was measured";
	if (failure)
		snprintf(status->error, sizeof(status->error), "in the reverse direction, %.*s",
			 (int)(sizeof(status->error) - sizeof("in the reverse direction, ")),
			 failure);
	trial_free(reverse->trial);
	free(reverse);
}
