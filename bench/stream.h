/* A stream: the ops of one client thread, with their buffers and statistics. */
#pragma once

#include <stdatomic.h>

#include "buffer.h"
#include "histogram.h"
#include "options.h"
#include "protocol.h"

/* The work for one size, with the defaults filled in. */
struct shape {
	uint64_t size;
	uint64_t slots;  /* places for an op in a thread's part of the span */
	uint64_t step;   /* from one op's slot to the next for that peer: 1, unless --scatter */
	uint64_t stride; /* from one thread's part to the next, in whole pages */
	uint32_t depth, batch;
};

/* One of --peers. Each is a session with the target, and has a span of its own there. */
struct remote {
	haul_peer peer;
	struct haul_ticket ticket;
};

/* --verify: the messages that were sent to one remote. */
struct tally {
	uint64_t messages, digest;
};

/* Other threads may OBSERVE() the first three while the stream runs. */
struct stats {
	struct histogram latency; /* of all ops, with those that failed */
	uint64_t ops, errors;
	uint64_t unsent;
	uint64_t success_ns,
		max_gap_ns; /* when an op last succeeded, and the longest wait for one */
	uint64_t start_ns, end_ns;
	uint64_t beside_ops, beside_ns;
};

struct stream {
	/* The caller sets these before stream_open(). */
	const struct options *options;
	struct shape shape;
	struct haul_engine *engine;
	const struct remote *remotes;
	unsigned index;
	const atomic_bool *stop; /* ends the run early */

	struct haul_queue *queue;
	uint64_t base;         /* of this thread's part, in each of the target's spans */
	struct buffer data;    /* a stride for each remote, with a slot for each op */
	struct buffer echoes;  /* calls: the same, for the replies */
	struct buffer offsets; /* lends: each slot's payload */
	struct buffer bulk;    /* the source of --beside's write */
	struct haul_op *ops;   /* one batch, in which little changes from op to op */
	struct haul_loan *loans;
	struct haul_segment *segments;

	unsigned remote;        /* of the next op */
	uint64_t slot;          /* of the next op */
	uint64_t paced;         /* --rate: the ops that were submitted since stats.start_ns */
	uint64_t key;           /* --verify: of the pattern that this pass moves */
	uint64_t values;        /* the sum of the results' values */
	struct tally *tallies;  /* --verify: for each remote */
	uint64_t bulk_start_ns; /* 0 unless --beside's write is in flight */
	bool halted;            /* by a failure, after which nothing is submitted */
	char failure[2 * HAUL_TEXT_MAX]; /* the first one */
	struct answer answer;            /* to the last stream_ask() */
	struct stats stats;
};

/* Prints any error. Call stream_close() even if this fails. */
bool stream_open(struct stream *stream);
void stream_close(struct stream *stream);

/* Halts the stream, and records the message if this is its first failure. */
PRINTF(2, 3) void stream_fail(struct stream *stream, const char *format, ...);

/*
 * Makes a call and waits for it. No other op may be in flight. The request is in the host's byte
 * order. Returns the answer, which is valid until the next call, or NULL on failure. In ask.c.
 */
const struct answer *stream_ask(struct stream *stream, unsigned remote, enum method method,
				struct request request);

/*
 * The same for the methods that get a status, even if the stream has halted. Returns false on
 * failure. It is no failure of the stream if the target lacks the method.
 */
bool stream_ask_status(struct stream *stream, enum method method, const void *words, size_t size,
		       struct status *status);

/* Sleeps, while a reactor's worker goes on. No op may be in flight. */
void stream_sleep_until(struct stream *stream, uint64_t end_ns);

static inline bool stream_goes_on(const struct stream *stream)
{
	return !stream->halted && !atomic_load_explicit(stream->stop, memory_order_relaxed);
}

/*
 * Submits ops until it has submitted `count` or the time is `end_ns`, and waits for all of them.
 * Returns the number of ops.
 */
uint64_t stream_run(struct stream *stream, uint64_t count, uint64_t end_ns);

/* Runs `count` ops, or for `duration_ns` unless that is 0, as the options say. */
void stream_measure(struct stream *stream, uint64_t count, uint64_t duration_ns);

/* --verify: each remote gets a different pattern, so data for the wrong one fails the check. */
static inline uint64_t stream_key(const struct stream *stream, unsigned remote)
{
	return stream->key + ((uint64_t)remote << 40);
}

/* In verify.c. Like stream_run(), but runs in passes over the span, and checks each pass. */
void verify_run(struct stream *stream, uint64_t count, uint64_t end_ns);

/* Puts a pattern on both sides for the first pass to replace. */
void verify_prepare(struct stream *stream);

/* Checks that a remote has received exactly these messages from all of the client's threads. */
void verify_messages(struct stream *stream, unsigned remote, struct tally sent);
