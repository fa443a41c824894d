/* A stream's life, on the control thread, and what its input and output share, on its worker. */
#include "transport/stream/stream.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "memory/share.h"

/* A packet's value must be able to hold either. */
#define SLICE_MAX (8 * MIB)
#define WINDOW_MAX (64 * KIB)

int stream_init(struct stream *stream, const struct pipe_ops *pipe,
		const struct transport_host *host, const struct lane_spec *spec,
		struct endpoint *local)
{
	struct lane *lane = &stream->lane;
	const uint32_t window = (uint32_t)MIN(host->config->lane_depth, WINDOW_MAX);

	lane->spec = *spec;
	lane->max_slice = (uint32_t)MIN(host->config->slice_size, SLICE_MAX);
	lane->max_frames = UINT32_MAX; /* a pipe pushes back by itself */
	stream->pipe = pipe;
	stream->memory = host->memory;

	if (ledger_init(&lane->ledger, window) == 0)
		stream->answers = malloc((lane->ledger.mask + 1) * sizeof(struct answer));
	stream->out.bytes = malloc(pipe->output_size);
	if (!stream->answers || !stream->out.bytes)
		return fail(-ENOMEM, "no memory for a lane of depth %u", window);

	put32(local->bytes, window);
	local->length = sizeof(uint32_t);
	return 0;
}

int stream_connect(struct stream *stream, const struct endpoint *remote)
{
	const uint32_t depth = remote->length < sizeof(uint32_t) ? 0 : get32(remote->bytes);

	if (!depth)
		return fail(-EPROTO, "the peer's end of the lane gives no depth");
	stream->lane.ledger.depth = MIN(stream->lane.ledger.depth, depth);
	return 0;
}

void stream_fini(struct stream *stream)
{
	free(stream->out.bytes);
	free(stream->answers);
	ledger_fini(&stream->lane.ledger);
}

void stream_settings(struct lane *lane, struct config *settings)
{
	settings->lane_depth = lane->ledger.depth;
	settings->slice_size = lane->max_slice;
}

int stream_enter(struct stream *stream, uint64_t id, uint32_t rights, uint64_t offset,
		 uint64_t length, char **bytes)
{
	struct haul_share *share = stream->inside;

	if (!share || share->id != id || stream->inside_rights != rights ||
	    !range_fits(offset, length, load_relaxed(&share->length))) {
		stream_leave(stream);
		const int error =
			share_enter_as(stream->memory, stream->lane.spec.key_id, id,
				       stream->lane.spec.session, rights, offset, length, &share);
		if (error)
			return error;
		stream->inside = share;
		stream->inside_rights = rights;
	}
	*bytes = load_relaxed(&share->base) + offset;
	return 0;
}

void stream_leave(struct stream *stream)
{
	if (stream->inside)
		share_leave(stream->inside);
	stream->inside = NULL;
}

void stream_end_input(struct stream *stream)
{
	struct lane *lane = &stream->lane;

	ASSERT(ledger_is_valid(&lane->ledger));
	stream_leave(stream);
	if (stream->reported == lane->ledger.done)
		return;
	stream->reported = lane->ledger.done;
	lane->user->completed(lane);
}

static void stream_fail(struct stream *stream, int error, bool path, const char *what,
			const char *detail)
{
	char why[HAUL_TEXT_MAX];

	if (stream->ended)
		return;
	stream->ended = true;
	text_format(why, sizeof(why), "%s: %s", what, detail);
	stream_end_input(stream);
	stream->lane.user->failed(&stream->lane, error, path, why);
}

void stream_broke(struct stream *stream, int error)
{
	const bool path = error == -ETIMEDOUT || error == -EHOSTUNREACH || error == -ENETUNREACH ||
			  error == -ENETDOWN;
	char meaning[HAUL_TEXT_MAX];

	if (error == -ECONNRESET || error == -EPIPE)
		stream_fail(stream, -ECONNRESET, false, "the lane broke",
			    "the peer closed it, or died");
	else
		stream_fail(stream, error, path, "the lane broke",
			    strerror_r(-error, meaning, sizeof(meaning)));
}

void stream_violated(struct stream *stream, const char *format, ...)
{
	char detail[HAUL_TEXT_MAX];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	stream_fail(stream, -EPROTO, false, "the peer broke the protocol", detail);
}
