/*
 * Under ThreadSanitizer, a test program forks without running jemalloc's fork handlers.
 *
 * They lock every mutex of every arena, which is more than ThreadSanitizer can follow. In the child
 * they initialise each mutex again, so its next use looks like a double lock, and suppressing those
 * reports takes longer than most tests. The handlers are not needed: a test program forks either
 * while it has one thread, or to make a child that only makes system calls.
 */
#include <unistd.h>

#ifdef __SANITIZE_THREAD__
__attribute__((visibility("default"))) pid_t fork(void)
{
	return _Fork();
}
#endif
