/* Starts, finds and ends leases. On the queue's thread. */
#include "queue/lease.h"

static void leases_make_first(struct leases *leases, struct lease *lease)
{
	const struct lease first = *lease;

	*lease = leases->all[0];
	leases->all[0] = first;
}

/* A chunk's lease does not end with its last op, but gives way to any other. */
static NOINLINE void leases_start(struct leases *leases, struct haul_region *region)
{
	struct lease *place = &leases->all[leases->count];
	const uintptr_t end = (uintptr_t)region->base + region->length;

	if (leases->count < LEASES)
		leases->count++;
	else
		while ((--place)->region->kind != REGION_CHUNK)
			if (place == leases->all)
				return;
	*place = (struct lease){ .base = (uintptr_t)region->base,
				 .ends = { end, region->registered.request.read_only ? 0 : end },
				 .region = region,
				 .users = 1 + (region->kind == REGION_CHUNK) };
	leases_make_first(leases, place);
}

/* A lease becomes the first on its second use running, so regions in turn cost no moves. */
struct haul_region *leases_get_any(struct leases *leases, const void *buf, uint64_t length,
				   bool written)
{
	for (struct lease *lease = &leases->all[1]; lease < leases->all + leases->count; lease++) {
		struct haul_region *region = lease->region;

		if (!lease_covers(lease, buf, length, written))
			continue;
		lease->users++;
		if (leases->rival == lease)
			leases_make_first(leases, lease);
		leases->rival = leases->rival == lease ? NULL : lease;
		return region;
	}
	return NULL;
}

int leases_get_new(struct leases *leases, const void *buf, uint64_t length,
		   struct haul_region **region)
{
	const int error = region_get(leases->memory, buf, length, leases->stripe, region);

	if (*region && length && !region_slice_flags(*region))
		leases_start(leases, *region);
	return error;
}

/*
 * A chunk may have gone. An exposure may have ended, or be covered by a region of the caller's. A
 * region may have become choosy. So look them up anew.
 */
void leases_renew(struct leases *leases)
{
	leases->changes_seen = load_acquire(leases->changes);
	for (unsigned i = leases->count; i--;) {
		struct lease *lease = &leases->all[i];

		if (lease->region->kind == REGION_CHUNK)
			leases_end(leases, lease);
		else if (lease->region->kind == REGION_EXPOSED || region_is_choosy(lease->region))
			lease->ends[0] = lease->ends[1] = 0;
	}
}

void leases_end(struct leases *leases, struct lease *lease)
{
	struct lease *last = &leases->all[--leases->count];

	region_put(lease->region, leases->stripe);
	*lease = *last;
	*last = (struct lease){ 0 };
}

void leases_put_slowly(struct leases *leases, struct haul_region *region)
{
	for (struct lease *lease = leases->all; lease < leases->all + leases->count; lease++) {
		if (lease->region != region)
			continue;
		if (!--lease->users)
			leases_end(leases, lease);
		return;
	}
	region_put(region, leases->stripe);
}
