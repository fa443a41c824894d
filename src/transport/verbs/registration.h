/* Memory regions: the engine's memory, and the transport's own buffers. Any thread. */
#pragma once

#include "base/list.h"
#include "lane/device.h"

struct adapter;

struct verbs_registration {
	struct registration registration;
	struct ibv_mr *mr; /* NULL once the adapter is closed */
	bool bindable;     /* memory windows may be bound to it */
	struct list node;  /* in the adapter's `registrations`, under its lock */
};

/* Registered memory that belongs to the transport. */
struct buffer {
	uint8_t *bytes;
	size_t size;
	struct ibv_mr *mr;
};

/* As in struct device_ops. */
int verbs_register_memory(struct device *device, const struct registration_request *request,
			  struct registration **registration);
int verbs_deregister_memory(struct registration *registration);

/* `access` is in addition to IBV_ACCESS_LOCAL_WRITE. A zeroed buffer may be closed. */
int buffer_open(struct buffer *buffer, struct adapter *adapter, size_t size, unsigned access);
void buffer_close(struct buffer *buffer);

/* fail_errno() for a verb that pins memory. For ENOMEM, the text explains the memlock limit. */
int fail_pinning(const struct adapter *adapter, const char *what);
