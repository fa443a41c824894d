/* Usage: blocks ADDRESS read|write BATCHES. The C side of bench/python, which prints its seconds.
 */
#include <err.h>
#include <haul.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define BLOCK ((size_t)16384)
#define SLOTS 4096
#define COUNT 1000

static void must(int status)
{
	if (status < 0)
		errx(EXIT_FAILURE, "%s", haul_last_error());
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void move(struct haul_queue *queue, const struct haul_op *op)
{
	struct haul_result result;

	must(haul_submit(queue, op, 1));
	must(haul_reap(queue, &result, 1, -1));
	if (result.status)
		errx(EXIT_FAILURE, "%s", result.reason);
}

int main(int argc, char **argv)
{
	static struct haul_segment segments[COUNT];
	char *memory = mmap(NULL, SLOTS * BLOCK, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	struct haul_engine *engine;
	struct haul_region *region;
	struct haul_queue *queue;
	struct haul_ticket ticket;
	struct haul_op op = { .ticket = &ticket, .segments = segments, .count = COUNT };

	if (argc != 4 || memory == MAP_FAILED)
		errx(EXIT_FAILURE, "bench/python runs this");
	op.kind = strcmp(argv[2], "read") ? HAUL_OP_WRITE : HAUL_OP_READ;
	op.flags = op.kind == HAUL_OP_WRITE ? HAUL_VISIBLE : 0;
	for (size_t i = 0; i < COUNT; i++)
		segments[i] = (struct haul_segment){ i * 1237 % SLOTS * BLOCK,
						     memory + i * 2731 % SLOTS * BLOCK, BLOCK };
	must(haul_engine_open(NULL, &engine));
	must(haul_register(engine, memory, SLOTS * BLOCK, &region));
	must(haul_queue_open(engine, NULL, &queue));
	must(haul_connect(engine, argv[1], &op.peer));
	must(haul_lookup(queue, op.peer, "pool", &ticket));
	move(queue, &op);
	const double start = seconds();

	for (long batches = strtol(argv[3], NULL, 10); batches > 0; batches--)
		move(queue, &op);
	printf("%f\n", seconds() - start);
	haul_queue_close(queue, NULL, NULL);
	haul_engine_close(engine);
	return EXIT_SUCCESS;
}
