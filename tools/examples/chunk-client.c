/*
 * Usage: chunk-client HOST:PORT put|get NUMBER [TIMEOUT_MS]
 * Stores a chunk from the standard input, or fetches one to the standard output.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chunk.h"

static const char *const outcomes[] = {
	[HAUL_APPLIED] = "the server did it",
	[HAUL_NOT_APPLIED] = "the server did not do it",
	[HAUL_UNKNOWN] = "the server may have done it",
};

/* Returns the chunk's length. The buffer is safe to reuse afterwards, even if the call failed. */
static uint32_t call(struct haul_queue *queue, struct haul_op op, uint32_t number,
		     struct haul_loan loan)
{
	struct chunk_request request = { htole32(number) };
	struct chunk_reply reply;
	struct haul_result result;

	op.buf = &request;
	op.len = sizeof(request);
	op.reply_buf = &reply;
	op.reply_len = sizeof(reply);
	op.loans = &loan;
	op.count = 1;
	must(haul_submit(queue, &op, 1));
	must(haul_reap(queue, &result, 1, -1));
	if (result.status)
		errx(1, "%s; %s", result.reason, outcomes[result.outcome]);
	if (result.value != sizeof(reply))
		errx(1, "the server's reply is malformed");
	if (reply.error)
		errx(1, "chunk %u: %s", number, strerror((int)le32toh(reply.error)));
	if (le32toh(reply.length) > loan.len)
		errx(1, "the server's reply is malformed");
	return le32toh(reply.length);
}

static uint32_t parse_number(const char *text)
{
	char *end;
	const unsigned long number = strtoul(text, &end, 10);

	if (end == text || *end || number > UINT32_MAX)
		errx(2, "%s is not a number", text);
	return (uint32_t)number;
}

int main(int argc, char **argv)
{
	struct haul_engine *engine;
	struct haul_queue *queue;

	if (argc < 4 || argc > 5 || (strcmp(argv[2], "put") != 0 && strcmp(argv[2], "get") != 0))
		errx(2, "usage: chunk-client HOST:PORT put|get NUMBER [TIMEOUT_MS]");

	const bool put = !strcmp(argv[2], "put");
	const uint32_t number = parse_number(argv[3]);
	struct haul_op op = { .kind = HAUL_OP_CALL,
			      .method = put ? CHUNK_PUT : CHUNK_GET,
			      .timeout_ms = argc == 5 ? parse_number(argv[4]) : 0 };

	must(haul_engine_open(NULL, &engine));
	must(haul_queue_open(engine, NULL, &queue));
	must(haul_connect(engine, argv[1], &op.peer));

	struct haul_loan loan = { .buf = haul_alloc(engine, CHUNK_SIZE),
				  .len = CHUNK_SIZE,
				  .rights = put ? HAUL_READ : HAUL_WRITE };
	if (!loan.buf)
		errx(1, "%s", haul_last_error());
	if (put) {
		loan.len = fread(loan.buf, 1, CHUNK_SIZE, stdin);
		if (!loan.len || getchar() != EOF || ferror(stdin))
			errx(1, "a chunk is from 1 to %d bytes of standard input", CHUNK_SIZE);
	}

	const uint32_t length = call(queue, op, number, loan);
	if (!put && (fwrite(loan.buf, 1, length, stdout) != length || fflush(stdout)))
		err(1, "standard output");
	haul_queue_close(queue, NULL, NULL);
	haul_engine_close(engine);
	return 0;
}
