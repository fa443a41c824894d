/* The calling thread's last failure, in words. An error is worded once, where it starts. */
#pragma once

#include <errno.h>

#include "base/util.h"

/* Records the words and returns `error`, a negative errno. An argument may be error_text(). */
int fail(int error, const char *format, ...) PRINTF(2, 3) __attribute__((cold));

/*
 * The same for a failed system call: returns -errno and appends its meaning. Running out of
 * descriptors also gives the limit and how to raise it.
 */
int fail_errno(const char *format, ...) PRINTF(1, 2) __attribute__((cold));

const char *error_text(void);

/* snprintf() for words that may be cut short. */
void text_format(char *text, size_t size, const char *format, ...) PRINTF(3, 4);
