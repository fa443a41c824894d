/* The NIC model as a round's devices, and its faults. On the main thread. */
#include "../nic/nic.h"
#include "sim.h"

#define QPS_MAX 256
#define HIDDEN_US 20000
#define STRAGGLE_US 80000

const bool devices_are_shared = false;
const char *const devices[2 * RAILS] = { "nic_b0", "nic_b1", "nic_a0", "nic_a1" };
const char device_timers[] =
	"keepalive=50ms peer_timeout=300ms lane_timeout=250ms connect_timeout=500ms";

static struct nic_link links[RAILS];

static void set_link(unsigned rail)
{
	links[rail].visibility_us = world.hidden ? HIDDEN_US : 0;
	nic_set_link(devices[rail], &links[rail]);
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

	links[rail].drop = begins;
	set_link(rail);
}

static void garble_datagrams(struct dice dice, bool begins)
{
	const uint32_t odds = 2U << roll(&dice, 4);

	for (enum nic_fault fault = NIC_FAULT_DATAGRAM_LOST; fault <= NIC_FAULT_DATAGRAM_LATE;
	     fault++)
		nic_fail_randomly(NULL, fault, begins ? odds : 0);
}

static void lose_link(struct dice dice, bool begins)
{
	(begins ? nic_link_down : nic_link_up)(one_in(&dice, 4) ? NULL
								: devices[roll(&dice, RAILS)]);
}

static void lose_device(struct dice dice, bool begins)
{
	(begins ? nic_remove_device : nic_add_device)(devices[roll(&dice, 2 * RAILS)]);
}

static void fail_among(struct dice dice, enum nic_fault first, enum nic_fault last, uint32_t odds)
{
	const char *device = devices[roll(&dice, 2 * RAILS)];

	nic_fail_randomly(device, first + roll(&dice, last - first + 1), odds);
}

static void fail_work(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_QP_ERROR_BEFORE, NIC_FAULT_FALSE_READ, begins ? 30 : 0);
}

static void fail_posts(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_POST, NIC_FAULT_POST_NO_BAD_WR, begins ? 20 : 0);
}

static void withhold_flushes(struct dice dice, bool begins)
{
	(void)dice;
	nic_fail_randomly(NULL, NIC_FAULT_WITHHOLD_FLUSH, begins ? 2 : 0);
}

static void fail_registrations(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_REG_MR, NIC_FAULT_REG_MR, begins ? 2 : 0);
}

static void fail_objects(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_ALLOC_MW, NIC_FAULT_MODIFY_QP, begins ? 2 : 0);
}

static void break_qps(const char *device, uint32_t mask)
{
	static struct nic_qp_info qps[QPS_MAX];
	const size_t count = nic_qps(device, qps, QPS_MAX);

	for (size_t i = 0; i < count && i < QPS_MAX; i++)
		if (mask >> i % 32 & 1)
			nic_break_qp(qps[i].qp_num);
}

static void break_some_qps(struct dice dice, bool begins)
{
	const char *device = devices[roll(&dice, 2 * RAILS)];

	if (begins)
		break_qps(device, (uint32_t)dice_next(&dice));
}

/* What fences are for: lanes die with writes on a slow rail, and the servers are slow to hear. */
static void strand_writes(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].delay_us = begins ? STRAGGLE_US : 0;
	set_link(rail);
	relay_harm(HARM_HOLD, begins ? UINT32_MAX : 0);
	if (!begins)
		return;
	sleep_ms(STRAGGLE_US / 1000 * 5 / 8);
	break_qps(devices[rail], UINT32_MAX);
}

const struct fault_kind device_faults[] = {
	FAULT(delay_rail, 8, 150, VERBS),
	FAULT(drop_on_rail, 4, 400, VERBS),
	FAULT(garble_datagrams, 6, 400, VERBS | LASTS),
	FAULT(lose_link, 4, 100, VERBS),
	FAULT(lose_device, 2, 100, VERBS | HINDERS),
	FAULT(fail_work, 12, 40, VERBS),
	FAULT(fail_posts, 8, 40, VERBS),
	FAULT(withhold_flushes, 6, 200, VERBS),
	FAULT(fail_registrations, 6, 100, VERBS | HINDERS),
	FAULT(fail_objects, 6, 100, VERBS | HINDERS),
	FAULT(break_some_qps, 8, 1, VERBS),
	FAULT(strand_writes, 3, 100, VERBS),
};

const size_t device_fault_count = COUNT_OF(device_faults);

void devices_silence(uint32_t rails)
{
	for (unsigned rail = 0; rail < RAILS; rail++) {
		links[rail].hold = rails >> rail & 1;
		set_link(rail);
	}
}

void devices_prepare(struct dice *dice)
{
	static const char *const profiles[] = { "mlx5", "mlx5", "rxe", "irdma", "bnxt_re", "ib" };

	world.profile = profiles[roll(dice, COUNT_OF(profiles))];
	world.hidden = on_verbs() && one_in(dice, 4);
	if (nic_reset(world.profile))
		die("the NIC model is still in use");
	nic_seed(world.seed);
	/* Or a window that is reused too soon would show only once its key had gone round. */
	nic_fix_window_keys();
	devices_silence(0);
}

void devices_audit(struct totals *totals)
{
	const struct nic_counts left = nic_counts(NULL);

	if (nic_violations())
		die("the NIC was misused: %s", nic_violation(0));
	if (left.contexts || left.pds || left.mrs || left.mws || left.cqs || left.qps || left.ahs ||
	    left.cm_ids)
		die("closed engines have left objects in the NIC");
	totals->nic_faults += left.faults;
}
