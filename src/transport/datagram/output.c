/* Cuts bundles into datagrams, and sends each until it has arrived. On the lane's worker. */
#include <errno.h>

#include "transport/datagram/datagram.h"

/* The other worker may lose its CPU for a few milliseconds, and that should cause no resend. */
#define TIMEOUT_LEAST (5 * MILLISECOND)
#define BACKED_OFF_MOST (200 * MILLISECOND)
#define DOUBLINGS_MOST 8U
#define DOUBLINGS_KEPT 3U /* once it has an answer, so that a crowd does not return at once */
#define CAUTION_STEP 8U   /* so many acknowledgements undo one doubling */
#define REORDERING_LEAST (200 * MICROSECOND)
#define TRIES_LEAST 3    /* before a lane fails, however long its worker has been away */
#define UNHEARD_SHARE 4U /* a path that has brought nothing gets this part of lane_timeout */

static inline struct datagram *datagram_first(const struct list *list)
{
	return list_first(list, struct datagram, node);
}

/* ---- Times ---- */

/* As TCP does (RFC 6298), but a long wait is remembered for longer, as in Linux. */
static inline void datagram_measure(struct datagram_lane *lane, uint64_t sample)
{
	struct datagram_output *out = &lane->out;
	const uint64_t smooth = out->measured ? out->round_trip : sample;
	const uint64_t error = MAX(smooth, sample) - MIN(smooth, sample);

	out->variation = !out->measured           ? sample / 2
			 : error > out->variation ? (3 * out->variation + error) / 4
						  : (31 * out->variation + error) / 32;
	out->round_trip = lane->mux->round_trip = (7 * smooth + sample) / 8;
	out->measured = true;
}

static inline uint64_t datagram_usual_wait(const struct datagram_output *out)
{
	return out->round_trip + 4 * out->variation;
}

/* Lanes that lost their datagrams together come back at different times. */
static NOINLINE uint64_t datagram_back_off(const struct datagram_lane *lane, uint64_t timeout)
{
	const uint64_t longer =
		MAX(timeout, MIN(timeout << lane->out.caution / CAUTION_STEP, BACKED_OFF_MOST));

	return longer - hash_bits(lane->key + lane->out.sent_at) % (longer / 4);
}

static inline bool datagram_is_overtaken(const struct datagram_lane *lane,
					 const struct datagram *datagram)
{
	return datagram->sent_at < lane->out.arrived_at;
}

static inline uint64_t datagram_lost_at(const struct datagram_lane *lane,
					const struct datagram *datagram)
{
	const uint64_t usual = datagram_usual_wait(&lane->out);
	const uint64_t timeout = MAX(usual, TIMEOUT_LEAST);

	if (unlikely(datagram_is_overtaken(lane, datagram)))
		return datagram->sent_at + MAX(usual, REORDERING_LEAST);
	return datagram->sent_at +
	       (unlikely(lane->out.caution) ? datagram_back_off(lane, timeout) : timeout);
}

static inline void datagram_watch_oldest(struct datagram_lane *lane)
{
	struct datagram_output *out = &lane->out;

	if (list_empty(&out->flying))
		timer_stop(&out->timer);
	else
		mux_set_timer(lane->mux, &out->timer,
			      datagram_lost_at(lane, datagram_first(&out->flying)));
}

/* ---- Sending ---- */

static inline bool datagram_post(struct datagram_lane *lane, uint32_t number, uint64_t stamp,
				 uint8_t flags, const uint8_t *bytes, uint32_t length)
{
	struct datagram_input *in = &lane->in;
	struct datagram_header header = { .key = lane->far_key,
					  .number = number,
					  .ack = in->received,
					  .early = in->early_bits,
					  .stamp = (uint32_t)stamp,
					  .echo = in->echo,
					  .window = lane->mux->window,
					  .flags = flags };

	datagram_header_swap(&header);
	if (unlikely(!lane->mux->post(lane, &header, bytes, length)))
		return false;
	count_on_lane(&lane->lane, datagrams, 1);
	in->told = in->received;
	in->ack_by = NEVER;
	list_remove(&in->owing);
	return true;
}

bool datagram_send_ack(struct datagram_lane *lane)
{
	return datagram_post(lane, 0, 0, 0, lane->in.receipt, lane->in.receipt_length);
}

static inline bool datagram_fits_window(const struct datagram_output *out, uint32_t number)
{
	return out->flying_count < MIN(out->window, out->far_window) &&
	       number - out->acked < DATAGRAM_WINDOW;
}

static inline void datagram_send_waiting(struct datagram_lane *lane)
{
	struct datagram_output *out = &lane->out;

	list_for_each (datagram, &out->waiting, struct datagram, node) {
		if (!datagram_fits_window(out, datagram->number))
			return;
		const uint64_t now = MAX(*lane->mux->now, out->sent_at + 1);
		const bool hurry = datagram->node.next != &out->waiting &&
				   out->flying_count + 1 == MIN(out->window, out->far_window);

		if (!datagram_post(lane, datagram->number, now,
				   datagram->flags | (hurry ? DATAGRAM_HURRY : 0), datagram->bytes,
				   datagram->length)) {
			list_enlist(&lane->mux->starved, &lane->starved);
			return;
		}
		if (unlikely(datagram->sent_at))
			count_on_lane(&lane->lane, resends, 1);
		datagram->sent_at = out->sent_at = now;
		list_unlink(&datagram->node);
		list_append(&out->flying, &datagram->node);
		if (!out->flying_count++)
			datagram_watch_oldest(lane);
	}
}

static inline bool datagram_has_room(const struct datagram_output *out)
{
	return list_empty(&out->waiting) && datagram_fits_window(out, out->numbered);
}

void datagram_pump(struct datagram_lane *lane)
{
	datagram_send_waiting(lane);
	if (!lane->out.blocked || !datagram_has_room(&lane->out))
		return;
	lane->out.blocked = false;
	lane->lane.user->writable(&lane->lane);
}

/* ---- Bundles. One is written straight into the first spare datagram. ---- */

struct room datagram_open_bundle(struct lane *generic, uint32_t least)
{
	struct datagram_lane *lane = datagram_lane_of(generic);
	struct mux *mux = lane->mux;
	const uint32_t count = likely(least <= lane->payload) ? 1 : (least - 1) / lane->payload + 1;

	lane->out.blocked = !datagram_has_room(&lane->out);
	if (unlikely(mux->spare_count < count) && !lane->out.blocked && !mux_stock(mux, count)) {
		lane->out.blocked = true;
		if (!timer_is_running(&lane->out.timer))
			mux_set_timer(mux, &lane->out.timer, *mux->now + TIMEOUT_LEAST);
	}
	if (unlikely(lane->out.blocked))
		return (struct room){ 0 };
	return (struct room){ datagram_first(&mux->spare)->bytes,
			      MIN(count * lane->payload, BUNDLE_MAX) };
}

void datagram_close_bundle(struct lane *generic, uint32_t length)
{
	struct datagram_lane *lane = datagram_lane_of(generic);
	struct datagram_output *out = &lane->out;
	const uint8_t *bundle = datagram_first(&lane->mux->spare)->bytes;
	const uint64_t now = *lane->mux->now;

	if (out->acked == out->numbered) {
		out->waits_since = now;
		if (now > out->sent_at + TIMEOUT_LEAST)
			out->window = MIN(out->window, FIRST_WINDOW);
	}
	for (uint32_t at = 0; at < length; at += lane->payload) {
		struct datagram *datagram = mux_take(lane->mux);

		datagram->sent_at = 0;
		datagram->number = out->numbered++;
		datagram->length = MIN(length - at, lane->payload);
		datagram->flags =
			DATAGRAM_NUMBERED | (length - at > lane->payload ? DATAGRAM_MORE : 0);
		if (unlikely(at))
			memcpy(datagram->bytes, bundle + at, datagram->length);
		list_append(&out->waiting, &datagram->node);
	}
	lane->in.receipt_length = 0;
	datagram_send_waiting(lane);
}

/* An older bundle that was sent again would bring the acknowledgement without the receipt. */
void datagram_close_receipt(struct lane *generic, uint32_t length)
{
	struct datagram_lane *lane = datagram_lane_of(generic);
	struct datagram_input *in = &lane->in;

	ASSERT(length <= RECEIPT_MAX);
	if (in->told != in->received && lane->out.acked == lane->out.numbered) {
		memcpy(in->receipt, datagram_first(&lane->mux->spare)->bytes, RECEIPT_MAX);
		in->receipt_length = (uint8_t)length;
		if (likely(datagram_send_ack(lane)))
			return;
	}
	datagram_close_bundle(generic, length);
}

/* ---- Losses ---- */

static void datagram_take_for_lost(struct datagram_lane *lane, struct datagram *lost)
{
	struct datagram_output *out = &lane->out;
	struct list *before = out->waiting.next;

	if (lost->sent_at > out->cut_at) {
		out->window = out->threshold =
			(uint8_t)MAX(MIN(out->window, out->far_window) / 2, 2);
		out->cut_at = out->sent_at;
	}
	while (before != &out->waiting &&
	       container_of(before, struct datagram, node)->number - out->acked <
		       lost->number - out->acked)
		before = before->next;
	list_unlink(&lost->node);
	list_append(before, &lost->node);
	out->flying_count--;
}

/* Nothing has been heard, so it starts again with one datagram. */
static void datagram_time_out(struct datagram_lane *lane)
{
	struct datagram_output *out = &lane->out;
	const struct mux *mux = lane->mux;
	const uint64_t patience = mux->lane_timeout / (lane->in.heard ? 1 : UNHEARD_SHARE);

	list_for_each (datagram, &out->flying, struct datagram, node)
		datagram_take_for_lost(lane, datagram);
	out->window = 1;
	out->caution = (uint8_t)MIN(out->caution + CAUTION_STEP, DOUBLINGS_MOST * CAUTION_STEP);
	out->timeouts += out->timeouts < UINT8_MAX;
	if (out->timeouts >= TRIES_LEAST && *mux->now - out->waits_since >= patience)
		lane->lane.user->failed(&lane->lane, -ETIMEDOUT, true,
					"a lane's datagrams were not answered");
}

static void datagram_expire(struct timer *timer)
{
	struct datagram_lane *lane = container_of(timer, struct datagram_lane, out.timer);
	const struct list *flying = &lane->out.flying;

	if (!list_empty(flying) && !datagram_is_overtaken(lane, datagram_first(flying)))
		datagram_time_out(lane);
	list_for_each (datagram, &lane->out.flying, struct datagram, node)
		if (datagram_is_overtaken(lane, datagram) &&
		    datagram_lost_at(lane, datagram) <= *lane->mux->now)
			datagram_take_for_lost(lane, datagram);
	datagram_watch_oldest(lane);
	datagram_pump(lane);
}

/* ---- Acknowledgements ---- */

/* Frees those that have arrived, and returns how many they were. */
static inline uint32_t datagram_drop_arrived(struct mux *mux, struct list *datagrams,
					     const struct datagram_header *header)
{
	uint32_t count = 0;

	list_for_each (datagram, datagrams, struct datagram, node) {
		const int32_t ahead = (int32_t)(datagram->number - header->ack);

		if (ahead >= 0 &&
		    (ahead >= (int32_t)DATAGRAM_WINDOW || !(header->early >> ahead & 1)))
			continue;
		list_unlink(&datagram->node);
		mux_keep(mux, datagram);
		count++;
	}
	return count;
}

static inline void datagram_widen(struct datagram_output *out, uint32_t arrived)
{
	for (; arrived && out->window < DATAGRAM_WINDOW; arrived--) {
		if (out->window >= out->threshold && ++out->growth < out->window)
			continue;
		out->growth = 0;
		out->window++;
	}
}

bool datagram_acknowledged(struct datagram_lane *lane, const struct datagram_header *header)
{
	struct datagram_output *out = &lane->out;
	const uint32_t advance = header->ack - out->acked;
	const uint64_t now = *lane->mux->now;

	if (unlikely((int32_t)advance < 0))
		return true; /* it is older than one that has come */
	if (unlikely(advance > out->numbered - out->acked || header->early & 1))
		return false;
	out->far_window = MAX(header->window, 1);
	if (!advance && likely(!header->early))
		return true;
	const uint32_t landed = datagram_drop_arrived(lane->mux, &out->flying, header);
	const uint32_t arrived = landed + datagram_drop_arrived(lane->mux, &out->waiting, header);
	const uint64_t age = (uint32_t)out->sent_at - header->echo;
	const uint64_t echoed = out->sent_at - MIN(age, out->sent_at);

	out->acked = header->ack;
	if (unlikely(!arrived))
		return true;
	out->flying_count -= landed;
	out->arrived_at = MAX(out->arrived_at, echoed);
	out->timeouts = 0;
	if (unlikely(out->caution))
		out->caution = (uint8_t)MIN(out->caution - 1U, DOUBLINGS_KEPT * CAUTION_STEP);
	out->waits_since = now;
	datagram_measure(lane, now - MIN(echoed, now));
	datagram_widen(out, arrived);
	datagram_watch_oldest(lane);
	if (unlikely(out->blocked || !list_empty(&out->waiting)))
		datagram_pump(lane);
	return true;
}

void datagram_output_init(struct datagram_lane *lane)
{
	struct datagram_output *out = &lane->out;

	*out = (struct datagram_output){ .window = FIRST_WINDOW,
					 .threshold = DATAGRAM_WINDOW,
					 .far_window = FIRST_WINDOW,
					 .round_trip = lane->mux->round_trip,
					 .variation = lane->mux->round_trip / 2 };
	list_init(&out->flying);
	list_init(&out->waiting);
	timer_init(&out->timer, datagram_expire);
}
