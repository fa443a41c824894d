/* The guest's Soft-RoCE as a round's devices, and its faults. On the main thread. */
#include <unistd.h>

#include "sim.h"

const bool devices_are_shared = true;
const char *const devices[2 * RAILS] = { "rxe_b0", "rxe_b1", "rxe_a0", "rxe_a1" };
const char device_timers[] = "keepalive=300ms peer_timeout=3s lane_timeout=2s connect_timeout=5s";

static struct link {
	unsigned delay_us, garbled_percent;
	bool drops, silent;
} links[RAILS];

/* Both ways. */
static void set_link(unsigned rail)
{
	const struct link *link = &links[rail];
	FILE *tc = popen("exec tc -batch -", "we");

	if (!tc)
		die("cannot run tc: %s", strerror(errno));
	for (const char *side = "ab"; *side; side++)
		fprintf(tc,
			"qdisc replace dev %c%u root netem limit 100000 delay %uus loss %u%% "
			"duplicate %u%% reorder %u%%\n",
			*side, rail, link->delay_us + link->garbled_percent * 100,
			link->drops || link->silent ? 100 : link->garbled_percent,
			link->garbled_percent, link->garbled_percent);
	if (pclose(tc))
		die("tc has failed");
}

static void delay_rail(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].delay_us = begins ? 100U << roll(&dice, 11) : 0;
	set_link(rail);
}

static void drop_on_rail(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].drops = begins;
	set_link(rail);
}

static void garble_rail(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].garbled_percent = begins ? 1 + roll(&dice, 20) : 0;
	set_link(rail);
}

const struct fault_kind device_faults[] = {
	FAULT(delay_rail, 8, 400, VERBS),
	FAULT(drop_on_rail, 6, 3000, VERBS),
	FAULT(garble_rail, 16, 1500, VERBS | LASTS),
};

const size_t device_fault_count = COUNT_OF(device_faults);

void devices_silence(uint32_t rails)
{
	for (unsigned rail = 0; rail < RAILS; rail++) {
		if (links[rail].silent == (rails >> rail & 1))
			continue;
		links[rail].silent = !links[rail].silent;
		set_link(rail);
	}
}

void devices_prepare(struct dice *dice)
{
	(void)dice;
	world.profile = "Soft-RoCE";
	if (access("/sys/class/infiniband/rxe_a0", F_OK))
		die("this program changes the guest's links, so run it with tests/guest/run");
}

void devices_audit(struct totals *totals)
{
	(void)totals;
	if (!system("rdma resource show qp | grep -Eq 'type (RC|UD) '"))
		die("closed engines have left queue pairs");
}
