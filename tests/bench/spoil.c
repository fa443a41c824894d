/*
 * Preloaded under haul-bench, this spoils one op in the slightest way: it leaves out the last byte,
 * or flips a bit of an operand. $SPOIL is the op's number among those that the client measures.
 */
#include <dlfcn.h>
#include <haul.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_MAX 128
#define SEGMENTS_MAX 8

/* The target's pulls carry a deadline, and the requests of both sides carry no `user`. */
static bool is_measured(const struct haul_op *op)
{
	return op->user && !op->timeout_ms;
}

static void spoil(struct haul_op *op, struct haul_loan *loan, struct haul_segment *segments)
{
	if (op->kind == HAUL_OP_CAS || op->kind == HAUL_OP_FAA) {
		op->operand ^= 1;
	} else if (op->loans) {
		*loan = *op->loans;
		loan->len--;
		op->loans = loan;
	} else if (op->segments && op->count <= SEGMENTS_MAX) {
		op->segments = memcpy(segments, op->segments, op->count * sizeof(*segments));
		segments[op->count / 2].len--;
	} else {
		op->len--;
	}
}

int haul_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	static atomic_long seen;
	__typeof__(haul_submit) *real = dlsym(RTLD_NEXT, "haul_submit");
	const char *chosen = getenv("SPOIL");
	struct haul_op copies[BATCH_MAX];
	struct haul_loan loan;
	struct haul_segment segments[SEGMENTS_MAX];

	if (!chosen || count > BATCH_MAX)
		return real(queue, ops, count);
	memcpy(copies, ops, count * sizeof(*ops));
	for (unsigned i = 0; i < count; i++)
		if (is_measured(&ops[i]) && ++seen == strtol(chosen, NULL, 10))
			spoil(&copies[i], &loan, segments);
	return real(queue, copies, count);
}
