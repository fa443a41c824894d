/* The calls that a stream makes to the target, apart from those that are measured. Its thread. */
#include <errno.h>
#include <stddef.h>
#include <string.h>

#include "stream.h"

/* Returns the result's status. Fails the stream, except for -ENOSYS. */
static int call(struct stream *stream, struct haul_op op, const char error[HAUL_TEXT_MAX])
{
	struct haul_result result;

	op.kind = HAUL_OP_CALL;
	/* Fail at once for a dead address. Calls within a run wait for haul to reconnect. */
	op.flags = op.method == METHOD_ATTACH || op.method >= METHOD_REVERSE ? HAUL_FAIL_FAST : 0;
	if (haul_submit(stream->queue, &op, 1) || haul_reap(stream->queue, &result, 1, -1) != 1)
		stream_fail(stream, "%s", haul_last_error());
	else if (result.status == -ENOSYS)
		return -ENOSYS;
	else if (result.status)
		stream_fail(stream, "%s", result.reason);
	else if (result.value != op.reply_len)
		stream_fail(stream, "the target is not haul-bench %s", haul_version());
	else if (*error)
		stream_fail(stream, "the target says: %.*s", HAUL_TEXT_MAX, error);
	else
		return 0;
	return -EIO;
}

const struct answer *stream_ask(struct stream *stream, unsigned remote, enum method method,
				struct request request)
{
	struct request wire = {
		.offset = htole64(request.offset),
		.length = htole64(request.length),
		.key = htole64(request.key),
		.rights = htole32(request.rights),
		.mappable = htole32(request.mappable),
	};
	const struct haul_op op = {
		.peer = stream->remotes[remote].peer,
		.method = method,
		.buf = &wire,
		.len = sizeof(wire),
		.reply_buf = &stream->answer,
		.reply_len = sizeof(stream->answer),
	};

	if (!stream->halted && call(stream, op, stream->answer.error) == -ENOSYS)
		stream_fail(stream,
			    "this is no bench target, but some other program that uses haul, "
			    "such as `haul serve`. Start a target with `haul-bench --listen`");
	return stream->halted ? NULL : &stream->answer;
}

bool stream_ask_status(struct stream *stream, enum method method, const void *words, size_t size,
		       struct status *status)
{
	uint64_t wire[MAX(sizeof(struct workload), sizeof(struct finish)) / sizeof(uint64_t)];
	const struct haul_op op = {
		.peer = stream->remotes[0].peer,
		.method = method,
		.buf = wire,
		.len = size,
		.reply_buf = status,
		.reply_len = sizeof(*status),
	};

	if (size)
		swap_words(memcpy(wire, words, size), size);
	*status = (struct status){ 0 };

	const int error = call(stream, op, status->error);

	swap_words(status, offsetof(struct status, error));
	return !error;
}
