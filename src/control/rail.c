/* Takes rails down when they fail, and tries them again. On the control thread. */
#include "control/rail.h"

#include "base/error.h"
#include "control/back_off.h"
#include "control/lane.h"
#include "control/peer.h"

#define RETRY_WAIT_MAX (1280 * MILLISECOND)
#define PAUSE (10 * MILLISECOND)

static void rail_log(struct control_peer *peer, unsigned index, enum haul_log_level level,
		     const char *news, const char *why)
{
	char name[HAUL_TEXT_MAX];

	rail_name(peer, index, name, sizeof(name));
	log_line(&peer->control->shared->log, level, "rail %s to peer %s %s%s", name, peer->address,
		 news, why);
}

bool rail_is_in_doubt(const struct control_peer *peer, unsigned index)
{
	return peer->rails[index]->failures && peer->snapshot.rails[index].state != RAIL_UP;
}

void rail_opened(struct control_peer *peer, unsigned index)
{
	peer->rails[index]->proved_with = peer->theirs.instance;
	if (peer->snapshot.rails[index].state == RAIL_UP || !peer->rails[index]->present)
		return;
	peer->snapshot.rails[index].state = RAIL_UP;
	rail_log(peer, index, peer->rails[index]->failures > 1 ? HAUL_LOG_DEBUG : HAUL_LOG_INFO,
		 "is up", "");
	if (peer->rails[index]->lore.drops_jumbo)
		rail_log(peer, index, HAUL_LOG_WARNING, "loses full-sized packets, ",
			 "so it uses an MTU of 1024; check the MTU of each switch on the path");
	rail_publish(peer);
}

/* Ends a pause or an inquiry. */
static void rail_release(struct control_peer *peer, unsigned index)
{
	struct rail *rail = peer->rails[index];

	rail->held_until = 0;
	rail->inquiring = false;
	while (!list_empty(&rail->held)) {
		struct control_lane *lane = list_first(&rail->held, struct control_lane, held);

		list_remove(&lane->held);
		if (peer->snapshot.rails[index].state == RAIL_DOWN)
			control_lane_stop(lane);
		else
			control_lane_ask(lane);
	}
}

void rail_failed(struct control_peer *peer, unsigned index, const char *why)
{
	struct rail *rail = peer->rails[index];

	if (!peer->conn || peer->snapshot.rails[index].state == RAIL_DOWN)
		return;
	if (!rail->failures) {
		text_format(rail->reason, sizeof(rail->reason), "%s", why);
		rail_log(peer, index, HAUL_LOG_WARNING, "is down: ", rail->reason);
	}
	peer->snapshot.rails[index].state = RAIL_DOWN;
	rail->retry_at = peer->control->now + back_off(rail->failures++, RETRY_WAIT_MAX);
	timer_set_by(&peer->control->timers, &peer->rails_timer, rail->retry_at);
	rail_publish(peer);
	rail_release(peer, index);
}

static void rail_hold_for(struct control_peer *peer, struct rail *rail, uint64_t time)
{
	rail->held_until = peer->control->now + time;
	timer_set_by(&peer->control->timers, &peer->rails_timer, rail->held_until);
}

bool rail_holds(struct control_lane *lane)
{
	struct rail *rail = lane->peer->rails[lane->worker_lane->rail];

	if (rail->held_until)
		list_append(&rail->held, &lane->held);
	return rail->held_until;
}

void rail_pause(struct control_peer *peer, unsigned index)
{
	if (peer->conn && !peer->rails[index]->held_until)
		rail_hold_for(peer, peer->rails[index], PAUSE);
}

void rail_suspect(struct control_peer *peer, unsigned index, uint64_t lane_id, const char *why)
{
	struct rail *rail = peer->rails[index];

	if (!peer->conn || peer->snapshot.rails[index].state == RAIL_DOWN || rail->inquiring)
		return;
	if (!rail->failures)
		text_format(rail->reason, sizeof(rail->reason), "%s", why);
	rail->inquiring = true;
	rail->suspect = lane_id;
	rail_hold_for(peer, rail, peer->control->shared->config.connect_timeout);
}

static void rail_confirm_suspicion(struct control_peer *peer, unsigned index)
{
	char why[HAUL_TEXT_MAX];

	text_format(why, sizeof(why), "%s", peer->rails[index]->reason);
	rail_failed(peer, index, why);
}

void rails_end_inquiry(struct control_peer *peer, uint64_t lane_id, bool excused)
{
	for (unsigned index = 0; index < peer->snapshot.rail_count; index++) {
		struct rail *rail = peer->rails[index];

		if (!rail->inquiring || rail->suspect != lane_id)
			continue;
		rail->inquiring = false;
		if (excused)
			rail_hold_for(peer, rail, PAUSE);
		else
			rail_confirm_suspicion(peer, index);
	}
}

/* Returns whether the time has come. If not, the timer is set for it. */
static bool rail_is_due(struct control_peer *peer, uint64_t when)
{
	if (when > peer->control->now)
		timer_set_by(&peer->control->timers, &peer->rails_timer, when);
	return when <= peer->control->now;
}

static void rail_retry(struct control_peer *peer, unsigned index)
{
	rail_review_partner(peer, index);
	if (peer->rails[index]->present)
		peer->snapshot.rails[index].state = RAIL_RETRY;
	else
		control_lanes_stop(peer, 1U << index);
	rail_publish(peer);
}

/* Ends each pause, unanswered inquiry and back-off whose time has come. */
static void rails_expire(struct timer *timer)
{
	struct control_peer *peer = container_of(timer, struct control_peer, rails_timer);

	ASSERT(peer->snapshot.state == HAUL_PEER_UP);
	for (unsigned index = 0; index < peer->snapshot.rail_count; index++) {
		const struct rail *rail = peer->rails[index];

		if (rail->held_until && rail_is_due(peer, rail->held_until))
			(rail->inquiring ? rail_confirm_suspicion : rail_release)(peer, index);
		if (peer->snapshot.rails[index].state == RAIL_DOWN && rail->present &&
		    rail_is_due(peer, rail->retry_at))
			rail_retry(peer, index);
	}
}

void rails_init(struct control_peer *peer)
{
	timer_init(&peer->rails_timer, rails_expire);
}

void rails_fini(struct control_peer *peer)
{
	for (unsigned index = 0; index < peer->snapshot.rail_count; index++)
		free(peer->rails[index]);
}
