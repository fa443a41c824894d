/* What the datagram lanes of one QP share: memory, timers and turns. On its worker. */
#include "transport/datagram/datagram.h"

#define SPARES_MAX 256
#define FIRST_ROUND_TRIP (10 * MILLISECOND) /* a guess that is seldom too low */
#define CATCHING_UP (50 * MILLISECOND)      /* the most that a backlog delays a resend */

bool mux_stock(struct mux *mux, uint32_t count)
{
	while (mux->spare_count < count) {
		struct datagram *datagram = malloc(sizeof(*datagram));

		if (!datagram)
			return false;
		mux_keep(mux, datagram);
	}
	return true;
}

void mux_keep(struct mux *mux, struct datagram *datagram)
{
	if (unlikely(mux->spare_count == SPARES_MAX)) {
		free(datagram);
		return;
	}
	list_prepend(&mux->spare, &datagram->node);
	mux->spare_count++;
}

static void mux_keep_all(struct mux *mux, struct list *datagrams)
{
	list_for_each (datagram, datagrams, struct datagram, node)
		mux_keep(mux, datagram);
	list_init(datagrams);
}

void mux_set_timer(struct mux *mux, struct timer *timer, uint64_t when)
{
	timer_stop(timer);
	timer->when = when;
	timer_start(&mux->timers, timer);
	if (unlikely(when < mux->alarm.when))
		timer_set(mux->worker_timers, &mux->alarm, when);
}

/* The acknowledgements that the timers wait for may be among what has yet to be read. */
static void mux_alarm(struct timer *alarm)
{
	struct mux *mux = container_of(alarm, struct mux, alarm);

	timers_expire(&mux->timers, *mux->now - (mux->behind ? CATCHING_UP : 0));
	timer_set(mux->worker_timers, alarm, timers_next(&mux->timers));
	mux->ring(mux);
}

void mux_send_acks(struct mux *mux, uint64_t due_by)
{
	list_for_each (lane, &mux->owing, struct datagram_lane, in.owing)
		if (lane->in.ack_by > due_by || !datagram_send_ack(lane))
			return;
}

/* A lane that is refused again goes to the back. */
void mux_resume(struct mux *mux)
{
	while (!list_empty(&mux->starved)) {
		struct datagram_lane *lane =
			list_first(&mux->starved, struct datagram_lane, starved);

		list_remove(&lane->starved);
		datagram_pump(lane);
		if (!list_empty(&lane->starved))
			return;
	}
}

void datagram_attach(struct datagram_lane *lane)
{
	struct mux *mux = lane->mux;

	ASSERT(lane->payload >= RECEIPT_MAX);
	mux->worker_timers = lane->lane.timers;
	mux->now = lane->lane.now;
	index_add(&mux->lanes, &lane->by_key, lane->key);
	list_init(&lane->starved);
	lane->in = (struct datagram_input){ .ack_by = NEVER, .epoch = mux->epoch - 1 };
	list_init(&lane->in.early);
	list_init(&lane->in.owing);
	datagram_output_init(lane);
}

void datagram_stop(struct lane *generic)
{
	struct datagram_lane *lane = datagram_lane_of(generic);
	struct mux *mux = lane->mux;

	index_remove(&mux->lanes, &lane->by_key);
	list_remove(&lane->starved);
	list_remove(&lane->in.owing);
	timer_stop(&lane->out.timer);
	mux_keep_all(mux, &lane->out.flying);
	mux_keep_all(mux, &lane->out.waiting);
	mux_keep_all(mux, &lane->in.early);
	free(lane->in.bundle);
	lane->in.bundle = NULL;
	if (!mux->lanes.count)
		timer_set(mux->worker_timers, &mux->alarm, NEVER);
}

void mux_init(struct mux *mux)
{
	index_init(&mux->lanes);
	list_init(&mux->owing);
	list_init(&mux->starved);
	list_init(&mux->spare);
	timers_init(&mux->timers);
	timer_init(&mux->alarm, mux_alarm);
	mux->round_trip = FIRST_ROUND_TRIP;
	mux->window = FIRST_WINDOW;
}

void mux_fini(struct mux *mux)
{
	ASSERT(!mux->lanes.count && !timer_is_running(&mux->alarm));
	list_for_each (datagram, &mux->spare, struct datagram, node)
		free(datagram);
	index_fini(&mux->lanes);
}
