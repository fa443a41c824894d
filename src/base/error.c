/* The calling thread's last failure, in words. */
#include "base/error.h"

#include <haul.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

#define ERROR_MAX 1024

static _Thread_local char last[ERROR_MAX];

int fail(int error, const char *format, ...)
{
	char text[ERROR_MAX]; /* an argument may be `last` itself */
	va_list args;

	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(last, text, strlen(text) + 1);
	return error;
}

int fail_errno(const char *format, ...)
{
	const int error = errno ? errno : EIO;
	char what[ERROR_MAX];
	char meaning[HAUL_TEXT_MAX];
	struct rlimit limit;
	va_list args;

	va_start(args, format);
	(void)vsnprintf(what, sizeof(what), format, args);
	va_end(args);
	if (error == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
		return fail(-error,
			    "%s: all %ju descriptors are in use, and each peer and lane needs one; "
			    "raise the limit with `ulimit -n` or LimitNOFILE= in the unit",
			    what, (uintmax_t)limit.rlim_cur);
	return fail(-error, "%s: %s", what, strerror_r(error, meaning, sizeof(meaning)));
}

const char *error_text(void)
{
	return last;
}

void text_format(char *text, size_t size, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	(void)vsnprintf(text, size, format, args);
	va_end(args);
}

const char *haul_last_error(void)
{
	return last;
}
