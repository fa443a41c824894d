/* Small things that every file may need. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN and MAX */

#define CACHE_LINE 64
#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define COLD __attribute__((cold, noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member)                                                        \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define load_relaxed(p) atomic_load_explicit(p, memory_order_relaxed)
#define load_acquire(p) atomic_load_explicit(p, memory_order_acquire)
#define store_relaxed(p, v) atomic_store_explicit(p, v, memory_order_relaxed)
#define store_release(p, v) atomic_store_explicit(p, v, memory_order_release)

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

static inline uint32_t round_up_to_power_of_2(uint32_t value)
{
	return value <= 1 ? 1 : 2U << (31 - __builtin_clz(value - 1));
}

/* Fibonacci hashing. Use the high bits. */
static inline uint64_t hash_bits(uint64_t key)
{
	return key * 0x9e3779b97f4a7c15;
}

/* Whether [offset, offset + length) lies within [0, size), with no overflow. */
static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

/* memcpy() by libc. If gcc can tell that a length is under 8 KiB, it uses a slow `rep movs`. */
static inline void copy_bytes(void *to, const void *from, size_t length)
{
	__asm__("" : "+r"(length));
	memcpy(to, from, length);
}

/* Zeroed memory that shares no cache line with any other. For free(). */
static inline void *calloc_lines(size_t size)
{
	const size_t whole = round_up(size, CACHE_LINE);
	void *memory = aligned_alloc(CACHE_LINE, whole);

	return memory ? memset(memory, 0, whole) : NULL;
}

/* Fills a caller's struct, which may be older and shorter than ours, or newer and longer. */
static inline void copy_out(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, MIN(their_size, our_size));
}
