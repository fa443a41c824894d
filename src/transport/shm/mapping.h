/* The peer's mappable exposures that one lane has mapped. On the lane's worker. */
#pragma once

#include <sys/types.h>

#include "lane/transport.h"
#include "transport/shm/copy.h"

#define MAPPINGS_MAX 64
#define MAPPING_HINTS 256

struct mappable_header;

struct mapping {
	uint64_t share;
	struct mappable_header *header; /* NULL if it could not be mapped, so as not to try again */
	size_t size;
	uint64_t length; /* this and the rights were checked once, and are not read again */
	uint32_t rights;
	uint64_t used; /* when, in lookups */
};

struct mappings {
	pid_t owner;
	uint32_t count;
	uint32_t hand; /* the next entry that may have to make room */
	uint64_t lookups;
	struct mapping *entries;      /* allocated on first use */
	uint8_t hints[MAPPING_HINTS]; /* by a share's slot, where it was last found */
};

/* Maps the exposure if need be. NULL if it has to be reached through the ring. */
const struct mapping *mappings_get(struct mappings *mappings, const struct ticket *ticket);

/* Unmaps the exposures that have died, or all of them. */
void mappings_sweep(struct mappings *mappings);
void mappings_clear(struct mappings *mappings);

/* Does a read or write, or sets the slice's error as share_enter() would. */
void mapping_copy(const struct mapping *mapping, struct copier *copier, struct slice *slice);
