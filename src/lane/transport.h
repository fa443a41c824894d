/* The table that each transport fills in. Deadlines, replay and messages are all above it. */
#pragma once

#include <sys/uio.h>

#include "base/config.h"
#include "base/log.h"
#include "base/poller.h"
#include "lane/device.h"
#include "lane/lane.h"

#define PORTS_MAX 16
#define TRANSPORTS (HAUL_TRANSPORT_TCP + 1)

struct memory;

/* What a transport is given, and what it tells the control thread, from a watch's handler. */
struct transport_host {
	const struct config *config; /* `workers` is a number by now */
	struct log *log;
	struct memory *memory;
	struct poller *control;
	struct poller *workers[WORKERS_MAX];

	void (*created)(struct transport_host *host, struct lane *lane,
			const struct endpoint *local);
	/* The end of connect(), or any failure before it. An error's words are in error_text(). */
	void (*opened)(struct transport_host *host, struct lane *lane, int error);
	/* An open lane is lost, by an event that its worker cannot see. */
	void (*lost)(struct transport_host *host, struct lane *lane, const char *why);
	/* ports() would now answer differently. Lanes on ports that are down or gone stop. */
	void (*ports_changed)(struct transport_host *host);
};

struct transport {
	const struct transport_ops *ops;
};

/* Those marked "optional" may be NULL. */
struct transport_ops {
	/* Before the engine's threads start, and after they and the memory have gone. */
	int (*open)(struct transport_host *host, struct transport **transport);
	void (*close)(struct transport *transport);
	/* Optional. These start and end its own threads, before and after the control thread. */
	int (*start)(struct transport *transport);
	void (*halt)(struct transport *transport);

	/* ---- On the control thread. None of these waits for a device. ---- */

	/* Optional. The ports that haul may use, up or not. With none, error_text() says why. */
	size_t (*ports)(struct transport *transport, struct port ports[PORTS_MAX]);
	/* Returns an error, 1 if it has filled in `local`, or 0 if created() will follow. */
	int (*create)(struct transport *transport, const struct lane_spec *spec, struct lane **lane,
		      struct endpoint *local);
	/*
	 * Starts to connect to the other end, which has been created. It returns an error, 1 if the
	 * lane is open already, or 0 if opened() will follow; the caller keeps the time-out.
	 *
	 * A stream's `socket` is connected, non-blocking and past its token, and is the lane's from
	 * here on, even after an error. Verbs gets -1 and connects for itself: the dialling end's
	 * request may then reach the other before that one's own connect(), and must wait for it.
	 */
	int (*connect)(struct lane *lane, const struct endpoint *remote, int socket);
	/* Optional. Overwrites settings with an open lane's own. Its worker may be running. */
	void (*settings)(struct lane *lane, struct config *settings);
	/* Optional. False while the other end may still reach memory here past a detached lane. */
	bool (*settled)(struct lane *lane);
	void (*destroy)(struct lane *lane);

	/* ---- On the lane's worker ---- */

	/* Even after an error, stop() and detach() follow. */
	int (*attach)(struct lane *lane);
	/* Gives room for a bundle of at least this size. If it has none, writable() will follow. */
	struct room (*open_bundle)(struct lane *lane, uint32_t least);
	/* Keeps the first bytes of that room for the next flush(). No other call comes between. */
	void (*close_bundle)(struct lane *lane, uint32_t length);
	/* Optional. The same for a bare receipt. Any later bundle may take its place, or pass it.
	 */
	void (*close_receipt)(struct lane *lane, uint32_t length);
	/*
	 * Sends the bundles, and posts the ledger's new slices, with as few doorbells or system
	 * calls as it can. If it has no room for some slices, completed() or writable() will
	 * follow.
	 */
	void (*flush)(struct lane *lane);
	/* Optional. The most bytes that it should have in flight, to give way to other lanes. */
	uint64_t (*window)(struct lane *lane, uint64_t now);
	/* For a lane that may be closed: whether all that it was given has arrived. */
	bool (*idle)(struct lane *lane);
	/* Stops the QP or socket. Nothing more is posted. */
	void (*stop)(struct lane *lane);
	/* Optional. Whether all that can be expected is in. The worker's wait is bounded. */
	bool (*drained)(struct lane *lane);
	/*
	 * Once this returns true, the lane touches no memory here, for either end, and makes no
	 * more calls. After false (a QP that would not be destroyed) the worker tries again later.
	 */
	bool (*detach)(struct lane *lane);

	/* ---- On a worker, for all of its lanes. Both are called even when it has none. ---- */

	/* Does a bounded amount of work without blocking, and returns 0 if there was none. */
	unsigned (*poll)(struct transport *transport, unsigned worker);
	/*
	 * Sees to it that any further work makes the worker's poller readable. Returns false if
	 * there was some already. The poller is dispatched before the next poll(), but otherwise
	 * only by transports that need it.
	 */
	bool (*arm)(struct transport *transport, unsigned worker);

	/* ---- On any thread ---- */

	/* Optional. As haul_port_describe(). */
	int (*describe)(struct transport *transport, unsigned index, struct haul_port_info *info);
	/* Optional. As haul_port_counter_get(). */
	int (*counter)(struct transport *transport, unsigned port, unsigned index,
		       struct haul_port_counter *reading);
};
