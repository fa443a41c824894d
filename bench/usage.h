/* Help and error messages. */
#pragma once

#include "util.h"

#define EXIT_USAGE 2
#define EXIT_SIGNAL 128 /* plus its number */

extern const char usage_text[];

/* Prints one line to the standard error, after the program's name. */
PRINTF(1, 2) void complain(const char *format, ...);

/* For bad usage. Both point to --help, and exit. */
_Noreturn PRINTF(1, 2) void refuse(const char *format, ...);
_Noreturn void exit_with_hint(void);
