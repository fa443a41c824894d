/* What haul makes of a device: its kind, limits and fast paths, and memory beyond the host's. */
#include <sys/mman.h>

#include "../nic/nic.h"
#include "harness.h"

static bool profile_is(const char *name)
{
	return !strcmp(nic_profile(), name);
}

static struct haul_port_info port_of(struct node *node, const char *device)
{
	struct haul_port_info port;

	for (unsigned i = 0;; i++) {
		ok(haul_port_describe(node->engine, i, &port, sizeof(port)));
		if (!strcmp(port.device, device))
			return port;
	}
}

/* The QP that has moved the most bytes for the initiator. */
static struct nic_qp_info busiest_qp(void)
{
	struct nic_qp_info all[16], best = { 0 };
	const size_t count = nic_qps("nic_b0", all, COUNT(all));

	for (size_t i = 0; i < count && i < COUNT(all); i++)
		if (all[i].bytes > best.bytes)
			best = all[i];
	check(best.bytes);
	return best;
}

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

TEST(register_200_mib_where_max_mr_size_is_64, MODEL)
{
	uint8_t *memory = map(200 * MIB);
	struct haul_region *region;

	nic_set_limits(NULL, &(struct nic_limits){ .max_mr_size = 64 * MIB });
	pair_open("");
	if (haul_register(initiator.engine, memory, 200 * MIB, &region))
		check_text(haul_last_error(), "max_mr_size");
	/* Refused or not, any pointer works in an op. */
	for (size_t boundary = 64 * MIB; boundary < 200 * MIB; boundary += 64 * MIB) {
		uint8_t *across = memory + boundary - MIB / 2;

		fill(across, MIB, boundary / MIB);
		applied(run(&initiator,
			    OP(WRITE, .flags = HAUL_VISIBLE, .buf = across, .len = MIB)));
		check(holds(pool, MIB, boundary / MIB));
	}
}

TEST(a_low_memlock_limit_is_named_with_its_remedy, MODEL)
{
	struct haul_region *region;

	pair_open("");
	round_trip(&initiator, MIB);
	nic_set_limits(NULL,
		       &(struct nic_limits){ .memlock = nic_counts(NULL).pinned_bytes + MIB });
	refused(haul_register(initiator.engine, map(8 * MIB), 8 * MIB, &region), -ENOMEM);
	check_text(haul_last_error(), "ulimit -l");
	check(!haul_alloc(initiator.engine, 64 * MIB) && errno == ENOMEM);
	check_text(haul_last_error(), "ulimit -l");
	check_text(not_applied(run(&initiator, OP(WRITE, .buf = map(POOL), .len = POOL)), -ENOMEM)
			   .reason,
		   "ulimit -l");
	applied(run(&initiator, OP(WRITE, .buf = buffer, .len = POOL)));
}

TEST(on_demand_paging_pins_nothing_where_the_device_has_it, MODEL)
{
	struct haul_region *region;
	uint8_t *memory = map(64 * MIB);

	pair_open("odp=yes");
	const uint64_t before = nic_counts(NULL).pinned_bytes;
	ok(haul_register(initiator.engine, memory, 64 * MIB, &region));
	check_int(nic_counts(NULL).pinned_bytes == before, ==,
		  profile_is("mlx5") || profile_is("ib"));
	fill(pool, MIB, 1);
	applied(run(&initiator, OP(READ, .buf = memory + 63 * MIB, .len = MIB)));
	check(holds(memory + 63 * MIB, MIB, 1));
}

#define DMABUF_OFFSET (8 * KIB)

/* The model takes a memfd for a dmabuf. Returns the test's own view of the registered part. */
static uint8_t *register_dmabuf(struct node *node, struct haul_region **region)
{
	const int fd = memfd_create("dmabuf", MFD_CLOEXEC);

	check(!ftruncate(fd, DMABUF_OFFSET + MIB));
	uint8_t *view = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, DMABUF_OFFSET);
	check(view != MAP_FAILED);
	ok(haul_register_dmabuf(node->engine, fd, DMABUF_OFFSET, MIB, region));
	close(fd);
	return view;
}

TEST(a_dmabuf_moves_without_the_cpu, MODEL | LONG)
{
	static const size_t sizes[] = { 8, KIB, MIB - 1 };
	struct haul_region *local, *remote;

	ok(nic_reset("mlx5"));
	pair_open("");
	uint8_t *source = register_dmabuf(&initiator, &local);
	uint8_t *sink = register_dmabuf(&target, &remote);
	uint8_t *handle = haul_region_base(local);
	initiator.ticket =
		expose(&target, "gpu", haul_region_base(remote), MIB, HAUL_READ | HAUL_WRITE);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fill(source + 1, sizes[i], i);
		applied(run(&initiator,
			    OP(WRITE, .flags = HAUL_VISIBLE, .buf = handle + 1, .len = sizes[i])));
		check(holds(sink, sizes[i], i));
		applied(run(&initiator, OP(READ, .buf = handle, .len = sizes[i])));
		check(holds(source, sizes[i], i));
	}
	applied(run(&initiator, OP(GRANT, .buf = handle, .len = KIB, .rights = HAUL_READ,
				   .ticket_out = &target.ticket)));
	applied(run(&target, OP(READ, .buf = pool, .len = KIB)));
	check(!memcmp(pool, source, KIB));
	applied(run(&initiator, OP(REVOKE, .ticket = &target.ticket)));
	ok(haul_deregister(local));
}

TEST(a_transport_that_would_touch_a_dmabuf_says_so, MODEL | LONG)
{
	struct haul_region *region;

	ok(nic_reset("mlx5"));
	target_open("transports=tcp");
	initiator_open("transports=verbs,tcp", target.address);
	register_dmabuf(&initiator, &region);
	void *handle = haul_region_base(region);
	for (uint32_t kind = HAUL_OP_READ; kind <= HAUL_OP_WRITE; kind++) {
		const struct haul_op op = { .kind = kind, .buf = handle, .len = 64 };

		check_text(not_applied(run(&initiator, op), -EOPNOTSUPP).reason, "dmabuf");
	}
	ok(haul_subscribe(target.queue, METHOD_SINK));
	not_applied(run(&initiator, OP(SEND, .method = METHOD_SINK, .buf = handle, .len = 64)),
		    -EOPNOTSUPP);
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	target.ticket = expose(&initiator, "gpu", handle, MIB, HAUL_READ);
	not_applied(run(&target, OP(READ, .buf = pool, .len = 64)), -EOPNOTSUPP);
}

TEST(a_device_without_dmabufs_says_so, MODEL | LONG)
{
	struct haul_region *region;
	const int fd = memfd_create("dmabuf", MFD_CLOEXEC);

	ok(nic_reset("rxe"));
	node_open(&target, TARGET, "");
	check(!ftruncate(fd, MIB));
	refused(haul_register_dmabuf(target.engine, fd, 0, MIB, &region), -EOPNOTSUPP);
	check_text(haul_last_error(), "dmabuf");
}
