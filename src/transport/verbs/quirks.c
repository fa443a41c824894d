/* Which driver has which quirks. Any thread. */
#include "transport/verbs/quirks.h"

#include "base/util.h"

/* A driver that has no row is not trusted to say which WR failed. */
#define UNKNOWN_DRIVER QUIRK_BLAMES_OLDEST

static const struct {
	uint32_t vendor_id;
	uint32_t quirks;
} drivers[] = {
	/* rxe (Soft-RoCE) */
	{ 0xffffff, QUIRK_FALSE_READ_SUCCESS | QUIRK_SLOW_QP_DESTROY | QUIRK_CM_DIES_WITH_LINK |
			    QUIRK_NO_ACCESS_EVENT | QUIRK_NEXT_POLL_CORRUPTS |
			    QUIRK_SGE_LIST_WRONG_LENGTH | QUIRK_INLINE_NEEDS_FLAG |
			    QUIRK_NO_BAD_WR | QUIRK_NO_LAST_WQE_EVENT | QUIRK_NO_FATAL_EVENT |
			    QUIRK_UNBIND_NEEDS_MR | QUIRK_LOSES_ATOMIC_RESULT },
	/* mlx5 (NVIDIA), whose row mlx4 shares */
	{ 0x02c9, QUIRK_DROPS_COMPLETIONS | QUIRK_WINDOW_LIMIT },
	/* irdma (Intel) */
	{ 0x8086, QUIRK_BLAMES_OLDEST | QUIRK_CQ_EX_WRONG_OPCODE },
	/* bnxt_re (Broadcom) */
	{ 0x14e4, QUIRK_BLAMES_OLDEST | QUIRK_CLAIMS_WINDOWS },
	/* hns (HiSilicon), of which nothing else is known */
	{ 0x19e5, UNKNOWN_DRIVER | QUIRK_SHORT_INLINE },
};

uint32_t quirks_of_vendor(uint32_t vendor_id)
{
	for (size_t i = 0; i < COUNT_OF(drivers); i++)
		if (drivers[i].vendor_id == vendor_id)
			return drivers[i].quirks;
	return UNKNOWN_DRIVER;
}
