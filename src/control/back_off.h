/* The pause between attempts to connect to a peer or to use a rail. Any thread. */
#pragma once

#include <stdint.h>

/*
 * Returns the pause in nanoseconds. It doubles with each earlier failure, up to the limit. Half of
 * it is random, so that engines which failed together do not retry together.
 */
uint64_t back_off(uint32_t earlier_failures, uint64_t limit);
