/* An RDMA device, as the layers that do not know verbs see it: registrations and windows. */
#pragma once

#include "base/ticket.h"

struct device;

/* One range on one device. It outlives the device's removal, after which its keys are void. */
struct registration {
	struct device *device;
	uint32_t lkey, rkey;
};

struct registration_request {
	void *base;
	size_t length;
	uint64_t iova;   /* what work requests call the first byte */
	uint32_t rights; /* of peers. With none, windows may be bound to it */
	bool read_only;  /* the pages may not be writable */
	int dmabuf;      /* -1 for ordinary memory */
	uint64_t dmabuf_offset;
};

/* A type 1 memory window. It belongs to the worker that took it. */
struct window {
	struct device *device;
	uint32_t rkey;
	void *owner;
	void (*done)(struct window *window, int error);
};

struct device_ops {
	/* These two may block, so they never run on a worker or the control thread. */
	int (*register_memory)(struct device *device, const struct registration_request *request,
			       struct registration **registration);
	/* On success no peer reaches the range through it. On failure it is still there. */
	int (*deregister_memory)(struct registration *registration);

	/* From the worker's pool, least recently used first. NULL if there is none to be had. */
	struct window *(*window_take)(struct device *device, unsigned worker);
	/*
	 * Binds a window, or unbinds it when `over` is NULL. done() follows exactly once, from the
	 * transport's poll() and within the stop time. After an error the window opens nothing.
	 * But a new window first waits for the device to allocate it.
	 */
	void (*window_bind)(struct window *window, const struct registration *over, void *base,
			    uint64_t length, uint32_t rights);
	/* If a bind still waits for that, it fails now. */
	void (*window_withdraw)(struct window *window);
	/* Gives back a window that opens nothing. */
	void (*window_return)(struct window *window);
};

/* The struct lasts as long as the engine. A device that is removed and added again is a new one. */
struct device {
	const struct device_ops *ops;
	char name[64];
	uint8_t slot;   /* below DEVICES_MAX; a removed device's slot is used again */
	uint32_t epoch; /* above that of every device that came before it */
	int numa_node;
	uint64_t max_registration;
	uint64_t iova_unit;  /* an iova must agree with its address modulo this, if it is not 0 */
	uint64_t max_window; /* 0 if it has no windows */
	bool atomics;
	_Atomic bool removed;
};
