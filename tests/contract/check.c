/* The checks behind harness.h's macros. Any thread. */
#include <stdarg.h>

#include "harness.h"

bool outside_check;

void fail_at(const char *file, int line, const char *format, ...)
{
	char why[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(why, sizeof(why), format, args);
	va_end(args);
	if (!outside_check)
		ck_abort_msg("%s:%d: %s", file, line, why);
	fprintf(stderr, "%s:%d: %s\n", file, line, why);
	_exit(EXIT_FAILURE);
}

static const char *status_name(int status)
{
	const char *name = status < 0 ? strerrorname_np(-status) : NULL;

	return name ? text("-%s", name) : text("%d", status);
}

void check_text_at(const char *file, int line, const char *whole, const char *part)
{
	if (!strcasestr(whole, part))
		fail_at(file, line, "\"%s\" does not mention \"%s\"", whole, part);
}

void check_return_at(const char *file, int line, const char *call, int got, int wanted)
{
	if (got != wanted)
		fail_at(file, line, "%s gave %s, not %s (%s)", call, status_name(got),
			status_name(wanted), got < 0 ? haul_last_error() : "");
	if (got < 0 && !*haul_last_error())
		fail_at(file, line, "%s failed without saying why", call);
}

struct haul_result check_result_at(const char *file, int line, struct haul_result result,
				   int status, unsigned outcomes)
{
	static const char *const names[] = { [HAUL_APPLIED] = "APPLIED",
					     [HAUL_NOT_APPLIED] = "NOT_APPLIED",
					     [HAUL_UNKNOWN] = "UNKNOWN" };

	if (result.outcome >= COUNT(names))
		fail_at(file, line, "%u is not an outcome", result.outcome);
	if (result.status != status || !(outcomes & 1U << result.outcome))
		fail_at(file, line, "op %u of kind %u gave %s and %s, not %s and %s (%s)",
			TAG_OF(result), result.kind, status_name(result.status),
			names[result.outcome], status_name(status), names[__builtin_ctz(outcomes)],
			result.reason);
	if (!result.reason || !status != !*result.reason)
		fail_at(file, line, "status %s came with the reason \"%s\"", status_name(status),
			result.reason ? result.reason : "(null)");
	return result;
}
