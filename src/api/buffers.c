/* The public calls about the arena, regions, shares and tickets. On the application's threads. */
#include "api/engine.h"
#include "base/error.h"
#include "memory/share.h"

static void *engine_allocate(struct haul_engine *engine, size_t alignment, size_t size)
{
	void *block = NULL;
	const int error = engine ? arena_alloc(engine->shared.memory, alignment, size, &block)
				 : fail(-EINVAL, "cannot allocate: engine is NULL");

	if (unlikely(error))
		errno = -error;
	return block;
}

void *haul_alloc(struct haul_engine *engine, size_t size)
{
	return engine_allocate(engine, 0, size);
}

void *haul_alloc_aligned(struct haul_engine *engine, size_t alignment, size_t size)
{
	return engine_allocate(engine, alignment, size);
}

int haul_free(struct haul_engine *engine, void *block)
{
	REQUIRE(engine);
	return arena_free(engine->shared.memory, block);
}

int haul_reserve(struct haul_engine *engine, size_t size)
{
	REQUIRE(engine);
	return arena_reserve(engine->shared.memory, size);
}

int haul_chunk_describe(struct haul_engine *engine, unsigned index, struct haul_chunk_info *info,
			size_t size)
{
	REQUIRE(engine);
	REQUIRE(info);
	struct haul_chunk_info chunk;
	const int error = arena_chunk(engine->shared.memory, index, &chunk);

	if (!error)
		copy_out(info, size, &chunk, sizeof(chunk));
	return error;
}

int haul_register(struct haul_engine *engine, void *base, size_t length,
		  struct haul_region **region)
{
	REQUIRE(engine);
	REQUIRE(region);
	return region_register(engine->shared.memory, base, length, region);
}

int haul_register_many(struct haul_engine *engine, const struct haul_range *ranges, size_t count,
		       struct haul_region **regions)
{
	REQUIRE(engine);
	if (!count)
		return 0;
	REQUIRE(ranges);
	REQUIRE(regions);
	return region_register_many(engine->shared.memory, ranges, count, regions);
}

int haul_register_dmabuf(struct haul_engine *engine, int fd, uint64_t offset, size_t length,
			 struct haul_region **region)
{
	REQUIRE(engine);
	REQUIRE(region);
	return region_register_dmabuf(engine->shared.memory, fd, offset, length, region);
}

void *haul_region_base(const struct haul_region *region)
{
	return region ? region->base : NULL;
}

int haul_region_set_near(struct haul_region *region, const char *devices)
{
	REQUIRE(region);
	REQUIRE(devices);
	return region_set_near(region, devices);
}

int haul_deregister(struct haul_region *region)
{
	REQUIRE(region);
	return region_deregister(region);
}

uint64_t haul_ticket_length(const struct haul_ticket *ticket)
{
	struct ticket decoded;

	return ticket && ticket_decode(&decoded, ticket) ? decoded.length : 0;
}

uint32_t haul_ticket_rights(const struct haul_ticket *ticket)
{
	struct ticket decoded;

	return ticket && ticket_decode(&decoded, ticket) ? decoded.rights : 0;
}

int haul_expose(struct haul_engine *engine, const char *name, void *base, size_t length,
		uint32_t rights, struct haul_share **share)
{
	REQUIRE(engine);
	REQUIRE(name);
	REQUIRE(share);
	return exposure_add(engine->shared.memory, name, base, length, rights, NULL, share);
}

int haul_expose_to(struct haul_engine *engine, const char *name, void *base, size_t length,
		   uint32_t rights, const char *const *key_ids, struct haul_share **share)
{
	REQUIRE(engine);
	REQUIRE(name);
	REQUIRE(key_ids);
	REQUIRE(share);
	const int error = engine_check_has_keys(engine);

	return error ? error
		     : exposure_add(engine->shared.memory, name, base, length, rights, key_ids,
				    share);
}

int haul_expose_mappable(struct haul_engine *engine, const char *name, size_t length,
			 uint32_t rights, struct haul_share **share)
{
	REQUIRE(engine);
	REQUIRE(name);
	REQUIRE(share);
	return exposure_add_mappable(engine->shared.memory, name, length, rights, share);
}

void *haul_share_base(const struct haul_share *share)
{
	return share ? load_relaxed(&share->base) : NULL;
}

void haul_share_ticket(const struct haul_share *share, struct haul_ticket *ticket)
{
	struct ticket fields = { 0 };

	if (share)
		share_ticket(share, &fields);
	if (ticket)
		ticket_encode(ticket, &fields);
}

int haul_unexpose(struct haul_share *share)
{
	REQUIRE(share);
	return exposure_remove(share);
}
