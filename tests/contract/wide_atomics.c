/* Atomics on 16 and 32 bytes. */
#include "harness.h"

#define ALL UINT64_MAX
#define TOP (UINT64_C(1) << 63)
#define WORDS(...) ((uint64_t[HAUL_WIDE_WORDS]){ __VA_ARGS__ })
#define WIDE(...) (&(struct haul_wide){ __VA_ARGS__ })
#define SHARE 96

static uint64_t *words;

/* The share is aligned only to a word, as a share may be. */
static void open_wide_words(const char *options)
{
	pair_open(options);
	words = (uint64_t *)allocate(&target, 2 * SHARE) + 1;
	initiator.ticket = expose(&target, "words", words, SHARE, HAUL_ATOMIC);
}

static void check_wide(struct haul_op op, const uint64_t *before, const uint64_t *after)
{
	const struct haul_wide *wide = op.buf;

	memset(words, 0, SHARE);
	memcpy(words + 4, before, op.len);
	op.offset = 32;
	op.flags |= HAUL_WIDE;
	check_int(applied(run(&initiator, op)).value, ==, before[0]);
	check(!memcmp(wide->old, before, sizeof(wide->old)));
	check(!memcmp(words + 4, after, sizeof(wide->old)));
	check(!words[3] && !words[8]);
}

TEST(a_wide_add_carries_from_word_to_word, ANYWHERE)
{
	open_wide_words("");
	check_wide(OP(FAA, .len = 16, .buf = WIDE(.operand = { 1, 2, 7, 7 })), WORDS(ALL, 5),
		   WORDS(0, 8));
	check_wide(OP(FAA, .len = 16, .buf = WIDE(.operand = { 1 })), WORDS(ALL, ALL), WORDS(0, 0));
	check_wide(OP(FAA, .len = 32, .buf = WIDE(.operand = { 1 })), WORDS(ALL, ALL, ALL, 1),
		   WORDS(0, 0, 0, 2));
	check_wide(OP(FAA, .len = 32, .buf = WIDE(.operand = { ALL, ALL, ALL, ALL })),
		   WORDS(0, 0, 3, 1), WORDS(ALL, ALL, 2, 1));
	/* The fields have 64, 72 and 120 bits. */
	check_wide(OP(FAA, .flags = HAUL_MASKED, .len = 32,
		      .buf = WIDE(.operand = { 2, 1 }, .operand_mask = { TOP, 0, 0x80, TOP })),
		   WORDS(ALL, ALL, 0x3ff, 4), WORDS(1, 0, 0x300, 4));
}

TEST(a_wide_swap_compares_every_word, ANYWHERE)
{
	open_wide_words("");
	check_wide(OP(CAS, .len = 16, .buf = WIDE(.compare = { 1, 2, 9 }, .operand = { 5, 6, 7 })),
		   WORDS(1, 2), WORDS(5, 6));
	check_wide(OP(CAS, .len = 16, .buf = WIDE(.compare = { 1, 3 }, .operand = { 5, 6 })),
		   WORDS(1, 2), WORDS(1, 2));
	check_wide(OP(CAS, .len = 32,
		      .buf = WIDE(.compare = { 1, 2, 3, 4 }, .operand = { 5, 6, 7, 8 })),
		   WORDS(1, 2, 3, 4), WORDS(5, 6, 7, 8));
	check_wide(OP(CAS, .len = 32,
		      .buf = WIDE(.compare = { 1, 2, 3, 5 }, .operand = { 5, 6, 7, 8 })),
		   WORDS(1, 2, 3, 4), WORDS(1, 2, 3, 4));
	check_wide(OP(CAS, .flags = HAUL_MASKED, .len = 32,
		      .buf = WIDE(.compare = { 9, 9, 9, 0xf4 }, .operand = { ALL, ALL, ALL, ALL },
				  .compare_mask = { 0, 0, 0, 0xf }, .operand_mask = { 0, 0xf0 })),
		   WORDS(1, 2, 3, 4), WORDS(1, 0xf2, 3, 4));
}

TEST(a_wide_atomic_is_checked, ANYWHERE)
{
	struct haul_wide wide = { .operand = { 1, 1, 1, 1 } };
	const struct haul_op add = OP(FAA, .flags = HAUL_WIDE, .buf = &wide, .len = 32);
	struct haul_op op = add;

	open_wide_words("");
	op.len = 24;
	check_text(not_applied(run(&initiator, op), -EINVAL).reason, "16 or 32");
	op = add, op.buf = NULL;
	not_applied(run(&initiator, op), -EINVAL);
	op = add, op.offset = 16;
	check_text(not_applied(run(&initiator, op), -EINVAL).reason, "multiple");
	op = add, op.offset = SHARE;
	not_applied(run(&initiator, op), -ERANGE);
	op = add, op.kind = HAUL_OP_WRITE;
	initiator.ticket = expose(&target, "plain", words, SHARE, HAUL_WRITE);
	not_applied(run(&initiator, op), -EINVAL);
	not_applied(run(&initiator, add), -EACCES);
	check(is_all(words, SHARE, 0));
}

TEST(a_nic_has_no_wide_atomics, NIC_ATOMICS)
{
	pair_open("");
	initiator.ticket = expose(&target, "nic", allocate(&target, SHARE), SHARE, HAUL_ATOMIC_NIC);
	not_applied(run(&initiator,
			OP(FAA, .flags = HAUL_WIDE, .buf = WIDE(.operand = { 1 }), .len = 16)),
		    -EOPNOTSUPP);
}

enum {
	ADDERS = 4,
	DEPTH = 64
};

/* The even adders add 1 to all four words, and the odd ones to the last alone. */
static void add_to_words(unsigned index)
{
	struct node *view =
		node_view(&initiator, &(struct haul_queue_attr){ .flags = HAUL_QUEUE_ON_WORKER,
								 .worker = index });
	struct haul_wide wides[DEPTH];

	for (unsigned round = rounds(500, 5); round--;) {
		for (unsigned i = 0; i < DEPTH; i++) {
			wides[i] = (struct haul_wide){ .operand = { 1, 1, 1, 1 } };
			submit(view, index % 2 ? OP(FAA, .user = TAG(i), .offset = 24, .operand = 1)
					       : OP(FAA, .user = TAG(i), .flags = HAUL_WIDE,
						    .buf = &wides[i], .len = 32));
		}
		collect_applied(view, DEPTH);
		for (unsigned i = 0; i < DEPTH; i++)
			check(wides[i].old[0] == wides[i].old[1] &&
			      wides[i].old[0] == wides[i].old[2]);
	}
	view_close(view);
}

TEST(wide_and_narrow_atomics_of_several_workers_exclude_each_other, THREADS)
{
	const uint64_t each = (uint64_t)rounds(500, 5) * DEPTH;

	open_wide_words("workers=4");
	in_threads(ADDERS, add_to_words);
	check(!memcmp(words, WORDS(2 * each, 2 * each, 2 * each, 4 * each), 32));
}
