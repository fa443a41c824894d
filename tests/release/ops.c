/* The program's start, and what its client and its server share. Each has one thread. */
#include "ops.h"

const char *const share_names[SHARES] = { "pool", "mappable", "nic" };

struct haul_engine *engine;
struct haul_queue *queue, *inbox;
haul_peer peer;

void check_at(bool holds, const char *what, const char *file, int line)
{
	if (!holds)
		errx(1, "%s:%d: failed: %s (haul's last error: %s)", basename(file), line, what,
		     haul_last_error());
}

uint64_t expect_at(int status, struct haul_result result, const char *file, int line)
{
	if (result.status != status || (!status && result.outcome != HAUL_APPLIED))
		errx(1, "%s:%d: wanted status %d, but got %d with outcome %u: %s", basename(file),
		     line, status, result.status, result.outcome, result.reason);
	return result.value;
}

struct haul_result next(struct haul_queue *from)
{
	struct haul_result result;

	check(haul_reap(from, &result, 1, PATIENCE_MS) == 1);
	return result;
}

struct haul_result run(struct haul_op op)
{
	op.flags |= HAUL_FAIL_FAST; /* so that one side ends soon after the other has failed */
	op.user = &op;
	ok(haul_submit(queue, &op, 1));
	const struct haul_result result = next(queue);

	check(result.kind == op.kind && result.user == &op);
	return result;
}

static uint8_t pattern(size_t index, uint64_t seed)
{
	uint64_t bits = (index + (seed << 32) + 1) * 0x9e3779b97f4a7c15;

	bits ^= bits >> 29;
	return (uint8_t)(bits * 0xbf58476d1ce4e5b9 >> 56);
}

void *fill(void *buf, size_t len, uint64_t seed)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)buf)[i] = pattern(i, seed);
	return buf;
}

bool holds(const void *buf, size_t len, uint64_t seed)
{
	for (size_t i = 0; i < len; i++)
		if (((const uint8_t *)buf)[i] != pattern(i, seed))
			return false;
	return true;
}

int main(int argc, char **argv)
{
	struct haul_config *config;

	if (argc < 2)
		errx(2, "usage: ops TRANSPORT [COMMAND...]\n"
			"With a command, this is the client, and the command starts the server.");
	ok(haul_config_new(&config));
	ok(haul_config_set(config, "transports", argv[1]));
	/* Few credits, so that they must come back. Long waits, because the server is frozen. */
	ok(haul_config_parse(config, "credits=4 timeout=50s peer_timeout=50s lane_timeout=50s"));
	ok(haul_engine_open(config, &engine));
	haul_config_free(config);
	ok(haul_queue_open(engine, NULL, &queue));
	ok(haul_queue_open(engine, NULL, &inbox));
	if (argc > 2)
		client(argv[1], argv + 2);
	else
		server(argv[1]);
	haul_queue_close(inbox, NULL, NULL);
	haul_queue_close(queue, NULL, NULL);
	haul_engine_close(engine);
	return 0;
}
