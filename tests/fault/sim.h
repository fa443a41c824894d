/*
 * The fault simulation. A round has clients and servers, each an engine with a thread for each of
 * its queues: an actor. Clients submit random ops, servers answer, and the main thread injects
 * faults. The checker (check.c, buffers.c, peers.c) knows only what the public API has said.
 *
 * A round's seed fixes its plan, its faults and each actor's dice, but not how threads interleave.
 */
#pragma once

#include <errno.h>
#include <haul.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define WORD sizeof(uint64_t)

#define CLIENTS 2
#define SERVERS 2
#define NODES (CLIENTS + SERVERS)
#define ACTORS 2 /* of a node */
#define CLIENT_ACTORS (CLIENTS * ACTORS)
#define TASKS 48 /* of an actor */
#define SLOTS 16 /* of a server's pool, for each client actor */
#define SLOT_WORDS 4096
#define POOL_WORDS ((size_t)CLIENT_ACTORS * SLOTS * SLOT_WORDS)
#define DOUBTS_MAX 4
#define SERIALS (1U << 20) /* tasks of an actor, in a round */
#define BATCH_MAX 8
#define METHOD 7
#define DIALS 4096       /* in a round */
#define ACQUAINTANCES 64 /* the latest, of an actor */
#define DESK_WORDS 1024  /* too many for a write to go without a registration */

#define STOP_TIME_MS 20
#define TIMEOUT_MS 400
#define SLACK_MS 5000     /* on promise 1's bound, for freezes and a loaded machine */
#define PATIENCE_MS 30000 /* for everything to work again, once the faults are over */

#define POISON UINT64_C(0xdeadbeefdeadbeef)

/* ---- support.c ---- */

struct dice {
	uint64_t state;
};

uint64_t dice_next(struct dice *dice);
uint32_t roll(struct dice *dice, uint32_t sides);
bool one_in(struct dice *dice, uint32_t odds);
int64_t now_ms(void);
void sleep_ms(unsigned milliseconds);

/* Zeroed pages, which no injected fault refuses. */
void *pages_new(size_t size);
void pages_free(void *pages, size_t size);

/* Both end the run. The second is for what is not one of the numbered promises. */
_Noreturn void breach(unsigned promise, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define must(call) ((call) < 0 ? die("%s: %s", #call, haul_last_error()) : (void)0)

/* ---- The checker's records ---- */

/* What became of a client's task. Its serial number is in every word that it sends. */
struct fate {
	uint8_t outcome;           /* enum haul_outcome, of its write or message */
	uint8_t kind;              /* enum haul_kind, of the same */
	bool posted;               /* it was a message or a notice, and has its result */
	_Atomic bool revoked;      /* what it lent or granted is the client's again */
	_Atomic uint8_t delivered; /* times */
	_Atomic uint16_t dial;
};

/* One haul_connect() of a client. Dial 0 stands for none. */
struct dial {
	haul_peer peer;
	_Atomic uint32_t evicted_in; /* the life of the server that has evicted it, or 0 */
};

/* What one queue has said of a peer. */
struct acquaintance {
	haul_peer peer;
	bool closed;
	uint16_t dial; /* at a server, once a message has shown it */
	void *gift;    /* a block that is granted to the peer, and never revoked */
};

struct span {
	uint32_t first, count; /* words */
};

/* A part of a pool that one actor uses, for one op at a time. */
struct slot {
	const uint64_t *memory; /* the server's */
	uint64_t offset;
	bool busy, audited;
	bool retired; /* an engine that is gone left a write in doubt, which nothing fences */
	struct span doubted;
	uint32_t doubt_count;
	uint64_t doubts[DOUBTS_MAX]; /* stamps of writes whose outcome is unknown */
	uint64_t known[SLOT_WORDS];
};

/* A word that atomics add 1 to. */
struct counter {
	uint64_t *word;
	_Atomic uint64_t applied, unknown;
	_Atomic uint8_t *seen; /* by old value */
};

/* Like a counter, but for one atomic of one actor at a time. Each counter is followed by these. */
struct tally {
	const uint64_t *word;
	uint64_t least, most;
	bool busy, retired; /* as for a slot */
};

#define COUNTER_WORDS (1 + CLIENT_ACTORS)
#define COUNTER_MAX ((size_t)CLIENT_ACTORS * SERIALS)

/* ---- buffers.c: promises 2 and 5, for local memory ---- */

enum memory_kind {
	IN_ARENA,
	IN_REGION,
	IN_PLAIN,
	MEMORY_KINDS
};

#define TASK_BUFFERS 3
#define BUFFERS (TASKS * TASK_BUFFERS)

struct buffer {
	struct buffer *next;
	uint64_t *words;
	enum memory_kind kind;
	uint32_t count;
	bool shared; /* with a peer, by a grant or a loan */
	int64_t returned;
};

struct shelf {
	struct buffer *first, *last;
};

struct buffers {
	struct shelf ready[MEMORY_KINDS], resting[MEMORY_KINDS];
	uint64_t *memory[MEMORY_KINDS];
	struct buffer all[BUFFERS];
};

void buffers_open(struct buffers *buffers, struct haul_engine *engine);
void buffers_inspect(struct buffers *buffers);
void buffers_close(struct buffers *buffers);

/* Of that kind, if there is one. */
struct buffer *buffer_take(struct buffers *buffers, enum memory_kind kind, uint32_t count);

/* Poisons it. One that is `suspect` rests for a while, so that a late access finds the poison. */
void buffer_return(struct buffers *buffers, struct buffer *buffer, bool suspect);

/* ---- actor.c: tasks, and promise 1 ---- */

enum area {
	AREA_POOL,
	AREA_CPU_COUNTER,
	AREA_NIC_COUNTER,
	AREAS
};

/* The start of every message. The rest is the stamp's pattern. */
struct letter {
	uint64_t stamp;
	uint32_t reply_words;
	uint16_t dawdle_ms;
	bool hasty;
	struct haul_ticket grant; /* or zeros */
};

#define LETTER_WORDS ((uint32_t)(sizeof(struct letter) / WORD))

struct actor;
struct task;
typedef void result_fn(struct actor *actor, struct task *task, const struct haul_result *result);
typedef void wake_fn(struct actor *actor, struct task *task);

/* A chain of ops, one at a time. It waits for a result or for a time. */
struct task {
	bool used, suspect;
	bool plain;  /* in a run of like reads or writes, for the engine's shortest path */
	bool writes; /* if it is a transfer, and may */
	uint64_t stamp;
	struct haul_op op;
	result_fn *on_result; /* NULL unless the op is out */
	wake_fn *on_wake;
	int64_t due, wake_at, cancel_at;
	struct buffer *buffers[TASK_BUFFERS];
	uint32_t buffer_count;

	uint32_t unproved; /* ops before its barrier that have not succeeded */
	struct task *barrier;
	uint64_t barrier_stamp;

	/* If set, a fence follows a cancel. Called if the fence succeeds before the result. */
	void (*on_fenced)(struct task *task);
	bool was_fenced;
	struct task *cancelled; /* of such a fence, which has the stamp of that task */

	uint32_t evicted_in; /* of its dial, before it was submitted */
	uint16_t dial;       /* of an eviction */

	struct contact *contact;
	struct slot *slot;
	struct span span;
	enum area area;
	struct haul_ticket ticket;
	struct haul_segment segments[4];
	struct haul_loan loan;
	struct haul_message *request;
	uint32_t uses_left;
	bool was_revoked;
};

/* What a client actor knows of a server. */
struct contact {
	struct node *server;
	struct haul_ticket tickets[AREAS];
	bool has_ticket[AREAS], looking[AREAS];
	bool answered; /* a call, since the faults ended */
	uint64_t guesses[AREAS];
	struct tally tallies[AREAS];
	struct slot slots[SLOTS];
};

struct actor {
	struct node *node;
	unsigned id;
	pthread_t thread;
	struct dice dice;
	struct haul_queue *queue;
	struct buffers buffers;
	struct task tasks[TASKS];
	uint32_t task_count, next_task, serial;
	int64_t now, tended;
	_Atomic uint64_t ops, failures, doubts, cancels;
	_Atomic bool recovered;
	_Atomic bool requeues; /* asks a client to close its queue, and go on with another */
	_Atomic bool gives_up; /* asks a client to cancel its writes and atomics */
	char last_failure[2 * HAUL_TEXT_MAX];
	struct acquaintance acquaintances[ACQUAINTANCES]; /* a ring */
	uint32_t acquaintance_count;

	/* A client's. */
	struct contact contacts[SERVERS];
	uint64_t *desk; /* what its hasty calls lend */
	bool desk_is_lent;
	struct fate fates[SERIALS];

	/* A server's: the last message of each client actor and class. */
	struct heard {
		haul_peer peer;
		uint64_t stamp;
	} heard[CLIENT_ACTORS][HAUL_CLASSES];
	bool watching;
	uint64_t watched[POOL_WORDS]; /* its pool, when an eviction succeeded */
};

void actor_open(struct actor *actor);
void *actor_run(void *actor);

/* After its thread has ended and its engine is closed: takes all that is left, and checks it. */
void actor_close(struct actor *actor);

/* NULL if the actor has none to spare. */
struct task *task_new(struct actor *actor);
uint64_t *task_buffer(struct actor *actor, struct task *task, uint32_t count);
void task_sleep(struct actor *actor, struct task *task, uint32_t milliseconds, wake_fn *on_wake);
void task_end(struct actor *actor, struct task *task);

/* Submits the ops of tasks that have on_result set, some with a short deadline or a cancel. */
void tasks_submit(struct actor *actor, struct task *const *tasks, unsigned count);
void task_submit(struct actor *actor, struct task *task, result_fn *on_result);

/* ---- client.c, letters.c and server.c ---- */

uint32_t some_words(struct dice *dice, uint32_t least);
void task_aim(struct actor *actor, struct task *task, enum haul_kind kind, result_fn *on_result);
void task_cut_up(struct dice *dice, struct task *task);
void task_record(const struct task *task, const struct haul_result *result);
bool begin_send(struct actor *actor, struct task *task);
bool begin_call(struct actor *actor, struct task *task);
bool begin_hasty_call(struct actor *actor, struct task *task);
bool begin_grant(struct actor *actor, struct task *task);
void client_work(struct actor *actor);
void server_receive(struct actor *actor, const struct haul_result *result);

/* ---- peers.c: how sessions begin and end ---- */

void client_tend(struct actor *actor);
void server_tend(struct actor *actor);

/* Takes a message, call, notice or peer event. */
void peer_heard(struct actor *actor, const struct haul_result *result);
void peer_check_result(struct actor *actor, const struct task *task,
		       const struct haul_result *result);

/* ---- check.c: promises 3 and 4, messages and atomics ---- */

uint64_t stamp_make(unsigned actor, uint32_t serial);
uint32_t stamp_to_notice(uint64_t stamp);
uint64_t stamp_from_notice(uint32_t notice);
struct fate *fate_of(uint64_t stamp);

/* A word of a pattern is its stamp and its index. These take the word that is at span.first. */
void pattern_fill(uint64_t *words, uint64_t stamp, struct span span);
void pattern_check(const uint64_t *words, uint64_t stamp, struct span span, const char *what);

/* Copies memory that an engine may be writing. */
void peek(uint64_t *to, const uint64_t *from, size_t count);
void slot_written(struct slot *slot, struct span span, uint64_t stamp, enum haul_outcome outcome);
void slot_observed(struct slot *slot, struct span span, const uint64_t *words);
void slot_inspect(struct slot *slot, struct span span);
void slot_check_fenced(const struct slot *slot, struct span span, uint64_t stamp,
		       enum haul_outcome outcome);
void message_delivered(uint64_t stamp);
void messages_audit(struct actor *client);
void counter_stepped(struct counter *counter, uint64_t old);
void tally_observed(struct tally *tally, uint64_t value);
void tally_inspect(struct tally *tally);
void counter_audit(const struct counter *counter);

/* ---- node.c ---- */

struct node {
	unsigned index; /* among the clients, or the servers */
	bool serves, reactor;
	unsigned workers;
	struct haul_engine *engine;
	struct actor *actors[ACTORS];
	_Atomic bool running, frozen;
	_Atomic bool parting;          /* asks its first actor to close a peer, or to evict one */
	_Atomic uint32_t refusal_odds; /* of an allocation; 0 for never */

	/* A client's. */
	_Atomic uint16_t dials[SERVERS];

	/* A server's. Its memory outlasts a restart. */
	_Atomic uint32_t life; /* how many times it has started */
	uint64_t *memory, *pool, *snapshot;
	struct haul_share *pool_share;
	struct counter counters[AREAS];
};

extern const char *const area_names[AREAS];

void node_init(struct node *node, unsigned index, bool serves, struct dice *dice);
void node_start(struct node *node);
void node_stop(struct node *node);
void node_fini(struct node *node);
void pool_withdraw(struct node *server);
void pool_expose(struct node *server);

/* ---- round.c ---- */

enum fabric {
	ON_VERBS,
	ON_TCP,
	ON_SHM,
	ON_VERBS_AND_TCP,
	FABRICS
};

struct world {
	uint64_t seed; /* the round's */
	enum fabric fabric;
	const char *profile;
	char options[1024];
	const char *only_fault, *more_options; /* from the command line, or NULL */
	bool hidden;                           /* the model is slow to show writes to the CPU */
	bool mappable;                         /* pools are, so they cannot outlast their shares */
	bool patient; /* ops are wanted, so a slow machine gets longer between faults */
	bool verbose;
	_Atomic bool calm;  /* the faults are over */
	_Atomic bool hasty; /* clients make many hasty calls, and servers are slow to register */
	_Atomic uint64_t refusals;
	_Atomic uint32_t dial_count;
	struct dial dials[DIALS];
	struct node nodes[NODES]; /* clients first */
};

extern struct world world;
extern const char *const fabric_names[FABRICS];

static inline enum fabric fabric_of(uint64_t seed)
{
	return seed % FABRICS;
}

static inline bool has_verbs(enum fabric fabric)
{
	return fabric == ON_VERBS || fabric == ON_VERBS_AND_TCP;
}

static inline bool on_verbs(void)
{
	return has_verbs(world.fabric);
}

static inline struct node *server_at(unsigned index)
{
	return &world.nodes[CLIENTS + index];
}

#define FAULTS_PER_ROUND 40
#define FAULT_KINDS_MAX 32

/* Shared by the rounds' processes. */
struct totals {
	_Atomic uint64_t ops, ops_on[FABRICS], failures, doubts, cancels;
	_Atomic uint64_t faults[FAULT_KINDS_MAX], refusals, nic_faults;
};

uint64_t world_ops(void);
void round_run(struct totals *totals);

/* ---- faults.c ---- */

enum trait {
	VERBS = 1 << 0,   /* needs that transport */
	HINDERS = 1 << 1, /* may fail or block the simulation's own calls to set things up */
	SETS_UP = 1 << 2, /* makes such calls. One at a time, and not for a pool that is mappable */
	LASTS = 1 << 3    /* is never brief */
};

struct fault_kind {
	const char *name;
	/* It takes the same dice when it begins and when it ends, and so finds the same victim. */
	void (*apply)(struct dice dice, bool begins);
	uint32_t weight, longest_ms, traits;
};

#define FAULT(function, ...)                                                                       \
	{                                                                                          \
#function, (function), __VA_ARGS__                                                 \
	}

/* Once, before any round. */
void faults_list(void);

/* Injects a round's worth, and returns when all have been mended. */
void faults_run(struct dice *dice);
void faults_count(_Atomic uint64_t counts[FAULT_KINDS_MAX]);
void faults_print(_Atomic uint64_t counts[FAULT_KINDS_MAX]);

/* ---- model.c, or in sim-guest guest.c: the RDMA devices ---- */

#define RAILS 2

extern const bool devices_are_shared;        /* so only one round can run at a time */
extern const char *const devices[2 * RAILS]; /* the clients' first */
extern const char device_timers[];           /* settings that suit their speed */
extern const struct fault_kind device_faults[];
extern const size_t device_fault_count;

void devices_prepare(struct dice *dice);

/* Nothing crosses the rails in a mask, and no error is reported. */
void devices_silence(uint32_t rails);

/* After the engines have closed. */
void devices_audit(struct totals *totals);

/* ---- relay.c: every TCP connection from a client to a server goes through it ---- */

enum harm {
	HARM_DELAY,
	HARM_HOLD,
	HARM_HOLD_LANE, /* spares control connections */
	HARM_SWALLOW,   /* for good: a stream cannot go on after a gap */
	HARM_CUT,
	HARMS
};

void relay_start(void);
void relay_stop(void);
const char *relay_address(unsigned server);
bool relay_listens_on(uint16_t port);

/* NULL while the server is away. */
void relay_aim(unsigned server, const char *address);

/* Harms the connections whose number, modulo 32, is in a mask. */
void relay_harm(enum harm harm, uint32_t mask);

/* ---- wrap.c ---- */

/* The node that the calling thread works for. Threads that it starts inherit this. */
extern _Thread_local struct node *this_node;
