/* Lines for the application's log hook, at a limited rate. Any thread. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/config.h"
#include "base/error.h"

#define LINES_PER_SECOND 100
#define LOG_LINE_MAX 1024
#define ESCAPE_SIZE sizeof("\\xff")

void log_init(struct log *log, const struct config *config)
{
	*log = (struct log){ .hook = config->log,
			     .arg = config->log_arg,
			     .level = config->log_level,
			     .lock = PTHREAD_MUTEX_INITIALIZER,
			     .window_start = clock_now() };
}

static void log_report_dropped(struct log *log)
{
	char line[HAUL_TEXT_MAX];

	if (!log->dropped)
		return;
	text_format(line, sizeof(line),
		    "%u log lines were dropped, beyond the limit of %d a second", log->dropped,
		    LINES_PER_SECOND);
	log->dropped = 0;
	log->hook(log->arg, MIN(log->level, HAUL_LOG_WARNING), line);
}

void log_fini(struct log *log)
{
	log_report_dropped(log);
	pthread_mutex_destroy(&log->lock);
}

static bool log_admit(struct log *log)
{
	const uint64_t now = clock_now();

	if (now - log->window_start >= SECOND) {
		log_report_dropped(log);
		log->window_start = now;
		log->lines = 0;
	}
	if (log->lines == LINES_PER_SECOND) {
		log->dropped++;
		return false;
	}
	log->lines++;
	return true;
}

static void log_escape(char *to, size_t size, const char *from)
{
	size_t used = 0;

	for (; *from && used + ESCAPE_SIZE <= size; from++) {
		const uint8_t byte = (uint8_t)*from;

		if (byte < ' ' || byte == 0x7f)
			used += (size_t)snprintf(to + used, ESCAPE_SIZE, "\\x%02x", byte);
		else
			to[used++] = *from;
	}
	to[used] = '\0';
}

void log_line(struct log *log, enum haul_log_level level, const char *format, ...)
{
	char raw[LOG_LINE_MAX];
	char line[LOG_LINE_MAX];
	va_list args;

	if (!log->hook || level > log->level)
		return;
	pthread_mutex_lock(&log->lock);
	if (log_admit(log)) {
		va_start(args, format);
		(void)vsnprintf(raw, sizeof(raw), format, args);
		va_end(args);
		log_escape(line, sizeof(line), raw);
		log->hook(log->arg, level, line);
	}
	pthread_mutex_unlock(&log->lock);
}

void log_refusal(struct log *log, enum refusal what)
{
	if (!(atomic_fetch_or(&log->refusals, 1U << what) & 1U << what))
		log_line(log, HAUL_LOG_WARNING, "%s; going on without that", error_text());
}
