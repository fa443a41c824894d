/* An engine's memory, and devices that only keep account of what is registered with them. */
#pragma once

#include <semaphore.h>

#include "memory/share.h"
#include "unit.h"

#define INSTANCE 0x1122334455667788

struct fake_device {
	struct device device;
	_Atomic uint64_t locked, memlock; /* bytes */
	_Atomic uint32_t last_key;
	_Atomic bool refuse_unpin;
	_Atomic bool stall; /* the next pin() posts `stalled`, and waits for `resume` */
	sem_t stalled, resume;
};

extern struct memory *memory;

/* For configuration text. */
int load_config(struct config *config, const char *options);
struct memory *open_memory(const char *options);

/* Closes `memory`, and checks that no device has a registration left. */
void close_memory(void);

/* Not yet added. Each has a higher epoch than the last. */
struct fake_device *fake_new(uint8_t slot);
struct fake_device *fake_add(uint8_t slot);

/* What a device was asked for. */
const struct registration_request *request_on(const struct registration_set *registered,
					      unsigned slot);

/* The region that a new op would use, or NULL. It is not held. */
struct haul_region *region_of(const void *buf, uint64_t length);

struct haul_counters counters_now(void);
void *allocate(size_t size);
void *map_pages(size_t length, int protection);
