/*
 * Preloaded under haul-bench, this prints what the program asks of libhaul to the standard error:
 * a JSON object for each allocation, each registration and each op that the client measures.
 */
#include <dlfcn.h>
#include <haul.h>
#include <inttypes.h>
#include <stdio.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static void print_range(const char *memory, const void *base, size_t length)
{
	fprintf(stderr, "{\"memory\": \"%s\", \"base\": %" PRIuPTR ", \"length\": %zu}\n", memory,
		(uintptr_t)base, length);
}

void *haul_alloc_aligned(struct haul_engine *engine, size_t alignment, size_t size)
{
	void *block = REAL(haul_alloc_aligned)(engine, alignment, size);

	print_range("arena", block, size);
	return block;
}

int haul_register(struct haul_engine *engine, void *base, size_t length,
		  struct haul_region **region)
{
	print_range("own", base, length);
	return REAL(haul_register)(engine, base, length, region);
}

static void print_op(const struct haul_op *op)
{
	const void *buf = op->loans ? op->loans->buf : op->buf;

	flockfile(stderr);
	fprintf(stderr,
		"{\"peer\": \"%" PRIu64 "\", \"visible\": %s, \"buf\": %" PRIuPTR
		", \"offset\": %" PRIu64 ", \"segments\": [",
		op->peer, op->flags & HAUL_VISIBLE ? "true" : "false", (uintptr_t)buf, op->offset);
	for (uint32_t i = 0; op->segments && i < op->count; i++)
		fprintf(stderr, "%s[%" PRIu64 ", %" PRIu64 "]", i ? ", " : "",
			op->segments[i].offset, op->segments[i].len);
	fputs("]}\n", stderr);
	funlockfile(stderr);
}

int haul_submit(struct haul_queue *queue, const struct haul_op *ops, unsigned count)
{
	/* The target's pulls carry a deadline, and the requests of both sides carry no `user`. */
	for (unsigned i = 0; i < count; i++)
		if (ops[i].user && !ops[i].timeout_ms)
			print_op(&ops[i]);
	return REAL(haul_submit)(queue, ops, count);
}
