/*
 * Reliable lanes over datagrams that may be lost, repeated or reordered. They carry bundles, and no
 * slices. Any number of lanes share a *mux*, which stands for one unconnected QP. On its worker.
 *
 *  - A bundle is cut into numbered datagrams. The receiver keeps those that come early, and says
 *    which they are, so only what was lost is sent again.
 *  - A datagram is taken for lost when a later one has arrived and its own round trip is over, or
 *    else after a time-out that follows the round trip, and doubles each time.
 *  - A lane's window grows until there is a loss, and is then halved. The receiver caps it too, at
 *    an equal share of its buffers for each lane that is sending.
 *  - What awaits an acknowledgement is kept in ordinary memory, and is copied to the device each
 *    time. So a peer that has stalled holds nothing that other lanes need.
 *
 * Acknowledging a bare receipt would add a datagram to many calls. So a receipt has no number if it
 * goes with the first acknowledgement of some datagram. If it is lost, that datagram comes again,
 * and every acknowledgement repeats the receipt until a numbered bundle has replaced it.
 */
#pragma once

#include "base/index.h"
#include "base/timer.h"
#include "lane/lane.h"
#include "transport/datagram/header.h"

#define FIRST_WINDOW 4U /* also after a pause */

struct datagram_lane;

/* A datagram that is kept, by either end, or a bundle that is being written or put together. */
struct datagram {
	struct list node;
	uint64_t sent_at; /* the last time; 0 if it has never been */
	uint32_t number, length;
	uint8_t flags; /* enum datagram_flags */
	_Alignas(8) uint8_t bytes[BUNDLE_MAX];
};

struct mux {
	/* ---- The device's side sets these ---- */

	/* Copies a datagram for the next ring(). After false, mux_resume() will follow. */
	bool (*post)(struct datagram_lane *lane, const struct datagram_header *header,
		     const uint8_t *bytes, uint32_t length);
	void (*ring)(struct mux *mux);
	uint32_t buffers; /* how many datagrams it can receive without looking */
	bool behind;      /* it has received more than it has passed on */
	uint64_t lane_timeout;

	/* ---- From the first lane to attach ---- */
	struct timers *worker_timers;
	const uint64_t *now;

	struct index lanes;   /* by key */
	struct list owing;    /* lanes that owe an acknowledgement, soonest first */
	struct list starved;  /* lanes that post() has refused */
	struct timers timers; /* the lanes' own. They are set nearly in order, so they are cheap */
	struct timer alarm;   /* among the worker's timers, for the first of those */
	struct list spare;    /* datagrams */
	uint32_t spare_count;
	uint64_t round_trip; /* the latest of any lane, which a new lane starts from */

	/* An epoch is a run of datagrams, in which the lanes that send are counted. */
	uint32_t epoch, epoch_left, senders;
	uint8_t window; /* for each of those */
};

/* What a lane sends. acked <= numbered, modulo 2^32. */
struct datagram_output {
	uint32_t acked, numbered;
	struct list flying;  /* in the order in which they were sent */
	struct list waiting; /* to be sent, or sent again, in the order of their numbers */
	uint32_t flying_count;
	uint8_t window, threshold, growth; /* beyond `threshold`, it grows by one in a round trip */
	uint8_t far_window;
	uint8_t timeouts; /* in a row */
	uint8_t caution;  /* doubles the time-out, and fades */
	bool blocked;     /* the worker waits for writable() */
	bool measured;    /* `round_trip` is the lane's own */
	uint64_t round_trip, variation;
	uint64_t sent_at;    /* the latest of its datagrams' */
	uint64_t arrived_at; /* the latest sent_at of one that has arrived */
	uint64_t cut_at;     /* `sent_at`, when the window was last cut */
	uint64_t waits_since;
	struct timer timer;
};

/* What a lane receives. */
struct datagram_input {
	uint32_t received, told; /* the first number that is missing: now, and as last sent */
	uint32_t early_bits, echo, epoch;
	struct list early;
	struct datagram *bundle; /* of which only a part has arrived, or NULL */
	uint64_t ack_by;         /* NEVER if no acknowledgement is owed */
	struct list owing;
	bool heard;
	uint8_t receipt_length;
	uint8_t receipt[RECEIPT_MAX];
};

struct datagram_lane {
	struct lane lane;

	/* The device's side sets these before it attaches. */
	struct mux *mux;
	uint64_t key, far_key; /* random, so that only the other end of this very lane has them */
	uint32_t source;       /* that the other end's datagrams come from */
	uint32_t payload;      /* the most bytes in one, after its header. RECEIPT_MAX or more */

	struct index_entry by_key;
	struct list starved;
	struct datagram_output out;
	struct datagram_input in;
};

static inline struct datagram_lane *datagram_lane_of(struct lane *lane)
{
	return container_of(lane, struct datagram_lane, lane);
}

/* ---- mux.c ---- */

/* These two are for any one thread, while the mux has no lane. */
void mux_init(struct mux *mux);
void mux_fini(struct mux *mux);

/* Sees to it that there are so many spare datagrams. Returns false if memory is short. */
bool mux_stock(struct mux *mux, uint32_t count);

static inline struct datagram *mux_take(struct mux *mux)
{
	struct datagram *datagram = list_first(&mux->spare, struct datagram, node);

	ASSERT(mux->spare_count);
	mux->spare_count--;
	list_unlink(&datagram->node);
	return datagram;
}

/* For one that is on no list. */
void mux_keep(struct mux *mux, struct datagram *datagram);

void mux_set_timer(struct mux *mux, struct timer *timer, uint64_t when);

/* Sends, and does not ring. It calls no lane's user. */
void mux_send_acks(struct mux *mux, uint64_t due_by);

/* Lets the lanes that post() has refused try again. */
void mux_resume(struct mux *mux);

/* After the second, the lane sends and receives no more, and holds no memory. */
void datagram_attach(struct datagram_lane *lane);
void datagram_stop(struct lane *generic);

/* ---- output.c ---- */

/* As in struct transport_ops. */
struct room datagram_open_bundle(struct lane *generic, uint32_t least);
void datagram_close_bundle(struct lane *generic, uint32_t length);
void datagram_close_receipt(struct lane *generic, uint32_t length);

void datagram_output_init(struct datagram_lane *lane);

/* Sends as much as the window allows, and tells the worker if there is room for more. */
void datagram_pump(struct datagram_lane *lane);

/* Returns whether post() took it. */
bool datagram_send_ack(struct datagram_lane *lane);

/* Returns false if the header acknowledges what was never sent. */
bool datagram_acknowledged(struct datagram_lane *lane, const struct datagram_header *header);

/* ---- input.c ---- */

/* Takes any bytes at all. It may post, and does not ring. */
void mux_receive(struct mux *mux, uint32_t source, const uint8_t *bytes, uint32_t length);
