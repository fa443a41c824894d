/* Copies that suit where their destination is cached. On a worker. */
#pragma once

#include "base/util.h"

#define COPIER_PLACES 257 /* odd, since large copies start at round addresses */

/* memcpy() that bypasses the cache when the destination would not stay in it. One per worker. */
struct copier {
	uint64_t copied; /* the clock: bytes in large copies so far */
	struct copier_place {
		uintptr_t block;
		uint64_t when;
	} places[COPIER_PLACES];
};

/* memcpy() to lines that another core has in its cache. */
void copy_to_shared(void *to, const void *from, size_t length);

void copier_copy(struct copier *copier, void *to, const void *from, size_t length);
