/* Passes the control thread's requests about a lane to the device thread, and its news back. */
#include "transport/verbs/proxy.h"

#include "transport/verbs/bringup.h"
#include "transport/verbs/ud.h"

static struct proxy *proxy_of(struct lane *lane)
{
	return lane->spec.datagram ? &ud_lane_of(lane)->proxy : &verbs_lane_of(lane)->proxy;
}

static void proxy_on_news(struct mail *mail, uint32_t news)
{
	struct proxy *proxy = container_of(mail, struct proxy, news);
	struct transport_host *host = proxy->verbs->host;
	const bool was_open = proxy->heard & VERBS_OPENED;

	proxy->heard |= news;
	if (news & VERBS_OPENED && proxy->heard & VERBS_DIRECT)
		proxy->lane->spec.lore->direct_works = true;
	if (news & VERBS_FAILED && was_open)
		host->lost(host, proxy->lane, proxy->why);
	else if (news & VERBS_FAILED)
		host->opened(host, proxy->lane, fail(proxy->error, "%s", proxy->why));
	else if (news & VERBS_OPENED)
		host->opened(host, proxy->lane, 0);
	else if (news & VERBS_CREATED)
		host->created(host, proxy->lane, &proxy->ours);
}

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local)
{
	struct verbs *verbs = verbs_of(transport);
	struct lane *lane = spec->datagram ? ud_lane_new(spec) : verbs_lane_new(verbs, spec);

	(void)local;
	if (!lane)
		return fail(-ENOMEM, "no memory for a lane");
	struct proxy *proxy = proxy_of(lane);

	proxy->lane = lane;
	proxy->verbs = verbs;
	proxy->lore = *spec->lore;
	mail_init(&proxy->request, spec->datagram ? ud_lane_on_request : bringup_on_request);
	mail_init(&proxy->news, proxy_on_news);
	mailbox_post(&verbs->mailbox, &proxy->request, VERBS_CREATE);
	*created = lane;
	return 0;
}

int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket)
{
	struct proxy *proxy = proxy_of(generic);

	(void)socket;
	proxy->theirs = *remote;
	mailbox_post(&proxy->verbs->mailbox, &proxy->request, VERBS_CONNECT);
	return 0;
}

/* A lane that began to connect and never opened says what the next on its rail should try. */
static void proxy_learn(const struct proxy *proxy, struct rail_lore *lore)
{
	const bool direct = proxy->heard & VERBS_DIRECT;

	if (!(proxy->heard & VERBS_CONNECTING) || proxy->heard & VERBS_OPENED)
		return;
	if (proxy->heard & VERBS_HALF_PROBED)
		lore->drops_jumbo = true;
	else if (proxy->lane->spec.dials && !(direct && lore->direct_works))
		lore->prefers_direct = !direct;
}

/* The peer writes only to a lane that was attached, and the worker has ended that one's QP. */
void verbs_destroy(struct lane *generic)
{
	struct proxy *proxy = proxy_of(generic);

	proxy_learn(proxy, generic->spec.lore);
	mailbox_seal(&proxy->verbs->news, &proxy->news);
	mailbox_post(&proxy->verbs->mailbox, &proxy->request, VERBS_DESTROY);
}
