/* Keeps the signals blocked, and waits for them. SIGURG, which is harmless, ends a wait. */
#include "signals.h"

#include <signal.h>

static sigset_t stop_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	return set;
}

void signals_hold(bool hold)
{
	sigset_t set = stop_signals();

	if (hold)
		sigaddset(&set, SIGURG);
	pthread_sigmask(hold ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

int signals_wait(uint64_t timeout_ns)
{
	const struct timespec timeout = timespec_of(timeout_ns);
	sigset_t set = stop_signals();

	sigaddset(&set, SIGURG);

	const int number = sigtimedwait(&set, NULL, &timeout);

	return number == SIGINT || number == SIGTERM ? number : 0;
}

void signals_wake(void)
{
	kill(getpid(), SIGURG);
}
