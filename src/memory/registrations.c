/*
 * Keeps every range registered with every device, as both come and go. Any thread that may block.
 *
 * No device is called under the lock, so that one slow registration holds up no other. A range
 * joins the list only at a moment when it matches `wanted`; a new device enters `wanted` first, and
 * then visits the list. So one of the two always registers the pair. A range that leaves during its
 * visit does not wait: the visitor undoes its own work, which no peer can have used, as the device
 * is not in use yet.
 */
#include "base/error.h"
#include "memory/internal.h"

#define PARTS_MAX (1 << 20)

static bool device_is_gone(const struct device *device)
{
	return !device || load_acquire(&device->removed);
}

struct device *memory_device(const struct memory *memory, unsigned slot)
{
	return slot < DEVICES_MAX ? load_acquire(&memory->devices.ready[slot]) : NULL;
}

struct device *device_in_use(const struct memory *memory, unsigned slot)
{
	struct device *device = memory_device(memory, slot);

	return device_is_gone(device) ? NULL : device;
}

uint64_t registration_length_max(const struct memory *memory)
{
	uint64_t most = LENGTH_MAX;

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		const struct device *device = device_in_use(memory, slot);

		if (device)
			most = MIN(most, device->max_registration);
	}
	return most / page_size() * page_size();
}

void registration_set_make_choosy(struct memory *memory, struct registration_set *registered)
{
	store_relaxed(&registered->choosy, true);
	atomic_fetch_add(&memory->region_changes, 1);
}

/* Whether an error is about this kind of memory, and not a shortage or a fault of the device. */
static bool registration_was_refused(int error, const struct registration_request *request)
{
	return error && error != -ENOMEM && error != -EIO && !(request->rights & HAUL_ATOMIC_NIC);
}

static struct registration_request
registration_set_request(const struct registration_set *registered, const struct device *device)
{
	struct registration_request request = registered->request;

	if (!device || device->slot != registered->atomic_slot || !device->atomics)
		request.rights &= ~(uint32_t)HAUL_ATOMIC_NIC;
	return request;
}

/* Leaves `made` alone where there is no device, or it goes meanwhile. */
static int device_register(struct memory *memory, struct device *device,
			   const struct registration_request *request, bool optional,
			   struct registration **made)
{
	struct registration *registration;
	uint64_t releases;
	int error;

	if (device_is_gone(device))
		return 0;
	if (request->length > device->max_registration)
		return fail(-E2BIG,
			    "cannot register %zu bytes: %s takes at most %ju at a time "
			    "(max_mr_size)",
			    request->length, device->name, (uintmax_t)device->max_registration);
	do {
		releases = atomic_load(&memory->exposed.releases);
		error = device->ops->register_memory(device, request, &registration);
	} while (error == -ENOMEM && !optional && exposed_make_room(memory, releases));
	if (error)
		return device_is_gone(device) ? 0 : error;
	atomic_fetch_add_explicit(&memory->devices.registrations, 1, memory_order_relaxed);
	*made = registration;
	return 0;
}

static void registration_log_leak(struct memory *memory)
{
	log_line(memory->log, HAUL_LOG_ERROR, "memory stays registered: %s", error_text());
}

static void registration_discard(struct memory *memory, struct registration *registration)
{
	if (registration && registration->device->ops->deregister_memory(registration))
		registration_log_leak(memory);
}

/* Returns what was in the slot. */
static struct registration *registration_set_install(struct registration_set *registered,
						     unsigned slot, struct registration *made)
{
	store_relaxed(&registered->lkeys[slot], made ? made->lkey : 0);
	store_relaxed(&registered->rkeys[slot], made ? made->rkey : 0);
	return atomic_exchange(&registered->on[slot], made);
}

/* Joins the list and returns true, or else brings `seen` up to date. */
static bool registration_set_join(struct devices *devices, struct registration_set *registered,
				  struct device *seen[DEVICES_MAX])
{
	pthread_mutex_lock(&devices->lock);
	const bool current = !memcmp(seen, devices->wanted, sizeof(devices->wanted));

	if (current)
		list_append(&devices->registered, &registered->node);
	memcpy(seen, devices->wanted, sizeof(devices->wanted));
	pthread_mutex_unlock(&devices->lock);
	return current;
}

/* A refusal is not returned, but left in `refusal`. */
static int registration_set_catch_up(struct memory *memory, struct registration_set *registered,
				     unsigned slot, struct device *device, int *refusal)
{
	const struct registration *present = load_relaxed(&registered->on[slot]);
	const struct registration_request request = registration_set_request(registered, device);
	struct registration *made = NULL;

	if ((present ? present->device : NULL) == device)
		return 0;
	const int error = device_register(memory, device, &request, registered->optional, &made);

	registration_discard(memory, registration_set_install(registered, slot, made));
	if (!registration_was_refused(error, &request))
		return error;
	*refusal = error;
	return 0;
}

/* For a range that a device has refused. It may simply not be memory that the op can use. */
static bool registration_set_has_another_way(const struct memory *memory,
					     const struct registration_set *registered)
{
	const struct registration_request *request = &registered->request;
	struct range_traits traits;

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++)
		if (load_relaxed(&registered->on[slot]))
			return true;
	return request->dmabuf < 0 && memory->has_streams &&
	       !range_probe(memory->map_query, request->base, request->length, &traits) &&
	       (request->read_only || traits.writable);
}

static int registration_set_add_whole(struct memory *memory, struct registration_set *registered)
{
	struct device *seen[DEVICES_MAX] = { NULL };
	int refusal = 0;
	int error = 0;

	while (!error && !registration_set_join(&memory->devices, registered, seen))
		for (unsigned slot = 0; slot < DEVICES_MAX && !error; slot++)
			error = registration_set_catch_up(memory, registered, slot, seen[slot],
							  &refusal);
	if (error || !refusal)
		return error;
	if (!registration_set_has_another_way(memory, registered))
		return refusal;
	store_relaxed(&registered->choosy, true);
	fail(refusal, "%s, so such memory goes by TCP or by other devices", error_text());
	log_refusal(memory->log, REFUSED_REGISTRATION);
	return 0;
}

static size_t registration_set_part_count(const struct registration_set *registered)
{
	return ((registered->request.length - 1) >> registered->part_bits) + 1;
}

/* A part need not start at a page, so it may cover one more than its length. */
static int registration_set_add_parts(struct memory *memory, struct registration_set *registered,
				      uint64_t most)
{
	const struct registration_request *whole = &registered->request;
	int error = 0;

	registered->part_bits =
		(uint8_t)(63 - __builtin_clzll(MAX(most, 2 * page_size()) - page_size()));
	const size_t count = registration_set_part_count(registered);

	if (count > PARTS_MAX)
		return fail(-E2BIG, "%zu bytes need more than %d registrations (see max_mr_size)",
			    whole->length, PARTS_MAX);
	registered->parts = calloc(count, sizeof(*registered->parts));
	if (!registered->parts)
		return fail(-ENOMEM, "no memory for %zu registrations", count);
	store_relaxed(&registered->choosy, true);
	for (size_t i = 0; i < count; i++) {
		struct registration_set *part = &registered->parts[i];
		const size_t offset = i << registered->part_bits;

		list_init(&part->node);
		part->atomic_slot = registered->atomic_slot;
		part->optional = registered->optional;
		part->request = *whole;
		part->request.base = (char *)whole->base + offset;
		part->request.length =
			MIN(whole->length - offset, (size_t)1 << registered->part_bits);
		part->request.iova += offset;
		part->request.dmabuf_offset += offset;
		if (!error)
			error = registration_set_add_whole(memory, part);
	}
	return error;
}

int registration_set_add(struct memory *memory, struct registration_set *registered)
{
	const uint64_t most = registration_length_max(memory);

	list_init(&registered->node);
	registered->part_bits = 0;
	const int error = registered->request.length > most
				  ? registration_set_add_parts(memory, registered, most)
				  : registration_set_add_whole(memory, registered);

	if (error)
		registration_set_drop(memory, registered);
	else if (!registered->optional)
		exposed_keep_room(memory);
	return error;
}

static int registration_set_remove_whole(struct memory *memory, struct registration_set *registered)
{
	struct devices *devices = &memory->devices;
	int error = 0;

	pthread_mutex_lock(&devices->lock);
	list_remove(&registered->node);
	if (devices->visiting == registered)
		devices->visiting = NULL;
	pthread_mutex_unlock(&devices->lock);

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		struct registration *registration = load_relaxed(&registered->on[slot]);
		const int refused =
			registration ? registration->device->ops->deregister_memory(registration)
				     : 0;

		if (refused)
			error = refused;
		else if (registration)
			registration_set_install(registered, slot, NULL);
	}
	return error;
}

int registration_set_remove(struct memory *memory, struct registration_set *registered)
{
	int error = 0;

	if (!registered->parts)
		return registration_set_remove_whole(memory, registered);
	for (size_t i = 0; i < registration_set_part_count(registered); i++) {
		const int refused = registration_set_remove_whole(memory, &registered->parts[i]);

		error = refused ? refused : error;
	}
	if (!error) {
		free(registered->parts);
		registered->parts = NULL;
	}
	return error;
}

void registration_set_drop(struct memory *memory, struct registration_set *registered)
{
	if (registration_set_remove(memory, registered))
		registration_log_leak(memory);
}

/* Called with the lock, which it lets go of meanwhile. */
static int registration_set_visit(struct memory *memory, struct registration_set *registered,
				  unsigned slot, struct device *device)
{
	struct devices *devices = &memory->devices;
	const struct registration_request request = registration_set_request(registered, device);
	const bool optional = registered->optional;
	struct registration *spare = NULL;

	devices->visiting = registered;
	pthread_mutex_unlock(&devices->lock);
	int error = device_register(memory, device, &request, optional, &spare);

	pthread_mutex_lock(&devices->lock);
	const bool refused = registration_was_refused(error, &request);

	if (devices->visiting)
		spare = registration_set_install(registered, slot, spare);
	if (devices->visiting && refused)
		registration_set_make_choosy(memory, registered);
	if (!devices->visiting || refused) /* if it has left, its memory may have gone with it */
		error = 0;
	devices->visiting = NULL;
	pthread_mutex_unlock(&devices->lock);
	registration_discard(memory, spare);
	pthread_mutex_lock(&devices->lock);
	return optional ? 0 : error;
}

/* Gives a slot to a device, or to none, in every range. */
static int devices_assign_slot(struct memory *memory, unsigned slot, struct device *device)
{
	struct devices *devices = &memory->devices;
	struct list waiting;
	int error = 0;

	pthread_mutex_lock(&devices->lock);
	devices->wanted[slot] = device;
	list_take(&waiting, &devices->registered);
	while (!list_empty(&waiting)) {
		struct registration_set *registered =
			list_first(&waiting, struct registration_set, node);

		list_remove(&registered->node);
		list_append(&devices->registered, &registered->node);
		if (!error)
			error = registration_set_visit(memory, registered, slot, device);
	}
	pthread_mutex_unlock(&devices->lock);
	return error;
}

int memory_add_device(struct memory *memory, struct device *device)
{
	struct devices *devices = &memory->devices;

	pthread_mutex_lock(&devices->adding);
	const int error = devices_assign_slot(memory, device->slot, device);

	if (error) {
		devices_assign_slot(memory, device->slot, NULL);
	} else {
		if (!device_is_gone(device))
			exposed_check_device(memory, device->slot);
		exposed_keep_room(memory);
		store_release(&devices->ready[device->slot], device);
		/* Pairs with share_ticket(): whoever sees the epoch sees the keys. */
		store_release(&devices->epoch, MAX(load_relaxed(&devices->epoch), device->epoch));
	}
	pthread_mutex_unlock(&devices->adding);
	return error;
}
