/* SIGINT and SIGTERM, which only the main thread takes, when it asks for them. */
#pragma once

#include "util.h"

/* Call it before any thread starts. While signals are not held, they end the process. */
void signals_hold(bool hold);

/* Returns the signal, or 0 after `timeout_ns`, or after signals_wake(). */
int signals_wait(uint64_t timeout_ns);

/* Any thread. */
void signals_wake(void);
