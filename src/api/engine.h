/* An engine, as the public calls in this folder see it. On the application's threads. */
#pragma once

#include "control/control.h"

struct haul_engine {
	struct engine_shared shared;
	struct control control;
	bool has_control;
	_Atomic uint32_t refs; /* the application's, and one for each queue */
	_Atomic uint32_t queues_opened;
};

void engine_put(struct haul_engine *engine);

/* For the arguments of public calls, which are never NULL unless the manual says so. */
#define REQUIRE(pointer)                                                                           \
	do {                                                                                       \
		if (unlikely(!(pointer)))                                                          \
			return fail(-EINVAL, "%s: %s is NULL", __func__, #pointer);                \
	} while (0)

/* For a call that makes sense only if peers have keys. */
int engine_check_has_keys(const struct haul_engine *engine);
