/*
 * RCU for tables that are read far more often than they change. The bp flavour is the one that
 * asks nothing of the application's threads, but a reader calls thread_prepare() first. Publish
 * with store_release(), read with load_acquire().
 */
#pragma once

#include <urcu/urcu-bp.h>

#include "base/tsan.h"

/* `table` is the address of the published pointer, whose own record a store would wipe. */
static inline void rcu_enter(void)
{
	urcu_bp_read_lock();
}

static inline void rcu_leave(void *table)
{
	tsan_release((char *)table + 1);
	urcu_bp_read_unlock();
}

/* Waits out the table's readers. It may sleep for 10 ms, so workers never call it. */
static inline void rcu_wait(void *table)
{
	urcu_bp_synchronize_rcu();
	tsan_acquire((char *)table + 1);
}
