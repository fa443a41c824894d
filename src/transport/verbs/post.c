/*
 * Turns a lane's bundles and slices into work requests (WRs). On the lane's worker.
 *
 * Every WR has a claim on the CQ, because an error completes unsignaled WRs too. Slices go in
 * groups, and only the last WR of a group is signaled. If a slice needs a READ behind it, that READ
 * ends the group. So a successful completion always means that everything up to it is done.
 */
#include "transport/verbs/post.h"

#include "memory/region.h"
#include "transport/verbs/chain.h"
#include "transport/verbs/reserve.h"

/* A chain ends here: its doorbell is cheap beside the bytes, and the lane's window keeps moving. */
#define SIGNAL_BYTES (64 * KIB)
#define BOUNCE_WEIGHT (SIGNAL_BYTES / (BOUNCE_SIZE / 2)) /* so that the ring keeps moving too */
#define LONG_BUNDLE (BOUNCE_SIZE / 16)                   /* is signaled, for the same reason */
/* A slice with one of these flags is never gathered or inline. */
#define APART (SLICE_DEVICE_MEMORY | SLICE_CHOOSY | SLICE_READ_BACK)
#define UNUSUAL (APART | SLICE_UNREGISTERED | SLICE_CONTINUED)

/* How many more WRs the lane may have. It may use half of the CQ's `room`, and then the reserve. */
static inline uint32_t post_room(struct verbs_lane *lane, uint32_t least)
{
	const int32_t in_queue = (int32_t)(lane->depth - lane->held);
	const int32_t in_cq = (lane->worker_device->room - (int32_t)lane->held + 1) >> 1;

	if (likely(MIN(in_queue, in_cq) >= (int32_t)least))
		return (uint32_t)MIN(in_queue, in_cq);
	if (in_queue < (int32_t)least)
		return 0;
	const uint32_t share = reserve_share(lane, least);

	return MIN(share, (uint32_t)in_queue);
}

static inline void post_claim(struct verbs_lane *lane, uint32_t wrs)
{
	ASSERT(wrs <= reserve_left(lane->worker_device) && lane->held + wrs <= lane->depth);
	lane->held += wrs;
	lane->worker_device->room -= (int32_t)wrs;
}

/*
 * The lane keeps within the QP's limits, so the device has no reason to refuse a chain. If it does,
 * any of the WRs may have been queued (QUIRK_NO_BAD_WR). The lane then fails, and all of them are
 * in doubt.
 */
static inline void post_ring_doorbell(struct verbs_lane *lane)
{
	if (likely(lane->chain.length)) {
		count_on_lane(&lane->lane, wrs, lane->chain.length);
		count_on_lane(&lane->lane, doorbells, 1);
	}
	const int error = chain_end(lane);

	if (unlikely(error))
		lane->post_error = error > 0 ? -error : -EIO;
}

static ALWAYS_INLINE void post_request(struct verbs_lane *lane, const struct request *request,
				       struct ibv_sge sge)
{
	struct chain *chain = &lane->chain;
	struct ibv_qp_ex *qp = chain->qp_ex;

	chain->length++;
	chain_add(chain, qp, request);
	chain_add_sge(chain, qp, sge, request->flags & IBV_SEND_INLINE);
}

static inline struct request dummy_request(const struct verbs_lane *lane, enum wr_kind kind,
					   uint32_t number)
{
	return (struct request){ .id = wr_id_make(kind, lane->tag, number),
				 .opcode = IBV_WR_RDMA_READ,
				 .flags = IBV_SEND_SIGNALED,
				 .rkey = lane->remote.dummy_rkey,
				 .address = lane->remote.dummy_address };
}

/* A READ flushes only the writes on its own PCIe path, so one into a dmabuf is read back itself. */
static NOINLINE void post_trailer(struct verbs_lane *lane, const struct slice *last,
				  uint32_t number)
{
	const struct buffer *sink = &lane->worker_device->adapter->dummy_sink;
	const uint8_t *to = sink->bytes + (size_t)lane->worker_device->worker * CACHE_LINE;
	struct request read = dummy_request(lane, WR_TRAILER, number);
	struct ibv_sge sge = { (uintptr_t)to, DUMMY_READ_SIZE, sink->mr->lkey };

	if (unlikely(last->flags & SLICE_READ_BACK)) {
		read.rkey = last->ticket->keys[lane->lane.spec.remote.slot];
		read.address = last->ticket->address + last->offset;
		sge.length = 1;
	}
	post_request(lane, &read, sge);
}

/* Moves bounce_tail to free bytes that do not wrap. Returns how many there are, or 0 if too few. */
static inline uint32_t bounce_find(struct verbs_lane *lane, uint32_t least)
{
	if (lane->bounce_head == lane->bounce_tail)
		lane->bounce_head = lane->bounce_tail = 0; /* the start is likeliest to be cached */
	const uint32_t to_end = BOUNCE_SIZE - lane->bounce_tail % BOUNCE_SIZE;
	const uint32_t start = lane->bounce_tail + (least > to_end ? to_end : 0);
	const uint32_t used = start - lane->bounce_head;

	ASSERT(least <= BUNDLE_MAX);
	if (used + least > BOUNCE_SIZE)
		return 0;
	lane->bounce_tail = start;
	return MIN(BOUNCE_SIZE - used, BOUNCE_SIZE - start % BOUNCE_SIZE);
}

static inline struct ibv_sge bounce_sge(const struct verbs_lane *lane, uint32_t start,
					uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)lane->bounce.bytes + start % BOUNCE_SIZE, length,
				 lane->bounce.mr->lkey };
}

/* ---- Bundles. Even an inline one waits in the ring for the doorbell. ---- */

struct room verbs_open_bundle(struct lane *generic, uint32_t least)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	if (unlikely(lane->bundles.closed - lane->bundles.done == BUNDLES_MAX ||
		     !post_room(lane, 1)))
		return (struct room){ 0 };
	const uint32_t size = bounce_find(lane, least);

	if (unlikely(!size))
		return (struct room){ 0 };
	return (struct room){ lane->bounce.bytes + lane->bounce_tail % BOUNCE_SIZE,
			      MIN(size, BUNDLE_MAX) };
}

void verbs_close_bundle(struct lane *generic, uint32_t length)
{
	struct verbs_lane *lane = verbs_lane_of(generic);

	lane->bundles.places[lane->bundles.closed++ % BUNDLES_MAX] =
		(struct bundle_place){ lane->bounce_tail, length };
	lane->bounce_tail += bounce_size(length);
	post_claim(lane, 1);
}

/* They go before any slice, so the ring is freed in the order in which it was taken. */
static inline void post_bundles(struct verbs_lane *lane)
{
	struct bundles *bundles = &lane->bundles;
	bool last;

	do {
		const uint32_t number = bundles->posted++;
		const struct bundle_place place = bundles->places[number % BUNDLES_MAX];

		last = bundles->posted == bundles->closed ||
		       lane->chain.length + 1 == lane->chain.most;
		const unsigned flags =
			(last || place.length >= LONG_BUNDLE ? IBV_SEND_SIGNALED : 0) |
			(place.length <= lane->inline_size ? IBV_SEND_INLINE : 0);

		post_request(lane,
			     &(struct request){ .id = wr_id_make(WR_BUNDLE, lane->tag, number),
						.opcode = IBV_WR_SEND_WITH_IMM,
						.flags = flags,
						.rkey = htobe32(lane->remote.tag) },
			     bounce_sge(lane, place.start, place.length));
	} while (!last);
}

/* ---- Slices ---- */

/* The slices that will share a completion. They lie one after another in the ledger's memory. */
struct group {
	struct slice *next, *end;
	uint64_t id;        /* the wr_id for `next` */
	int64_t bytes_left; /* it ends early if this runs out */
	bool trails;        /* it needs a READ behind it */
};

static inline struct ibv_sge slice_sge(const struct verbs_lane *lane, const struct slice *slice)
{
	const _Atomic uint32_t *lkeys = slice->region->registered.lkeys;

	return (struct ibv_sge){ (uintptr_t)slice->buf, (uint32_t)slice->length,
				 load_relaxed(&lkeys[lane->local_slot]) };
}

static inline uint32_t slice_rkey(const struct verbs_lane *lane, const struct slice *slice)
{
	return slice->ticket->keys[lane->lane.spec.remote.slot];
}

static inline struct request slice_request(const struct verbs_lane *lane, const struct slice *slice,
					   uint64_t id, enum ibv_wr_opcode opcode, unsigned flags)
{
	return (struct request){ id,
				 opcode,
				 flags,
				 slice_rkey(lane, slice),
				 slice->ticket->address + slice->offset,
				 slice->operands };
}

/* Moves a group past the slices of one WR. Returns the WR's flags. */
static inline unsigned group_advance(struct group *group, uint32_t slices, uint64_t weight)
{
	group->next += slices;
	group->id += slices;
	group->bytes_left -= (int64_t)weight;
	if (group->bytes_left <= 0)
		group->end = group->next;
	return group->next == group->end && !group->trails ? IBV_SEND_SIGNALED : 0;
}

/* Adds a read or write of one registered or inline slice. The caller counts the WR. */
static ALWAYS_INLINE void post_transfer(struct verbs_lane *lane, struct ibv_qp_ex *qp,
					const struct slice *slice, uint64_t id, unsigned flags)
{
	struct chain *chain = &lane->chain;

	if (slice->kind == SLICE_READ) {
		const struct request read = slice_request(lane, slice, id, IBV_WR_RDMA_READ, flags);

		chain_add(chain, qp, &read);
		chain_add_sge(chain, qp, slice_sge(lane, slice), false);
	} else if ((uint32_t)slice->length <= lane->inline_size) {
		const struct request write =
			slice_request(lane, slice, id, IBV_WR_RDMA_WRITE, flags | IBV_SEND_INLINE);

		chain_add(chain, qp, &write);
		chain_add_sge(chain, qp,
			      (struct ibv_sge){ (uintptr_t)slice->buf, (uint32_t)slice->length, 0 },
			      true);
	} else {
		const struct request write =
			slice_request(lane, slice, id, IBV_WR_RDMA_WRITE, flags);

		chain_add(chain, qp, &write);
		chain_add_sge(chain, qp, slice_sge(lane, slice), false);
	}
}

static ALWAYS_INLINE void post_next(struct verbs_lane *lane, struct group *group)
{
	const struct slice *slice = group->next;
	const uint64_t id = group->id;

	group->trails |= needs_trailing_read(lane, slice);
	lane->chain.length++;
	post_transfer(lane, lane->chain.qp_ex, slice, id, group_advance(group, 1, slice->length));
}

/* Adds the leading slices that have the flags of the first, and cannot end the group. */
static ALWAYS_INLINE void post_alike_with(struct verbs_lane *lane, struct ibv_qp_ex *qp,
					  struct group *group)
{
	struct slice *const first = group->next;
	const struct slice *const last = group->end - 1;
	const uint8_t flags = first->flags;
	int64_t bytes_left = group->bytes_left;
	struct slice *slice = first;
	uint64_t id = group->id;

	for (; slice != last && slice->flags == flags && (int64_t)slice->length < bytes_left;
	     slice++) {
		bytes_left -= (int64_t)slice->length;
		post_transfer(lane, qp, slice, id++, 0);
	}
	lane->chain.length += (uint32_t)(slice - first);
	group->next = slice;
	group->id = id;
	group->bytes_left = bytes_left;
	while (slice != first && (flags & SLICE_VISIBLE || lane->false_read_success) &&
	       !group->trails)
		group->trails = needs_trailing_read(lane, --slice);
}

static NOINLINE void post_alike(struct verbs_lane *lane, struct group *group)
{
	if (likely(lane->chain.qp_ex))
		post_alike_with(lane, lane->chain.qp_ex, group);
	else
		post_alike_with(lane, NULL, group);
}

/* For an atomic, or unregistered memory. Returns false if the ring has no room. */
static bool post_bounced(struct verbs_lane *lane, struct group *group)
{
	static const enum ibv_wr_opcode opcodes[] = { [SLICE_READ] = IBV_WR_RDMA_READ,
						      [SLICE_WRITE] = IBV_WR_RDMA_WRITE,
						      [SLICE_CAS] = IBV_WR_ATOMIC_CMP_AND_SWP,
						      [SLICE_FAA] = IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct slice *slice = group->next;
	const uint32_t size = bounce_size(slice->length);
	const uint64_t id = group->id;

	if (!bounce_find(lane, size))
		return false;
	const struct ibv_sge sge = bounce_sge(lane, lane->bounce_tail, (uint32_t)slice->length);

	lane->bounce_tail += size;
	slice->scratch = lane->bounce_tail | BOUNCE_HELD;
	if (slice->kind == SLICE_WRITE)
		memcpy((void *)(uintptr_t)sge.addr, slice->buf, slice->length);
	else
		slice->scratch |= BOUNCE_RESULT;
	if (slice_is_atomic(slice))
		*(uint64_t *)(uintptr_t)sge.addr = atomic_sentinel(lane, (uint32_t)id);
	group->trails |= needs_trailing_read(lane, slice);
	const struct request request = slice_request(lane, slice, id, opcodes[slice->kind],
						     group_advance(group, 1, size * BOUNCE_WEIGHT));

	post_request(lane, &request, sge);
	return true;
}

/* Adds one WR for as many slices as are registered parts of one range of the share. */
static void post_gathered(struct verbs_lane *lane, struct group *group)
{
	struct slice *const first = group->next;
	const uint32_t most = (uint32_t)MIN(lane->worker_device->adapter->limits.sges[first->kind],
					    group->end - first);
	uint64_t length = first->length;
	uint32_t count = 1;

	for (; count < most; length += first[count++].length) {
		const struct slice *slice = &first[count];

		if (slice->op != first->op || slice->offset != first->offset + length ||
		    slice->flags & (SLICE_UNREGISTERED | APART) ||
		    length + slice->length > lane->lane.max_slice)
			break;
	}
	if (count > 1 && !chain_takes_sges(&lane->chain, count)) {
		post_ring_doorbell(lane);
		lane->chain.qp_ex = NULL;
		if (lane->post_error) /* a later success would not speak for the refused WRs */
			lane->stuck = true;
	}
	const uint64_t id = group->id + count - 1;

	group->trails |= needs_trailing_read(lane, first);
	const struct request request = slice_request(
		lane, first, id, first->kind == SLICE_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		group_advance(group, count, length));

	post_request(lane, &request, slice_sge(lane, first));
	for (uint32_t i = 1; i < count; i++) {
		first[i - 1].scratch |= JOINS_NEXT;
		chain_add_sge(&lane->chain, NULL, slice_sge(lane, &first[i]), false);
	}
}

static void post_apart(struct verbs_lane *lane, struct group *group)
{
	const struct slice *slice = group->next;
	const struct registration_set *part = registration_set_at(
		&slice->region->registered, (uint64_t)(slice->buf - slice->region->base));
	const uint64_t id = group->id;

	group->trails |= needs_trailing_read(lane, slice);
	const struct request request = slice_request(
		lane, slice, id, slice->kind == SLICE_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		group_advance(group, 1, slice->length));

	post_request(lane, &request,
		     (struct ibv_sge){ (uintptr_t)slice->buf, (uint32_t)slice->length,
				       load_relaxed(&part->lkeys[lane->local_slot]) });
}

/* The WR before the next slice was not signaled, so a READ must be. */
static void group_cut_short(struct group *group)
{
	group->end = group->next;
	group->trails = true;
}

static NOINLINE void post_unusual(struct verbs_lane *lane, struct group *group)
{
	const struct ledger *ledger = &lane->lane.ledger;
	const struct slice *slice = group->next;

	/* Its READ serves no other, so it is a group by itself. */
	if (slice->flags & SLICE_READ_BACK) {
		if (slice != ledger_at(ledger, ledger->posted)) {
			group_cut_short(group);
			return;
		}
		group->end = group->next + 1;
	}
	if (!(slice->flags & SLICE_UNREGISTERED)) {
		(slice->flags & APART ? post_apart : post_gathered)(lane, group);
	} else if (slice->kind == SLICE_WRITE && slice->length <= lane->inline_size) {
		post_next(lane, group);
	} else if (!post_bounced(lane, group)) {
		group_cut_short(group);
	}
}

/*
 * With QUIRK_BLAMES_OLDEST, a group ends where the rkey or the region changes. An error is then
 * blamed only on a slice whose ticket really is stale, or whose registration really is bad.
 */
static NOINLINE struct slice *post_end_of_key(const struct verbs_lane *lane, struct slice *slice,
					      const struct slice *end)
{
	const uint32_t rkey = slice_rkey(lane, slice);
	const struct haul_region *region = slice->region;

	while (++slice != end && slice_rkey(lane, slice) == rkey && slice->region == region)
		;
	return slice;
}

/* Adds one group of up to `most` slices to the chain. Returns the bytes left of SIGNAL_BYTES. */
static inline int64_t post_group(struct verbs_lane *lane, uint32_t most, int64_t bytes_left)
{
	struct ledger *ledger = &lane->lane.ledger;
	struct slice *const first = ledger_at(ledger, ledger->posted);
	struct group group = { first, first + ledger_stretch(ledger, ledger->posted, most),
			       wr_id_make(WR_SLICE, lane->tag, ledger->posted), bytes_left, false };

	if (unlikely(lane->blames_oldest))
		group.end = post_end_of_key(lane, first, group.end);
	if (group.end != first + 1 && likely(!(first->flags & UNUSUAL)))
		post_alike(lane, &group);
	do {
		if (unlikely(group.next->flags & UNUSUAL))
			post_unusual(lane, &group);
		else
			post_next(lane, &group);
	} while (group.next != group.end);
	const uint32_t count = (uint32_t)(group.end - first);

	if (unlikely(!count))
		return 0;
	ledger->posted += count;
	group.end[-1].scratch |= ENDS_GROUP;
	post_claim(lane, count + group.trails);
	if (group.trails)
		post_trailer(lane, group.end - 1, ledger->posted - 1);
	return group.bytes_left;
}

/* Adds groups until the chain is full. Each leaves room for a READ behind it. */
static inline void post_slices(struct verbs_lane *lane)
{
	const struct ledger *ledger = &lane->lane.ledger;
	const struct chain *chain = &lane->chain;
	int64_t bytes_left = SIGNAL_BYTES;

	for (uint32_t room; ledger_has_unposted(ledger) && bytes_left > 0 &&
			    chain->length < chain->most && (room = post_room(lane, 2));) {
		const uint32_t most =
			MIN(MIN(room - 1, chain->most - chain->length),
			    MIN(ledger->tail - ledger->posted, lane->signal_interval));

		bytes_left = post_group(lane, most, bytes_left);
	}
}

void verbs_flush(struct lane *generic)
{
	struct verbs_lane *lane = verbs_lane_of(generic);
	bool advanced;

	ASSERT(lane->attached && !lane->stopped);
	do {
		chain_begin(lane);
		if (lane->bundles.posted != lane->bundles.closed)
			post_bundles(lane);
		post_slices(lane);
		advanced = lane->chain.length;
		post_ring_doorbell(lane);
		if (unlikely(lane->post_error)) {
			verbs_lane_fail(lane, lane->post_error, false,
					"the device refused a lane's post");
			return;
		}
	} while (unlikely(ledger_has_unposted(&generic->ledger) ||
			  lane->bundles.posted != lane->bundles.closed) &&
		 advanced);
}

/* Before the lane is attached, so outside its ledger. */
void verbs_post_probe(struct verbs_lane *lane)
{
	const struct request read = dummy_request(lane, WR_PROBE, 0);

	ASSERT(!lane->probing);
	if (!reserve_share(lane, 1))
		return;
	lane->worker_device->room--;
	lane->probing = true;
	chain_begin(lane);
	post_request(lane, &read, bounce_sge(lane, 0, lane->probe_length));
	if (chain_end(lane))
		verbs_lane_probed(lane, &(struct ibv_wc){ .status = IBV_WC_GENERAL_ERR });
}
