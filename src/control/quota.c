/* Decides which lanes get a place, and which lose theirs. On the control thread. */
#include "control/quota.h"

#include "base/error.h"
#include "control/lane.h"
#include "control/peer.h"

#define IDLE (5 * MILLISECOND)    /* a lane that has had no post for this long is not busy */
#define TENURE (50 * MILLISECOND) /* for a busy one, so that it does more work than it cost */
#define LEAVING_MAX 32U           /* how many lanes are closed at a time */
#define REPRIEVES_MAX 32          /* after these, it is likely that every lane is busy */
#define STALL_REVIEWS 50U         /* in which nothing moves. They are IDLE apart */

/* The worker's lane knows this end's posts. */
static uint64_t quota_last_post(const struct control_lane *lane)
{
	return MAX(load_relaxed(&lane->worker_lane->used_at), lane->tenancy.far_used_at);
}

static uint64_t quota_last_use(const struct control_lane *lane)
{
	return MAX(quota_last_post(lane), lane->tenancy.since);
}

/* Of the lanes that could be closed. NULL if there is none. */
static struct control_lane *quota_least_used(struct quota *quota)
{
	struct control_lane *least = NULL;

	list_for_each (lane, &quota->holders, struct control_lane, tenancy.node)
		if (lane->state == CONTROL_LANE_LIVE && !lane->tenancy.asking &&
		    (!least || quota_last_use(lane) < quota_last_use(least)))
			least = lane;
	return least;
}

/* ---- Giving places ---- */

static uint32_t quota_places(const struct quota *quota)
{
	return (uint32_t)quota->control->shared->config.max_lanes;
}

static uint32_t quota_excess(const struct quota *quota)
{
	return quota->count - MIN(quota->count, quota_places(quota));
}

static bool quota_is_short(const struct quota *quota)
{
	return !list_empty(&quota->ours) || !list_empty(&quota->theirs) || quota_excess(quota);
}

static void quota_review_soon(struct quota *quota)
{
	if (quota_is_short(quota))
		timer_set_by(&quota->control->timers, &quota->review, quota->control->now);
}

static void quota_give_place(struct quota *quota, struct control_lane *lane)
{
	list_remove(&lane->held);
	list_append(&quota->holders, &lane->tenancy.node);
	lane->tenancy.quota = quota;
	quota->count++;
}

/* The lane that has waited longest, or NULL. */
static struct control_lane *quota_next_in_line(struct quota *quota, bool ours_too)
{
	struct control_lane *ours = ours_too && !list_empty(&quota->ours)
					    ? list_first(&quota->ours, struct control_lane, held)
					    : NULL;
	struct control_lane *theirs =
		list_empty(&quota->theirs) ? NULL
					   : list_first(&quota->theirs, struct control_lane, held);

	return ours && (!theirs || ours->tenancy.since < theirs->tenancy.since) ? ours : theirs;
}

/* Returns how many more of this end's lanes may have a place. */
static uint32_t quota_admit(struct quota *quota)
{
	uint32_t allowed = quota_places(quota) / 2;
	struct control_lane *next;

	list_for_each (lane, &quota->holders, struct control_lane, tenancy.node)
		allowed -= allowed && lane->spec.dials && lane->state <= CONTROL_LANE_REQUESTED &&
			   !lane->tenancy.stuck;
	while (quota->count < quota_places(quota) && (next = quota_next_in_line(quota, allowed))) {
		allowed -= next->far_end == FAR_END_UNAWARE;
		quota_give_place(quota, next);
		quota->control->admitted(next);
	}
	return allowed;
}

/* ---- Taking them back ---- */

static uint32_t quota_count_line(const struct list *line, uint32_t most)
{
	uint32_t count = 0;

	for (const struct list *at = line->next; at != line && count < most; at = at->next)
		count++;
	return count;
}

/* A lane whose peer is slow to answer does not count, so that another is closed in its stead. */
static uint32_t quota_count_leaving(struct quota *quota)
{
	const struct control *control = quota->control;
	uint32_t count = 0;

	list_for_each (lane, &quota->holders, struct control_lane, tenancy.node)
		count += (lane->tenancy.asking || lane->state > CONTROL_LANE_LIVE) &&
			 !lane->tenancy.stuck &&
			 control->now - lane->tenancy.asked_at < control->shared->config.stop_time;
	return count;
}

static void quota_make_room(struct quota *quota, uint32_t wanted)
{
	const uint64_t now = quota->control->now;

	for (uint32_t leaving = quota_count_leaving(quota); leaving < wanted; leaving++) {
		struct control_lane *lane = quota_least_used(quota);

		if (!lane || now - lane->tenancy.asked_at < IDLE)
			return;
		lane->tenancy.asking = true;
		lane->tenancy.asked_at = now;
		conn_send(lane->peer->conn,
			  &(struct record){ .type = RECORD_LANE_USE,
					    .lane = { .id = lane->spec.id, .ask = true } });
	}
}

static bool quota_waits_for_peer(const struct control_lane *lane)
{
	return lane->state == CONTROL_LANE_LIVE
		       ? lane->tenancy.asking
		       : lane->state >= CONTROL_LANE_REQUESTED && !control_lane_is_ending(lane);
}

static void quota_write_off(struct quota *quota)
{
	quota->still_reviews = 0;
	list_for_each (lane, &quota->holders, struct control_lane, tenancy.node) {
		if (lane->tenancy.stuck || !quota_waits_for_peer(lane))
			continue;
		lane->tenancy.stuck = true;
		quota->count--;
	}
}

void quota_note_progress(struct control_lane *lane)
{
	struct quota *quota = lane->tenancy.quota;

	if (!quota)
		return;
	quota->still_reviews = 0;
	if (!lane->tenancy.stuck)
		return;
	lane->tenancy.stuck = false;
	quota->count++;
	quota_review_soon(quota);
}

static void quota_review(struct timer *timer)
{
	struct quota *quota = container_of(timer, struct quota, review);

	if (quota->control->now - quota->counted_at >= IDLE) {
		quota->counted_at = quota->control->now;
		if (++quota->still_reviews == STALL_REVIEWS)
			quota_write_off(quota);
	}
	const uint32_t allowed = quota_admit(quota);
	const uint32_t wanted = quota_excess(quota) +
				quota_count_line(&quota->theirs, LEAVING_MAX) +
				quota_count_line(&quota->ours, MIN(allowed, LEAVING_MAX));

	quota_make_room(quota, MIN(wanted, LEAVING_MAX));
	if (quota_is_short(quota))
		timer_set_by(&quota->control->timers, timer, quota->control->now + IDLE);
}

static bool quota_judge(struct quota *quota, struct control_lane *lane, uint64_t now)
{
	const uint64_t posted_at = quota_last_post(lane);
	const bool has_had_its_turn =
		(posted_at && posted_at + IDLE <= now) || lane->tenancy.since + TENURE <= now;

	if (!quota_is_short(quota) || lane->state != CONTROL_LANE_LIVE)
		return false;
	if (!has_had_its_turn ||
	    (quota->reprieves < REPRIEVES_MAX && quota_least_used(quota) != lane)) {
		quota->reprieves++;
		quota_review_soon(quota);
		return false;
	}
	quota->reprieves = 0;
	return true;
}

bool quota_hear(struct control_lane *lane, const struct lane_record *use)
{
	const uint64_t used_at = load_relaxed(&lane->worker_lane->used_at);
	const uint64_t now = MAX(lane->peer->control->now, used_at);

	if (use->ask)
		conn_send(lane->peer->conn,
			  &(struct record){ .type = RECORD_LANE_USE,
					    .lane = { .id = use->id,
						      .idle = used_at ? now - used_at : NEVER } });
	if (use->ask || !lane->tenancy.asking)
		return false;
	lane->tenancy.asking = false;
	if (lane->tenancy.stuck)
		quota_note_progress(lane);
	lane->tenancy.far_used_at = now - MIN(use->idle, now);
	return quota_judge(lane->tenancy.quota, lane, now);
}

/* ---- Coming and going ---- */

bool quota_holds(struct control_lane *lane)
{
	struct control *control = lane->peer->control;

	if (lane->worker_lane->transport != HAUL_TRANSPORT_VERBS || lane->spec.datagram ||
	    !(lane->peer->snapshot.features & FEATURE_CLOSING))
		return false;
	struct quota *quota = &control->quotas[lane->spec.worker][lane->spec.local.slot];

	if (!quota_is_short(quota) && quota->count < quota_places(quota) / 2) {
		quota_give_place(quota, lane);
		return false;
	}
	timer_stop(&lane->timer);
	lane->tenancy.since = control->now;
	list_append(lane->far_end == FAR_END_UNAWARE ? &quota->ours : &quota->theirs, &lane->held);
	quota_review_soon(quota);
	return true;
}

void quota_release(struct control_lane *lane)
{
	struct quota *quota = lane->tenancy.quota;

	if (!quota)
		return;
	list_remove(&lane->tenancy.node);
	quota->count--;
	quota_review_soon(quota);
}

int quotas_init(struct control *control)
{
	const size_t workers = control->shared->config.workers;

	control->quotas = calloc(workers, sizeof(*control->quotas));
	if (!control->quotas)
		return fail(-ENOMEM, "out of memory for the control thread");
	for (size_t i = 0; i < workers * DEVICES_MAX; i++) {
		struct quota *quota = &control->quotas[i / DEVICES_MAX][i % DEVICES_MAX];

		quota->control = control;
		list_init(&quota->holders);
		list_init(&quota->ours);
		list_init(&quota->theirs);
		timer_init(&quota->review, quota_review);
	}
	return 0;
}

void quotas_fini(struct control *control)
{
	free(control->quotas);
}
