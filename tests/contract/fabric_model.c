/* Faults on the NIC model, and the checks that it makes after every test. */
#include "../nic/nic.h"
#include "relay.h"

const bool fabric_is_model = true;

static const char *const initiator_devices[] = { "nic_b0", "nic_b1" };
static struct nic_link every_link;

void fabric_setup(void)
{
	ok(nic_reset(NULL));
}

void fabric_teardown(void)
{
	const struct nic_counts left = nic_counts(NULL);

	relay_stop();
	require(!nic_violations(), "the NIC was misused: %s", nic_violation(0));
	check_int(left.qps + left.srqs + left.cqs + left.channels, ==, 0);
	check_int(left.mws + left.mrs + left.pinned_bytes, ==, 0);
	check_int(left.pds + left.tds + left.ahs, ==, 0);
	check_int(left.cm_ids + left.cm_channels, ==, 0);
}

void fabric_restore(void)
{
}

size_t fabric_pinned_bytes(void)
{
	return nic_counts(NULL).pinned_bytes;
}

uint64_t fabric_objects(void)
{
	const struct nic_counts live = nic_counts(NULL);

	return open_descriptors() + live.qps + live.mrs + live.cm_ids;
}

unsigned fabric_connected_qps(enum side side)
{
	const struct nic_counts live = nic_counts(side == TARGET ? "nic_a0" : "nic_b0");

	return (unsigned)(live.qps - live.ud_qps);
}

uint64_t fabric_overruns(void)
{
	return nic_counts(NULL).overruns;
}

const char *link_route(const char *address)
{
	return address;
}

static void set_hold(bool live_qps, bool strays)
{
	every_link.hold = live_qps;
	every_link.hold_strays = strays;
	nic_set_link(NULL, &every_link);
}

void link_hold(void)
{
	set_hold(true, true);
}

bool link_holds_write(void)
{
	return nic_counts(NULL).on_wire;
}

void link_overtake(void)
{
	set_hold(false, true);
}

void link_drop(bool drop)
{
	every_link.drop = drop;
	nic_set_link(NULL, &every_link);
}

void link_lose(unsigned percent)
{
	(void)percent;
}

void link_garble(unsigned percent)
{
	for (enum nic_fault fault = NIC_FAULT_DATAGRAM_LOST; fault <= NIC_FAULT_DATAGRAM_LATE;
	     fault++)
		nic_fail_randomly(NULL, fault, percent ? 100 / percent : 0);
}

void link_cut(bool cut)
{
	for (unsigned rail = 0; rail < COUNT(initiator_devices); rail++)
		rail_set_up(rail, !cut);
}

void link_flake(unsigned one_in)
{
	static const enum nic_fault faults[] = { NIC_FAULT_QP_ERROR_BEFORE,
						 NIC_FAULT_QP_ERROR_PARTIAL,
						 NIC_FAULT_QP_ERROR_AFTER };

	for (size_t i = 0; i < COUNT(faults); i++)
		nic_fail_randomly(NULL, faults[i], one_in > 1 ? one_in * COUNT(faults) : one_in);
}

void link_flip(void)
{
	nic_flip(FLIP_MARK);
}

void link_drain(void)
{
	set_hold(false, false);
	eventually(!nic_counts(NULL).pending);
}

void rail_set_up(unsigned rail, bool up)
{
	(up ? nic_link_up : nic_link_down)(initiator_devices[rail]);
}

void rail_set_present(unsigned rail, bool present)
{
	(present ? nic_add_device : nic_remove_device)(initiator_devices[rail]);
}

void link_hide_writes(void)
{
	every_link.visibility_us = UINT32_MAX;
	nic_set_link(NULL, &every_link);
}

void link_delay(unsigned microseconds)
{
	every_link.delay_us = microseconds;
	nic_set_link(NULL, &every_link);
}
