/*
 * Ranges that peers may reach. A share lives in a slot that stays mapped, so any thread may try
 * any id. Whoever touches the range for a peer with the CPU is inside share_enter() meanwhile, and
 * never waits there. So a revoke is share_close(), then a short wait for share_is_quiet().
 *
 * A slot's owner takes it through: open, [register,] close, quiet, [deregister,] clear, and open
 * again. Only share_new(), share_delete() and those that block take a lock.
 */
#pragma once

#include "base/audience.h"
#include "memory/region.h"

/* The first page of a mappable exposure's memfd. The range follows at MAPPABLE_OFFSET. */
#define MAPPABLE_OFFSET (2 * MIB)
struct mappable_header {
	uint64_t instance, share, length;
	_Atomic uint32_t live; /* cleared, with a full barrier, when the share closes */
	uint32_t rights;
};

/* The public handle of an exposure is the share itself. */
struct haul_share {
	_Alignas(CACHE_LINE) _Atomic uint64_t state; /* generation, whether open, threads inside */
	uint64_t id;
	char *_Atomic base;
	_Atomic uint64_t length;
	uint32_t rights;
	uint64_t holder;
	struct audience *audience;  /* of an exposure, which sets it before it opens the share */
	struct haul_region *region; /* that has the range, if any */
	struct memory *memory;
	struct registration_set registered; /* between share_register() and share_deregister() */
	_Atomic bool is_registered;
	bool fragile; /* if it has no region */
	uint8_t atomic_slot;
	int memfd; /* of a mappable exposure, or -1 */
	struct haul_share *next_free;
	struct exposure *exposure;      /* its name, if it has one */
	struct exposed_region *exposed; /* for the engine's own ops; under exposed.lock */
};

/* Whether the CPU must reach the range through memory/fragile.h. */
static inline bool share_is_fragile(const struct haul_share *share)
{
	return share->region ? share->region->fragile : share->fragile;
}

/* These take O(1). The ids that a slot has only ever grow. */
int share_new(struct memory *memory, struct haul_share **share);
void share_delete(struct haul_share *share);

/* Gives the slot a new id, and holds the range against arena_free() and region_deregister(). */
int share_open(struct haul_share *share, void *base, uint64_t length, uint32_t rights,
	       uint64_t holder);

/* The same, for a caller that knows that the range is in this chunk, and has checked the rights. */
void share_open_in_chunk(struct haul_share *share, struct haul_region *region, void *base,
			 uint64_t length, uint32_t rights, uint64_t holder);

void share_close(struct haul_share *share);
bool share_is_quiet(const struct haul_share *share);
void share_clear(struct haul_share *share);

/*
 * These block. A registration of exactly the range on every device, at an iova that is never used
 * again. Devices get no rights for HAUL_ATOMIC, and only one gets them for HAUL_ATOMIC_NIC.
 */
int share_register(struct haul_share *share);
int share_deregister(struct haul_share *share);

/* With keys if the share is registered whole. If it is not registered, with its own address. */
void share_ticket(const struct haul_share *share, struct ticket *ticket);

/* Adds the keys for one part to that ticket. -ERANGE if the share has no such part. */
int share_ticket_part(const struct haul_share *share, uint32_t part, struct ticket *ticket);

/*
 * Admits a session to a range with all of `rights`, until share_leave(). The errors, in order:
 * -ESTALE for no such share or another's grant, -EACCES, -ERANGE, -EOPNOTSUPP for a dmabuf.
 * They set no error text. With no rights and no length, it only keeps the share open.
 */
int share_enter(struct memory *memory, uint64_t id, uint64_t session, uint32_t rights,
		uint64_t offset, uint64_t length, struct haul_share **share);

/*
 * Use this whenever the id has come from a peer. The share is also -ESTALE unless its audience has
 * the key. share_enter() is for the engine itself, and for a share that a peer was admitted to.
 */
int share_enter_as(struct memory *memory, const char *key_id, uint64_t id, uint64_t session,
		   uint32_t rights, uint64_t offset, uint64_t length, struct haul_share **share);
void share_leave(struct haul_share *share);

/* Checks rights as a caller gave them. */
int share_check_rights(uint32_t rights, const void *base);

/* Exposures: shares with names. These block, and are the public calls of like names. */
int exposure_add(struct memory *memory, const char *name, void *base, size_t length,
		 uint32_t rights, const char *const *key_ids, struct haul_share **share);
int exposure_add_mappable(struct memory *memory, const char *name, size_t length, uint32_t rights,
			  struct haul_share **share);
int exposure_remove(struct haul_share *share);

/* Lock-free. -ENOENT, with no error text, if there is none for this key. */
int exposure_find(struct memory *memory, const char *name, const char *key_id,
		  struct ticket *ticket);
