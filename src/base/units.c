/* Numbers, sizes and times as people write them. Any thread. */
#include "base/units.h"

#include <haul.h>

#include "base/clock.h"
#include "base/error.h"

struct unit {
	const char *names;
	uint64_t scale;
};

static const struct unit size_units[] = {
	{ "|b|byte|bytes", 1 },         { "k|kb|ki|kib", KIB },
	{ "m|mb|mi|mib", MIB },         { "g|gb|gi|gib", GIB },
	{ "t|tb|ti|tib", (KIB * GIB) }, { "p|pb|pi|pib", (MIB * GIB) },
	{ "e|eb|ei|eib", (GIB * GIB) }, { NULL, 0 },
};

static const struct unit time_units[] = {
	{ "ns|nsec", 1 },
	{ "us|usec|\xc2\xb5s|\xce\xbcs", MICROSECOND }, /* the micro sign and mu, in UTF-8 */
	{ "ms|msec", MILLISECOND },
	{ "s|sec|secs|second|seconds", SECOND },
	{ "m|min|mins|minute|minutes", 60 * SECOND },
	{ "h|hr|hour|hours", 3600 * SECOND },
	{ NULL, 0 },
};

struct span span_trim(const char *at, size_t length)
{
	for (; length && is_blank(*at); length--)
		at++;
	while (length && is_blank(at[length - 1]))
		length--;
	return (struct span){ at, length };
}

int span_choice(struct span span, const char *words)
{
	for (int place = 0;; place++) {
		const size_t length = strcspn(words, "|");
		size_t same = 0;

		while (same < MIN(length, span.length) && to_lower(span.at[same]) == words[same])
			same++;
		if (same == length && same == span.length)
			return place;
		if (!words[length])
			return -1;
		words += length + 1;
	}
}

static int units_read_digits(struct span digits, int radix, uint64_t *value)
{
	*value = 0;
	for (size_t i = 0; i < digits.length; i++) {
		const int digit = hex_digit(digits.at[i]);

		if (digit < 0 || digit >= radix)
			return -EINVAL;
		if (__builtin_mul_overflow(*value, radix, value) ||
		    __builtin_add_overflow(*value, digit, value))
			return -ERANGE;
	}
	return 0;
}

/* Reads "WHOLE[.FRACTION] UNIT" in integers, so that it is exact but for rounding down. */
static int units_read_scaled(const char *text, const struct unit *unit, uint64_t *value)
{
	const char *start = text + strspn(text, BLANKS);
	const struct span whole = { start, strspn(start, DIGITS) };
	const char *fraction = start + whole.length + (start[whole.length] == '.');
	const size_t places = strspn(fraction, DIGITS);
	const struct span name = span_trim(fraction + places, strlen(fraction + places));
	const bool integral = strspn(fraction, "0") == places;
	uint64_t part = 0;

	if (!whole.length && !places)
		return -EINVAL;
	if (units_read_digits(whole, 10, value))
		return -ERANGE;
	if (!*value && integral && !name.length)
		return 0;
	while (unit->names && span_choice(name, unit->names) < 0)
		unit++;
	if (!unit->names || (unit->scale == 1 && !integral))
		return -EINVAL;
	for (size_t i = places; i-- > 0;)
		part = (part + (uint64_t)(fraction[i] - '0') * unit->scale) / 10;
	if (__builtin_mul_overflow(*value, unit->scale, value) ||
	    __builtin_add_overflow(*value, part, value))
		return -ERANGE;
	return 0;
}

static int units_conclude(int error, const char *text, const char *wanted, uint64_t value,
			  uint64_t *out)
{
	if (error == -ERANGE)
		return fail(error, "\"%.100s\" is too large for 64 bits", text);
	if (error)
		return fail(error, "\"%.100s\" is not %s", text, wanted);
	*out = value;
	return 0;
}

int parse_count(const char *text, uint64_t *count)
{
	struct span digits = span_trim(text, strlen(text));
	const bool hex = digits.length > 2 && digits.at[0] == '0' && to_lower(digits.at[1]) == 'x';
	uint64_t value = 0;

	if (hex)
		digits = (struct span){ digits.at + 2, digits.length - 2 };
	const int error =
		digits.length ? units_read_digits(digits, hex ? 16 : 10, &value) : -EINVAL;

	return units_conclude(error, text, "a whole number", value, count);
}

int haul_size_parse(const char *text, uint64_t *bytes)
{
	uint64_t value = 0;

	if (!text || !bytes)
		return fail(-EINVAL, "haul_size_parse() was given NULL");
	const int error = units_read_scaled(text, size_units, &value);

	return units_conclude(error, text, "a size, such as 4096, 64K or 1.5GiB", value, bytes);
}

int haul_time_parse(const char *text, uint64_t *nanoseconds)
{
	uint64_t value = 0;

	if (!text || !nanoseconds)
		return fail(-EINVAL, "haul_time_parse() was given NULL");
	const int error = units_read_scaled(text, time_units, &value);

	return units_conclude(error, text,
			      "a time with a unit (ns, us, ms, s, min or h), such as 200ms", value,
			      nanoseconds);
}
