/* Memory that a device limits or refuses, and memory beyond the host's. */
#include <sys/wait.h>

#include "model.h"

#define LIMIT MIB /* as max_mr_size */
#define LARGE (5 * MIB)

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

static uint64_t bytes_sent_by(const char *device)
{
	return nic_counts(device).bytes;
}

/* Writes a pattern from `from` to the ticket, and reads it back, at odd offsets. */
static void cross_every_boundary(struct node *node, uint8_t *from, const uint8_t *share)
{
	static uint64_t seed;
	const size_t length = LARGE - 100;

	fill(from + 7, length, ++seed);
	applied(run(node, OP(WRITE, .flags = HAUL_VISIBLE, .offset = 50, .buf = from + 7,
			     .len = length)));
	check(holds(share + 50, length, seed));
	memset(from, 0, LARGE);
	applied(run(node, OP(READ, .offset = 50, .buf = from + 9, .len = length)));
	check(holds(from + 9, length, seed));
}

static void open_with_a_small_limit(void)
{
	nic_set_limits(NULL, &(struct nic_limits){ .max_mr_size = LIMIT });
	pair_open("");
}

TEST(blocks_regions_and_buffers_may_exceed_max_mr_size, MODEL)
{
	uint8_t *share = map(LARGE), *own = map(LARGE + 1);
	struct haul_region *region;

	open_with_a_small_limit();
	initiator.ticket = expose(&target, "large", share, LARGE, HAUL_READ | HAUL_WRITE);
	cross_every_boundary(&initiator, allocate(&initiator, LARGE), share);
	ok(haul_register(initiator.engine, own + 1, LARGE, &region));
	cross_every_boundary(&initiator, own + 1, share);
	check_int(counters(&initiator).op_registrations, ==, 0);
	ok(haul_deregister(region));
	cross_every_boundary(&initiator, own, share);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_vector_may_jump_between_the_parts_of_a_share, MODEL)
{
	uint8_t *share = map(LARGE);
	struct haul_segment segments[8];

	open_with_a_small_limit();
	initiator.ticket = expose(&target, "large", share, LARGE, HAUL_WRITE);
	for (size_t i = 0; i < COUNT(segments); i++) {
		segments[i] = (struct haul_segment){ (i * 3 % 8 + 1) * MIB / 2 - KIB,
						     buffer + i * 2 * KIB, 2 * KIB };
		fill(segments[i].buf, 2 * KIB, i);
	}
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .segments = segments,
				   .count = COUNT(segments))));
	for (size_t i = 0; i < COUNT(segments); i++)
		check(holds(share + segments[i].offset, 2 * KIB, i));
}

TEST(a_share_in_parts_survives_lost_lanes, MODEL)
{
	uint8_t *share = map(LARGE);

	open_with_a_small_limit();
	uint8_t *block = allocate(&initiator, LARGE);
	initiator.ticket = expose(&target, "large", share, LARGE, HAUL_READ | HAUL_WRITE);
	for (unsigned skip = 1; skip < 12; skip += 2) {
		nic_fail("nic_b0", NIC_FAULT_QP_ERROR_PARTIAL, skip, 1);
		cross_every_boundary(&initiator, block, share);
	}
	check(lanes_lost(&initiator));
}

TEST(a_share_in_parts_outlives_its_devices, MODEL | LONG)
{
	uint8_t *share = map(LARGE);

	nic_set_limits(NULL, &(struct nic_limits){ .max_mr_size = LIMIT });
	target_open("devices=nic_a0");
	initiator_open("devices=nic_b0", target.address);
	uint8_t *block = allocate(&initiator, LARGE);
	initiator.ticket = expose(&target, "large", share, LARGE, HAUL_READ | HAUL_WRITE);
	cross_every_boundary(&initiator, block, share);
	nic_remove_device("nic_a0");
	eventually(!rail_info(&initiator, 0).up);
	nic_add_device("nic_a0");
	cross_every_boundary(&initiator, block, share);
}

TEST(a_grant_and_a_message_may_exceed_max_mr_size, MODEL)
{
	open_with_a_small_limit();
	uint8_t *lent = allocate(&initiator, LARGE), *block = allocate(&target, LARGE);
	applied(run(&initiator,
		    OP(GRANT, .buf = lent, .len = LARGE, .rights = HAUL_READ | HAUL_WRITE,
		       .ticket_out = &target.ticket)));
	cross_every_boundary(&target, block, lent);
	applied(run(&initiator, OP(REVOKE, .ticket = &target.ticket)));
	failed(run(&target, OP(WRITE, .offset = LARGE - KIB, .buf = block, .len = KIB)), -ESTALE);

	ok(haul_subscribe(target.queue, METHOD_SINK));
	fill(lent, LARGE, 7);
	applied(run(&initiator, OP(SEND, .method = METHOD_SINK, .buf = lent, .len = LARGE)));
	struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;
	check(message->len == LARGE && holds(message->data, LARGE, 7));
	ok(haul_release(message));
}

TEST(nic_atomics_reach_every_part_of_a_share, MODEL | NIC_ATOMICS)
{
	uint64_t *words = map(LARGE);

	open_with_a_small_limit();
	initiator.ticket = expose(&target, "large", words, LARGE, HAUL_ATOMIC_NIC);
	for (size_t offset = MIB - 8; offset < LARGE; offset += MIB) {
		words[offset / 8] = 5;
		check_int(applied(run(&initiator,
				      OP(CAS, .offset = offset, .compare = 5, .operand = offset)))
				  .value,
			  ==, 5);
		check_int(words[offset / 8], ==, offset);
	}
}

TEST(memory_that_every_device_refuses_goes_by_tcp, MODEL)
{
	uint8_t *file = map(2 * LARGE), *other = file + LARGE, *plain = map(LARGE);
	struct haul_region *region;

	pair_open("transports=verbs,tcp");
	nic_refuse(file, 2 * LARGE);
	initiator.ticket = expose(&target, "plain", plain, LARGE, HAUL_READ | HAUL_WRITE);
	cross_every_boundary(&initiator, file, plain);
	ok(haul_register(initiator.engine, file, LARGE, &region));
	cross_every_boundary(&initiator, file, plain);
	initiator.ticket = expose(&target, "file", other, LARGE, HAUL_READ | HAUL_WRITE);
	cross_every_boundary(&initiator, plain, other);
	check(node_logged(&initiator, "by TCP"));
	check_int(initiator.warnings, ==, 1);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_VERBS);

	const uint64_t before = bytes_sent_by(NULL);
	applied(run(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket)));
	applied(run(&initiator, OP(WRITE, .buf = buffer, .len = MIB)));
	check_int(bytes_sent_by(NULL) - before, >=, MIB);
}

TEST(refused_memory_is_an_error_if_only_verbs_is_allowed, MODEL)
{
	uint8_t *file = map(MIB);
	struct haul_region *region;

	pair_open("");
	nic_refuse(file, MIB);
	refused(haul_register(initiator.engine, file, MIB, &region), -EFAULT);
	not_applied(run(&initiator, OP(WRITE, .buf = file, .len = MIB)), -EFAULT);
}

TEST(a_dmabuf_goes_by_the_devices_that_take_it, MODEL | LONG)
{
	struct haul_region *local, *remote;

	nic_set_limits("nic_b0", &(struct nic_limits){ .no_dmabuf = true });
	pair_open("");
	uint8_t *source = register_dmabuf(&initiator, &local);
	uint8_t *sink = register_dmabuf(&target, &remote);
	initiator.ticket =
		expose(&target, "gpu", haul_region_base(remote), MIB, HAUL_READ | HAUL_WRITE);
	fill(source, MIB, 1);
	applied(run(&initiator,
		    OP(WRITE, .flags = HAUL_VISIBLE, .buf = haul_region_base(local), .len = MIB)));
	check(holds(sink, MIB, 1));
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(visible_writes_barriers_and_notices_hold_for_a_dmabuf, MODEL | LONG)
{
	struct haul_region *region;

	pair_open("");
	const uint8_t *sink = register_dmabuf(&target, &region);
	const struct haul_ticket gpu =
		expose(&target, "gpu", haul_region_base(region), MIB, HAUL_READ | HAUL_WRITE);
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	link_hide_writes();

	struct haul_op mixed[] = {
		OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = KIB),
		OP(WRITE, .flags = HAUL_VISIBLE, .ticket = &gpu, .buf = buffer, .len = KIB),
		OP(WRITE, .flags = HAUL_VISIBLE, .offset = KIB, .buf = buffer, .len = KIB),
	};
	fill(buffer, MIB, 1);
	submit_batch(&initiator, mixed, COUNT(mixed));
	collect_applied(&initiator, COUNT(mixed));
	check(holds(sink, KIB, 1) && holds(pool, KIB, 1) && holds(pool + KIB, KIB, 1));

	struct haul_op ordered[] = { OP(WRITE, .ticket = &gpu, .buf = buffer, .len = MIB),
				     OP(WRITE, .flags = HAUL_BARRIER, .buf = buffer, .len = 8) };
	fill(buffer, MIB, 2);
	submit_batch(&initiator, ordered, COUNT(ordered));
	collect_applied(&initiator, COUNT(ordered));
	check(holds(sink, MIB, 2));

	fill(buffer, MIB, 3);
	applied(run(&initiator,
		    OP(WRITE, .flags = HAUL_NOTICE, .ticket = &gpu, .buf = buffer, .len = MIB)));
	next_of(&target, HAUL_GOT_NOTICE);
	check(holds(sink, MIB, 3));

	initiator.ticket = expose(&target, "blind", haul_region_base(region), MIB, HAUL_WRITE);
	check_text(not_applied(run(&initiator,
				   OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = 8)),
			       -EACCES)
			   .reason,
		   "HAUL_READ");
	applied(run(&initiator, OP(WRITE, .buf = buffer, .len = 8)));

	fill(buffer, MIB, 4);
	applied(run(&target, OP(GRANT, .buf = haul_region_base(region), .len = MIB,
				.rights = HAUL_WRITE, .ticket_out = &initiator.ticket)));
	not_applied(run(&initiator, OP(WRITE, .flags = HAUL_NOTICE, .buf = buffer, .len = 8)),
		    -EACCES);
	applied(run(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = MIB)));
	applied(run(&target, OP(REVOKE, .ticket = &initiator.ticket)));
	check(holds(sink, MIB, 4));
}

/* Whether a write of 1 MiB goes through this device alone. */
static bool goes_by(const char *device, void *buf)
{
	const uint64_t before = bytes_sent_by(device);

	applied(run(&initiator, OP(WRITE, .buf = buf, .len = MIB)));
	return bytes_sent_by(device) - before >= MIB;
}

TEST(a_region_prefers_the_devices_near_it, MODEL)
{
	uint8_t *own = map(MIB), *theirs = map(MIB);
	struct haul_region *local, *remote;

	pair_open("");
	eventually(!goes_by("nic_b0", buffer) && !goes_by("nic_b1", buffer));
	ok(haul_register(initiator.engine, own, MIB, &local));
	refused(haul_region_set_near(local, "nic_b1,nic_b"), -ENODEV);
	check_text(haul_last_error(), "\"nic_b\"");
	ok(haul_region_set_near(local, "nic_b1"));
	eventually(goes_by("nic_b1", own));
	check(goes_by("nic_b1", own));

	ok(haul_register(target.engine, theirs, MIB, &remote));
	ok(haul_region_set_near(remote, "nic_a0"));
	initiator.ticket = expose(&target, "near", theirs, MIB, HAUL_WRITE);
	eventually(goes_by("nic_b0", buffer));
	check(goes_by("nic_b0", buffer));
	rail_set_up(0, false);
	eventually(goes_by("nic_b1", buffer));
}

TEST(ops_that_wait_for_a_near_device_let_others_pass, MODEL)
{
	enum {
		WRITES = 300
	}; /* more than lane_depth */
	uint8_t *own = map(MIB);
	struct haul_region *region;

	pair_open(SLOW_TIMERS);
	ok(haul_register(initiator.engine, own, MIB, &region));
	ok(haul_region_set_near(region, "nic_b1:1"));
	eventually(goes_by("nic_b1", own));
	struct node *near = node_view(&initiator, NULL);
	nic_set_link("nic_b1", &(struct nic_link){ .drop = true });
	for (unsigned i = 0; i < WRITES; i++)
		submit(near, OP(WRITE, .user = TAG(i), .buf = own, .len = KIB));
	applied(run(&initiator, OP(WRITE, .offset = MIB, .buf = buffer, .len = KIB)));
	nic_set_link("nic_b1", &(struct nic_link){ 0 });
	collect_applied(near, WRITES);
	view_close(near);
}

TEST(data_is_registered_with_relaxed_ordering_unless_that_is_off, MODEL | NIC_ATOMICS)
{
	target_open("devices=nic_a0");
	expose(&target, "locks", pool, 8, HAUL_ATOMIC_NIC);
	check_int(nic_counts(NULL).relaxed_mrs, ==, 2); /* the pool's chunk, and its exposure */
	nodes_close();
	target_open("relaxed_ordering=no");
	check_int(nic_counts(NULL).relaxed_mrs, ==, 0);
}

TEST(a_connectx_3_gets_iovas_that_suit_its_largest_pages, MODEL | LONG)
{
	nic_set_limits(NULL, &(struct nic_limits){ .part_id = 0x1003 });
	pair_open("");
	initiator.ticket =
		expose(&target, "more", (uint8_t *)map(2 * MIB) + 100, MIB, HAUL_READ | HAUL_WRITE);
	round_trip(&initiator, MIB);
}

static bool child_has(void *page)
{
	int status;
	const pid_t child = fork();

	if (!child)
		_exit(!msync(page, 1, MS_ASYNC));
	check(waitpid(child, &status, 0) == child && WIFEXITED(status));
	return WEXITSTATUS(status);
}

TEST(the_arena_can_be_left_out_of_a_fork, MODEL | LONG)
{
	target_open("");
	check(child_has(pool));
	nodes_close();
	target_open("fork_arena=no");
	check(!child_has(pool));
}
