/* Registration, of the engine's memory and of the transport's own buffers. Any thread. */
#include "transport/verbs/registration.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "transport/verbs/adapter.h"

int fail_pinning(const struct adapter *adapter, const char *what)
{
	const char *name = adapter->device.name;
	struct rlimit limit;

	if (errno != ENOMEM)
		return fail_errno("cannot have %s on %s", what, name);
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return fail(-ENOMEM,
			    "%s has no room for %s: memlock (`ulimit -l`) is unlimited, so the "
			    "device or the host is out of memory",
			    name, what);
	return fail(-ENOMEM,
		    "%s has no room for %s: the memlock limit is %ju KiB, and each registration on "
		    "each device counts; raise it with `ulimit -l` or LimitMEMLOCK= in the unit",
		    name, what, (uintmax_t)limit.rlim_cur / KIB);
}

static int registration_fail(const struct adapter *adapter, size_t length)
{
	const int error = errno;
	char what[HAUL_TEXT_MAX];

	if (error == EFAULT)
		return fail(-EFAULT,
			    "%s refuses %zu bytes that are not mapped for this use, or that the "
			    "kernel will not pin, as with some files",
			    adapter->device.name, length);
	text_format(what, sizeof(what), "%" PRIu64 " KiB more of registered memory",
		    round_up(length, KIB) / KIB);
	errno = error;
	return fail_pinning(adapter, what);
}

static unsigned registration_access(const struct adapter *adapter,
				    const struct registration_request *request)
{
	const uint32_t odp_caps = adapter->attr.odp_caps.per_transport_caps.rc_odp_caps;
	const bool atomic = request->rights & HAUL_ATOMIC_NIC;
	unsigned access = request->read_only ? 0 : IBV_ACCESS_LOCAL_WRITE;

	if (request->rights & HAUL_READ)
		access |= IBV_ACCESS_REMOTE_READ;
	if (request->rights & HAUL_WRITE)
		access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	if (atomic)
		access |= IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE;
	/* The kernel pins for writing where a window may be bound, and allows none on a dmabuf. */
	if (!request->rights && !request->read_only && request->dmabuf < 0 &&
	    adapter->device.max_window)
		access |= IBV_ACCESS_MW_BIND;
	if (adapter->odp && request->dmabuf < 0 && (!atomic || (odp_caps & IBV_ODP_SUPPORT_ATOMIC)))
		access |= IBV_ACCESS_ON_DEMAND;
	/* Only a READ behind a write promises order, and no READ passes a write, relaxed or not. */
	if (adapter->verbs->config->relaxed_ordering && !atomic)
		access |= IBV_ACCESS_RELAXED_ORDERING;
	return access;
}

static int registration_open(struct adapter *adapter, const struct registration_request *request,
			     struct verbs_registration *entry)
{
	const unsigned access = registration_access(adapter, request);
	const char *name = adapter->device.name;

	if (!adapter->context)
		return fail(-ENODEV, "%s has been removed", name);
	if (request->dmabuf < 0)
		entry->mr = ibv_reg_mr_iova2(adapter->pd, request->base, request->length,
					     request->iova, access);
	else
		entry->mr = ibv_reg_dmabuf_mr(adapter->pd, request->dmabuf_offset, request->length,
					      request->iova, request->dmabuf, (int)access);
	if (!entry->mr) {
		const int error = request->dmabuf < 0
					  ? registration_fail(adapter, request->length)
					  : fail_errno("cannot register a dmabuf with %s", name);

		/* The device thread may not have heard yet, and the caller can pass it over now. */
		if (error == -EIO && verbs_context_is_gone(adapter->context))
			atomic_store(&adapter->device.removed, true);
		return error;
	}
	entry->registration =
		(struct registration){ &adapter->device, entry->mr->lkey, entry->mr->rkey };
	entry->bindable = access & IBV_ACCESS_MW_BIND;
	pthread_mutex_lock(&adapter->lock);
	list_append(&adapter->registrations, &entry->node);
	pthread_mutex_unlock(&adapter->lock);
	return 0;
}

int verbs_register_memory(struct device *device, const struct registration_request *request,
			  struct registration **registration)
{
	struct adapter *adapter = adapter_of(device);
	struct verbs_registration *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return fail(-ENOMEM, "no memory for a registration");
	pthread_rwlock_rdlock(&adapter->open);
	const int error = registration_open(adapter, request, entry);

	pthread_rwlock_unlock(&adapter->open);
	if (error)
		free(entry);
	else
		*registration = &entry->registration;
	return error;
}

int verbs_deregister_memory(struct registration *registration)
{
	struct verbs_registration *entry =
		container_of(registration, struct verbs_registration, registration);
	struct adapter *adapter = adapter_of(registration->device);
	int error = 0;

	pthread_rwlock_rdlock(&adapter->open);
	if (entry->mr && !verb_destroyed(adapter->context, ibv_dereg_mr(entry->mr))) {
		error = fail_errno("cannot deregister memory from %s", adapter->device.name);
	} else {
		pthread_mutex_lock(&adapter->lock);
		list_remove(&entry->node);
		pthread_mutex_unlock(&adapter->lock);
		free(entry);
	}
	pthread_rwlock_unlock(&adapter->open);
	return error;
}

/* Whole pages of its own, so that pinning them affects no other memory. */
int buffer_open(struct buffer *buffer, struct adapter *adapter, size_t size, unsigned access)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED)
		return fail_errno("cannot map %zu bytes of buffers", size);
	(void)madvise(bytes, size, MADV_DONTFORK); /* or fork() would copy the pinned pages */
	struct ibv_mr *mr = ibv_reg_mr_iova2(adapter->pd, bytes, size, (uintptr_t)bytes,
					     access | IBV_ACCESS_LOCAL_WRITE);

	if (!mr) {
		const int error = registration_fail(adapter, size);

		munmap(bytes, size);
		return error;
	}
	*buffer = (struct buffer){ bytes, size, mr };
	return 0;
}

void buffer_close(struct buffer *buffer)
{
	struct ibv_context *context = buffer->mr ? buffer->mr->context : NULL;

	if (context && verb_destroyed(context, ibv_dereg_mr(buffer->mr)))
		munmap(buffer->bytes, buffer->size);
	*buffer = (struct buffer){ 0 };
}
