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

static bool is_gone(const struct device *device)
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

	return is_gone(device) ? NULL : device;
}

static struct registration_request request_for(const struct pins *pins, const struct device *device)
{
	struct registration_request request = pins->request;

	if (!device || device->slot != pins->atomic_slot || !device->atomics)
		request.rights &= ~(uint32_t)HAUL_ATOMIC_NIC;
	return request;
}

/* Leaves `made` alone where there is no device, or it goes meanwhile. */
static int pin(struct memory *memory, struct device *device,
	       const struct registration_request *request, struct registration **made)
{
	struct registration *registration;

	if (is_gone(device))
		return 0;
	if (request->length > device->max_registration)
		return fail(-E2BIG,
			    "cannot register %zu bytes: %s takes at most %ju at a time "
			    "(max_mr_size); use smaller ranges",
			    request->length, device->name, (uintmax_t)device->max_registration);
	const int error = device->ops->pin(device, request, &registration);

	if (error)
		return is_gone(device) ? 0 : error;
	atomic_fetch_add_explicit(&memory->devices.registrations, 1, memory_order_relaxed);
	*made = registration;
	return 0;
}

static void log_leak(struct memory *memory)
{
	log_line(memory->log, HAUL_LOG_ERROR, "memory stays registered: %s", error_text());
}

static void discard(struct memory *memory, struct registration *registration)
{
	if (registration && registration->device->ops->unpin(registration))
		log_leak(memory);
}

/* Returns what was in the slot. */
static struct registration *install(struct pins *pins, unsigned slot, struct registration *made)
{
	store_relaxed(&pins->lkeys[slot], made ? made->lkey : 0);
	store_relaxed(&pins->rkeys[slot], made ? made->rkey : 0);
	return atomic_exchange(&pins->on[slot], made);
}

/* Joins the list and returns true, or else brings `seen` up to date. */
static bool join(struct devices *devices, struct pins *pins, struct device *seen[DEVICES_MAX])
{
	pthread_mutex_lock(&devices->lock);
	const bool current = !memcmp(seen, devices->wanted, sizeof(devices->wanted));

	if (current)
		list_append(&devices->pins, &pins->node);
	memcpy(seen, devices->wanted, sizeof(devices->wanted));
	pthread_mutex_unlock(&devices->lock);
	return current;
}

static int catch_up(struct memory *memory, struct pins *pins, unsigned slot, struct device *device)
{
	const struct registration *present = load_relaxed(&pins->on[slot]);
	const struct registration_request request = request_for(pins, device);
	struct registration *made = NULL;

	if ((present ? present->device : NULL) == device)
		return 0;
	const int error = pin(memory, device, &request, &made);

	discard(memory, install(pins, slot, made));
	return error;
}

int pins_add(struct memory *memory, struct pins *pins)
{
	struct device *seen[DEVICES_MAX] = { NULL };
	int error = 0;

	list_init(&pins->node);
	while (!error && !join(&memory->devices, pins, seen))
		for (unsigned slot = 0; slot < DEVICES_MAX && !error; slot++)
			error = catch_up(memory, pins, slot, seen[slot]);
	for (unsigned slot = 0; slot < DEVICES_MAX && error; slot++)
		discard(memory, install(pins, slot, NULL));
	return error;
}

int pins_remove(struct memory *memory, struct pins *pins)
{
	struct devices *devices = &memory->devices;
	int error = 0;

	pthread_mutex_lock(&devices->lock);
	list_remove(&pins->node);
	if (devices->visiting == pins)
		devices->visiting = NULL;
	pthread_mutex_unlock(&devices->lock);

	for (unsigned slot = 0; slot < DEVICES_MAX; slot++) {
		struct registration *registration = load_relaxed(&pins->on[slot]);
		const int refused =
			registration ? registration->device->ops->unpin(registration) : 0;

		if (refused)
			error = refused;
		else if (registration)
			install(pins, slot, NULL);
	}
	return error;
}

void pins_drop(struct memory *memory, struct pins *pins)
{
	if (pins_remove(memory, pins))
		log_leak(memory);
}

/* Called with the lock, which it lets go of meanwhile. */
static int visit(struct memory *memory, struct pins *pins, unsigned slot, struct device *device)
{
	struct devices *devices = &memory->devices;
	const struct registration_request request = request_for(pins, device);
	struct registration *spare = NULL;

	devices->visiting = pins;
	pthread_mutex_unlock(&devices->lock);
	int error = pin(memory, device, &request, &spare);

	pthread_mutex_lock(&devices->lock);
	if (devices->visiting)
		spare = install(pins, slot, spare);
	else
		error = 0; /* it left, and its memory may have gone with it */
	devices->visiting = NULL;
	pthread_mutex_unlock(&devices->lock);
	discard(memory, spare);
	pthread_mutex_lock(&devices->lock);
	return error;
}

/* Gives a slot to a device, or to none, in every range. */
static int assign(struct memory *memory, unsigned slot, struct device *device)
{
	struct devices *devices = &memory->devices;
	struct list waiting;
	int error = 0;

	pthread_mutex_lock(&devices->lock);
	devices->wanted[slot] = device;
	list_take(&waiting, &devices->pins);
	while (!list_empty(&waiting)) {
		struct pins *pins = list_first(&waiting, struct pins, node);

		list_remove(&pins->node);
		list_append(&devices->pins, &pins->node);
		if (!error)
			error = visit(memory, pins, slot, device);
	}
	pthread_mutex_unlock(&devices->lock);
	return error;
}

int memory_add_device(struct memory *memory, struct device *device)
{
	struct devices *devices = &memory->devices;

	pthread_mutex_lock(&devices->adding);
	const int error = assign(memory, device->slot, device);

	if (error) {
		assign(memory, device->slot, NULL);
	} else {
		store_release(&devices->ready[device->slot], device);
		/* Pairs with share_ticket(): whoever sees the epoch sees the keys. */
		store_release(&devices->epoch, MAX(load_relaxed(&devices->epoch), device->epoch));
	}
	pthread_mutex_unlock(&devices->adding);
	return error;
}
