/* What ThreadSanitizer has to be told, because it cannot see it. Otherwise this is all nothing. */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define UNDER_TSAN
#endif
#endif

#if defined(__SANITIZE_THREAD__) || defined(UNDER_TSAN)
#include <sanitizer/tsan_interface.h>

/* Hand-overs whose barriers are inside liburcu. */
#define tsan_release(address) __tsan_release(address)
#define tsan_acquire(address) __tsan_acquire(address)

void __tsan_read_range(void *address, long size);
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);

/* It notes a send's reads after the call, when the peer may have answered. So note them first. */
static inline void tsan_sending(const struct iovec *parts, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		__tsan_read_range(parts[i].iov_base, (long)parts[i].iov_len);
	AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
}

#define tsan_sent() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#else
#define tsan_release(address) ((void)(address))
#define tsan_acquire(address) ((void)(address))
#define tsan_sending(parts, count) ((void)0)
#define tsan_sent() ((void)0)
#endif
