/* What the control thread and the device thread tell each other of a lane, of either kind. */
#pragma once

#include "base/error.h"
#include "transport/verbs/transport.h"

/* The bits of `request`, from the control thread. Nothing follows the last. */
enum verbs_request {
	VERBS_CREATE = 1 << 0,
	VERBS_CONNECT = 1 << 1, /* to `theirs` */
	VERBS_DESTROY = 1 << 2
};

/* The bits of `news`, to the control thread, and the fields that each hands over. */
enum verbs_news {
	VERBS_CREATED = 1 << 0,     /* `ours` */
	VERBS_CONNECTING = 1 << 1,  /* its own QP */
	VERBS_DIRECT = 1 << 2,      /* without rdma_cm */
	VERBS_HALF_PROBED = 1 << 3, /* a small packet has come back, and a full-sized one is next */
	VERBS_OPENED = 1 << 4,
	VERBS_FAILED = 1 << 5 /* `error` and `why` */
};

struct proxy {
	struct lane *lane;
	struct verbs *verbs;
	struct mail request, news;
	struct rail_lore lore; /* as it was when the lane was asked for */
	struct endpoint ours, theirs;
	int error;
	char why[HAUL_TEXT_MAX];
	uint32_t heard; /* the control thread's: all the news so far */
};

/* ---- On the device thread ---- */

static inline void proxy_tell(struct proxy *proxy, uint32_t news)
{
	mailbox_post(&proxy->verbs->news, &proxy->news, news);
}

/* The reason is in error_text(). Only the first counts. */
static inline void proxy_fail(struct proxy *proxy, int error)
{
	if (proxy->error)
		return;
	proxy->error = error;
	text_format(proxy->why, sizeof(proxy->why), "%s", error_text());
	proxy_tell(proxy, VERBS_FAILED);
}

/* By session, so that one peer's silent ports hold up few others. */
static inline struct job_thread *proxy_connector(const struct proxy *proxy)
{
	return &proxy->verbs->connectors[proxy->lane->spec.session % CONNECTORS];
}

/* ---- On the control thread, as in struct transport_ops ---- */

int verbs_create(struct transport *transport, const struct lane_spec *spec, struct lane **created,
		 struct endpoint *local);
int verbs_connect(struct lane *generic, const struct endpoint *remote, int socket);
void verbs_destroy(struct lane *generic);
