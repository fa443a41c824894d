/* The shortest write and read. Both ends are in one process here; they need not be. */
#include <err.h>
#include <haul.h>
#include <stdio.h>

static void must(int status)
{
	if (status < 0)
		errx(1, "%s", haul_last_error());
}

static void run(struct haul_queue *queue, struct haul_op op)
{
	struct haul_result result;

	must(haul_submit(queue, &op, 1));
	must(haul_reap(queue, &result, 1, -1));
	if (result.status)
		errx(1, "%s", result.reason);
}

int main(void)
{
	char pool[4096], address[HAUL_ADDRESS_MAX], out[] = "hello, world", back[sizeof(out)];
	struct haul_engine *target, *initiator;
	struct haul_share *share;
	struct haul_queue *queue;
	struct haul_ticket ticket;
	struct haul_op op = { .ticket = &ticket, .offset = 64, .len = sizeof(out) };

	/* The target exposes memory under a name, and need do nothing more. */
	must(haul_engine_open(NULL, &target));
	must(haul_expose(target, "pool", pool, sizeof(pool), HAUL_READ | HAUL_WRITE, &share));
	must(haul_listen(target, "127.0.0.1:0"));
	must(haul_engine_address(target, 0, address));

	/* The initiator swaps the name for a ticket, then writes and reads. */
	must(haul_engine_open(NULL, &initiator));
	must(haul_queue_open(initiator, NULL, &queue));
	must(haul_connect(initiator, address, &op.peer));
	must(haul_lookup(queue, op.peer, "pool", &ticket));

	op.kind = HAUL_OP_WRITE;
	op.flags = HAUL_VISIBLE;
	op.buf = out;
	run(queue, op);

	op.kind = HAUL_OP_READ;
	op.flags = 0;
	op.buf = back;
	run(queue, op);
	puts(back);

	haul_queue_close(queue, NULL, NULL);
	haul_engine_close(initiator);
	haul_engine_close(target);
	return 0;
}
