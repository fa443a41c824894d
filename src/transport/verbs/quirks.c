/* Which driver has which quirks. Any thread. */
#include "transport/verbs/quirks.h"

#include "base/util.h"

/* A driver that has no row is not trusted to say which WR failed, or to chain with ibv_wr_*(). */
#define UNKNOWN_DRIVER (QUIRK_BLAMES_OLDEST | QUIRK_BREAKS_CHAINS)
#define MLX5 (QUIRK_DROPS_COMPLETIONS | QUIRK_WINDOW_LIMIT)
#define ANY_PART 0, UINT32_MAX

/* The first row that matches counts. */
static const struct {
	uint32_t vendor_id;
	uint32_t first_part, last_part;
	uint32_t quirks;
} drivers[] = {
	/* rxe (Soft-RoCE) */
	{ 0xffffff, ANY_PART,
	  QUIRK_FALSE_READ_SUCCESS | QUIRK_SLOW_QP_DESTROY | QUIRK_CM_DIES_WITH_LINK |
		  QUIRK_DROPS_PACKETS | QUIRK_NO_ACCESS_EVENT | QUIRK_NEXT_POLL_CORRUPTS |
		  QUIRK_SGE_LIST_WRONG_LENGTH | QUIRK_INLINE_NEEDS_FLAG | QUIRK_NO_BAD_WR |
		  QUIRK_NO_LAST_WQE_EVENT | QUIRK_NO_FATAL_EVENT | QUIRK_UNBIND_NEEDS_MR |
		  QUIRK_LOSES_ATOMIC_RESULT },
	/* mlx4 (NVIDIA): ConnectX-3, and then the two generations before it */
	{ 0x02c9, 0x1002, 0x1010, MLX5 | QUIRK_PAGES_FROM_ADDRESS },
	{ 0x02c9, 0x6340, 0x676e, MLX5 | QUIRK_PAGES_FROM_ADDRESS },
	/* mlx5 (NVIDIA) */
	{ 0x02c9, ANY_PART, MLX5 },
	/* irdma (Intel) */
	{ 0x8086, ANY_PART, UNKNOWN_DRIVER | QUIRK_CQ_EX_WRONG_OPCODE },
	/* bnxt_re (Broadcom) */
	{ 0x14e4, ANY_PART, QUIRK_BLAMES_OLDEST | QUIRK_BREAKS_CHAINS | QUIRK_CLAIMS_WINDOWS },
	/* hns (HiSilicon), of which nothing else is known */
	{ 0x19e5, ANY_PART, UNKNOWN_DRIVER | QUIRK_SHORT_INLINE },
};

uint32_t quirks_of(uint32_t vendor_id, uint32_t part_id)
{
	for (size_t i = 0; i < COUNT_OF(drivers); i++)
		if (drivers[i].vendor_id == vendor_id && drivers[i].first_part <= part_id &&
		    part_id <= drivers[i].last_part)
			return drivers[i].quirks;
	return UNKNOWN_DRIVER;
}
