/* Compare-and-swap and fetch-and-add, with their home in the CPU or the NIC. */
#include "harness.h"

#define ADDERS 8

static _Atomic uint64_t *words;

static void open_words(uint32_t home, const char *options)
{
	pair_open(options);
	words = allocate(&target, 64);
	initiator.ticket = expose(&target, "words", (void *)words, 64, HAUL_READ | home);
}

static void check_atomic(struct haul_op op, uint64_t before, uint64_t after)
{
	words[1] = before;
	op.offset = sizeof(*words);
	const uint64_t old = applied(run(&initiator, op)).value;
	require(old == before && words[1] == after,
		"kind %u gave %#" PRIx64 " and left %#" PRIx64 ", not %#" PRIx64 " and %#" PRIx64,
		op.kind, old, words[1], before, after);
	check(!words[0] && !words[2]);
}

static void check_arithmetic(void)
{
	const uint64_t bytes = UINT64_C(0x0102030405060708);
	const uint64_t halves = UINT64_C(1) << 63 | UINT64_C(1) << 31;

	check_atomic(OP(FAA, .operand = 1), bytes, bytes + 1);
	check_atomic(OP(FAA, .operand = 2), UINT64_MAX, 1);
	check_atomic(OP(FAA, .operand = 1), UINT32_MAX, UINT64_C(1) << 32);
	check_atomic(OP(CAS, .compare = bytes, .operand = 9), bytes, 9);
	check_atomic(OP(CAS, .compare = bytes + 1, .operand = 9), bytes, bytes);

	check_atomic(OP(CAS, .flags = HAUL_MASKED, .compare = 0xff34, .compare_mask = 0x00ff,
			.operand = 0xabcd, .operand_mask = 0xf000),
		     0x1234, 0xa234);
	check_atomic(OP(CAS, .flags = HAUL_MASKED, .compare = 0x1235, .compare_mask = 0x00ff,
			.operand = 0xabcd, .operand_mask = 0xf000),
		     0x1234, 0x1234);
	check_atomic(OP(CAS, .flags = HAUL_MASKED, .operand = 5, .operand_mask = UINT64_MAX), bytes,
		     5);
	check_atomic(OP(FAA, .flags = HAUL_MASKED, .operand = UINT64_C(0x100000002),
			.operand_mask = halves),
		     UINT64_C(0x7ffffffff), UINT64_C(0x800000001));
	check_atomic(OP(FAA, .flags = HAUL_MASKED, .operand = 0x0101, .operand_mask = 0x8080),
		     0xffff, 0);
}

static void check_refusals(void)
{
	not_applied(run(&initiator, OP(FAA, .offset = 4, .operand = 1)), -EINVAL);
	not_applied(run(&initiator, OP(CAS, .offset = 1, .operand = 1)), -EINVAL);
	not_applied(run(&initiator, OP(FAA, .offset = 64, .operand = 1)), -ERANGE);
	not_applied(run(&initiator, OP(FAA, .offset = UINT64_MAX - 7, .operand = 1)), -ERANGE);
	not_applied(run(&initiator, OP(WRITE, .buf = buffer, .len = 8)), -EACCES);
	check(!words[0]);
}

TEST(atomics_in_the_cpu, ANYWHERE)
{
	open_words(HAUL_ATOMIC, "");
	check_arithmetic();
	check_refusals();
}

TEST(atomics_in_the_nic, NIC_ATOMICS)
{
	open_words(HAUL_ATOMIC_NIC, "");
	check_arithmetic();
	check_refusals();
}

TEST(a_misaligned_share_takes_no_atomics, TCP)
{
	struct haul_share *share;

	target_open("");
	refused(haul_expose(target.engine, "odd", pool + 4, 64, HAUL_ATOMIC, &share), -EINVAL);
}

TEST(a_nic_home_needs_a_nic, STREAM)
{
	struct haul_share *share;

	target_open("");
	refused(haul_expose(target.engine, "x", pool, 64, HAUL_ATOMIC_NIC, &share), -EOPNOTSUPP);
}

TEST(a_peer_without_rdma_cannot_reach_a_nic_home, NIC_ATOMICS)
{
	target_open("transports=verbs,tcp");
	initiator_open("transports=tcp", target.address);
	initiator.ticket = expose(&target, "words", pool, 64, HAUL_READ | HAUL_ATOMIC_NIC);
	not_applied(run(&initiator, OP(FAA, .operand = 1)), -EOPNOTSUPP);
	check(is_all(pool, 64, 0));
}

static struct node second_client;

static unsigned additions(void)
{
	return rounds(300, 40);
}

static void add(unsigned index)
{
	struct node *adder = node_view(index % 2 ? &second_client : &initiator, NULL);

	run_many(adder, OP(FAA, .operand = 1), additions(), 8);
	/* The masked form is a loop on a NIC, so it has to win against the others. */
	applied(run(adder, OP(FAA, .flags = HAUL_MASKED, .operand = 1,
			      .operand_mask = UINT64_C(1) << 31)));
	view_close(adder);
}

static void count_from_two_clients(uint32_t home)
{
	open_words(home, "workers=2");
	node_open(&second_client, INITIATOR, "workers=2");
	node_join(&second_client, target.address);
	second_client.ticket = initiator.ticket;
	in_threads(2 * ADDERS, add);
	check_int(words[0], ==, 2 * ADDERS * (additions() + 1));
}

TEST(eight_threads_on_each_of_two_clients_count_exactly_in_the_cpu, THREADS)
{
	count_from_two_clients(HAUL_ATOMIC);
}

TEST(eight_threads_on_each_of_two_clients_count_exactly_in_the_nic, THREADS | NIC_ATOMICS)
{
	count_from_two_clients(HAUL_ATOMIC_NIC);
}

/* Adds to the word until a peer has too. Returns whether the owner got to add at all. */
static bool add_beside_a_peer(void)
{
	const uint64_t before = words[0];
	struct haul_result result;
	uint64_t own = 0;

	for (unsigned i = 0; i < additions(); i++)
		submit(&initiator, OP(FAA, .operand = 1));
	for (unsigned done = 0; done < additions(); done++) {
		for (; !reap_within(initiator.queue, &result, 0); idle())
			for (unsigned i = 0; i < 10000; i++, own++)
				words[0]++;
		applied(result);
	}
	check_int(words[0], ==, before + own + additions());
	return own;
}

TEST(a_cpu_home_is_atomic_against_the_owner, ANYWHERE)
{
	open_words(HAUL_ATOMIC, "");
	eventually(add_beside_a_peer());
}

/* Soft-RoCE can take the acknowledgement of a repeated write for the answer to an atomic. */
TEST(under_packet_loss_no_success_is_false, GUEST | LINKS | LONG)
{
	enum {
		ROUNDS = 30,
		TRIPLES = 4,
		BLOCK = 512
	};
	struct haul_op ops[3 * TRIPLES];
	struct haul_result results[COUNT(ops)];

	open_words(HAUL_ATOMIC_NIC, "spin=0");
	const struct haul_ticket bytes =
		expose(&target, "bytes", pool, POOL, HAUL_READ | HAUL_WRITE);
	applied(run(&initiator, OP(FAA, .operand = 1)));
	for (size_t i = 0; i < TRIPLES; i++) {
		const size_t out = i * BLOCK, in = MIB + i * BLOCK;

		ops[3 * i] = OP(WRITE, .ticket = &bytes, .offset = out, .buf = buffer + out,
				.len = BLOCK);
		ops[3 * i + 1] = OP(FAA, .offset = i * sizeof(*words), .operand = 1);
		ops[3 * i + 2] =
			OP(READ, .ticket = &bytes, .offset = in, .buf = buffer + in, .len = BLOCK);
	}
	link_lose(2);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		fill(buffer, TRIPLES * BLOCK, round);
		fill(pool + MIB, TRIPLES * BLOCK, round);
		for (size_t i = 0; i < TRIPLES; i++)
			words[i] = round * TRIPLES + i;
		submit_batch(&initiator, ops, COUNT(ops));
		collect(&initiator, results, COUNT(results));
		applied(run(&initiator, OP(FENCE, .user = NULL)));
		for (size_t i = 0; i < TRIPLES; i++) {
			const struct haul_result added = results[3 * i + 1];

			applied(results[3 * i]);
			applied(results[3 * i + 2]);
			if (added.status) {
				in_doubt(added, -ECONNRESET);
				continue;
			}
			check_int(added.value, ==, round * TRIPLES + i);
			check_int(words[i], ==, added.value + 1);
		}
		check(holds(pool, TRIPLES * BLOCK, round) &&
		      holds(buffer + MIB, TRIPLES * BLOCK, round));
	}
}
