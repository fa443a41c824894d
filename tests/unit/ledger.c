/* The ledger, above all where its numbers wrap. */
#include "lane/ledger.h"
#include "unit.h"

START_TEST(a_full_ledger_keeps_every_slice_across_the_wrap)
{
	const uint32_t depth = 12;
	const uint32_t first = UINT32_MAX - 4;
	struct ledger ledger;

	succeeds(ledger_init(&ledger, depth));
	ledger.head = ledger.done = ledger.tail = first;
	for (uint32_t i = 0; i < depth; i++)
		ledger_push(&ledger, &(struct slice){ .length = i });
	ck_assert_uint_eq(ledger_count(&ledger), depth);
	for (uint32_t i = 0; i < depth; i++)
		ck_assert_uint_eq(ledger_at(&ledger, first + i)->length, i);
	ledger_fini(&ledger);
}
END_TEST

START_TEST(only_slices_between_done_and_tail_are_awaited)
{
	struct ledger ledger = { .head = UINT32_MAX - 3, .done = UINT32_MAX, .tail = 2 };

	require(!ledger_awaits(&ledger, UINT32_MAX - 1) && ledger_awaits(&ledger, UINT32_MAX));
	require(ledger_awaits(&ledger, 1) && !ledger_awaits(&ledger, 2));
	ledger.done = ledger.tail;
	require(!ledger_awaits(&ledger, 1) && !ledger_awaits(&ledger, 2));
	ck_assert_uint_eq(ledger_count(&ledger), 6);
}
END_TEST

void ledger_tests(TCase *tests)
{
	tcase_add_test(tests, a_full_ledger_keeps_every_slice_across_the_wrap);
	tcase_add_test(tests, only_slices_between_done_and_tail_are_awaited);
}
