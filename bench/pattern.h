/*
 * The test pattern for --verify, which is the same on every host. Each byte depends on its offset
 * and on a key. Every byte changes from one key to the next, so the check detects even one byte
 * that was not transferred.
 */
#pragma once

#include <stdint.h>

/* The word at `index`, as a number. In memory it is little-endian. */
uint64_t pattern_word(uint64_t key, uint64_t index);

void pattern_fill(uint8_t *bytes, uint64_t length, uint64_t key);

/* Returns the offset of the first wrong byte, or `length` if all are right. */
uint64_t pattern_mismatch(const uint8_t *bytes, uint64_t length, uint64_t key);

/*
 * A checksum that changes if any byte does. It is used for messages, because a message does not say
 * which part of the pattern it holds.
 */
uint64_t pattern_digest(const uint8_t *bytes, uint64_t length);
