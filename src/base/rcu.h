/*
 * RCU for tables that are read far more often than they change. The bp flavour is the one that
 * asks nothing of the application's threads. Publish with store_release(), read with
 * load_acquire().
 */
#pragma once

#include <urcu/urcu-bp.h>

#include "base/util.h"

/* ThreadSanitizer cannot see the barriers inside liburcu, so each hand-over is told to it. */
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define UNDER_TSAN
#endif
#endif
#if defined(__SANITIZE_THREAD__) || defined(UNDER_TSAN)
#include <sanitizer/tsan_interface.h>
#define tsan_release(address) __tsan_release(address)
#define tsan_acquire(address) __tsan_acquire(address)
#else
#define tsan_release(address) ((void)(address))
#define tsan_acquire(address) ((void)(address))
#endif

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
