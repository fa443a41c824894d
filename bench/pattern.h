/*
 * The bytes that --verify moves, the same on every host. They depend on their place and on a key.
 * Each byte differs from the one that the key before gives, so even one missing byte shows.
 */
#pragma once

#include <stdint.h>

/* The word at `index`, as a number. In memory it is little-endian. */
uint64_t pattern_word(uint64_t key, uint64_t index);

void pattern_fill(uint8_t *bytes, uint64_t length, uint64_t key);

/* The offset of the first wrong byte, or `length`. */
uint64_t pattern_mismatch(const uint8_t *bytes, uint64_t length, uint64_t key);

/* Changes if any byte does. For messages, which do not say where in the pattern they belong. */
uint64_t pattern_digest(const uint8_t *bytes, uint64_t length);
