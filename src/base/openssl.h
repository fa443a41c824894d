/*
 * How haul shares OpenSSL with the application. Any thread.
 *
 * haul never cleans it up. But OpenSSL may free its state during exit(), when the engine's threads
 * may still be running, and its locks must be free during fork(). So every call to it comes between
 * openssl_enter() and openssl_leave(), for which both of those wait.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Call this before the others. */
int openssl_init(void);

/* Fails if the process is exiting. These do not nest. Errors that OpenSSL queues are dropped. */
int openssl_enter(void);
void openssl_leave(void);

/* In between: why OpenSSL's last call failed. */
const char *openssl_reason(void);

/* Compares in constant time. It needs none of the above. */
bool secrets_equal(const void *a, const void *b, size_t size);
