/* A hash table finds its entries, and keeps its chains short however many it has. */
#include "base/index.h"
#include "unit.h"

#define ENTRIES 100000

static size_t longest_chain(const struct index *index)
{
	size_t longest = 0;

	for (size_t i = 0; i < index->most; i++) {
		size_t length = 0;

		list_for_each (entry, &index->buckets[i], struct index_entry, node)
			length++;
		longest = MAX(longest, length);
	}
	return longest;
}

START_TEST(an_index_grows_and_shrinks_with_its_contents)
{
	static struct index_entry entries[ENTRIES];
	const uint64_t stride = _i ? 4096 : 1; /* as pointers are, or ids */
	struct index index;

	index_init(&index);
	for (size_t i = 0; i < ENTRIES; i++)
		index_add(&index, &entries[i], i * stride);
	ck_assert_uint_le(longest_chain(&index), 8);
	for (size_t i = 0; i < ENTRIES; i++) {
		require(index_find(&index, i * stride) == &entries[i]);
		index_remove(&index, &entries[i]);
		index_remove(&index, &entries[i]);
		require(!index_find(&index, i * stride));
	}
	require(!index.count && index.most <= 4096);
	index_fini(&index);
}
END_TEST

void index_tests(TCase *tests)
{
	tcase_add_loop_test(tests, an_index_grows_and_shrinks_with_its_contents, 0, 2);
}
