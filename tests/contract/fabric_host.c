/* Faults outside the model: the relay for TCP, and the guest's own links for verbs. */
#include "relay.h"

#define RAIL_COUNT 2

const bool fabric_is_model = false;

/* Only tests that run alone may call this: the links are common to the whole guest. */
static void in_guest(const char *command)
{
	check(setting_has(GUEST) && !access("/sys/class/infiniband/rxe_a0", F_OK));
	require(!system(command), "failed: %s", command);
}

void fabric_setup(void)
{
}

void fabric_teardown(void)
{
	relay_stop();
}

/* Once a link has been down, Soft-RoCE's rdma_cm can stay dead until its devices are made anew. */
void fabric_restore(void)
{
	in_guest("for link in a0 b0 a1 b1; do"
		 "  case $link in b*) tc qdisc delete dev $link root 2>/dev/null; esac;"
		 "  rdma link delete rxe_$link 2>/dev/null;"
		 "  ip link set $link up && rdma link add rxe_$link type rxe netdev $link || exit;"
		 "done");
}

size_t fabric_pinned_bytes(void)
{
	return 0;
}

uint64_t fabric_objects(void)
{
	return open_descriptors();
}

const char *link_route(const char *address)
{
	if (!setting_has(TCP))
		return address;
	relay_spare_control();
	return relay_start(address);
}

/* A packet keeps the delay that it was queued with, so later ones can overtake it. */
static void set_netem(const char *how)
{
	for (unsigned rail = 0; rail < RAIL_COUNT; rail++)
		in_guest(text("tc qdisc replace dev b%u root netem limit 100000 %s", rail, how));
}

void link_delay(unsigned milliseconds)
{
	if (setting_has(TCP))
		relay_delay(milliseconds);
	else
		set_netem(text("delay %ums", milliseconds));
}

void link_overtake(void)
{
	link_delay(0);
}

void link_drop(bool drop)
{
	if (setting_has(TCP))
		relay_drop(drop);
	else
		set_netem(drop ? "loss 100%" : "loss 0%");
}

void link_cut(bool cut)
{
	if (setting_has(TCP))
		relay_cut(cut);
	for (unsigned rail = 0; rail < RAIL_COUNT && !setting_has(TCP); rail++)
		rail_set_up(rail, !cut);
}

void link_flake(unsigned one_in)
{
	relay_limit(one_in * 4 * KIB);
}

void link_drain(void)
{
	if (setting_has(TCP))
		eventually(relay_is_empty());
	else
		eventually(system("tc -s qdisc show | grep -q 'backlog [1-9]'"));
	idle_for(QUIET_MS);
}

void rail_set_up(unsigned rail, bool up)
{
	in_guest(text("ip link set b%u %s", rail, up ? "up" : "down"));
}

void rail_set_present(unsigned rail, bool present)
{
	if (present)
		in_guest(text("rdma link add rxe_b%u type rxe netdev b%u", rail, rail));
	else
		in_guest(text("rdma link delete rxe_b%u", rail));
}

void link_hide_writes(void)
{
}
