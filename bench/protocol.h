/*
 * The protocol between haul-bench's client and its target. Numbers are little-endian.
 *
 * Each client has one span, which is a range of the target's memory that its ops use. It asks for a
 * new span for each op size. The target frees the last one when the client's session ends.
 *
 * With --bidirectional, each side serves the other with this protocol, in one session.
 */
#pragma once

#include <endian.h>

#include "options.h"

enum method {
	/* The work that is measured. */
	METHOD_SINK = 1, /* a message, which is dropped */
	METHOD_DIGEST,   /* a message, which is counted and digested */
	METHOD_ECHO,     /* a call, whose reply is its payload */
	METHOD_LEND,     /* a call with a loan, which is read into the span at a given offset */

	/* Calls with a struct request, which get a struct answer. */
	METHOD_ATTACH, /* length, rights, mappable: returns a ticket for a zeroed span */
	METHOD_FILL,   /* offset, length, key: writes the pattern to that range */
	METHOD_CHECK,  /* offset, length, key: fails unless that range has the pattern */
	METHOD_TALLY,  /* returns the count and digest of METHOD_DIGEST since the attach */

	/* The target of haul 0.1.0 lacks these, so they fail with -ENOSYS. They get a struct
	 * status. */
	METHOD_REVERSE, /* struct workload: prepares to run it against the client */
	METHOD_START,   /* nothing: the client is ready to measure */
	METHOD_FINISH,  /* struct finish: the client has measured */
	METHOD_END
};

struct request {
	uint64_t offset, length, key;
	uint32_t rights, mappable;
};

struct answer {
	struct haul_ticket ticket;
	uint64_t messages;
	uint64_t digest;           /* the sum of each message's pattern_digest() */
	char error[HAUL_TEXT_MAX]; /* empty on success */
};

/* The structs below consist of 64-bit words, apart from `error`. */

/* The options that shape a run, with the greatest value of each. */
#define WORKLOAD_OPTIONS(X)                                                                        \
	X(op, OP_KINDS - 1)                                                                        \
	X(memory, MEMORY_KINDS - 1)                                                                \
	X(priority, PRIORITY_KINDS - 1)                                                            \
	X(span, BYTES_MAX)                                                                         \
	X(limit, BYTES_MAX)                                                                        \
	X(depth, DEPTH_MAX)                                                                        \
	X(batch, DEPTH_MAX)                                                                        \
	X(threads, THREADS_MAX)                                                                    \
	X(deadline_ms, HAUL_FOREVER - 1)                                                           \
	X(segments, HAUL_SEGMENTS_MAX)                                                             \
	X(count, INT64_MAX)                                                                        \
	X(duration_ns, SECONDS_MAX *NS_PER_S)                                                      \
	X(warmup_ns, SECONDS_MAX *NS_PER_S)                                                        \
	X(rate, RATE_MAX)                                                                          \
	X(verify, 1)                                                                               \
	X(mappable, 1)                                                                             \
	X(nic_atomics, 1)                                                                          \
	X(visible, 1)                                                                              \
	X(scatter, 1)                                                                              \
	X(checksum, 1)

#define WORKLOAD_WORD(name, max) uint64_t name;
struct workload {
	uint64_t size;
	WORKLOAD_OPTIONS(WORKLOAD_WORD)
};

/* What one side measured. Times are in nanoseconds. */
struct figures {
	uint64_t ops;    /* that succeeded */
	uint64_t errors; /* ops that failed */
	uint64_t unsent; /* ops that --rate made due, but that were still waiting at the end */
	uint64_t elapsed;
	uint64_t min, mean, p50, p99, p999, max;
	uint64_t max_gap; /* the longest time in which no op of some thread succeeded */
};

struct finish {
	uint64_t op, size;
	uint64_t stop; /* 1 if the reverse run must end now */
	struct figures figures;
};

/* No call is held. While `pending` is 1, the client makes the same call every POLL_NS. */
struct status {
	uint64_t pending;
	uint64_t delay_ns;         /* START: until all begin */
	uint64_t clock_ns, cpu_ns; /* the target's */
	struct figures reverse;    /* FINISH */
	char error[HAUL_TEXT_MAX]; /* empty on success */
};

#define POLL_NS (10 * NS_PER_MS)

/* Converts words from the host's byte order to the protocol's, or back. */
static inline void swap_words(void *words, size_t size)
{
	for (uint64_t *word = words; size; word++, size -= sizeof(*word))
		*word = htole64(*word);
}
