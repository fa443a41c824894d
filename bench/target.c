/*
 * The target, which serves the methods of protocol.h. It has one server for each worker, and each
 * server has its own thread and queue.
 */
#include "target.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"
#include "rounds.h"
#include "side.h"
#include "spans.h"

#define QUEUE_DEPTH 1024
#define REAP_MAX 128

/* A read that copies a client's lent buffer into a span. */
struct pull {
	struct pull *next;
	struct haul_message *call;
	struct span *span;
	uint64_t offset, length;
	uint32_t flags; /* the call's priority, and a checksum if it had one */
};

struct server {
	struct target *target;
	struct haul_queue *queue;
	pthread_t thread;
	bool started;
	/* Pulls that wait for room on the queue. Message credits bound them. */
	struct pull *waiting, **waiting_end;
	/* Each result causes at most one reply. The replies for one reap are one batch. */
	unsigned reply_count;
	struct haul_op replies[REAP_MAX];
};

struct target {
	struct haul_engine *engine;
	struct spans spans;
	struct rounds rounds;
	atomic_bool stopping;
	unsigned server_count;
	struct server servers[];
};

static void reply(struct server *server, struct haul_message *call, void *buf, uint64_t len,
		  uint32_t flags)
{
	struct haul_op *op = &server->replies[server->reply_count++];

	op->kind = HAUL_OP_REPLY;
	op->flags = flags;
	op->request = call;
	op->buf = buf;
	op->len = len;
}

static bool span_holds(const struct span *span, uint64_t offset, uint64_t length)
{
	return span && offset <= span->length && length <= span->length - offset;
}

static void check(const uint8_t *bytes, uint64_t length, uint64_t key, struct answer *answer)
{
	const uint64_t wrong = pattern_mismatch(bytes, length, key);

	if (wrong < length)
		snprintf(answer->error, sizeof(answer->error),
			 "byte %" PRIu64 " of the span is wrong", wrong);
}

static void act_on_span(struct span *span, enum method method, const struct request *request,
			struct answer *answer)
{
	const uint64_t offset = le64toh(request->offset), length = le64toh(request->length);

	if (!span_holds(span, offset, length)) {
		snprintf(answer->error, sizeof(answer->error), "this client has no such span");
	} else if (method == METHOD_FILL) {
		pattern_fill(span->base + offset, length, le64toh(request->key));
	} else if (method == METHOD_CHECK) {
		check(span->base + offset, length, le64toh(request->key), answer);
	} else {
		answer->messages = htole64(atomic_load(&span->messages));
		answer->digest = htole64(atomic_load(&span->digest));
	}
}

static void answer_request(struct spans *spans, const struct haul_message *call,
			   struct answer *answer)
{
	const struct request *request = call->data;
	struct span *span = NULL;

	if (call->len != sizeof(*request)) {
		snprintf(answer->error, sizeof(answer->error),
			 "haul-bench %s does not understand the request", haul_version());
	} else if (call->method == METHOD_ATTACH) {
		span = spans_attach(spans, call->peer, le64toh(request->length),
				    le32toh(request->rights), request->mappable, answer->error);
		if (span)
			haul_share_ticket(span->share, &answer->ticket);
	} else {
		span = spans_hold(spans, call->peer);
		act_on_span(span, call->method, request, answer);
	}
	if (span)
		spans_drop(spans, span);
}

static void take_request(struct server *server, struct haul_message *call)
{
	struct target *target = server->target;
	const bool gets_status = call->method >= METHOD_REVERSE;
	const size_t size = gets_status ? sizeof(struct status) : sizeof(struct answer);
	void *answer = haul_alloc(target->engine, size);

	if (!answer) {
		complain("cannot answer a client: %s", haul_last_error());
		haul_release(call);
		return;
	}
	memset(answer, 0, size);
	if (gets_status)
		rounds_answer(&target->rounds, call, answer);
	else
		answer_request(&target->spans, call, answer);
	reply(server, call, answer, size, HAUL_FREE);
}

/* Replies to the call on success. Otherwise releases it, which makes the client's call fail. */
static void end_pull(struct server *server, struct pull *pull, bool done)
{
	if (done)
		reply(server, pull->call, NULL, 0, 0);
	else
		haul_release(pull->call);
	if (pull->span)
		spans_drop(&server->target->spans, pull->span);
	free(pull);
}

static void take_loan(struct server *server, const struct haul_result *result)
{
	struct haul_message *call = result->message;
	const bool sound = call->len == sizeof(uint64_t) && call->count == 1;
	struct pull *pull = sound ? malloc(sizeof(*pull)) : NULL;

	if (!pull) {
		haul_release(call);
		return;
	}
	*pull = (struct pull){
		.call = call,
		.span = spans_hold(&server->target->spans, call->peer),
		.offset = le64toh(*(const uint64_t *)call->data),
		.length = haul_ticket_length(&call->tickets[0]),
		.flags = (call->priority == HAUL_PRIORITY_NORMAL ? 0 : call->priority) |
			 (result->checksum ? HAUL_CHECKSUM : 0),
	};
	if (!span_holds(pull->span, pull->offset, pull->length)) {
		end_pull(server, pull, false);
		return;
	}
	*server->waiting_end = pull;
	server->waiting_end = &pull->next;
}

static struct haul_op read_of(struct pull *pull)
{
	return (struct haul_op){
		.kind = HAUL_OP_READ,
		.flags = pull->flags,
		.peer = pull->call->peer,
		.user = pull,
		.timeout_ms = MAX(pull->call->timeout_ms, 1U),
		.ticket = &pull->call->tickets[0],
		.buf = pull->span->base + pull->offset,
		.len = pull->length,
	};
}

static void submit_pulls(struct server *server)
{
	while (server->waiting) {
		struct haul_op reads[REAP_MAX];
		struct pull *rest = server->waiting;
		unsigned count = 0;

		for (; rest && count < REAP_MAX; rest = rest->next)
			reads[count++] = read_of(rest);
		if (haul_submit(server->queue, reads, count))
			return;
		server->waiting = rest;
	}
	server->waiting_end = &server->waiting;
}

static void take_message(struct spans *spans, struct haul_message *message)
{
	struct span *span =
		message->method == METHOD_DIGEST ? spans_hold(spans, message->peer) : NULL;

	if (span) {
		/* Add the digest first, so that a tally that counts this message includes it. */
		atomic_fetch_add(&span->digest, pattern_digest(message->data, message->len));
		atomic_fetch_add(&span->messages, 1);
		spans_drop(spans, span);
	}
	haul_release(message);
}

static void take_call(struct server *server, const struct haul_result *result)
{
	struct haul_message *call = result->message;

	if (call->method == METHOD_ECHO)
		reply(server, call, call->data, call->len, 0);
	else if (call->method == METHOD_LEND)
		take_loan(server, result);
	else
		take_request(server, call);
}

static void take_result(struct server *server, const struct haul_result *result)
{
	switch (result->kind) {
	case HAUL_GOT_MESSAGE:
		take_message(&server->target->spans, result->message);
		break;
	case HAUL_GOT_CALL:
		take_call(server, result);
		break;
	case HAUL_OP_READ:
		end_pull(server, result->user, !result->status);
		break;
	case HAUL_GOT_PEER_DOWN:
		rounds_leave(&server->target->rounds, result->peer, false);
		break;
	case HAUL_GOT_PEER_CLOSED:
		rounds_leave(&server->target->rounds, result->peer, true);
		spans_detach(&server->target->spans, result->peer);
		break;
	default:
		break;
	}
}

static void submit_replies(struct server *server)
{
	if (server->reply_count && haul_submit(server->queue, server->replies, server->reply_count))
		complain("cannot reply: %s", haul_last_error());
	server->reply_count = 0;
}

static void *serve(void *arg)
{
	struct server *server = arg;
	struct haul_result results[REAP_MAX];

	while (!atomic_load(&server->target->stopping)) {
		const int count = haul_reap(server->queue, results, REAP_MAX, -1);

		for (int i = 0; i < count; i++)
			take_result(server, &results[i]);
		submit_replies(server);
		submit_pulls(server);
	}
	return NULL;
}

static void abandon_pull(void *server, const struct haul_result *result)
{
	if (result->kind == HAUL_OP_READ)
		end_pull(server, result->user, false);
}

static void close_server(struct server *server)
{
	while (server->waiting) {
		struct pull *pull = server->waiting;

		server->waiting = pull->next;
		end_pull(server, pull, false);
	}
	if (server->queue)
		haul_queue_close(server->queue, abandon_pull, server);
}

static bool subscribe(struct haul_queue *queue)
{
	int error = haul_subscribe(queue, HAUL_TOPIC_PEERS);

	for (uint32_t method = METHOD_SINK; !error && method < METHOD_END; method++)
		error = haul_subscribe(queue, method);
	if (error)
		complain("%s", haul_last_error());
	return !error;
}

static bool start_servers(struct target *target, const struct options *options)
{
	for (unsigned i = 0; i < target->server_count; i++) {
		const cpu_set_t place = side_thread_cpus(options, i);
		struct server *server = &target->servers[i];

		server->target = target;
		server->waiting_end = &server->waiting;
		server->queue = side_open_queue(target->engine, i, QUEUE_DEPTH);
		server->started = server->queue && subscribe(server->queue) &&
				  side_start_thread(&server->thread, &place, serve, server);
		if (!server->started)
			return false;
	}
	return true;
}

struct target *target_start(const struct options *options, struct haul_engine *engine)
{
	const unsigned workers = haul_worker_count(engine);
	struct target *target = calloc(1, sizeof(*target) + workers * sizeof(struct server));

	if (!target) {
		complain("out of memory");
		return NULL;
	}
	target->engine = engine;
	target->server_count = workers;
	spans_init(&target->spans, engine);
	rounds_init(&target->rounds, options, engine);
	if (start_servers(target, options))
		return target;
	target_stop(target);
	return NULL;
}

void target_stop(struct target *target)
{
	atomic_store(&target->stopping, true);
	for (unsigned i = 0; i < target->server_count && target->servers[i].started; i++) {
		haul_queue_wake(target->servers[i].queue);
		pthread_join(target->servers[i].thread, NULL);
	}
	rounds_destroy(&target->rounds);
	for (unsigned i = 0; i < target->server_count; i++)
		close_server(&target->servers[i]);
	spans_destroy(&target->spans);
	free(target);
}
