/*
 * A message that has arrived and needs memory of its own: a send, call or notice for the
 * application, a request for a service, or a long reply. It belongs to the worker that received it.
 */
#pragma once

#include "worker/message/ack.h"
#include "worker/message/frame.h"

/* message.c lists the legal moves between these. */
enum message_state {
	MESSAGE_SPARE,        /* It is in the worker's pool. */
	MESSAGE_RECEIVED,     /* Its frame has just been copied. */
	MESSAGE_AWAIT_MEMORY, /* It is long, and there is no room for the payload yet. */
	MESSAGE_FETCHING,     /* Its op is reading the payload from the sender. */
	MESSAGE_READY,        /* It is whole, and waits for the messages before it. */
	MESSAGE_HELD,         /* It is on a queue, or the application has it. */
	MESSAGE_RELEASED      /* Nobody needs it. It stays until the engine's answer has gone. */
};

struct message {
	struct haul_message public;
	struct handoff handoff;
	enum message_state state; /* only its own worker touches this */
	enum haul_kind kind;      /* 0 if it is not for the application */
	_Atomic bool reaped;      /* the application may reply to it or release it, once */
	bool answered;            /* the sender needs no answer, or has been given one */
	bool answering;           /* `op` is sending the engine's answer */
	bool has_block;           /* its length counts against message_memory and inbound_memory */
	bool block_in_arena;
	bool recalled; /* its sender went down during the fetch, so it will start over */
	uint8_t class; /* CLASS_NONE once its credit has been returned */
	uint8_t pool;
	uint8_t flags;   /* of its frame */
	uint32_t charge; /* against inbound_memory, apart from its `block` */
	uint64_t call, arrived, deadline;
	uint64_t sum; /* with FRAME_SUMMED, or for SERVICE_CHECK: what the sender computed */
	struct origin origin;
	struct list node;        /* in the worker's `messages`, even while it is spare */
	struct list undelivered; /* in its channel's list of that name */
	void *block;             /* the payload of a long message */
	struct {
		uint32_t inlined;    /* the bytes of it that came in the frame */
		uint8_t count, next; /* of its tickets */
		uint64_t filled;
		struct haul_region *region;
	} fetch;
	struct op *caller; /* for a long reply: the call */
	struct op *op;     /* so that an answer cannot fail; made when first wanted, and kept */
	_Alignas(16) uint8_t bytes[]; /* the tickets, and then the payload of a short message */
};

#define MESSAGE_BYTES_MAX (sizeof(struct message) + sizeof(struct op) + BUNDLE_MAX)

static inline struct message *message_of(struct haul_message *message)
{
	return container_of(message, struct message, public);
}

/* On the application's thread. Returns false if it has released or answered the message already. */
static inline bool message_claim(struct message *message)
{
	return atomic_exchange_explicit(&message->reaped, false, memory_order_relaxed);
}

bool message_may_move(enum message_state from, enum message_state to);

static inline void message_move(struct message *message, enum message_state state)
{
	ASSERT(message_may_move(message->state, state));
	message->state = state;
}

/* Copies a frame, and takes over its credit. Returns NULL if memory is short. */
struct message *message_new(struct channel *channel, const struct frame *frame);

/* Moves a message to MESSAGE_RELEASED. The caller must not touch it again. */
void message_release(struct message *message);

/* The engine answers the sender, with the first `length` bytes of the op's `answer`. */
void message_answer(struct message *message, int error, uint32_t length);

static inline void message_return_credit(struct message *message)
{
	if (message->class == CLASS_NONE)
		return;
	message->origin.channel->in.freed[message->class]++;
	ack_soon(message->origin.channel, 1);
	message->class = CLASS_NONE;
}

/* Makes later ops on the loans fail here. Returns whether no earlier op has any of their keys. */
static inline bool message_end_loans(const struct message *message, const struct channel *channel)
{
	bool ended = true;

	for (uint32_t i = 0; i < message->public.count; i++) {
		const uint8_t *ticket = message->bytes + i * sizeof(struct ticket);

		if (ticket[offsetof(struct ticket, key_mask)] &&
		    get64(ticket + offsetof(struct ticket, holder)) == channel->wire_id)
			ended &= !remote_engine_revoked(
				channel->remote, get64(ticket + offsetof(struct ticket, share)));
	}
	return ended;
}

/* Takes back a message that the application has finished with. */
void message_returned(struct message *message);

/* The finish() of HAUL_OP_REPLY, which may run on another worker, and of OP_KIND_ANSWER. */
void message_replied(struct op *reply);
void message_answered(struct op *answer);

/* Memory is short. A spare message goes to any sender, whatever its share, so keep none for now. */
void messages_pause_pooling(struct haul_worker *worker);

/* Before the worker runs, and once it has stopped. */
void messages_init(struct haul_worker *worker);
void messages_free(struct haul_worker *worker);
