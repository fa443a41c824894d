/*
 * Both ends of an atomic that the owner's CPU performs. On the worker.
 *
 * No instruction changes 32 bytes at once, so the owner's workers take a lock for every atomic. One
 * of 8 bytes is also a single instruction, so that the application's own atomics can share its
 * word.
 */
#pragma once

#include "base/wire.h"
#include "worker/path/channel.h"

void cpu_atomic_start(struct op *op);

/* The answer has as many bytes as the op. */
void cpu_atomic_answered(struct op *op, const uint8_t *answer);

/* Returns the length of the answer that it has written, or an error. */
int cpu_atomic_serve(const struct channel *channel, struct wire *wire, uint8_t *answer);
