/* Allocates, registers and frees the client's buffers. Runs on the main thread. */
#include "buffer.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#define NOT_ZERO 0x5a /* pages of zeros can be cheaper to move than real data */

static uint8_t *map_pages(uint64_t length)
{
	void *pages =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

bool buffer_open(struct buffer *buffer, struct haul_engine *engine, enum memory memory,
		 uint64_t length)
{
	const bool arena = memory == MEMORY_ARENA;

	buffer->memory = memory;
	buffer->length = length;
	buffer->bytes = arena ? haul_alloc_aligned(engine, PAGE, length) : map_pages(length);
	if (!buffer->bytes) {
		complain("cannot allocate %" PRIu64 " bytes: %s", length,
			 arena ? haul_last_error() : strerror(errno));
		return false;
	}
	memset(buffer->bytes, NOT_ZERO, length);
	if (memory == MEMORY_OWN && haul_register(engine, buffer->bytes, length, &buffer->region)) {
		complain("%s", haul_last_error());
		return false;
	}
	return true;
}

void buffer_close(struct buffer *buffer, struct haul_engine *engine)
{
	if (buffer->memory == MEMORY_ARENA)
		haul_free(engine, buffer->bytes);
	else if (buffer->region && haul_deregister(buffer->region))
		complain("%s", haul_last_error()); /* a region must stay mapped */
	else if (buffer->bytes)
		munmap(buffer->bytes, buffer->length);
}
