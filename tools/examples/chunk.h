/*
 * The protocol between chunk-client and chunk-server. A call carries a chunk's number and lends one
 * buffer. The server moves the data when it is ready, and replies with an errno value, or 0.
 */
#pragma once

#include <endian.h>
#include <err.h>
#include <haul.h>

#define CHUNK_SIZE (1024 * 1024)
#define CHUNKS 16

enum chunk_method {
	CHUNK_PUT = 1,
	CHUNK_GET
};

/* Both are little-endian. */
struct chunk_request {
	uint32_t number;
};

struct chunk_reply {
	uint32_t error;
	uint32_t length;
};

static inline void must(int status)
{
	if (status < 0)
		errx(1, "%s", haul_last_error());
}
