/*
 * Opens and closes shares, and knows who is inside them. Any thread.
 *
 * A slot's state is one word: the generation as it lies in the id, OPEN, and a count of threads.
 * A thread gets in by a compare-and-swap that sees the right generation and OPEN, so after
 * share_close() the count only falls. The other fields change only while it is closed and quiet.
 */
#include "base/error.h"
#include "memory/internal.h"

#define GENERATION ((uint64_t)SHARES_MAX)
#define OPEN (GENERATION / 2)
#define INSIDE (OPEN - 1)

#define ATOMIC_RIGHTS (HAUL_ATOMIC | HAUL_ATOMIC_NIC)

/* Above every address of a process, which regions and windows use as their iovas. */
#define IOVA_FIRST ((uint64_t)1 << 57)
#define IOVA_SPACE (((uint64_t)1 << 63) - IOVA_FIRST)

static uint64_t share_open_state(uint64_t id)
{
	return (id - share_slot(id)) | OPEN;
}

/* Whether the share is closed, no thread is inside it, and no device can reach it. */
static bool share_is_revoked(const struct haul_share *share)
{
	return !(load_relaxed(&share->state) & (OPEN | INSIDE)) && !share->is_registered;
}

static struct haul_share *shares_at(const struct shares *shares, uint32_t slot)
{
	struct haul_share *slots = load_acquire(&shares->blocks[slot / SHARES_PER_BLOCK].slots);

	return slots ? &slots[slot % SHARES_PER_BLOCK] : NULL;
}

int share_check_rights(uint32_t rights, const void *base)
{
	if (!rights || rights & ~(uint32_t)RIGHTS_ALL)
		return fail(-EINVAL,
			    "rights of %#x are not one or more of HAUL_READ, HAUL_WRITE, "
			    "HAUL_ATOMIC and HAUL_ATOMIC_NIC",
			    rights);
	if ((rights & ATOMIC_RIGHTS) == ATOMIC_RIGHTS)
		return fail(-EINVAL, "atomics have one home: HAUL_ATOMIC or HAUL_ATOMIC_NIC");
	if (rights & ATOMIC_RIGHTS && (uintptr_t)base % sizeof(uint64_t))
		return fail(-EINVAL, "atomics need a base that is aligned to 8 bytes, not %p",
			    base);
	return 0;
}

static unsigned share_stripe(const struct haul_share *share)
{
	return share_slot(share->id) % REGION_STRIPES;
}

static int share_check_region(const struct haul_region *region, uint32_t rights)
{
	if (region->registered.request.read_only && rights != HAUL_READ)
		return fail(-EFAULT, "the region at %p is read-only, so peers may only read it",
			    (void *)region->base);
	if (region->kind == REGION_DMABUF && rights & HAUL_ATOMIC)
		return fail(-EOPNOTSUPP, "the CPU cannot touch a dmabuf; use HAUL_ATOMIC_NIC");
	return 0;
}

static int share_hold_region(struct haul_share *share, void *base, uint64_t length, uint32_t rights,
			     bool is_grant)
{
	struct haul_region *region = NULL;
	int error = range_check(base, length);

	if (!error)
		error = region_get(share->memory, base, length, share_stripe(share), &region);
	/*
	 * An exposure may outlast another that it lies in, so it gets a region of its own. And
	 * memory that was read-only when it was exposed may be writable by now.
	 */
	const bool unsuited =
		region && region->kind == REGION_EXPOSED &&
		(!is_grant || (region->registered.request.read_only && rights != HAUL_READ));

	if (region && (unsuited || (error = share_check_region(region, rights)))) {
		region_put(region, share_stripe(share));
		region = NULL;
	}
	share->region = region;
	if (!error && !region && is_grant)
		share->fragile = range_may_fault(share->memory->map_query, base, length,
						 rights != HAUL_READ);
	return error;
}

static inline void share_publish(struct haul_share *share, void *base, uint64_t length,
				 uint32_t rights, uint64_t holder)
{
	const uint64_t id = share->id + GENERATION;

	ASSERT(share_is_revoked(share) && !load_relaxed(&share->base));
	share->id = id;
	share->rights = rights;
	share->holder = holder;
	share->atomic_slot = 0;
	store_relaxed(&share->base, base);
	store_relaxed(&share->length, length);
	store_release(&share->state, share_open_state(id)); /* pairs with share_step_in() */
}

void share_open_in_chunk(struct haul_share *share, struct haul_region *region, void *base,
			 uint64_t length, uint32_t rights, uint64_t holder)
{
	struct chunk *chunk = container_of(region, struct chunk, region);
	const size_t offset = chunk_offset(chunk, base);

	store_relaxed(&chunk->was_shared[offset / CHUNK_PAGE], true);
	atomic_fetch_add_explicit(&chunk->share_starts[offset / BLOCK_UNIT], 1,
				  memory_order_relaxed);
	share->region = region;
	share_publish(share, base, length, rights, holder);
}

int share_open(struct haul_share *share, void *base, uint64_t length, uint32_t rights,
	       uint64_t holder)
{
	struct chunk *chunk = length ? chunk_holding(&share->memory->chunks, base, length) : NULL;

	if (holder && rights & HAUL_ATOMIC_NIC)
		return fail(-EINVAL, "HAUL_ATOMIC_NIC is for exposures only");
	if (chunk) {
		share_open_in_chunk(share, &chunk->region, base, length, rights, holder);
		return 0;
	}
	const int error = length ? share_hold_region(share, base, length, rights, holder != 0) : 0;

	if (!error)
		share_publish(share, base, length, rights, holder);
	return error;
}

void share_close(struct haul_share *share)
{
	atomic_fetch_and(&share->state, ~OPEN);
	if (share->memfd >= 0) {
		struct mappable_header *header = (void *)(share->base - MAPPABLE_OFFSET);

		/* Pairs with the peer's look at `live` after its copy. */
		atomic_exchange(&header->live, 0);
	}
}

bool share_is_quiet(const struct haul_share *share)
{
	return !(load_acquire(&share->state) & INSIDE); /* pairs with share_leave() */
}

void share_clear(struct haul_share *share)
{
	struct haul_region *region = share->region;
	const char *base = load_relaxed(&share->base);

	ASSERT(share_is_revoked(share));
	store_relaxed(&share->base, NULL);
	share->region = NULL;
	if (region && region->kind == REGION_CHUNK) {
		const struct chunk *chunk = container_of(region, struct chunk, region);

		/* Pairs with arena_free(). */
		atomic_fetch_sub_explicit(
			&chunk->share_starts[chunk_offset(chunk, base) / BLOCK_UNIT], 1,
			memory_order_release);
	} else if (region) {
		region_put(region, share_stripe(share));
	}
}

/* It keeps the address's place in a huge page, so that a device can map huge pages as such. */
static int shares_take_iova(struct memory *memory, struct registration_request *request)
{
	uint64_t used = load_relaxed(&memory->shares.iovas_used);
	uint64_t unit = HUGE_PAGE;
	uint64_t lead;
	uint64_t span;

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		const struct device *device = device_in_use(memory, slot);

		if (device)
			unit = MAX(unit, device->iova_unit);
	}
	do {
		lead = ((uintptr_t)request->base - used) % unit;
		span = round_up(lead + MIN(request->length, LENGTH_MAX) + 1, HUGE_PAGE);
		if (request->length > LENGTH_MAX || !range_fits(used, span, IOVA_SPACE))
			return fail(-ENOSPC, "no device addresses are left for %zu bytes",
				    request->length);
	} while (!atomic_compare_exchange_weak(&memory->shares.iovas_used, &used, used + span));
	request->iova = IOVA_FIRST + used + lead;
	return 0;
}

static int share_choose_atomic_home(struct haul_share *share)
{
	for (uint8_t slot = 0; slot < DEVICES_MAX; slot++) {
		const struct device *device = device_in_use(share->memory, slot);

		if (device && device->atomics) {
			share->atomic_slot = slot;
			share->registered.atomic_slot = slot;
			return 0;
		}
	}
	return fail(-EOPNOTSUPP, "HAUL_ATOMIC_NIC needs an RDMA device with atomics, and this "
				 "engine has none; use HAUL_ATOMIC");
}

int share_register(struct haul_share *share)
{
	struct registration_request *request = &share->registered.request;
	const struct haul_region *region = share->region;

	ASSERT(!share->is_registered);
	if (!share->length)
		return 0;
	*request = (struct registration_request){ .base = share->base,
						  .length = share->length,
						  .rights = share->rights & ~(uint32_t)HAUL_ATOMIC,
						  .read_only = share->rights == HAUL_READ,
						  .dmabuf = -1 };
	if (region && region->kind == REGION_DMABUF) {
		request->dmabuf = region->registered.request.dmabuf;
		request->dmabuf_offset = region->registered.request.dmabuf_offset +
					 (size_t)(share->base - region->base);
	}
	int error = share->rights & HAUL_ATOMIC_NIC ? share_choose_atomic_home(share) : 0;

	if (!error)
		error = shares_take_iova(share->memory, request);
	if (!error)
		error = registration_set_add(share->memory, &share->registered);
	share->is_registered = !error;
	return error;
}

int share_deregister(struct haul_share *share)
{
	const int error = share->is_registered
				  ? registration_set_remove(share->memory, &share->registered)
				  : 0;

	share->is_registered = error;
	return error;
}

static void share_ticket_keys(const struct haul_share *share,
			      const struct registration_set *registered, struct ticket *ticket)
{
	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		if (!device_in_use(share->memory, slot) || !load_acquire(&registered->on[slot]))
			continue;
		ticket->key_mask |= (uint8_t)(1U << slot);
		ticket->keys[slot] = load_relaxed(&registered->rkeys[slot]);
	}
}

static NOINLINE void share_ticket_registered(const struct haul_share *share, struct ticket *ticket)
{
	ticket->address = share->registered.request.iova;
	ticket->atomic_slot = share->atomic_slot;
	ticket->part_bits = share->registered.part_bits;
	ticket->in_dmabuf = share->registered.request.dmabuf >= 0;
	share_ticket_keys(share, &share->registered, ticket);
}

int share_ticket_part(const struct haul_share *share, uint32_t part, struct ticket *ticket)
{
	if (!ticket->part_bits || part - 1 > (ticket->length - 1) >> ticket->part_bits)
		return -ERANGE;
	ticket->part = part;
	share_ticket_keys(share, &share->registered.parts[part - 1], ticket);
	return 0;
}

void share_ticket(const struct haul_share *share, struct ticket *ticket)
{
	const struct memory *memory = share->memory;

	/* Field by field, because gcc would clear the whole struct with a slow `rep stos`. */
	memset(ticket->keys, 0, sizeof(*ticket) - offsetof(struct ticket, keys));
	ticket->atomic_slot = ticket->key_mask = 0;
	ticket->version = TICKET_VERSION;
	ticket->rights = (uint8_t)share->rights;
	ticket->epoch = load_acquire(&memory->devices.epoch); /* before the keys */
	ticket->instance = memory->instance;
	ticket->share = share->id;
	ticket->address = (uintptr_t)load_relaxed(&share->base);
	ticket->length = load_relaxed(&share->length);
	ticket->holder = share->holder;
	ticket->map = (uint32_t)(share->memfd + 1);
	if (share->region)
		ticket->near_mask = load_relaxed(&share->region->near_mask);
	if (share->is_registered)
		share_ticket_registered(share, ticket);
}

static bool share_step_in(struct haul_share *share, uint64_t id)
{
	uint64_t state = load_relaxed(&share->state);

	while ((state & ~INSIDE) == share_open_state(id))
		if (atomic_compare_exchange_weak_explicit(&share->state, &state, state + 1,
							  memory_order_acquire,
							  memory_order_relaxed))
			return true;
	return false;
}

static int share_admit(const struct haul_share *share, uint64_t session, uint32_t rights,
		       uint64_t offset, uint64_t length)
{
	if (share->holder && share->holder != session)
		return -ESTALE;
	if (rights & ~share->rights)
		return -EACCES;
	if (!range_fits(offset, length, load_relaxed(&share->length)))
		return -ERANGE;
	if (share->region && share->region->kind == REGION_DMABUF && (rights || length))
		return -EOPNOTSUPP;
	return 0;
}

int share_enter_as(struct memory *memory, const char *key_id, uint64_t id, uint64_t session,
		   uint32_t rights, uint64_t offset, uint64_t length, struct haul_share **share)
{
	struct haul_share *found = shares_at(&memory->shares, share_slot(id));

	if (!found || !share_step_in(found, id))
		return -ESTALE;
	const int error = key_id && !audience_has(found->audience, key_id)
				  ? -ESTALE
				  : share_admit(found, session, rights, offset, length);

	if (error)
		share_leave(found);
	else
		*share = found;
	return error;
}

int share_enter(struct memory *memory, uint64_t id, uint64_t session, uint32_t rights,
		uint64_t offset, uint64_t length, struct haul_share **share)
{
	return share_enter_as(memory, NULL, id, session, rights, offset, length, share);
}

void share_leave(struct haul_share *share)
{
	ASSERT(load_relaxed(&share->state) & INSIDE);
	atomic_fetch_sub_explicit(&share->state, 1, memory_order_release);
}
