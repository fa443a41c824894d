/* What the tests on the NIC model share. */
#pragma once

#include <sys/mman.h>

#include "../nic/nic.h"
#include "harness.h"

static inline bool profile_is(const char *name)
{
	return !strcmp(nic_profile(), name);
}

static inline struct haul_port_info port_of(struct node *node, const char *device)
{
	struct haul_port_info port;

	for (unsigned i = 0;; i++) {
		ok(haul_port_describe(node->engine, i, &port, sizeof(port)));
		if (!strcmp(port.device, device))
			return port;
	}
}

/* The QP that has moved the most bytes for the initiator. */
static inline struct nic_qp_info busiest_qp(void)
{
	struct nic_qp_info all[64], best = { 0 };
	const size_t count = nic_qps("nic_b0", all, COUNT(all));

	for (size_t i = 0; i < count && i < COUNT(all); i++)
		if (all[i].bytes > best.bytes)
			best = all[i];
	check(best.bytes);
	return best;
}

#define DMABUF_OFFSET (8 * KIB)

/* The model takes a memfd for a dmabuf. Returns the test's own view of the registered part. */
static inline uint8_t *register_dmabuf(struct node *node, struct haul_region **region)
{
	const int fd = memfd_create("dmabuf", MFD_CLOEXEC);

	check(!ftruncate(fd, DMABUF_OFFSET + MIB));
	uint8_t *view = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, DMABUF_OFFSET);
	check(view != MAP_FAILED);
	ok(haul_register_dmabuf(node->engine, fd, DMABUF_OFFSET, MIB, region));
	close(fd);
	return view;
}
