/*
 * A client and a server that put every kind of op on the wire. They use only a release's haul.h,
 * so each can run with either library. Data is checked at the end that receives it, because two
 * mistakes in one library could cancel out on a round trip.
 */
#pragma once

#include <err.h>
#include <errno.h>
#include <haul.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define SHARE_SIZE (640 << 10) /* several slices */
#define NOTICE_SIZE 5000       /* a write with a notice covers this much of POOL, from the start */
#define PATIENCE_MS 60000      /* how long anything may take before it counts as hung */

/* The server's exposures. Each starts as the pattern whose seed is its number. */
enum share {
	POOL,     /* its atomics are done by the CPU */
	MAPPABLE, /* the same, from haul_expose_mappable() */
	NIC,      /* its atomics are done by the NIC, so it exists only on verbs */
	SHARES
};

extern const char *const share_names[SHARES];

/* A payload that is "patterned" is the pattern whose seed is its length. */
enum method {
	PING = 1, /* send, patterned. The server sends a PONG in that class, one byte longer */
	PONG,     /* send, to the client */
	DOUBLE,   /* call, patterned. The reply is patterned, and twice as long */
	DUMP,     /* call with an enum share. The reply is what the server's CPU sees there */
	USE,      /* call with loans, or a ticket as its payload. See use_ticket() in server.c */
	HOLD,     /* call with a loan. It is never answered, and the ticket is sent in a PONG */
	DROP,     /* call. The server releases it */
	EVICT_ME, /* send. The server evicts the client, and then exits */
	UNHEARD   /* nobody subscribes to this */
};

/* Ops go to `peer` through `queue`. Messages, notices and peer events arrive in `inbox`. */
extern struct haul_engine *engine;
extern struct haul_queue *queue, *inbox;
extern haul_peer peer;

#define check(condition) check_at(condition, #condition, __FILE__, __LINE__)
#define ok(call) check_at((call) >= 0, #call, __FILE__, __LINE__)
#define expect(status, result) expect_at(status, result, __FILE__, __LINE__)
#define OP(name, ...) ((struct haul_op){ .kind = HAUL_OP_##name, .peer = peer, __VA_ARGS__ })

/* Runs an op that must succeed, and gives its value. */
#define DO(name, ...) expect(0, run(OP(name, __VA_ARGS__)))

void check_at(bool holds, const char *what, const char *file, int line);
uint64_t expect_at(int status, struct haul_result result, const char *file, int line);

struct haul_result next(struct haul_queue *from);
struct haul_result run(struct haul_op op);

void *fill(void *buf, size_t len, uint64_t seed);
bool holds(const void *buf, size_t len, uint64_t seed);

void client(const char *transport, char **server_command);
void server(const char *transport);
