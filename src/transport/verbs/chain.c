/* Hands a chain of WRs to the device. On the lane's worker, except for its memory. */
#include "transport/verbs/chain.h"

int chain_init(struct chain *chain, const struct limits *limits)
{
	chain->most = MIN(limits->chain_length, limits->send_depth);
	/* The WR that fills a chain may have a READ behind it. */
	chain->wrs = calloc(chain->most + 1, sizeof(*chain->wrs));
	chain->sges = calloc(chain->most + 1 + SPARE_SGES, sizeof(*chain->sges));
	if (!chain->wrs || !chain->sges)
		return -ENOMEM;
	for (uint32_t i = 0; i < chain->most; i++)
		chain->wrs[i].next = &chain->wrs[i + 1];
	chain->next_wr = chain->wrs;
	chain->next_sge = chain->sges;
	return 0;
}

void chain_fini(struct chain *chain)
{
	free(chain->wrs);
	free(chain->sges);
}

int chain_post_list(struct verbs_lane *lane)
{
	struct chain *chain = &lane->chain;
	struct ibv_send_wr *last = chain->next_wr - 1;
	struct ibv_send_wr *next = last->next;
	struct ibv_send_wr *bad;

	ASSERT(chain->next_wr - chain->wrs == chain->length && chain->length <= chain->most + 1);
	last->next = NULL;
	const int error = ibv_post_send(lane->qp, chain->wrs, &bad);

	last->next = next;
	chain->next_wr = chain->wrs;
	chain->next_sge = chain->sges;
	return error;
}
