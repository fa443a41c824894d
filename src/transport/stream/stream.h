/*
 * A lane over a pipe of bytes, for tcp/ and shm/. Once it is open, only its worker touches it.
 *
 * Input never waits for output. Payloads go to their final memory as they come, and all that a
 * request leaves behind is an answer in a queue as long as the window. So two ends that both have
 * full pipes still drain each other.
 */
#pragma once

#include "lane/transport.h"
#include "transport/stream/packet.h"

#define STREAM_REFERENCES 64
#define LARGE_PAYLOAD (16 * KIB) /* from here on, a copy costs more than a system call */

struct stream;

/* How bytes leave. They arrive through stream_input(). */
struct pipe_ops {
	uint32_t output_size; /* for headers, frames and small payloads; over thrice BUNDLE_MAX */
	uint32_t copied_max;  /* a longer payload is sent from where it lies; at most BUNDLE_MAX */
	/* About how many bytes are worth offering to write(). 0 if it would take none. */
	size_t (*room)(struct stream *stream);
	/*
	 * Returns how many it took, or a negative errno, which is -EFAULT if it could not read some
	 * part. It runs inside shares, so never waits.
	 */
	ssize_t (*write)(struct stream *stream, const struct iovec *parts, unsigned count);
	/* Optional. Completes the first unposted slices that it can move without the other end. */
	void (*copy)(struct stream *stream);
};

/* What the other end is owed. */
struct answer {
	uint64_t share, offset; /* of PACKET_DATA */
	uint32_t value;
	enum packet_type type;
};

/* A payload that is sent from where it lies. */
struct reference {
	const char *bytes; /* NULL once its share is gone: zeros take its place */
	uint64_t share;    /* of an answer; 0 for a write of this end's */
	uint32_t length;   /* still to be sent */
	uint32_t at;       /* its place among the output's own bytes */
};

/* What is to be sent. It takes more while it has room, and starts afresh once all has gone. */
struct output {
	uint8_t *bytes;
	uint32_t sent, used;
	uint32_t references_sent, references_used;
	uint32_t references_gone; /* how many were sent before those, modulo 2^32 */
	bool starved;             /* a bundle or a slice found no room */
	bool fragile;             /* so is the memory of some reference: see memory/fragile.h */
	struct reference references[STREAM_REFERENCES];
};

/* The packet that is coming in. */
struct arrival {
	uint8_t header[PACKET_REQUEST];
	uint8_t header_length; /* so far */
	bool large;            /* the latest payload was worth a system call of its own */
	bool has_data;         /* the oldest slice is a read, and lacks only its status */
	enum packet_type type;
	uint32_t length, got; /* of the payload; equal between packets */
	uint8_t *to;          /* where the payload starts, unless it is a write's */
	uint64_t share, offset;
	uint32_t refusal;                        /* of a write, whose payload is then discarded */
	_Alignas(16) uint8_t bundle[BUNDLE_MAX]; /* for one that comes in pieces */
};

struct stream {
	struct lane lane;
	const struct pipe_ops *pipe;
	struct memory *memory;
	uint32_t reported; /* ledger.done, when completed() was last called */
	bool ended;        /* it has failed or been stopped, and moves no more bytes */

	/* Kept for a run of requests, but never across a call to the worker or a return to it. */
	struct haul_share *inside;
	uint32_t inside_rights;

	struct answer *answers; /* as many as the ledger has slices */
	uint32_t answers_head, answers_tail;
	uint32_t owed; /* requests, of which one answer may cover several */

	struct output out;
	struct arrival in;
};

/* On the control thread, on zeroed memory. stream_fini() follows even after an error. */
int stream_init(struct stream *stream, const struct pipe_ops *pipe,
		const struct transport_host *host, const struct lane_spec *spec,
		struct endpoint *local);
int stream_connect(struct stream *stream, const struct endpoint *remote);
void stream_fini(struct stream *stream);

/* As in struct transport_ops. */
void stream_settings(struct lane *lane, struct config *settings);
struct room stream_open_bundle(struct lane *lane, uint32_t least);
void stream_close_bundle(struct lane *lane, uint32_t length);

/* Writes a bounded amount of answers, requests and frames. Returns whether it wrote any. */
bool stream_flush(struct stream *stream);

/*
 * Takes in all of these bytes. It reads each header once, so the other end may be changing them.
 * This and stream_landing() may stay inside a share until stream_end_input().
 */
void stream_input(struct stream *stream, const uint8_t *bytes, size_t length);

/* Where the next bytes belong, if that is known. A pipe may put some there itself, and say so. */
struct iovec stream_landing(struct stream *stream);
void stream_landed(struct stream *stream, size_t length);

/* Whether the CPU must not write to that place itself: see memory/fragile.h. */
bool stream_destination_is_fragile(const struct stream *stream);

/* That place has faulted. The rest of its payload will be discarded, and its op will fail. */
void stream_landing_faulted(struct stream *stream) COLD;

/* Leaves any share, and tells the worker what has completed. */
void stream_end_input(struct stream *stream);

/* These end the stream and tell the worker: the pipe gave an error, or the other end misbehaved. */
void stream_broke(struct stream *stream, int error) COLD;
void stream_violated(struct stream *stream, const char *format, ...) PRINTF(2, 3) COLD;

/* Within stream/: share_enter() that gives the range's address, and is free within a run. */
int stream_enter(struct stream *stream, uint64_t id, uint32_t rights, uint64_t offset,
		 uint64_t length, char **bytes);
void stream_leave(struct stream *stream);

static inline struct stream *stream_of(struct lane *lane)
{
	return container_of(lane, struct stream, lane);
}

static inline struct answer *stream_answer(const struct stream *stream, uint32_t number)
{
	return &stream->answers[number & stream->lane.ledger.mask];
}

/* A slice's `scratch` counts the references up to the end of its request. */
static inline bool stream_has_sent(const struct stream *stream, const struct slice *slice)
{
	const struct output *out = &stream->out;

	return (int32_t)(out->references_gone + out->references_sent - slice->scratch) >= 0;
}

static inline bool stream_has_output(const struct stream *stream)
{
	return !stream->ended &&
	       (stream->out.used || stream->owed || ledger_has_unposted(&stream->lane.ledger));
}
