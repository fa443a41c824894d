/*
 * An ordinary store first reads its line, which is wasted if the line is in no cache. A streaming
 * store does not, but evicts the line, which is far worse for a buffer that is used over and over.
 * So the choice goes by how much has been copied since the same destination was last written.
 */
#include "transport/shm/copy.h"

#ifdef __x86_64__
#include <immintrin.h>

/* The shortest copy that may stream, and the grain of the history. */
#define BLOCK_SIZE (32 * KIB)
#define CACHE_REACH (COPIER_PLACES * BLOCK_SIZE) /* one core's part of a last-level cache */

static bool copier_is_reused(struct copier *copier, const void *to, size_t length)
{
	const uintptr_t block = (uintptr_t)to / BLOCK_SIZE;
	struct copier_place *place = &copier->places[block % COPIER_PLACES];
	const bool reused = place->block == block && copier->copied - place->when <= CACHE_REACH;

	*place = (struct copier_place){ block, copier->copied };
	copier->copied += length;
	return reused;
}

__attribute__((target("avx"))) static void copier_copy_streaming(char *to, const char *from,
								 size_t length)
{
	size_t at = -(uintptr_t)to % CACHE_LINE;

	memcpy(to, from, at);
	for (; length - at >= CACHE_LINE; at += CACHE_LINE) {
		const __m256i_u *source = (const void *)(from + at);
		__m256i *line = (void *)(to + at);

		_mm256_stream_si256(line, _mm256_loadu_si256(source));
		_mm256_stream_si256(line + 1, _mm256_loadu_si256(source + 1));
	}
	memcpy(to + at, from + at, length - at);
	_mm_sfence(); /* no release orders these stores before the result that reports them */
}

void copier_copy(struct copier *copier, void *to, const void *from, size_t length)
{
	if (length >= BLOCK_SIZE && __builtin_cpu_supports("avx") &&
	    !copier_is_reused(copier, to, length))
		copier_copy_streaming(to, from, length);
	else
		memcpy(to, from, length);
}

#define WITH_PREFETCHW __attribute__((target("prfchw")))

#else

#define WITH_PREFETCHW

void copier_copy(struct copier *copier, void *to, const void *from, size_t length)
{
	(void)copier;
	memcpy(to, from, length);
}

#endif

/* Asking for all the lines first lets their transfers overlap, as those of plain stores do not. */
WITH_PREFETCHW void copy_to_shared(void *to, const void *from, size_t length)
{
	for (size_t at = CACHE_LINE; at < length; at += CACHE_LINE)
		__builtin_prefetch((char *)to + at, 1);
	copy_bytes(to, from, length);
}
