/* The options from the command line. They do not change once a thread has started. */
#pragma once

#include <haul.h>
#include <sched.h>

#include "usage.h"

#define PEERS_MAX 1024
#define SIZES_MAX 64
#define SETTINGS_MAX 64
#define THREADS_MAX 256
#define DEPTH_MAX 32768
#define BYTES_MAX (1024 * GIB)
#define RATE_MAX 1000000000
#define SECONDS_MAX 1000000

enum op {
	OP_WRITE,
	OP_READ,
	OP_SEND,
	OP_CALL,
	OP_LEND,
	OP_CAS,
	OP_FAA,
	OP_KINDS
};

extern const char *const op_names[OP_KINDS];

static inline bool op_is_atomic(enum op op)
{
	return op == OP_CAS || op == OP_FAA;
}

static inline bool op_is_transfer(enum op op)
{
	return op == OP_READ || op == OP_WRITE;
}

/* Where the client keeps the data that its ops move. */
enum memory {
	MEMORY_ARENA,
	MEMORY_OWN,   /* the program's own, registered once */
	MEMORY_PLAIN, /* the program's own, not registered */
	MEMORY_KINDS
};

extern const char *const memory_names[MEMORY_KINDS];

enum priority {
	PRIORITY_NORMAL,
	PRIORITY_HIGH,
	PRIORITY_LOW,
	PRIORITY_KINDS
};

extern const char *const priority_names[PRIORITY_KINDS];

/* Normal priority needs no flag, and an op with none takes the shortest path. */
static inline uint32_t priority_flag(enum priority priority)
{
	return priority == PRIORITY_HIGH  ? HAUL_PRIORITY_HIGH
	       : priority == PRIORITY_LOW ? HAUL_PRIORITY_LOW
					  : 0;
}

enum format {
	FORMAT_TABLE,
	FORMAT_JSON,
	FORMAT_CSV
};

/* Texts for haul_config_parse(), in order. */
struct settings {
	const char *texts[SETTINGS_MAX];
	unsigned count;
};

/* A number that is 0 was not given. */
struct options {
	const char *listen, *address;
	enum op op;
	enum memory memory;
	uint64_t sizes[SIZES_MAX];
	unsigned size_count;
	uint64_t span, beside, limit;
	enum priority priority, beside_priority;
	uint32_t depth, batch, threads, workers, deadline_ms, idle, peers, segments, clients;
	uint64_t count, duration_ns, warmup_ns, interval_ns, rate;
	enum format format;
	const char *plot;
	const char *transport; /* NULL for any */
	bool reactor, verify, mappable, nic_atomics, visible, scatter, checksum, bidirectional;
	bool own_target;             /* the target is in this process */
	cpu_set_t cpus, target_cpus; /* an empty set means any CPU */
	struct settings settings, target_settings;
};

/* Exits after --help, --version or bad usage. */
void options_parse(struct options *options, int argc, char **argv);

/* Returns why these options do not go together, or NULL if they do. */
const char *options_conflict(const struct options *options);
