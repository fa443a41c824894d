/* Pairs two engines' RDMA ports by address, always taking the best pair left. Any thread. */
#include "control/pairing.h"

#define IP_BITS 128

static bool pairing_same_subnet(const struct port *a, const struct port *b)
{
	return ip_common_bits(&a->ip, &b->ip) >= MAX(a->prefix, b->prefix);
}

/*
 * Scores a pair, where 0 means that the ports cannot pair. Another port in the same subnet is best.
 * Next is the same port, as when both engines are on one host. After that, the longest common
 * prefix wins.
 */
static unsigned pairing_affinity(const struct port *a, const struct port *b)
{
	const unsigned common = ip_common_bits(&a->ip, &b->ip);

	if (!a->up || !b->up || a->infiniband != b->infiniband)
		return 0;
	if (ip_is_none(&a->ip) || ip_is_none(&b->ip))
		return 1;
	if (common == IP_BITS)
		return 1 + IP_BITS;
	return 1 + common + (pairing_same_subnet(a, b) ? 1 + IP_BITS : 0);
}

/* A port that is left over may share a partner, but only one that it is known to reach directly. */
static bool pairing_may_share(const struct port *a, const struct port *b)
{
	return a->infiniband ||
	       (a->prefix && pairing_same_subnet(a, b) && ip_common_bits(&a->ip, &b->ip) < IP_BITS);
}

/* How many of a pair's two ports are in earlier pairs. */
static unsigned pairing_ports_taken(struct pair pair, const struct pair *earlier, size_t count)
{
	bool dialler = false;
	bool listener = false;

	for (size_t i = 0; i < count; i++) {
		dialler |= earlier[i].dialler == pair.dialler;
		listener |= earlier[i].listener == pair.listener;
	}
	return dialler + listener;
}

/*
 * Stores the best remaining pair as pairs[count], and returns whether there was one. Both of its
 * ports must be unused. With `sharing`, exactly one must be.
 */
static bool pairing_add_best(const struct ports *dialler, const struct ports *listener,
			     bool sharing, struct pair *pairs, size_t count)
{
	unsigned best = 0;

	for (const struct port *a = dialler->all; a < dialler->all + dialler->count; a++) {
		for (const struct port *b = listener->all; b < listener->all + listener->count;
		     b++) {
			const struct pair pair = { a, b };

			if (pairing_ports_taken(pair, pairs, count) == sharing &&
			    (!sharing || pairing_may_share(a, b)) &&
			    pairing_affinity(a, b) > best) {
				best = pairing_affinity(a, b);
				pairs[count] = pair;
			}
		}
	}
	return best;
}

size_t ports_pair(const struct ports *dialler, const struct ports *listener,
		  struct pair pairs[PORTS_MAX])
{
	size_t count = 0;

	while (count < PORTS_MAX && (pairing_add_best(dialler, listener, false, pairs, count) ||
				     pairing_add_best(dialler, listener, true, pairs, count)))
		count++;
	return count;
}
