/* What the fuzzers of parsers share. */
#pragma once

#include <stdio.h>

#include "base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) ((condition) ? (void)0 : broken(#condition, __LINE__))

_Noreturn static inline void broken(const char *condition, int line)
{
	(void)fprintf(stderr, "line %d: %s is false (last error: %s)\n", line, condition,
		      error_text());
	abort();
}

/* The input up to its first NUL, in a block of its exact size, for ASan to guard. */
static inline char *text_of(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);

	require(text);
	return text;
}

/* Whether a call failed with a negative errno, and said why. Its words are then forgotten. */
static inline bool refuses(int result)
{
	const bool explained = *error_text();

	fail(-EINVAL, "%s", "");
	return result < 0 && explained;
}
