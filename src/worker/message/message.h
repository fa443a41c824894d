/*
 * Messages, above any transport. Each channel numbers its frames, and the other end takes them in
 * strictly in order, dropping repeats. So when a lane is lost, all that is unacknowledged is just
 * sent again on another. Every frame carries the latest acknowledgement and credits.
 */
#pragma once

#include "worker/path/peer.h"

/* What has arrived and needs memory of its own. It belongs to the worker that received it. */
struct message {
	struct haul_message public;
	struct handoff handoff;
	enum haul_kind kind; /* 0 if it is not for the application */
	_Atomic bool held;   /* by the application */
	bool answered;
	bool ready;    /* its payload is here */
	bool pulling;  /* it has counted against its class's message_memory */
	uint8_t class; /* CLASS_NONE once its credit has gone back */
	uint8_t pool;
	uint8_t uses; /* by the application, or its inbox, and by its op */
	uint16_t remote_worker;
	uint64_t call, arrived, deadline, wire_id;
	struct haul_worker *worker;
	struct session *session;
	struct channel *channel;
	struct list node; /* among the worker's messages, or its spares */
	struct list line;
	void *block; /* for a payload that is pulled */
	bool in_arena;
	struct op *parent;            /* the call whose reply it is pulling */
	struct op op;                 /* to pull the payload, and to answer for the engine */
	_Alignas(16) uint8_t bytes[]; /* the tickets and the payload */
};

static inline struct message *message_of(struct haul_message *message)
{
	return container_of(message, struct message, public);
}

/* ---- message.c ---- */

/* Copies a frame, and takes over its credit. NULL if memory is short. */
struct message *message_new(struct channel *channel, const struct frame *frame);
void message_put(struct message *message);

/* Has the engine reply. The payload must last: it is in the message's op, if anywhere. */
void message_answer(struct message *message, int error, uint32_t length);
void message_return_credit(struct message *message);

/* On the application's thread. message_claim() says whether the application still held it. */
void message_reaped(struct message *message, struct haul_result *result);
int message_release(struct haul_message *message);

static inline bool message_claim(struct message *message)
{
	return atomic_exchange_explicit(&message->held, false, memory_order_relaxed);
}

/* On the worker of a reply that has ended. */
void message_replied(struct op *reply);

/* On its own worker, when the application is done with it. */
void message_released(struct message *message);
void messages_free(struct haul_worker *worker);

/* ---- outbox.c ---- */

static inline void outgoing_init(struct outgoing *outgoing, enum frame_type type, unsigned class,
				 uint32_t method)
{
	outgoing->type = (uint8_t)type;
	outgoing->class = (uint8_t) class;
	outgoing->error = 0;
	outgoing->rendezvous = false;
	outgoing->method = method;
	outgoing->length = 0;
}

/* Gives an op a place in line, where it holds up its queue's later ones until outbox_post(). */
void outbox_reserve(struct op *op);
void outbox_post(struct op *op);

/* Forgets an op, at whatever step. */
void outbox_withdraw(struct op *op);
void outbox_pump(struct channel *channel);

/* Takes in the acknowledgement and credits of a frame. False if they are impossible. */
bool outbox_acknowledged(struct channel *channel, const struct frame *frame);

/* The other end has news to hear. What is not urgent waits a little for a frame to carry it. */
void outbox_owe(struct channel *channel, bool urgent);

/* Sends the acknowledgements that are due by a time. */
void outbox_pay(struct haul_worker *worker, uint64_t by);
void outbox_last_word(struct channel *channel);
void outbox_lose_message_lane(struct channel *channel);
bool outbox_waits_on(const struct worker_lane *lane);

/*
 * An atomic for the peer's CPU travels in a frame, but it writes to a share. So one that is on its
 * way is treated as a slice is: it gets the stop time, and giving it up takes a fence.
 */
bool outbox_is_sending_atomic(const struct op *op);
bool outbox_has_atomic(const struct worker_lane *lane);

/* ---- inbox.c ---- */

/* A frame that makes no sense fails its lane. */
void inbox_receive(struct worker_lane *lane, const uint8_t *bytes, uint32_t length);

/* Delivers the messages of a class that are ready, and starts the pulls that there is room for. */
void inbox_advance(struct channel *channel, unsigned class);
void inbox_free_credit(struct channel *channel, unsigned class);
void inbox_close(struct channel *channel);

/* ---- pull.c ---- */

/* Reads a long payload: into the arena, or into the reply buffer of a call. */
void rendezvous_start(struct message *message);
void rendezvous_reply(struct message *message, struct op *call);

/* Gives back the memory that a pull has taken. */
void rendezvous_release(struct message *message);

/* The ticket of a payload that is to be pulled. */
static inline const struct haul_ticket *rendezvous_ticket(const struct message *message)
{
	return &message->public.tickets[message->public.count];
}
