/* A client's buffer, in the kind of memory that --memory names. */
#pragma once

#include "options.h"

struct buffer {
	uint8_t *bytes; /* NULL if there is no buffer */
	uint64_t length;
	enum memory memory;
	struct haul_region *region;
};

/* Fills a zeroed struct. Prints any error. Call buffer_close() even if this fails. */
bool buffer_open(struct buffer *buffer, struct haul_engine *engine, enum memory memory,
		 uint64_t length);
void buffer_close(struct buffer *buffer, struct haul_engine *engine);
