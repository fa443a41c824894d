/* Measures the things that bench/compare needs and that involve no peer: allocation and memcpy. */
#include <haul.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util.h"

#define BLOCK_SIZE 4096
#define BLOCKS 16 /* live at once, as a server's buffers would be */
#define ROUNDS_PER_CLOCK 64

/* Stops the compiler from removing work whose result is not used. */
static inline void use(const void *memory)
{
	__asm__ volatile("" : : "r"(memory) : "memory");
}

/* Allocates and frees a set of blocks. Uses malloc() if `engine` is NULL. */
static bool cycle_blocks(struct haul_engine *engine)
{
	void *blocks[BLOCKS];
	bool all = true;

	for (unsigned i = 0; i < BLOCKS; i++) {
		blocks[i] = engine ? haul_alloc(engine, BLOCK_SIZE) : malloc(BLOCK_SIZE);
		all &= blocks[i] != NULL;
	}
	use(blocks);
	for (unsigned i = 0; i < BLOCKS; i++) {
		if (engine)
			haul_free(engine, blocks[i]);
		else
			free(blocks[i]);
	}
	return all;
}

static int time_blocks(struct haul_engine *engine, uint64_t duration_ns)
{
	bool all = cycle_blocks(engine); /* the first round maps the memory */
	const uint64_t start_ns = now_ns();
	uint64_t pairs = 0, elapsed_ns;

	do {
		for (unsigned i = 0; i < ROUNDS_PER_CLOCK; i++)
			all &= cycle_blocks(engine);
		pairs += ROUNDS_PER_CLOCK * BLOCKS;
		elapsed_ns = now_ns() - start_ns;
	} while (elapsed_ns < duration_ns);
	if (!all) {
		perror("micro: cannot allocate");
		return EXIT_FAILURE;
	}
	printf("{\"ns\": %.2f}\n", (double)elapsed_ns / (double)pairs);
	return EXIT_SUCCESS;
}

static int time_arena(uint64_t duration_ns)
{
	struct haul_engine *engine;

	if (haul_engine_open(NULL, &engine)) {
		fprintf(stderr, "micro: %s\n", haul_last_error());
		return EXIT_FAILURE;
	}

	const int status = time_blocks(engine, duration_ns);

	haul_engine_close(engine);
	return status;
}

static int time_memcpy(uint64_t duration_ns, uint64_t size, uint64_t span)
{
	const uint64_t stride = roundup(span, PAGE);
	uint8_t *from = aligned_alloc(PAGE, 2 * stride);

	if (!from) {
		perror("micro: cannot allocate");
		return EXIT_FAILURE;
	}
	memset(from, 1, 2 * stride);

	const uint64_t start_ns = now_ns();
	uint64_t bytes = 0, elapsed_ns;

	do {
		for (uint64_t at = 0; span - at >= size; at += size, bytes += size)
			use(memcpy(from + stride + at, from + at, size));
		elapsed_ns = now_ns() - start_ns;
	} while (elapsed_ns < duration_ns);
	printf("{\"mib_per_s\": %.1f}\n", (double)bytes / MIB * NS_PER_S / (double)elapsed_ns);
	free(from);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	uint64_t duration_ns, size, span;

	if (argc >= 3 && !haul_time_parse(argv[2], &duration_ns)) {
		if (argc == 3 && !strcmp(argv[1], "haul_alloc"))
			return time_arena(duration_ns);
		if (argc == 3 && !strcmp(argv[1], "malloc"))
			return time_blocks(NULL, duration_ns);
		if (argc == 5 && !strcmp(argv[1], "memcpy") && !haul_size_parse(argv[3], &size) &&
		    !haul_size_parse(argv[4], &span) && size && size <= span &&
		    span <= SIZE_MAX / 4)
			return time_memcpy(duration_ns, size, span);
	}
	fputs("Usage: micro haul_alloc|malloc TIME    allocate and free 4 KiB\n"
	      "       micro memcpy TIME SIZE SPAN     copy pieces of one span to another\n",
	      stderr);
	return 2;
}
