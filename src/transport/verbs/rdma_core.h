/* Helpers for calling rdma-core. Any thread. */
#pragma once

#include <infiniband/verbs.h>

#include "base/error.h"
#include "base/poller.h"

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* Most verbs return their error and do not set errno. This sets it, for fail_errno(). */
static inline bool verb_failed(int result)
{
	if (result > 0)
		errno = result;
	return result != 0;
}

/*
 * Whether a verb that destroys an object has done so. After the kernel removes a device, every verb
 * fails with EIO, but the kernel has destroyed the objects already.
 */
static inline bool verb_destroyed(int result)
{
	return !verb_failed(result) || errno == EIO;
}

/* Adds one of rdma-core's event descriptors to a poller, and makes it non-blocking. */
int verbs_watch(struct poller *poller, struct watch *watch);

/* ibv_get_device_list(), whose lock a forked child must not inherit. */
struct ibv_device **verbs_list_devices(void);
