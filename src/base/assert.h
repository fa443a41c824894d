/*
 * Assertions of haul's own rules. They never check input from a caller or a peer.
 *
 * The tests, the fuzzers and the simulation link a copy of the library that is compiled with
 * HAUL_ASSERTIONS. The installed library has none, because it promises never to abort.
 */
#pragma once

#include <assert.h>

#ifndef HAUL_ASSERTIONS
#define HAUL_ASSERTIONS 0
#endif

/* The condition is always compiled, so it cannot go stale. It must have no side effect. */
#define ASSERT(condition) (HAUL_ASSERTIONS ? assert(condition) : (void)0)

/* A state machine lists its legal moves in a table, with a set of STATE() bits for each state. */
#define STATE(state) (1U << (state))
#define ASSERT_MOVE(moves, from, to) ASSERT((moves)[from] & STATE(to))
