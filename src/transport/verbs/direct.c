/*
 * Bring-up from the two endpoints alone, on the control thread. On RoCE the step to RTR waits up to
 * a second for a neighbour that does not answer, so a job thread moves the QP.
 *
 * None of this sends a packet, so the dialling end then proves the path with a read, which only
 * the CQ's worker can see complete. The other end needs no proof: it waits for that one to attach.
 */
#include "transport/verbs/direct.h"

#include "transport/verbs/cm.h"
#include "transport/verbs/qp.h"

struct connecting {
	struct job job;
	struct verbs_lane *lane;
	struct ibv_qp_attr route;
	bool abandoned; /* the lane is to be destroyed once the job thread has let go */
	int error;
	char why[HAUL_TEXT_MAX];
};

static void direct_connect_qp(struct job *job)
{
	struct connecting *connecting = container_of(job, struct connecting, job);

	connecting->error = qp_connect(connecting->lane, &connecting->route);
	if (connecting->error)
		text_format(connecting->why, sizeof(connecting->why), "%s", error_text());
}

static void direct_connected(struct mail *mail, uint32_t bits)
{
	struct connecting *connecting = container_of(mail, struct connecting, job.done);
	struct verbs_lane *lane = connecting->lane;

	(void)bits;
	lane->connecting = NULL;
	if (connecting->abandoned)
		verbs_lane_release(lane);
	else if (connecting->error)
		verbs_lane_lost(lane, fail(connecting->error, "%s", connecting->why));
	else if (lane->lane.spec.dials)
		mailbox_post(&verbs_worker_of(lane->worker_device)->mailbox, &lane->to_worker,
			     LANE_PROBE);
	else
		verbs_lane_opened(lane);
	free(connecting);
}

int direct_connect(struct verbs_lane *lane)
{
	struct verbs *verbs = verbs_of_lane(lane);
	struct connecting *connecting = calloc(1, sizeof(*connecting));

	if (!connecting)
		return fail(-ENOMEM, "no memory to connect a lane");
	cm_forget(lane);
	connecting->lane = lane;
	connecting->route = qp_direct_route(lane);
	connecting->job.run = direct_connect_qp;
	connecting->job.reply_to = &verbs->mailbox;
	mail_init(&connecting->job.done, direct_connected);
	const int error = job_thread_add(&verbs->connector, &connecting->job);

	if (error)
		free(connecting);
	else
		lane->connecting = connecting;
	return error;
}

bool direct_withdraw(struct verbs_lane *lane)
{
	struct connecting *connecting = lane->connecting;

	if (connecting && !job_thread_withdraw(&verbs_of_lane(lane)->connector, &connecting->job)) {
		connecting->abandoned = true;
		return false;
	}
	free(connecting);
	lane->connecting = NULL;
	return true;
}
