/* What haul makes of a device: its kind, limits and fast paths. */
#include "model.h"

TEST(ports_are_described_whether_used_or_not, MODEL)
{
	struct haul_port_info none;

	node_open(&target, TARGET, "");
	const struct haul_port_info used = port_of(&target, "nic_a1"),
				    unused = port_of(&target, "nic_b0");
	check(used.usable && used.port == 1 && !*used.reason && *used.gid);
	check(used.mtu >= 1024 && used.max_qp_wr && used.max_cqe && used.max_sge && used.max_reads);
	check_text(used.state, "active");
	check_text(used.link_layer, profile_is("ib") ? "InfiniBand" : "RoCE");
	check(!strcmp(used.address, profile_is("ib") ? "" : "192.0.2.5"));
	check(profile_is("ib") ? used.lid : used.gid_index > 1);
	check_int(!(used.features & HAUL_PORT_WINDOWS), ==, profile_is("bnxt_re"));
	check_int(!(used.features & HAUL_PORT_ATOMICS), ==, profile_is("irdma"));
	check_int(!(used.features & HAUL_PORT_SRQ), ==, profile_is("irdma"));
	check(!unused.usable);
	check_text(unused.reason, "devices");
	refused(haul_port_describe(target.engine, 4, &none, sizeof(none)), -ENOENT);
}

static void check_declined(const char *profile)
{
	ok(nic_reset(profile));
	pair_open("transports=verbs,tcp devices=auto");
	check(!port_of(&initiator, "nic_b0").usable);
	check_text(port_of(&initiator, "nic_b0").reason, profile);
	check_text(explanation(&initiator, HAUL_TRANSPORT_VERBS), profile);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_TCP);
	round_trip(&initiator, MIB);
}

TEST(iwarp_is_declined_with_a_reason, MODEL | LONG)
{
	check_declined("iwarp");
}

TEST(efa_is_declined_with_a_reason, MODEL | LONG)
{
	check_declined("efa");
}

TEST(ports_that_cannot_reach_each_other_fall_back_to_tcp, MODEL)
{
	target_open("transports=verbs,tcp devices=nic_a0");
	/* On a busy host the first dial may time out too, so this expects no particular events. */
	node_open(&initiator, INITIATOR,
		  "transports=verbs,tcp devices=nic_b1 connect_timeout=300ms");
	node_join(&initiator, target.address);
	round_trip(&initiator, MIB);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_TCP);
	check(*explanation(&initiator, HAUL_TRANSPORT_VERBS));
}

TEST(an_engine_on_every_device_finds_rails_by_itself, MODEL)
{
	pair_open("devices=auto transports=verbs,tcp");
	verified_sweep(&initiator, 256 * KIB, NULL);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_VERBS);
}

TEST(fast_paths_are_used_where_the_device_has_them, MODEL)
{
	const bool has_domains = profile_is("mlx5") || profile_is("ib");

	pair_open("fast_paths=yes");
	verified_sweep(&initiator, 256 * KIB, NULL);
	check_int(busiest_qp().extended, ==, has_domains || profile_is("rxe"));
	check_int(busiest_qp().thread_domain, ==, has_domains);
	check_int(busiest_qp().srq, ==, !profile_is("irdma"));
	nodes_close();

	pair_open("fast_paths=no srq=no");
	verified_sweep(&initiator, 256 * KIB, NULL);
	check(!busiest_qp().extended && !busiest_qp().thread_domain && !busiest_qp().srq);
}

/* Returns false if there were too many doorbells or signals, as when a lane opens meanwhile. */
static bool a_batch_is_chained(void)
{
	enum {
		BATCH = 32
	};
	struct haul_op ops[BATCH];

	for (size_t i = 0; i < BATCH; i++)
		ops[i] = OP(WRITE, .offset = i * 64, .buf = buffer, .len = 32);
	const struct nic_counts before = nic_counts(NULL);
	submit_batch(&initiator, ops, BATCH);
	collect_applied(&initiator, BATCH);

	const struct nic_counts after = nic_counts(NULL);
	check_int(after.writes - before.writes, ==, BATCH);
	check_int(after.inlined - before.inlined, >=, BATCH);
	return after.doorbells - before.doorbells <= BATCH / 16 &&
	       after.signaled - before.signaled <= BATCH / 16;
}

TEST(the_nic_sees_chains_few_signals_and_inline_data, MODEL)
{
	pair_open("");
	verified_sweep(&initiator, 256 * KIB, NULL);
	eventually(a_batch_is_chained());
}

TEST(a_queue_pair_with_less_inline_room_than_it_asked_for, MODEL)
{
	nic_set_limits(NULL, &(struct nic_limits){ .inline_cut = 32 });
	pair_open("");
	for (size_t length = 32; length <= 128; length += 8)
		round_trip(&initiator, length);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(settings_reach_the_queue_pair, MODEL)
{
	pair_open(
		"mtu=512 service_level=3 static_rate=3 ack_timeout=17 retry_count=5 rnr_retry=6 "
		"rnr_timer=9 reads_out=4 reads_in=4 traffic_class=96 hop_limit=33 flow_label=4660");
	verified_sweep(&initiator, 256 * KIB, NULL);

	const struct ibv_qp_attr qp = busiest_qp().attr;
	check(qp.path_mtu == IBV_MTU_512 && qp.ah_attr.sl == 3 && qp.ah_attr.static_rate == 3);
	check(qp.timeout == 17 && qp.retry_cnt == 5 && qp.rnr_retry == 6 && qp.min_rnr_timer == 9);
	check(qp.max_rd_atomic == 4 && qp.max_dest_rd_atomic == 4);
	check(qp.ah_attr.grh.traffic_class == 96 && qp.ah_attr.grh.hop_limit == 33);
	check_int(qp.ah_attr.grh.flow_label, ==, 4660);
}

TEST(a_setting_beyond_the_device_gives_the_limit, MODEL)
{
	static const struct {
		const char *key, *value, *limit;
	} excesses[] = {
		{ "mtu", "2048", "1024" },        { "reads_out", "200", "12" },
		{ "reads_in", "200", "12" },      { "cq_depth", "100000", "9000" },
		{ "receive_depth", "90000", "" }, { "max_sge", "500", "" },
		{ "inline_size", "60K", "" },     { "gid_index", "200", "" },
		{ "pkey_index", "200", "" },
	};
	struct haul_engine *engine;

	nic_set_limits(NULL, &(struct nic_limits){
				     .mtu = IBV_MTU_1024, .max_rd_atom = 12, .max_cqe = 9000 });
	for (size_t i = 0; i < COUNT(excesses); i++) {
		struct haul_config *config =
			setting_config(TARGET, text("%s=%s", excesses[i].key, excesses[i].value));

		require(haul_engine_open(config, &engine) < 0, "%s was let by", excesses[i].key);
		check_text(haul_last_error(), excesses[i].key);
		check_text(haul_last_error(), excesses[i].limit);
		haul_config_free(config);
	}
}

TEST(both_ends_keep_to_the_smaller_limits, MODEL)
{
	const struct nic_limits small = {
		.max_msg_sz = 16 * KIB, .max_rd_atom = 2, .max_qp_wr = 128, .mtu = IBV_MTU_512
	};

	nic_set_limits("nic_a0", &small);
	nic_set_limits("nic_a1", &small);
	pair_open("");
	verified_sweep(&initiator, MIB, NULL);
	verified_sweep(&initiator, 4 * KIB, NULL);
	check(busiest_qp().attr.path_mtu == IBV_MTU_512 && busiest_qp().attr.max_rd_atomic <= 2);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_driver_that_breaks_chains_gets_lists, MODEL | LONG)
{
	ok(nic_reset("bnxt_re"));
	pair_open("fast_paths=yes");
	verified_sweep(&initiator, 4 * KIB, NULL);
	eventually(a_batch_is_chained());
}

TEST(the_nic_is_as_patient_as_lane_timeout, MODEL)
{
	static const struct {
		const char *lane_timeout;
		uint8_t ack_timeout;
	} cases[] = { { "5s", 17 }, { "1h", 20 }, { "1s", 14 } };

	for (size_t i = 0; i < COUNT(cases); i++) {
		pair_open(text("lane_timeout=%s", cases[i].lane_timeout));
		verified_sweep(&initiator, 256 * KIB, NULL);
		check_int(busiest_qp().attr.timeout, ==,
			  profile_is("rxe") ? 14 : cases[i].ack_timeout);
		nodes_close();
	}
}

TEST(both_ends_use_the_ece_options_that_they_share, MODEL | LONG)
{
	nic_set_limits("nic_a0", &(struct nic_limits){ .ece = 0x6 });
	nic_set_limits("nic_b0", &(struct nic_limits){ .ece = 0xc });
	pair_open("");
	verified_sweep(&initiator, 256 * KIB, NULL);
	eventually((verified_sweep(&initiator, 256 * KIB, NULL), busiest_qp().ece == 0x4));
}

TEST(an_error_has_the_numbers_that_a_vendor_asks_for, MODEL)
{
	target_open("devices=nic_a0");
	initiator_open("devices=nic_b0", target.address);
	round_trip(&initiator, MIB);
	const uint32_t qp_num = busiest_qp().qp_num;
	nic_spoil(buffer);
	check_text(failed(run(&initiator, OP(WRITE, .buf = buffer, .len = KIB)), -EFAULT).reason,
		   text("vendor_err %#x, QP %#x on nic_b0", NIC_VENDOR_ERR, qp_num));
}

TEST(eio_from_a_live_device_does_not_mean_destroyed, MODEL)
{
	pair_open("");
	nic_fail("nic_a0", NIC_FAULT_DEREG_MR, 0, 1);
	refused(haul_unexpose(pool_share), -EIO);
	ok(haul_unexpose(pool_share));
}
