/* Lines for the application's log hook, at a limited rate. Any thread. */
#pragma once

#include <haul.h>
#include <pthread.h>

#include "base/util.h"

struct config;

/* What is only an optimisation, and so may be refused by a container or a seccomp filter. */
enum refusal {
	REFUSED_PINNING,
	REFUSED_NUMA,
	REFUSED_HUGE_PAGES,
	REFUSED_PIDFD,
	REFUSED_REGISTRATION
};

struct log {
	haul_log_fn *hook;
	void *arg;
	enum haul_log_level level;
	pthread_mutex_t lock;
	uint64_t window_start;
	uint32_t lines, dropped;
	_Atomic uint32_t refusals; /* a bit for each that has been logged */
};

void log_init(struct log *log, const struct config *config);
void log_fini(struct log *log);

/* Control characters, which a peer may have chosen, are escaped. */
void log_line(struct log *log, enum haul_log_level level, const char *format, ...) PRINTF(3, 4);

/* Logs error_text() as a warning, the first time that an engine is refused this. */
void log_refusal(struct log *log, enum refusal what);
