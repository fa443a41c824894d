/* Numbers as people write them, in any locale. Any thread. haul.h has sizes and times. */
#pragma once

#include "base/util.h"

/* A whole number, in decimal or after "0x". */
int parse_count(const char *text, uint64_t *count);

/* ctype.h depends on the application's locale, and these do not. */
#define BLANKS " \t\r\n\v\f"
#define DIGITS "0123456789"

static inline bool is_blank(char c)
{
	return c && strchr(BLANKS, c);
}

static inline char to_lower(char c)
{
	return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* -1 for what is not one. */
static inline int hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c = to_lower(c);
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* A stretch of a longer text. */
struct span {
	const char *at;
	size_t length;
};

/* As the arguments of "%.*s", cut short so that the rest of an error still fits. */
#define SPAN_ARGS(span) (int)MIN((span).length, (size_t)100), (span).at

/* Without the blanks at either end. */
struct span span_trim(const char *at, size_t length);

/* The place of a span, in either case, among words that are apart by '|'. -1 if it is not one. */
int span_choice(struct span span, const char *words);
