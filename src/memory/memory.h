/*
 * An engine's memory: the arena, the regions and the shares, and their registrations on each
 * device. Any thread, except that calls marked "blocks" stay off the workers and control thread.
 */
#pragma once

#include "base/config.h"
#include "base/log.h"
#include "lane/device.h"

struct memory;

int memory_open(const struct config *config, struct log *log, uint64_t instance,
		struct memory **memory);

/* Frees everything, whatever the application left. The devices must still be there. */
void memory_close(struct memory *memory);

/*
 * Blocks. Registers every region and share with a new device, in place of whichever had its slot,
 * and everything later too. After an error the device must not be used. Devices that have been
 * removed are passed over by all registrations.
 */
int memory_add_device(struct memory *memory, struct device *device);

/* The device in a slot, or NULL. It may have been removed. Lock-free. */
struct device *memory_device(const struct memory *memory, unsigned slot);

/* Fills in registrations, arena_mapped and arena_used. */
void memory_counters(struct memory *memory, struct haul_counters *counters);

/* The arena, as the public calls of these names, but with negative errno returns. May block. */
int arena_alloc(struct memory *memory, size_t alignment, size_t size, void **block);
int arena_free(struct memory *memory, void *block);
int arena_reserve(struct memory *memory, size_t size);
int arena_chunk(struct memory *memory, unsigned index, struct haul_chunk_info *info);

/* A block of a size that is not 0, or NULL if the arena would have to grow. Does not block. */
void *arena_take(struct memory *memory, size_t alignment, size_t size);
