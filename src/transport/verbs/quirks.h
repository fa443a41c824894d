/*
 * What RDMA drivers get wrong, or do in a way that surprises. Any thread.
 *
 * quirks.c has a row for each driver. Other code tests a quirk, and never a vendor. Each workaround
 * names its quirk, so grep finds it.
 */
#pragma once

#include <stdint.h>

enum quirk {
	/* ---- The workaround has a cost, so only drivers with the quirk get it ---- */

	/*
	 * A READ that the driver abandons, as when the first packet of the response could not be
	 * sent, completes with success. The only sign is that the next WR is flushed.
	 */
	QUIRK_FALSE_READ_SUCCESS = 1 << 0,
	/* An error is reported on the first WR since the last completion, whichever failed. */
	QUIRK_BLAMES_OLDEST = 1 << 1,
	/*
	 * Destroying a QP waits until the network stack has freed its packets. That takes seconds
	 * if they are queued behind an ARP request that nobody answers.
	 */
	QUIRK_SLOW_QP_DESTROY = 1 << 2,
	/*
	 * After one rdma_cm message on a link that is down, the device sends no more of them, for
	 * any process, until it is created again.
	 */
	QUIRK_CM_DIES_WITH_LINK = 1 << 3,
	/* ibv_wr_complete() writes a header for the last WR only, so a chain is malformed. */
	QUIRK_BREAKS_CHAINS = 1 << 4,
	/* A registration's page size follows from its address, but is then applied to its iova. */
	QUIRK_PAGES_FROM_ADDRESS = 1 << 5,
	/* A busy host drops its packets as a matter of course, so a resend must come soon. */
	QUIRK_DROPS_PACKETS = 1 << 6,

	/* ---- Every driver gets the workaround. The table only records who needs it ---- */

	/* ibv_end_poll() corrupts the CQ after an ibv_next_poll() that found nothing. */
	QUIRK_NEXT_POLL_CORRUPTS = 1 << 7,
	/* An extended CQ reports a receive with the opcode of a send. */
	QUIRK_CQ_EX_WRONG_OPCODE = 1 << 8,
	/* ibv_wr_set_sge_list() adds up the lengths wrongly. */
	QUIRK_SGE_LIST_WRONG_LENGTH = 1 << 9,
	/* ibv_wr_set_inline_data() works only if wr_flags has IBV_SEND_INLINE too. */
	QUIRK_INLINE_NEEDS_FLAG = 1 << 10,
	/* Creating a QP succeeds with a smaller inline size than was asked for. */
	QUIRK_SHORT_INLINE = 1 << 11,
	/* ibv_post_send() can fail with bad_wr NULL, although it has queued the WRs. */
	QUIRK_NO_BAD_WR = 1 << 12,
	/* Destroying a QP drops its completions from the CQ, and so loses their SRQ buffers. */
	QUIRK_DROPS_COMPLETIONS = 1 << 13,
	/* A QP that uses an SRQ never raises IBV_EVENT_QP_LAST_WQE_REACHED. */
	QUIRK_NO_LAST_WQE_EVENT = 1 << 14,
	/* A QP that refuses a request of its peer fails without IBV_EVENT_QP_ACCESS_ERR. */
	QUIRK_NO_ACCESS_EVENT = 1 << 15,
	/* Removal raises no IBV_EVENT_DEVICE_FATAL, and waits for every context to close. */
	QUIRK_NO_FATAL_EVENT = 1 << 16,
	/* The attributes claim memory windows, but only the kernel can allocate one. */
	QUIRK_CLAIMS_WINDOWS = 1 << 17,
	/* A memory window covers at most 2 GiB, and no attribute says so. */
	QUIRK_WINDOW_LIMIT = 1 << 18,
	/* A bind of length 0, which unbinds a window, still needs an MR. */
	QUIRK_UNBIND_NEEDS_MR = 1 << 19,
	/*
	 * An atomic can succeed without its result being written. The answer to a repeated write or
	 * send is a plain ACK for the latest request, and is taken for the answer to that atomic.
	 */
	QUIRK_LOSES_ATOMIC_RESULT = 1 << 20
};

/* The set of enum quirk for a device with these ids in its ibv_device_attr. */
uint32_t quirks_of(uint32_t vendor_id, uint32_t part_id);
