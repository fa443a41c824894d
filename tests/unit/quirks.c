/* The table of what drivers get wrong, where a mistake would cost speed or break a promise. */
#include "transport/verbs/quirks.h"
#include "unit.h"

#define SOFT_ROCE 0xffffff
#define NVIDIA 0x02c9

/* The quirks whose workarounds have a cost. */
static uint32_t costly_quirks(uint32_t vendor_id)
{
	return quirks_of(vendor_id, 0) & (QUIRK_FALSE_READ_SUCCESS | QUIRK_BLAMES_OLDEST |
					  QUIRK_SLOW_QP_DESTROY | QUIRK_CM_DIES_WITH_LINK);
}

START_TEST(nvidia_pays_for_no_workaround)
{
	ck_assert_uint_eq(costly_quirks(NVIDIA), 0);
}
END_TEST

/* Every vendor id has 24 bits, so this covers the drivers that have no row too. */
START_TEST(other_hardware_is_not_trusted_to_blame_the_right_wr)
{
	for (uint32_t vendor_id = 0; vendor_id < SOFT_ROCE; vendor_id++)
		require(vendor_id == NVIDIA || costly_quirks(vendor_id) == QUIRK_BLAMES_OLDEST);
}
END_TEST

void quirks_tests(TCase *tests)
{
	tcase_add_test(tests, nvidia_pays_for_no_workaround);
	tcase_add_test(tests, other_hardware_is_not_trusted_to_blame_the_right_wr);
}
