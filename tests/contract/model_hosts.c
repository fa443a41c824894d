/* Hosts and fabrics as sites have them: many devices, containers, planes, and switches. */
#include "model.h"
#include "relay.h"

#define SPEED_NDR 128
#define ELSEWHERE 0xc6336401 /* 198.51.100.1 */

/* A bit for each rail. */
static uint32_t rails_up(struct node *node)
{
	struct haul_rail_info rail;
	uint32_t up = 0;

	for (unsigned i = 0; !haul_rail_describe(node->engine, node->peer, i, &rail, sizeof(rail));
	     i++)
		up |= rail.up << i;
	return up;
}

/* ---- Many devices ---- */

/* The twelve devices of one side, as a value of `devices`. */
static const char *twelve(char side)
{
	static char list[128];

	*list = '\0';
	for (unsigned rail = 0; rail < 12; rail++)
		sprintf(list + strlen(list), "%snic_%c%u", rail ? "," : "", side, rail);
	return text("devices=%s", list);
}

static bool is_used(struct node *node, unsigned rail)
{
	return port_of(node, text("nic_a%u", rail)).usable;
}

TEST(of_twelve_devices_the_fastest_eight_meet_their_own_planes, MODEL)
{
	static const bool fast[] = { 1, 0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1 };

	nic_set_rails(12);
	for (unsigned rail = 0; rail < 12; rail++)
		for (const char *side = "ab"; *side && fast[rail]; side++)
			nic_set_limits(text("nic_%c%u", *side, rail),
				       &(struct nic_limits){ .speed = SPEED_NDR });
	target_open(twelve('a'));
	initiator_open(twelve('b'), target.address);
	for (unsigned rail = 0; rail < 12; rail++) {
		check_int(is_used(&target, rail), ==, fast[rail]);
		eventually((verified_sweep(&initiator, 64 * KIB, NULL),
			    !fast[rail] || nic_counts(text("nic_b%u", rail)).writes));
	}
	check_int(port_of(&target, "nic_a0").speed_mbps, ==, 400000);
	check_text(port_of(&target, "nic_a1").reason, "devices=");
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_device_whose_link_comes_up_takes_the_slot_of_one_that_is_down, MODEL | LONG)
{
	nic_set_rails(12);
	nic_link_down(NULL);
	nic_link_up("nic_a10");
	target_open(twelve('a'));
	initiator_open(twelve('b'), target.address);
	round_trip(&initiator, MIB);
	check_text(port_of(&target, "nic_a11").reason, "not active");
	nic_link_up("nic_a11");
	eventually((verified_sweep(&initiator, 64 * KIB, NULL), nic_counts("nic_b11").writes));
	check(is_used(&target, 10) && is_used(&target, 11));
}

TEST(a_link_that_flaps_keeps_its_slot, MODEL | LONG)
{
	nic_set_rails(12);
	target_open(twelve('a'));
	check(is_used(&target, 0) && !is_used(&target, 11));
	nic_link_down("nic_a0");
	idle_for(4500); /* two scans */
	nic_link_up("nic_a0");
	eventually(is_used(&target, 0));
}

TEST(a_port_tries_other_partners_until_it_finds_its_plane, MODEL | LONG)
{
	ok(nic_reset("ib")); /* so no address gives the answer away */
	nic_set_rails(4);
	for (unsigned rail = 0; rail < 4; rail++)
		nic_rename(text("nic_b%u", rail), text("ib%u", (rail + 1) % 4));
	target_open("devices=nic_a0,nic_a1,nic_a2,nic_a3");
	initiator_open("devices=ib0,ib1,ib2,ib3", relay_start(target.address));
	for (unsigned rail = 0; rail < 4; rail++)
		eventually((verified_sweep(&initiator, 64 * KIB, NULL),
			    nic_counts(text("nic_b%u", rail)).writes));
	eventually(__builtin_popcount(rails_up(&initiator)) == 4);

	const uint32_t found = rails_up(&initiator);
	relay_cut(true);
	await_event(&initiator, HAUL_GOT_PEER_DOWN);
	relay_cut(false);
	await_event(&initiator, HAUL_GOT_PEER_UP);
	check_int(rails_up(&initiator), ==, found);
}

TEST(a_shortage_does_not_part_a_port_from_its_partner, MODEL | LONG)
{
	struct haul_rail_info rail;

	ok(nic_reset("ib"));
	target_open("");
	nic_fail("nic_a0", NIC_FAULT_CREATE_QP, 0, 4);
	nic_fail("nic_a1", NIC_FAULT_CREATE_QP, 0, 4);
	initiator_open("", target.address);
	refused(haul_rail_describe(initiator.engine, initiator.peer, 2, &rail, sizeof(rail)),
		-ENOENT);
}

/* ---- GIDs ---- */

TEST(a_pod_uses_its_own_gids_and_devices, MODEL | LONG)
{
	nic_add_gid(NULL, ELSEWHERE, false);
	nic_set_limits(NULL, &(struct nic_limits){ .gid_table = 4096 });
	nic_adopt("nic_a1");
	nic_adopt("nic_b1");
	target_open("devices=auto");
	check(port_of(&target, "nic_a1").usable);
	check(!strcmp(port_of(&target, "nic_a1").address, "192.0.2.5"));
	check_text(port_of(&target, "nic_a0").reason, "another network namespace");
	initiator_open("devices=nic_b1", target.address);
	round_trip(&initiator, MIB);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_port_with_several_addresses_uses_the_one_in_its_partners_subnet, MODEL | LONG)
{
	static const char *const ways[] = { "cm", "direct" };

	nic_add_gid("nic_a0", ELSEWHERE, true);
	nic_add_gid("nic_b1", ELSEWHERE + 8, true);
	nic_adopt(NULL);
	for (size_t i = 0; i < COUNT(ways); i++) {
		pair_open(text("bringup=%s", ways[i]));
		check(!strcmp(port_of(&target, "nic_a0").address, "198.51.100.1"));
		const uint64_t before[] = { nic_counts("nic_b0").writes,
					    nic_counts("nic_b1").writes };
		eventually((verified_sweep(&initiator, 64 * KIB, NULL),
			    nic_counts("nic_b0").writes > before[0] &&
				    nic_counts("nic_b1").writes > before[1]));
		check_int(lanes_lost(&initiator), ==, 0);
		nodes_close();
	}
}

/* ---- Switches and sites ---- */

static uint64_t setting_of(struct node *node, const char *key)
{
	struct haul_rail_info rail;
	uint64_t value = UINT64_MAX;

	for (unsigned i = 0; !haul_rail_describe(node->engine, node->peer, i, &rail, sizeof(rail));
	     i++)
		if (rail.transport == HAUL_TRANSPORT_VERBS)
			(void)haul_rail_setting(node->engine, node->peer, i, key, &value);
	return value;
}

TEST(a_rail_that_drops_jumbo_packets_gets_a_smaller_mtu, MODEL)
{
	nic_set_limits(NULL, &(struct nic_limits){ .mtu = IBV_MTU_4096 });
	nic_set_link(NULL, &(struct nic_link){ .max_packet = 1400 });
	target_open("devices=nic_a0");
	initiator_open("devices=nic_b0", target.address);
	round_trip(&initiator, MIB);
	check_int(setting_of(&initiator, "mtu"), ==, 1024);
	check(node_logged(&initiator, "MTU of each switch") ||
	      node_logged(&target, "MTU of each switch"));
	const uint64_t lost = lanes_lost(&initiator);
	verified_sweep(&initiator, 64 * KIB, NULL);
	check_int(lanes_lost(&initiator), ==, lost);
}

TEST(a_rail_that_carries_only_small_packets_costs_one_replay, MODEL)
{
	nic_set_link(NULL, &(struct nic_link){ .max_packet = 600 });
	target_open("transports=verbs,tcp devices=nic_a0");
	initiator_open("transports=verbs,tcp devices=nic_b0", target.address);
	eventually((round_trip(&initiator, 64 * KIB), lanes_lost(&initiator) > 4));
	check_int(counters(&initiator).replays, <=, 1);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_TCP);
}

static void fall_back_to_direct(enum nic_fault fault)
{
	nic_set_site(106, 3, 1);
	nic_fail("nic_b0", fault, 0, 1);
	target_open("devices=nic_a0 datagrams=no");
	initiator_open("devices=nic_b0", target.address);
	round_trip(&initiator, MIB);
	eventually(nic_counts(NULL).cm_ids == 1); /* only the target's listener */
	struct nic_qp_info ends[2];
	eventually(nic_qps("nic_a0", ends, 1) == 1 && nic_qps("nic_b0", ends + 1, 1) == 1);
	for (const struct nic_qp_info *end = ends; end < ends + COUNT(ends); end++)
		check(end->attr.ah_attr.grh.traffic_class == 106 && end->attr.ah_attr.sl == 3 &&
		      end->attr.pkey_index == 1);

	node_join(&initiator, target.address);
	check_int(nic_counts(NULL).cm_ids, ==, 3);
}

TEST(direct_bringup_follows_the_site_and_concerns_one_peer, MODEL | LONG)
{
	fall_back_to_direct(NIC_FAULT_LOST_REQUEST);
}

TEST(direct_bringup_follows_the_site_even_if_no_route_was_found, MODEL | LONG)
{
	fall_back_to_direct(NIC_FAULT_LOST_ARP);
}

TEST(a_bond_gets_a_lane_for_each_link, MODEL | LONG)
{
	char root[] = "/tmp/haul-sysfs-XXXXXX";

	check(mkdtemp(root));
	ok(system(text("cd %s && mkdir -p rdma/b0/ports/1/gid_attrs/ndevs net/bond0/bonding && "
		       "echo bond0 >rdma/b0/ports/1/gid_attrs/ndevs/7",
		       root)));
	ok(system(text("echo eth0 eth1 eth2 >%s/net/bond0/bonding/slaves", root)));
	nic_set_sysfs("nic_b0", text("%s/rdma/b0", root));
	target_open("devices=nic_a0");
	initiator_open("devices=nic_b0", target.address);
	ok(system(text("rm -r %s", root)));
	check_int(port_of(&initiator, "nic_b0").links, ==, 3);
	eventually((round_trip(&initiator, MIB), fabric_connected_qps(INITIATOR) == 3));
	check_int(setting_of(&initiator, "lanes_per_rail"), ==, 3);
}

TEST(each_priority_has_its_own_traffic_class_and_service_level, MODEL)
{
	pair_open("traffic_class=32 low_traffic_class=8 high_service_level=5");
	round_trip(&initiator, KIB);
	run_many(&initiator, OP(WRITE, .flags = HAUL_PRIORITY_LOW, .buf = buffer, .len = MIB), 1,
		 1);
	check(busiest_qp().attr.ah_attr.grh.traffic_class == 8 && !busiest_qp().attr.ah_attr.sl);
	run_many(&initiator, OP(WRITE, .flags = HAUL_PRIORITY_HIGH, .buf = buffer, .len = MIB), 16,
		 4);
	check(busiest_qp().attr.ah_attr.grh.traffic_class == 32 &&
	      busiest_qp().attr.ah_attr.sl == 5);
}

TEST(a_ports_counters_are_listed_with_their_kinds, MODEL)
{
	static const struct haul_port_counter wanted[] = { { "np_cnp_sent", "congestion", 3 },
							   { "out_of_buffer", "rnr", UINT64_MAX },
							   { "packet_seq_err", "out_of_sequence",
							     0 },
							   { "roce_adp_retrans", "resends", 7 },
							   { "rx_read_requests", "other", 9 } };
	char root[] = "/tmp/haul-sysfs-XXXXXX";
	struct haul_port_counter counter;
	char *metrics;

	check(mkdtemp(root));
	const char *folder = strdupa(text("%s/ports/1/hw_counters", root));
	ok(system(text("mkdir -p %s && echo 10 >%s/lifespan", folder, folder)));
	for (size_t i = 0; i < COUNT(wanted); i++)
		ok(system(
			text("echo %" PRIu64 " >%s/%s", wanted[i].value, folder, wanted[i].name)));
	nic_set_sysfs("nic_b0", root);
	node_open(&initiator, INITIATOR, "");
	for (unsigned i = 0; i < COUNT(wanted); i++) {
		ok(haul_port_counter_get(initiator.engine, 1, i, &counter, sizeof(counter)));
		check(!memcmp(&counter, &wanted[i], sizeof(counter)));
	}
	refused(haul_port_counter_get(initiator.engine, 1, COUNT(wanted), &counter,
				      sizeof(counter)),
		-ENOENT);
	refused(haul_port_counter_get(initiator.engine, 0, 0, &counter, sizeof(counter)), -ENOENT);
	refused(haul_port_counter_get(initiator.engine, 99, 0, &counter, sizeof(counter)), -ENOENT);
	ok(haul_engine_metrics(initiator.engine, &metrics));
	ok(system(text("rm -r %s", root)));
	check_text(metrics, "haul_port_hardware_total{device=\"nic_b0\",port=\"1\","
			    "name=\"roce_adp_retrans\",kind=\"resends\"} 7\n");
	free(metrics);
}
