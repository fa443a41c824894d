/* The device thread's loop, and the calls by which the application's thread starts and ends it. */
#include "transport/verbs/device_thread.h"

#include "base/clock.h"
#include "base/thread.h"
#include "transport/verbs/bringup.h"
#include "transport/verbs/hotplug.h"
#include "transport/verbs/window.h"

#define SCAN_PERIOD (2 * SECOND)

/* It makes one new lane in a turn, so that lanes which are half open do not wait behind a crowd. */
static void *device_thread_run(void *arg)
{
	struct verbs *verbs = arg;
	uint64_t scan_at = clock_now() + SCAN_PERIOD;

	while (!atomic_load(&verbs->closing)) {
		const bool made = bringup_make_next(verbs);

		poller_dispatch(&verbs->poller, made ? 0 : clock_timeout_ms(clock_now(), scan_at));
		mailbox_deliver(&verbs->mailbox);
		if (clock_now() >= scan_at) {
			hotplug_scan(verbs);
			windows_ask_to_trim(verbs);
			scan_at = clock_now() + SCAN_PERIOD;
		}
	}
	mailbox_deliver(&verbs->mailbox); /* the last lanes to destroy */
	return NULL;
}

int verbs_start(struct transport *transport)
{
	struct verbs *verbs = verbs_of(transport);
	const int error = thread_start(&verbs->thread, "haul-devices", device_thread_run, verbs);

	verbs->started = !error;
	return error;
}

/* A device that is being added uses the engine's memory, so the job threads end here too. */
void verbs_halt(struct transport *transport)
{
	struct verbs *verbs = verbs_of(transport);

	if (atomic_exchange(&verbs->closing, true))
		return;
	poller_ring(&verbs->poller);
	if (verbs->started)
		pthread_join(verbs->thread, NULL);
	job_thread_fini(&verbs->hotplug);
	for (size_t i = 0; i < CONNECTORS; i++)
		job_thread_fini(&verbs->connectors[i]);
	job_thread_fini(&verbs->supplier);
}
