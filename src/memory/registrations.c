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
			    "(max_mr_size); use smaller ranges",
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

static int registration_set_catch_up(struct memory *memory, struct registration_set *registered,
				     unsigned slot, struct device *device)
{
	const struct registration *present = load_relaxed(&registered->on[slot]);
	const struct registration_request request = registration_set_request(registered, device);
	struct registration *made = NULL;

	if ((present ? present->device : NULL) == device)
		return 0;
	const int error = device_register(memory, device, &request, registered->optional, &made);

	registration_discard(memory, registration_set_install(registered, slot, made));
	return error;
}

int registration_set_add(struct memory *memory, struct registration_set *registered)
{
	struct device *seen[DEVICES_MAX] = { NULL };
	int error = 0;

	list_init(&registered->node);
	while (!error && !registration_set_join(&memory->devices, registered, seen))
		for (unsigned slot = 0; slot < DEVICES_MAX && !error; slot++)
			error = registration_set_catch_up(memory, registered, slot, seen[slot]);
	for (unsigned slot = 0; slot < DEVICES_MAX && error; slot++)
		registration_discard(memory, registration_set_install(registered, slot, NULL));
	if (!error && !registered->optional)
		exposed_keep_room(memory);
	return error;
}

int registration_set_remove(struct memory *memory, struct registration_set *registered)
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
	if (devices->visiting)
		spare = registration_set_install(registered, slot, spare);
	else
		error = 0; /* it left, and its memory may have gone with it */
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
