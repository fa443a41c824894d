/*
 * Bring-up from the two endpoints alone, on the device thread. On RoCE the step to RTR waits up to
 * a second for a neighbour that does not answer, so a connector thread moves the QP.
 */
#include "transport/verbs/direct.h"

#include "transport/verbs/cm.h"
#include "transport/verbs/qp.h"

struct connecting {
	struct job job;
	struct verbs_lane *lane;
	struct ibv_qp_attr route;
	bool abandoned; /* the lane is to be destroyed once the connector has let go */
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
	else
		verbs_lane_connected(lane);
	free(connecting);
}

int direct_connect(struct verbs_lane *lane)
{
	struct verbs *verbs = lane->verbs;
	struct connecting *connecting = calloc(1, sizeof(*connecting));

	if (!connecting)
		return fail(-ENOMEM, "no memory to connect a lane");
	cm_forget(lane);
	connecting->lane = lane;
	connecting->route = qp_direct_route(lane);
	connecting->job.run = direct_connect_qp;
	connecting->job.reply_to = &verbs->mailbox;
	mail_init(&connecting->job.done, direct_connected);
	const int error = job_thread_add(proxy_connector(&lane->proxy), &connecting->job);

	if (error)
		free(connecting);
	else
		lane->connecting = connecting;
	return error;
}

bool direct_withdraw(struct verbs_lane *lane)
{
	struct connecting *connecting = lane->connecting;

	if (connecting && !job_thread_withdraw(proxy_connector(&lane->proxy), &connecting->job)) {
		connecting->abandoned = true;
		return false;
	}
	free(connecting);
	lane->connecting = NULL;
	return true;
}
