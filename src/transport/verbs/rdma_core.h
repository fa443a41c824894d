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

/* After the kernel removes a device, every verb fails with EIO. A live one may give that too. */
bool verbs_context_is_gone(struct ibv_context *context);

/* Whether a verb that destroys an object has done so, or the kernel has along with the device. */
static inline bool verb_destroyed(struct ibv_context *context, int result)
{
	return !verb_failed(result) || (errno == EIO && verbs_context_is_gone(context));
}

/* Adds one of rdma-core's event descriptors to a poller, and makes it non-blocking. */
int verbs_watch(struct poller *poller, struct watch *watch);

/* For the watch of a completion channel. An event clears `armed`. */
void verbs_take_cq_event(struct poller *poller, struct watch *watch,
			 struct ibv_comp_channel *channel, bool *armed);

#define SYSFS_LINE_MAX 256

/* Reads the first line of the file with this path, without its newline. False if there is none. */
bool sysfs_read(char line[SYSFS_LINE_MAX], const char *format, ...) PRINTF(2, 3);

/* ibv_get_device_list(), whose lock a forked child must not inherit. */
struct ibv_device **verbs_list_devices(void);
