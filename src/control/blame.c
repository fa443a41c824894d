/*
 * Decides whether the end of a lane counts against its rail. On the control thread.
 *
 * One bad op can break a lane, and often only one end knows that. The other end sees what it would
 * see on a bad rail: no answer, a reset, or a new lane that breaks before it has done anything. So
 * the rail is blamed if either end suspects it, and neither end knows of a fault of an op.
 *
 * Each end gives its view in LANE_GONE: `path` for a suspicion, or a reason without `path` for a
 * fault of an op. An end that has a suspicion before it has heard the other end asks for an answer.
 * No new lane is opened on the rail during that inquiry, which takes one round trip.
 *
 * Datagrams may fail where a connection works. So a datagram lane is always excused: its channel
 * turns to connected lanes, and those show what state the rail is in.
 */
#include "control/blame.h"

#include "base/error.h"
#include "control/peer.h"

static bool blame_record_excuses(const struct lane_record *gone)
{
	return !gone->path && *gone->why;
}

static void blame_note(struct control_lane *lane, enum lane_fault fault, const char *why)
{
	lane->history.fault = fault;
	text_format(lane->history.why, sizeof(lane->history.why), "%s", why);
}

static void blame_datagrams(const struct control_lane *lane, const char *why)
{
	if (lane->spec.datagram)
		log_line(&lane->peer->control->shared->log, HAUL_LOG_WARNING,
			 "peer %s gets connections in place of datagrams for now: %s",
			 lane->peer->address, why);
}

void blame_rail(struct control_lane *lane, const char *why)
{
	const unsigned rail = lane->worker_lane->rail;

	ASSERT(!lane->history.blamed);
	if (lane->history.excused) {
		blame_datagrams(lane, why);
		return;
	}
	if ((lane->state == CONTROL_LANE_JOINING || lane->state == CONTROL_LANE_CONNECTING) &&
	    lane->peer->snapshot.rails[rail].state != RAIL_DOWN)
		lane->peer->rails[rail]->unanswered++;
	lane->history.blamed = true;
	blame_note(lane, LANE_FAULT_RAIL, why);
	rail_failed(lane->peer, rail, lane->history.why);
}

void blame_excuse(struct control_lane *lane, const char *why)
{
	lane->history.excused = true;
	blame_note(lane, LANE_FAULT_OP, why);
}

void blame_hear(struct control_lane *lane, const struct lane_record *gone)
{
	if (lane->history.blamed || lane->history.excused)
		return;
	if (blame_record_excuses(gone)) {
		blame_note(lane, LANE_FAULT_OP, gone->why);
		return;
	}
	if (control_lane_is_ending(lane))
		return;
	fail(-ECONNRESET, "the peer says: %s", *gone->why ? gone->why : "the lane was closed");
	if (!lane->history.was_live)
		blame_rail(lane, error_text());
	else if (gone->path)
		blame_note(lane, LANE_FAULT_RAIL, error_text());
}

/*
 * A lane that broke before it did any work is suspect. Otherwise the worker would replace it again
 * and again, with no back-off.
 */
static bool blame_broke_before_it_worked(const struct control_lane *lane)
{
	const struct lane_report *report = &lane->worker_lane->report;
	const bool broke = lane->far_end >= FAR_END_GONE || lane->history.lost ||
			   (report->error && !control_lane_is_ending(lane));

	if (report->used || report->needed)
		return broke && !report->fruitful;
	return broke && (report->error || lane->history.lost) && !lane->history.was_live;
}

/* Adds this end's view to what the peer has said. */
static void blame_note_report(struct control_lane *lane)
{
	const struct lane_report *report = &lane->worker_lane->report;

	if (report->fault == LANE_FAULT_OP)
		blame_note(lane, LANE_FAULT_OP, report->why);
	else if (lane->history.fault == LANE_FAULT_UNKNOWN &&
		 (report->fault == LANE_FAULT_RAIL || blame_broke_before_it_worked(lane)))
		blame_note(lane, LANE_FAULT_RAIL,
			   report->error ? report->why
					 : "the peer closed a lane that had done nothing");
}

void blame_judge(struct control_lane *lane)
{
	const struct worker_lane *worker_lane = lane->worker_lane;
	struct control_peer *peer = lane->peer;

	if (worker_lane->report.fault == LANE_FAULT_RAIL)
		blame_datagrams(lane, worker_lane->report.why);
	if (worker_lane->report.fruitful && !lane->spec.datagram)
		peer->rails[worker_lane->rail]->failures = 0;
	if (lane->history.blamed || lane->history.excused ||
	    worker_lane->remote != peer->snapshot.remote)
		return;
	blame_note_report(lane);
	if (lane->history.fault == LANE_FAULT_OP && !worker_lane->report.fruitful)
		rail_pause(peer, worker_lane->rail);
	if (lane->history.fault != LANE_FAULT_RAIL)
		return;
	if (lane->far_end >= FAR_END_GONE)
		rail_failed(peer, worker_lane->rail, lane->history.why);
	else
		rail_suspect(peer, worker_lane->rail, lane->spec.id, lane->history.why);
}

void blame_hear_late(struct control_peer *peer, const struct lane_record *gone)
{
	rails_end_inquiry(peer, gone->id, blame_record_excuses(gone));
}
