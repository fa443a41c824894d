/* Passes the control thread's requests about a lane to the device thread, and its news back. */
#include "transport/verbs/proxy.h"

#include "transport/verbs/bringup.h"

static void proxy_on_news(struct mail *mail, uint32_t news)
{
	struct verbs_lane *lane = container_of(mail, struct verbs_lane, news);
	struct transport_host *host = lane->verbs->host;
	const bool was_open = lane->heard & VERBS_OPENED;

	lane->heard |= news;
	if (news & VERBS_OPENED)
		lane->lane.spec.lore->direct_works |= lane->direct;
	if (news & VERBS_FAILED && was_open)
		host->lost(host, &lane->lane, lane->why);
	else if (news & VERBS_FAILED)
		host->opened(host, &lane->lane, fail(lane->error, "%s", lane->why));
	else if (news & VERBS_OPENED)
		host->opened(host, &lane->lane, 0);
	else if (news & VERBS_CREATED)
		host->created(host, &lane->lane, &lane->ours);
}

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local)
{
	struct verbs_lane *lane = verbs_lane_new(verbs_of(transport), spec);

	(void)local;
	if (!lane)
		return fail(-ENOMEM, "no memory for a lane");
	lane->lore = *spec->lore;
	mail_init(&lane->request, bringup_on_request);
	mail_init(&lane->news, proxy_on_news);
	mailbox_post(&lane->verbs->mailbox, &lane->request, VERBS_CREATE);
	*created = &lane->lane;
	return 0;
}

int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	(void)socket;
	lane->theirs = *remote;
	mailbox_post(&lane->verbs->mailbox, &lane->request, VERBS_CONNECT);
	return 0;
}

/* A lane that began to connect and never opened says what the next on its rail should try. */
static void proxy_learn(const struct verbs_lane *lane, struct rail_lore *lore)
{
	if (!(lane->heard & VERBS_CONNECTING) || lane->heard & VERBS_OPENED)
		return;
	if (lane->heard & VERBS_HALF_PROBED)
		lore->drops_jumbo = true;
	else if (lane->lane.spec.dials && !(lane->direct && lore->direct_works))
		lore->prefers_direct = !lane->direct;
}

/* The peer writes only to a lane that was attached, and the worker has ended that one's QP. */
void verbs_destroy(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	proxy_learn(lane, generic->spec.lore);
	mailbox_seal(&lane->verbs->news, &lane->news);
	mailbox_post(&lane->verbs->mailbox, &lane->request, VERBS_DESTROY);
}
