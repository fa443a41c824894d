/* The ledger, above all where its numbers wrap. */
#include "lane/ledger.h"
#include "unit.h"

START_TEST(a_full_ledger_keeps_every_slice_across_the_wrap)
{
	const uint32_t depth = 12;
	const uint32_t first = UINT32_MAX - 4;
	struct ledger ledger;

	succeeds(ledger_init(&ledger, depth));
	ledger.head = ledger.done = ledger.posted = ledger.tail = first;
	for (uint32_t i = 0; i < depth; i++)
		ledger_push(&ledger, &(struct slice){ .length = i });
	ck_assert_uint_eq(ledger_count(&ledger), depth);
	ck_assert_uint_eq(ledger_room(&ledger), 0);
	ck_assert_uint_eq(ledger_stretch(&ledger, first, depth), 5);
	for (uint32_t i = 0; i < depth; i++)
		ck_assert_uint_eq(ledger_at(&ledger, first + i)->length, i);
	ledger_fini(&ledger);
}
END_TEST

START_TEST(a_slice_that_completes_out_of_turn_leaves_the_others_in_order)
{
	static const uint32_t lengths[] = { 2, 0, 1, 3 };
	struct ledger ledger;

	succeeds(ledger_init(&ledger, 4));
	ledger.head = ledger.done = ledger.posted = ledger.tail = UINT32_MAX;
	for (uint32_t i = 0; i < 4; i++)
		ledger_push(&ledger, &(struct slice){ .length = i });
	ledger.posted += 2;
	ledger_complete_out_of_turn(&ledger);
	require(ledger.done == 0 && ledger.posted == 2 && ledger_is_valid(&ledger));
	for (uint32_t i = 0; i < 4; i++)
		ck_assert_uint_eq(ledger_at(&ledger, ledger.head + i)->length, lengths[i]);
	ledger_fini(&ledger);
}
END_TEST

void ledger_tests(TCase *tests)
{
	tcase_add_test(tests, a_full_ledger_keeps_every_slice_across_the_wrap);
	tcase_add_test(tests, a_slice_that_completes_out_of_turn_leaves_the_others_in_order);
}
