/* An engine's memory, and devices that only keep account of what is registered with them. */
#include "fixture.h"

#include <sys/mman.h>

struct fake_registration {
	struct registration registration;
	struct registration_request request;
};

struct memory *memory;
static struct fake_device fakes[DEVICES_MAX];
static uint32_t fakes_made;
static struct log quiet;

int load_config(struct config *config, const char *options)
{
	struct haul_config *given;

	succeeds(haul_config_new(&given));
	int error = haul_config_parse(given, options);

	if (!error)
		error = config_load(config, given);
	haul_config_free(given);
	return error;
}

struct memory *open_memory(const char *options)
{
	struct config config;
	struct memory *opened;

	succeeds(load_config(&config, options));
	succeeds(memory_open(&config, &quiet, INSTANCE, &opened));
	return opened;
}

void close_memory(void)
{
	memory_close(memory);
	memory = NULL;
	for (; fakes_made; fakes_made--)
		ck_assert_uint_eq(fakes[fakes_made - 1].locked, 0);
}

static int fake_pin(struct device *device, const struct registration_request *request,
		    struct registration **registration)
{
	struct fake_device *fake = container_of(device, struct fake_device, device);

	if (atomic_exchange(&fake->stall, false)) {
		sem_post(&fake->stalled);
		sem_wait(&fake->resume);
	}
	if (!range_fits(fake->locked, request->length, fake->memlock))
		return fail(-ENOMEM, "beyond RLIMIT_MEMLOCK");
	struct fake_registration *made = malloc(sizeof(*made));
	const uint32_t key = ++fake->last_key;

	require(made);
	*made = (struct fake_registration){ { device, key, ~key }, *request };
	fake->locked += request->length;
	*registration = &made->registration;
	return 0;
}

static int fake_unpin(struct registration *registration)
{
	struct fake_device *fake = container_of(registration->device, struct fake_device, device);
	struct fake_registration *made =
		container_of(registration, struct fake_registration, registration);

	if (fake->refuse_unpin)
		return fail(-EIO, "the device refused");
	fake->locked -= made->request.length;
	free(made);
	return 0;
}

struct fake_device *fake_new(uint8_t slot)
{
	static const struct device_ops ops = { .register_memory = fake_pin,
					       .deregister_memory = fake_unpin };
	struct fake_device *fake = &fakes[fakes_made++];

	*fake = (struct fake_device){ .device = { .ops = &ops,
						  .name = "fake0",
						  .slot = slot,
						  .epoch = fakes_made,
						  .numa_node = -1,
						  .max_registration = UINT64_MAX },
				      .memlock = UINT64_MAX,
				      .last_key = fakes_made << 24 };
	sem_init(&fake->stalled, 0, 0);
	sem_init(&fake->resume, 0, 0);
	return fake;
}

struct fake_device *fake_add(uint8_t slot)
{
	struct fake_device *fake = fake_new(slot);

	succeeds(memory_add_device(memory, &fake->device));
	return fake;
}

const struct registration_request *request_on(const struct registration_set *registered,
					      unsigned slot)
{
	struct registration *registration = registered->on[slot];

	require(registration && registered->lkeys[slot] == registration->lkey);
	return &container_of(registration, struct fake_registration, registration)->request;
}

struct haul_region *region_of(const void *buf, uint64_t length)
{
	struct haul_region *region;

	succeeds(region_get(memory, buf, length, 3, &region));
	if (region)
		region_put(region, 3);
	return region;
}

struct haul_counters counters_now(void)
{
	struct haul_counters counters = { 0 };

	memory_counters(memory, &counters);
	return counters;
}

void *allocate(size_t size)
{
	void *block;

	succeeds(arena_alloc(memory, 0, size, &block));
	return block;
}

void *map_pages(size_t length, int protection)
{
	void *pages = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(pages != MAP_FAILED);
	return pages;
}
