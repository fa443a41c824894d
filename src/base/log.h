/* Lines for the application's log hook, at a limited rate. Any thread. */
#pragma once

#include <haul.h>
#include <pthread.h>

#include "base/util.h"

struct config;

struct log {
	haul_log_fn *hook;
	void *arg;
	enum haul_log_level level;
	pthread_mutex_t lock;
	uint64_t window_start;
	uint32_t lines, dropped;
};

void log_init(struct log *log, const struct config *config);
void log_fini(struct log *log);

/* Control characters, which a peer may have chosen, are escaped. */
void log_line(struct log *log, enum haul_log_level level, const char *format, ...) PRINTF(3, 4);
