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
		 "  tc qdisc delete dev $link root 2>/dev/null;"
		 "done;"
		 "for link in a0 b0 a1 b1; do"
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

unsigned fabric_connected_qps(enum side side)
{
	FILE *rdma = popen(side == TARGET ? "rdma resource show qp link rxe_a0/1"
					  : "rdma resource show qp link rxe_b0/1",
			   "re");
	char line[512];
	unsigned count = 0;

	check(rdma);
	while (fgets(line, sizeof(line), rdma))
		count += strstr(line, " type RC ") != NULL;
	ok(pclose(rdma));
	return count;
}

uint64_t fabric_overruns(void)
{
	return 0;
}

const char *link_route(const char *address)
{
	if (!setting_has(TCP))
		return address;
	relay_spare_control();
	return relay_start(address);
}

/* Runs lines of tc(8) for both ends of both rails, with the name of each end in $link. */
static void on_every_link(const char *lines)
{
	in_guest(text("for link in a0 b0 a1 b1; do echo \"%s\"; done | tc -batch -", lines));
}

/* A qdisc that puts every packet in one of two bands. Band 0 gets the plug, and band 1 passes it.
 */
static const char *all_to_band(unsigned band)
{
	const char *four = text("%u %u %u %u", band, band, band, band);

	return text("root handle 1: prio bands 2 priomap %s %s %s %s", four, four, four, four);
}

void link_hold(void)
{
	if (setting_has(TCP)) {
		relay_hold();
		return;
	}
	/* The pfifo clears an earlier plug. */
	on_every_link(text("qdisc replace dev $link root handle 2: pfifo\n"
			   "qdisc replace dev $link %s\n"
			   "qdisc add dev $link parent 1:1 plug limit 1000000000",
			   all_to_band(0)));
}

bool link_holds_write(void)
{
	if (setting_has(TCP))
		return relay_holds_write();
	return !system("tc -s qdisc show | grep -Eq 'backlog ([0-9]{4,}|[0-9]+[KM])b'");
}

void link_overtake(void)
{
	if (setting_has(TCP))
		relay_release(false);
	else
		on_every_link(text("qdisc change dev $link %s", all_to_band(1)));
}

void link_drop(bool drop)
{
	if (setting_has(TCP))
		relay_drop(drop);
	for (unsigned rail = 0; rail < RAIL_COUNT && !setting_has(TCP); rail++)
		in_guest(text("tc qdisc replace dev b%u root netem limit 100000 loss %s", rail,
			      drop ? "100%" : "0%"));
}

void link_lose(unsigned percent)
{
	on_every_link(text("qdisc replace dev $link root netem delay 2ms 2ms loss %u%%", percent));
}

void link_garble(unsigned percent)
{
	on_every_link(text("qdisc replace dev $link root netem delay 1ms loss %u%% duplicate %u%% "
			   "reorder %u%%",
			   percent, percent, percent));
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

static void flip_once(const struct passing *passing)
{
	char *mark = memmem(passing->bytes, passing->length, FLIP_MARK, strlen(FLIP_MARK));

	if (!mark)
		return;
	*mark ^= 1;
	relay_tamper(NULL);
}

void link_flip(void)
{
	relay_tamper(flip_once);
}

void link_drain(void)
{
	if (setting_has(TCP)) {
		relay_release(true);
		eventually(relay_is_empty());
	} else {
		on_every_link("qdisc change dev $link parent 1:1 plug release_indefinite");
		eventually(system("tc -s qdisc show | grep -q 'backlog [1-9]'"));
	}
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

void link_delay(unsigned microseconds)
{
	(void)microseconds;
}
