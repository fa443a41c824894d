/* Generates and checks the test pattern for --verify. Any thread. */
#include "pattern.h"

#include <endian.h>
#include <string.h>

#define WORD sizeof(uint64_t)
#define LOW_BITS 0x0101010101010101ULL
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

/* This is a bijection, because the multiplier is odd. */
static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 32) * GOLDEN_RATIO;
	value = (value ^ value >> 29) * GOLDEN_RATIO;
	return value ^ value >> 32;
}

uint64_t pattern_word(uint64_t key, uint64_t index)
{
	return (mix(key * GOLDEN_RATIO + index) & ~LOW_BITS) | (key & 1 ? LOW_BITS : 0);
}

static uint8_t pattern_byte(uint64_t key, uint64_t offset)
{
	return (uint8_t)(pattern_word(key, offset / WORD) >> offset % WORD * 8);
}

static uint64_t load_word(const uint8_t *bytes)
{
	uint64_t word;

	memcpy(&word, bytes, WORD);
	return le64toh(word);
}

void pattern_fill(uint8_t *bytes, uint64_t length, uint64_t key)
{
	uint64_t at = 0;

	for (; length - at >= WORD; at += WORD) {
		const uint64_t word = htole64(pattern_word(key, at / WORD));

		memcpy(bytes + at, &word, WORD);
	}
	for (; at < length; at++)
		bytes[at] = pattern_byte(key, at);
}

uint64_t pattern_mismatch(const uint8_t *bytes, uint64_t length, uint64_t key)
{
	uint64_t at = 0;

	while (length - at >= WORD && load_word(bytes + at) == pattern_word(key, at / WORD))
		at += WORD;
	while (at < length && bytes[at] == pattern_byte(key, at))
		at++;
	return at;
}

uint64_t pattern_digest(const uint8_t *bytes, uint64_t length)
{
	uint64_t digest = length, at = 0;

	for (; length - at >= WORD; at += WORD)
		digest = mix(digest ^ load_word(bytes + at));
	for (; at < length; at++)
		digest = mix(digest ^ bytes[at]);
	return digest;
}
