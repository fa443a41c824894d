/* Faults that only the NIC model can bring about. */
#include "../nic/nic.h"
#include "harness.h"

#define BLOCK (64 * KIB)

static void open_and_warm(const char *options)
{
	pair_open(options);
	verified_sweep(&initiator, BLOCK, NULL);
}

static void check_survives(enum nic_fault fault)
{
	open_and_warm("");
	for (uint32_t skip = 0; skip < 40; skip += 13) {
		nic_fail(NULL, fault, skip, 1);
		verified_sweep(&initiator, BLOCK / 4, NULL);
	}
	check_int(nic_counts(NULL).faults, >, 0);
}

TEST(a_qp_error_before_any_data_is_replayed, MODEL)
{
	check_survives(NIC_FAULT_QP_ERROR_BEFORE);
}

TEST(a_qp_error_halfway_is_replayed, MODEL)
{
	check_survives(NIC_FAULT_QP_ERROR_PARTIAL);
}

/* Reads a batch of blocks, of which the NIC falsifies the one after `skip`. */
static void read_past_a_false_one(uint8_t *into, size_t block, unsigned count, uint32_t skip)
{
	const uint64_t faults = nic_counts(NULL).faults;
	struct haul_op ops[8];

	fill(pool, block * count, faults);
	for (unsigned i = 0; i < count; i++)
		ops[i] = OP(READ, .offset = i * block, .buf = into + i * block, .len = block);
	nic_fail(NULL, NIC_FAULT_FALSE_READ, skip, 1);
	submit_batch(&initiator, ops, count);
	collect_applied(&initiator, count);
	check(holds(into, block * count, faults));
	check_int(nic_counts(NULL).faults, >, faults);
}

TEST(a_read_that_soft_roce_only_says_it_did_is_replayed, MODEL | LONG)
{
	uint8_t unregistered[64];

	ok(nic_reset("rxe"));
	open_and_warm("");
	for (uint32_t skip = 0; skip < 4; skip++) {
		read_past_a_false_one(buffer, KIB, 8, skip);
		read_past_a_false_one(buffer, 2 * MIB, 1, skip);
	}
	read_past_a_false_one(buffer, KIB, 1, 0);
	read_past_a_false_one(unregistered, sizeof(unregistered), 1, 0);
}

TEST(a_post_that_stops_mid_chain_loses_nothing, MODEL)
{
	check_survives(NIC_FAULT_POST);
}

TEST(a_post_that_fails_with_no_bad_wr_loses_nothing, MODEL)
{
	open_and_warm("fast_paths=no");
	nic_fail(NULL, NIC_FAULT_POST_NO_BAD_WR, 0, 1);
	verified_sweep(&initiator, BLOCK, NULL);
	check_int(nic_counts(NULL).faults, >, 0);
}

/* Returns whether the fault hit the atomic, and not some late acknowledgement. */
static bool add_one_with_a_fault(const struct haul_ticket *ticket, const uint64_t *word)
{
	const uint64_t before = *word;

	nic_fail(NULL, NIC_FAULT_QP_ERROR_AFTER, 0, 1);
	const struct haul_result result = run(&initiator, OP(FAA, .ticket = ticket, .operand = 1));
	nic_fail(NULL, NIC_FAULT_QP_ERROR_AFTER, 0, 0);
	if (result.status)
		in_doubt(result, -ECONNRESET);
	verified_sweep(&initiator, BLOCK, NULL);
	check(*word == before + 1 || (result.status && *word == before));
	return result.status && *word != before;
}

TEST(a_nic_atomic_in_doubt_is_not_repeated, MODEL | NIC_ATOMICS)
{
	pair_open("");
	uint64_t *word = allocate(&target, sizeof(*word));
	const struct haul_ticket ticket =
		expose(&target, "word", word, sizeof(*word), HAUL_ATOMIC_NIC);
	applied(run(&initiator, OP(FAA, .ticket = &ticket, .operand = 1)));
	eventually(add_one_with_a_fault(&ticket, word));
}

TEST(an_atomic_whose_result_soft_roce_loses_is_in_doubt, MODEL)
{
	const struct haul_op add = OP(FAA, .operand = 1);
	const struct haul_op masked = OP(FAA, .flags = HAUL_MASKED, .operand = 1);
	const struct haul_op ops[] = { add, OP(CAS, .compare = 7, .operand = 8), masked };

	ok(nic_reset("rxe"));
	pair_open("");
	uint64_t *word = allocate(&target, sizeof(*word));
	initiator.ticket = expose(&target, "word", word, sizeof(*word), HAUL_ATOMIC_NIC);
	for (size_t i = 0; i < COUNT(ops); i++) {
		*word = 7;
		/* The masked op's first guess is wrong, and the result of its second is lost. */
		nic_fail(NULL, NIC_FAULT_LOST_RESULT, ops[i].flags == HAUL_MASKED, 1);
		check_text(in_doubt(run(&initiator, ops[i]), -ECONNRESET).reason, "result");
		check_int(applied(run(&initiator, add)).value, ==, 8);
	}
	check_int(lanes_lost(&initiator), ==, 0);
}

static void check_no_rail_went_down(void)
{
	verified_sweep(&initiator, BLOCK, NULL);
	check(!node_logged(&initiator, " is down") && !node_logged(&target, " is down"));
}

/* Only the target knows why the lane failed. Soft-RoCE does not even raise an event there. */
TEST(a_refusal_that_is_lost_on_the_way_harms_no_rail, MODEL)
{
	const char *const profiles[] = { nic_profile(), "rxe" };

	for (size_t i = 0; i < COUNT(profiles); i++) {
		ok(nic_reset(profiles[i]));
		open_and_warm("");
		ok(haul_unexpose(pool_share));
		nic_fail(NULL, NIC_FAULT_LOST_NAK, 0, 5);
		failed(run(&initiator, OP(READ, .buf = buffer, .len = KIB)), -ESTALE);
		check_int(nic_counts(NULL).faults, >=, 5);
		initiator.ticket = expose(&target, "again", pool, POOL, HAUL_READ | HAUL_WRITE);
		check_no_rail_went_down();
		nodes_close();
	}
}

TEST(what_may_not_be_repeated_survives_a_stale_write_ahead_of_it, MODEL)
{
	ok(nic_reset("mlx5"));
	target_open("devices=nic_a0");
	initiator_open("devices=nic_b0", target.address);
	uint64_t *words = allocate(&target, 2 * sizeof(*words));
	const struct haul_ticket ticket =
		expose(&target, "words", words, 2 * sizeof(*words), HAUL_WRITE | HAUL_ATOMIC_NIC);
	struct haul_op ops[] = {
		OP(WRITE, .buf = buffer, .len = 8),
		OP(FAA, .ticket = &ticket, .operand = 1),
		OP(WRITE, .flags = HAUL_ONCE, .ticket = &ticket, .offset = 8, .buf = buffer,
		   .len = 8),
	};
	struct haul_result results[COUNT(ops)];

	ok(haul_unexpose(pool_share));
	/* The target may close the lane before the refusal is seen, and then nothing is known. */
	eventually((words[0] = 0, submit_batch(&initiator, ops, COUNT(ops)),
		    collect(&initiator, results, COUNT(results)),
		    !results[1].status && !results[2].status));
	failed(results[0], -ESTALE);
	check_int(words[0], ==, 1);
}

/* Runs a write that must fail between two that must not, while the target has a read under way. */
static void check_fails_alone(struct haul_op guilty, int status)
{
	struct haul_op ops[] = { OP(WRITE, .buf = buffer, .len = KIB), guilty,
				 OP(WRITE, .buf = buffer, .len = KIB) };
	struct haul_result results[COUNT(ops)];

	target.ticket = expose(&initiator, "buffer", buffer + MIB, MIB, HAUL_READ);
	for (unsigned i = 0; i < 5; i++) {
		link_drop(true);
		submit(&target, OP(READ, .buf = pool + MIB, .len = MIB));
		submit_batch(&initiator, ops, COUNT(ops));
		link_drop(false);
		collect(&initiator, results, COUNT(results));
		applied(results[0]);
		failed(results[1], status);
		applied(results[2]);
		applied(next(&target));
	}
	check_no_rail_went_down();
}

TEST(a_local_buffer_that_the_nic_cannot_reach_fails_its_op_alone, MODEL)
{
	uint8_t *memory = map(KIB);
	struct haul_region *region;

	open_and_warm("");
	ok(haul_register(initiator.engine, memory, KIB, &region));
	nic_spoil(memory);
	check_fails_alone(OP(WRITE, .buf = memory, .len = KIB), -EFAULT);
}

TEST(a_share_that_the_peer_s_nic_cannot_reach_fails_its_op_alone, MODEL)
{
	uint8_t *memory = map(KIB);

	open_and_warm("");
	const struct haul_ticket ticket = expose(&target, "spoilt", memory, KIB, HAUL_WRITE);
	nic_spoil(memory);
	check_fails_alone(OP(WRITE, .ticket = &ticket, .buf = buffer, .len = KIB), -EIO);
}

TEST(whatever_the_device_refuses_to_make_nothing_leaks, MODEL)
{
	struct haul_engine *engine;

	for (enum nic_fault fault = NIC_FAULT_REG_MR; fault <= NIC_FAULT_MODIFY_QP; fault++) {
		for (uint32_t skip = 0; skip < 4; skip++) {
			struct haul_config *config = setting_config(TARGET, "");

			nic_fail(NULL, fault, skip, 1);
			if (haul_engine_open(config, &engine))
				check(*haul_last_error());
			else
				haul_engine_close(engine);
			haul_config_free(config);
			nic_fail(NULL, fault, 0, 0);
			check_int(nic_counts(NULL).pds + nic_counts(NULL).cqs, ==, 0);
		}
	}
}

TEST(a_lane_that_cannot_be_made_is_tried_again, MODEL)
{
	for (enum nic_fault fault = NIC_FAULT_CREATE_QP; fault <= NIC_FAULT_MODIFY_QP; fault++) {
		target_open("");
		node_open(&initiator, INITIATOR, "");
		nic_fail(NULL, fault, 0, 2);
		node_join(&initiator, target.address);
		verified_sweep(&initiator, BLOCK, NULL);
		nic_fail(NULL, fault, 0, 0);
		nodes_close();
	}
	check_int(nic_counts(NULL).faults, >, 0);
}

TEST(close_the_engine_under_load_on_a_nic_that_withholds_flushes, MODEL)
{
	enum {
		OPS = POOL / BLOCK
	};
	struct haul_op ops[OPS];
	uint8_t *memory = map(POOL);

	open_and_warm(SLOW_TIMERS);
	nic_fail(NULL, NIC_FAULT_WITHHOLD_FLUSH, 0, UINT32_MAX);
	link_drop(true);
	for (size_t i = 0; i < OPS; i++)
		ops[i] = OP(READ, .buf = memory + i * BLOCK, .len = BLOCK);
	submit_batch(&initiator, ops, OPS);
	eventually(nic_counts(NULL).pending >= OPS);

	const int64_t start = now_ms();
	haul_engine_close(initiator.engine);
	initiator.engine = NULL;
	check_no_hang(start, 0);
	check_int(nic_counts("nic_b0").qps + nic_counts("nic_b1").qps, ==, 0);
	for (size_t i = 0; i < OPS; i++)
		failed(next(&initiator), -ECANCELED);
	link_drop(false);
	link_drain();
	check(is_all(memory, POOL, 0));
}

TEST(a_deadline_holds_on_a_nic_that_withholds_flushes, MODEL)
{
	open_and_warm(SLOW_TIMERS);
	nic_fail(NULL, NIC_FAULT_WITHHOLD_FLUSH, 0, UINT32_MAX);
	link_drop(true);
	time_out_in_flight(&initiator, OP(READ, .timeout_ms = 20, .buf = buffer, .len = MIB));
	link_drop(false);
	round_trip(&initiator, MIB);
	check(is_all(buffer, MIB, 0));
}

#define PEERS 128
#define DEPTH 16
#define CROWD_OPS (PEERS * 2 * DEPTH)

static void write_to_all(struct node *user, const haul_peer peers[PEERS])
{
	for (size_t i = 0; i < CROWD_OPS; i++)
		submit(user, OP(WRITE, .peer = peers[i % PEERS], .user = TAG(i), .buf = buffer,
				.len = 16 * KIB));
}

/* How many of a device's QPs have carried at least that many bytes. */
static unsigned used_qps(const char *device, size_t bytes)
{
	static struct nic_qp_info qps[4 * PEERS];
	const size_t count = nic_qps(device, qps, COUNT(qps));
	unsigned used = 0;

	for (size_t i = 0; i < count && i < COUNT(qps); i++)
		used += qps[i].bytes >= bytes;
	return used;
}

TEST(two_hundred_and_fifty_six_full_qps_fail_together, MODEL | LONG)
{
	const struct haul_queue_attr attr = { .depth = CROWD_OPS };
	haul_peer peers[PEERS];

	pair_open(text(SLOW_TIMERS " lane_depth=%d", DEPTH));
	struct node *user = node_view(&initiator, &attr);
	for (size_t i = 0; i < PEERS; i++)
		ok(haul_connect(initiator.engine, target.address, &peers[i]));
	eventually((write_to_all(user, peers), collect_applied(user, CROWD_OPS),
		    nic_counts("nic_b0").qps + nic_counts("nic_b1").qps >= 2 * PEERS));

	link_hold();
	write_to_all(user, peers);
	eventually(nic_counts(NULL).pending >= CROWD_OPS * 3 / 4);
	link_cut(true);
	link_drain();
	link_cut(false);
	collect_applied(user, CROWD_OPS);
	view_close(user);
}

TEST(a_small_completion_queue_is_back_pressure, MODEL)
{
	nic_set_limits(NULL, &(struct nic_limits){ .max_cqe = 1024 });
	open_and_warm("lanes_per_rail=8");
	link_drop(true);
	for (unsigned i = 0; i < 700; i++)
		submit(&initiator, OP(READ, .user = TAG(i), .buf = buffer, .len = 512 * KIB / 8));
	eventually(nic_counts(NULL).pending >= POOL / BLOCK);
	idle_for(QUIET_MS);
	link_cut(true);
	link_drop(false);
	link_cut(false);
	collect_applied(&initiator, 700);
}

TEST(a_slow_consumer_causes_no_rnr_stall, MODEL)
{
	enum {
		SENDS = 128
	};
	struct haul_op ops[SENDS];

	pair_open("credits=64");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	for (size_t i = 0; i < SENDS; i++)
		ops[i] = OP(SEND, .method = METHOD_SINK, .buf = buffer, .len = KIB);
	const uint64_t sent = counters(&initiator).bytes;
	submit_batch(&initiator, ops, SENDS);
	eventually(counters(&initiator).bytes >= sent + 64 * KIB);
	idle_for(QUIET_MS);
	for (size_t i = 0; i < SENDS; i++)
		ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
	collect_applied(&initiator, SENDS);
	check_int(nic_counts(NULL).rnr_waits, ==, 0);
}

/* The slow rail stands still until the other has carried its share, so no speeds are compared. */
TEST(a_slow_rail_gets_less, MODEL)
{
	enum {
		WRITES = 64
	};

	open_and_warm(SLOW_TIMERS);
	eventually((verified_sweep(&initiator, BLOCK, NULL),
		    used_qps("nic_b0", BLOCK) && used_qps("nic_b1", BLOCK)));
	const uint64_t before = nic_counts("nic_b0").bytes;
	nic_set_link("nic_b1", &(struct nic_link){ .hold = true });
	for (unsigned i = 0; i < WRITES; i++)
		submit(&initiator, OP(WRITE, .user = TAG(i), .buf = buffer, .len = MIB));
	eventually(nic_counts("nic_b0").bytes - before > WRITES * MIB * 9 / 10);
	check_int(nic_counts("nic_b1").pending, >, 0);
	link_drain();
	collect_applied(&initiator, WRITES);
}

TEST(several_lanes_share_a_rail, MODEL)
{
	open_and_warm("lanes_per_rail=4");
	/* Each sweep builds a backlog, which is what makes a worker open and use more lanes. */
	eventually((link_hold(), verified_sweep(&initiator, BLOCK, link_drain),
		    used_qps("nic_b0", BLOCK) >= 4));
	check_int(used_qps("nic_b0", BLOCK), ==, 4);
}

TEST(the_target_s_device_is_deleted_and_added_again, MODEL)
{
	open_and_warm("");
	nic_remove_device("nic_a1");
	verified_sweep(&initiator, BLOCK, NULL);
	nic_add_device("nic_a1");
	/* A ticket has keys only for the devices that existed when it was made. */
	eventually((applied(run(&initiator,
				OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket))),
		    verified_sweep(&initiator, BLOCK, NULL), rail_info(&initiator, 1).up));
	nic_link_down("nic_a0");
	verified_sweep(&initiator, BLOCK, NULL);
}

/* The control thread hears of a removal a little later, and until then the device looks usable. */
TEST(an_exposure_just_after_a_removal_passes_the_device_over, MODEL)
{
	node_open(&target, TARGET, "");
	nic_remove_device_silently("nic_a1");
	expose(&target, "late", map(KIB), KIB, HAUL_READ);
}

/* Some devices pin the error on the first WR since the last completion, which has landed. */
TEST(a_ticket_that_goes_stale_mid_batch_disowns_no_write, MODEL)
{
	enum {
		WRITES = 32
	};
	struct haul_op ops[WRITES];
	struct haul_result results[WRITES];

	open_and_warm(SLOW_TIMERS);
	memset(pool, 0, WRITES * 8);
	memset(buffer, 1, 8);
	for (size_t i = 0; i < WRITES; i++)
		ops[i] = OP(WRITE, .offset = i * 8, .buf = buffer, .len = 8);
	/* At this rate the first write takes 200 ms, and the last takes longer than the test. */
	ops[WRITES - 1].len = 32 * KIB;
	nic_set_link(NULL, &(struct nic_link){ .bytes_per_s = 40 });
	const uint64_t before = nic_counts(NULL).writes;
	struct nic_counts now;

	submit_batch(&initiator, ops, WRITES);
	eventually((now = nic_counts(NULL), now.writes - before > now.pending));
	ok(haul_unexpose(pool_share));
	nic_set_link(NULL, &(struct nic_link){ 0 });
	collect(&initiator, results, WRITES);
	failed(results[WRITES - 1], -ESTALE);
	check(is_all(pool, 8, 1));
	for (size_t i = 0; i < WRITES; i++)
		check(results[i].outcome != HAUL_NOT_APPLIED || is_all(pool + i * 8, 8, 0));
}
