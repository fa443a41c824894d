/* Pairs two engines' ports, always taking the best pair left. Any thread. */
#include "control/pairing.h"

#define IP_BITS 128

/* How two addresses are related, from the least to the most promising. */
enum kinship {
	KIN_UNKNOWN,    /* one of the ports has no address */
	KIN_ROUTED,     /* they are in different subnets */
	KIN_SAME,       /* both engines are on one host */
	KIN_UNMEASURED, /* the size of their subnets is not known */
	KIN_NEIGHBOURS
};

static struct host_ip port_address(const struct port *port, unsigned index)
{
	return index ? port->others[index - 1] : (struct host_ip){ port->ip, port->prefix };
}

static enum kinship pairing_kinship(struct host_ip a, struct host_ip b)
{
	const unsigned common = ip_common_bits(&a.ip, &b.ip);

	if (ip_is_none(&a.ip) || ip_is_none(&b.ip))
		return KIN_UNKNOWN;
	if (common == IP_BITS)
		return KIN_SAME;
	if (!a.prefix && !b.prefix)
		return KIN_UNMEASURED;
	return common >= MAX(a.prefix, b.prefix) ? KIN_NEIGHBOURS : KIN_ROUTED;
}

/* The addresses by which two ports meet. */
struct meeting {
	struct host_ip dialler, listener;
	enum kinship kinship;
};

/* The first two that are neighbours, or else each port's first. */
static struct meeting pairing_meeting(const struct port *dialler, const struct port *listener)
{
	struct meeting first = { port_address(dialler, 0), port_address(listener, 0), KIN_UNKNOWN };

	for (unsigned i = 0; i <= dialler->other_count; i++) {
		for (unsigned j = 0; j <= listener->other_count; j++) {
			const struct meeting meeting = { port_address(dialler, i),
							 port_address(listener, j),
							 KIN_NEIGHBOURS };

			if (pairing_kinship(meeting.dialler, meeting.listener) == KIN_NEIGHBOURS)
				return meeting;
		}
	}
	first.kinship = pairing_kinship(first.dialler, first.listener);
	return first;
}

void ports_meet(struct port *dialler, struct port *listener)
{
	const struct meeting meeting = pairing_meeting(dialler, listener);

	dialler->ip = meeting.dialler.ip;
	dialler->prefix = meeting.dialler.prefix;
	listener->ip = meeting.listener.ip;
	listener->prefix = meeting.listener.prefix;
}

static bool pairing_is_possible(const struct port *a, const struct port *b)
{
	return a->up && b->up && a->infiniband == b->infiniband;
}

bool ports_may_pair(const struct port *a, const struct port *b, const struct port *instead_of)
{
	const enum kinship kinship = pairing_meeting(a, b).kinship;

	return pairing_is_possible(a, b) &&
	       (!instead_of ||
		(kinship != KIN_UNMEASURED && kinship >= pairing_meeting(a, instead_of).kinship));
}

struct pairing {
	const struct ports *dialler, *listener;
	bool by_name;
	struct pair *pairs;
	size_t count;
};

/*
 * Names tell which ports correspond even if one host has lost a device, which shifts the positions.
 * But they mean nothing unless the two hosts name their ports alike.
 */
static bool pairing_names_agree(const struct ports *dialler, const struct ports *listener)
{
	unsigned shared = 0;

	for (size_t i = 0; i < dialler->count; i++)
		for (size_t j = 0; j < listener->count; j++)
			shared += port_is(&dialler->all[i], &listener->all[j]);
	return shared > 1 && shared + 1 >= MIN(dialler->count, listener->count);
}

/*
 * Scores a pair, where 0 means that the ports cannot pair. Kinship counts most. The rails of a
 * fabric are often separate planes, so next a port should meet the one in the same position.
 * After that, the longest common prefix wins.
 */
static unsigned pairing_affinity(const struct pairing *pairing, struct pair pair)
{
	const struct meeting meeting = pairing_meeting(pair.dialler, pair.listener);
	const bool opposite = pairing->by_name ? port_is(pair.dialler, pair.listener)
					       : pair.dialler - pairing->dialler->all ==
							 pair.listener - pairing->listener->all;
	/* There the prefix is the only sign of a shared subnet. */
	const bool favoured = opposite && meeting.kinship != KIN_UNMEASURED;
	const unsigned common =
		meeting.kinship ? ip_common_bits(&meeting.dialler.ip, &meeting.listener.ip) : 0;

	if (!pairing_is_possible(pair.dialler, pair.listener))
		return 0;
	return 1 + (2 * meeting.kinship + favoured) * (IP_BITS + 1) + common;
}

/* A port that is left over may share a partner, but only one that it is known to reach directly. */
static bool pairing_may_share(struct pair pair)
{
	return pair.dialler->infiniband ||
	       pairing_meeting(pair.dialler, pair.listener).kinship == KIN_NEIGHBOURS;
}

/* How many of a pair's two ports are in earlier pairs. */
static unsigned pairing_ports_taken(const struct pairing *pairing, struct pair pair)
{
	bool dialler = false;
	bool listener = false;

	for (size_t i = 0; i < pairing->count; i++) {
		dialler |= pairing->pairs[i].dialler == pair.dialler;
		listener |= pairing->pairs[i].listener == pair.listener;
	}
	return dialler + listener;
}

/*
 * Adds the best remaining pair, and returns whether there was one. Both of its ports must be
 * unused. With `sharing`, exactly one must be.
 */
static bool pairing_add_best(struct pairing *pairing, bool sharing)
{
	unsigned best = 0;

	for (size_t i = 0; i < pairing->dialler->count; i++) {
		for (size_t j = 0; j < pairing->listener->count; j++) {
			const struct pair pair = { &pairing->dialler->all[i],
						   &pairing->listener->all[j] };

			if (pairing_ports_taken(pairing, pair) != sharing ||
			    (sharing && !pairing_may_share(pair)))
				continue;
			const unsigned affinity = pairing_affinity(pairing, pair);

			if (affinity > best) {
				best = affinity;
				pairing->pairs[pairing->count] = pair;
			}
		}
	}
	pairing->count += best > 0;
	return best;
}

size_t ports_pair(const struct ports *dialler, const struct ports *listener,
		  struct pair pairs[PORTS_MAX])
{
	struct pairing pairing = { dialler, listener, pairing_names_agree(dialler, listener), pairs,
				   0 };

	while (pairing.count < PORTS_MAX &&
	       (pairing_add_best(&pairing, false) || pairing_add_best(&pairing, true)))
		;
	return pairing.count;
}
