/*
 * The harness of the contract tests. Each test runs in a process of its own, so its engines are
 * globals, and the harness closes whatever it leaves open.
 *
 * No test may depend on being quicker than something else. Wait with eventually(), keep traffic
 * still with link_hold() or far_freeze(), and let a deadline pass with time_out_in_flight().
 */
#pragma once

#include <check.h>
#include <errno.h>
#include <haul.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define POOL (2 * MIB)
#define EAGER_MAX (4 * KIB) /* longer messages are pulled by their receiver */
#define TICKET_SIZE sizeof(struct haul_ticket)
#define STOP_TIME_MS 200
#define PATIENCE_MS 20000 /* how long anything may take before it counts as hung */
#define QUIET_MS 30       /* how long to watch for what must not happen */

/* Options that put every time-out of sessions and lanes beyond PATIENCE_MS. A test uses them to
 * show that no such time-out is what brings its result. */
#define SLOW_TIMERS                                                                                \
	"lane_timeout=100s connect_timeout=100s peer_timeout=300s session_timeout=600s "           \
	"ack_timeout=19"

/* ---- Settings (setting.c) ---- */

/* What a setting offers. A test runs in each setting that has all the traits that it names. */
enum trait {
	ANYWHERE = 0,
	TCP = 1 << 0, /* also for tests that no transport bears on */
	SHM = 1 << 1,
	STREAM = 1 << 2, /* TCP or shared memory */
	VERBS = 1 << 3,
	MODEL = 1 << 4,
	GUEST = 1 << 5,
	NATIVE = 1 << 6,    /* not emulated, so gigabytes are affordable */
	PROCESSES = 1 << 7, /* peers can be other processes */
	THREADS = 1 << 8,   /* workers have their own threads, so any thread may have a queue */
	LINKS = 1 << 9,     /* the data path can be held and cut */
	RAILS = 1 << 10,    /* there are two rails, and each can be taken down */
	WINDOWS = 1 << 11,
	NIC_ATOMICS = 1 << 12,
	LONG = 1 << 13, /* true unless --brief is given */
};

enum side {
	TARGET,
	INITIATOR
};

void setting_load(void);
void setting_survey(bool brief); /* adds LONG, and the traits that depend on the devices */
bool setting_has(uint32_t traits);
enum haul_transport setting_transport(void);

/* The setting's configuration for one side, and then `options`. The caller frees it. */
struct haul_config *setting_config(enum side side, const char *options);

/* With RAILS. The option that keeps a side to the first. */
const char *first_rail(enum side side);

/* A count for a loop, cut down where the machine is emulated. */
unsigned rounds(unsigned native, unsigned emulated);

/* ---- Tests and checks (main.c, check.c) ---- */

void test_register(const TTest *test, uint32_t traits);

#define TEST(name, traits)                                                                         \
	static void name##_body(void);                                                             \
	START_TEST(name)                                                                           \
	{                                                                                          \
		name##_body();                                                                     \
	}                                                                                          \
	END_TEST                                                                                   \
	__attribute__((constructor)) static void name##_register(void)                             \
	{                                                                                          \
		test_register(name, traits);                                                       \
	}                                                                                          \
	static void name##_body(void)

/* Unlike ck_assert(), these cost no system call when they hold, and work in a far peer too. */
#define HERE __FILE__, __LINE__
#define require(condition, ...) ((condition) ? (void)0 : fail_at(HERE, __VA_ARGS__))
#define check(condition) require(condition, "not so: %s", #condition)
#define check_int(left, relation, right)                                                           \
	do {                                                                                       \
		const int64_t left_ = (int64_t)(left), right_ = (int64_t)(right);                  \
		require(left_ relation right_, "not so: %s (%" PRId64 " against %" PRId64 ")",     \
			#left " " #relation " " #right, left_, right_);                            \
	} while (0)
#define check_text(text, part) check_text_at(HERE, text, part)
#define ok(call) check_return_at(HERE, #call, call, 0)
#define refused(call, error) check_return_at(HERE, #call, call, error)

/* These check the status and outcome of a result, and return the result. */
#define applied(result) check_result_at(HERE, result, 0, 1 << HAUL_APPLIED)
#define not_applied(result, status) check_result_at(HERE, result, status, 1 << HAUL_NOT_APPLIED)
#define in_doubt(result, status) check_result_at(HERE, result, status, 1 << HAUL_UNKNOWN)
#define failed(result, status)                                                                     \
	check_result_at(HERE, result, status, 1 << HAUL_NOT_APPLIED | 1 << HAUL_UNKNOWN)

#define eventually(condition)                                                                      \
	for (const int64_t give_up_ = now_ms() + PATIENCE_MS; !(condition); idle())                \
	require(now_ms() < give_up_, "never came true: %s", #condition)

/*
 * Checks only that a result did not hang: it allows 10 s beyond the promised bound, so that a
 * loaded machine cannot trip it. The unit tests pin the bounds exactly, with a simulated clock.
 */
#define check_no_hang(start, timeout_ms)                                                           \
	check_int(now_ms() - (start), <=, (timeout_ms) + STOP_TIME_MS + PATIENCE_MS / 2)

/* Ends a test that this host cannot run, and reports why. In CI, that is a failure. */
_Noreturn void skip_test(const char *why);

extern bool outside_check; /* set in a process that Check did not start */
_Noreturn __attribute__((format(printf, 3, 4))) void fail_at(const char *file, int line,
							     const char *format, ...);
void check_text_at(const char *file, int line, const char *text, const char *part);
void check_return_at(const char *file, int line, const char *call, int got, int wanted);
struct haul_result check_result_at(const char *file, int line, struct haul_result result,
				   int status, unsigned outcomes);

/* ---- Odds and ends (support.c) ---- */

int64_t now_ms(void);
void nap_us(unsigned microseconds);
uint32_t draw(uint32_t *seed, uint32_t below);

/* A pattern that depends on the seed and on the distance from `bytes`. */
void fill(void *bytes, size_t length, uint64_t seed);
bool holds(const void *bytes, size_t length, uint64_t seed);
bool is_all(const void *bytes, size_t length, uint8_t value);
void *map(size_t length);
void remap(void *bytes, size_t length); /* other pages at the same address */
void unmap(void *bytes, size_t length);

/* Formats into one of a few buffers that the calling thread uses in turn. */
__attribute__((format(printf, 1, 2))) const char *text(const char *format, ...);

/* A loopback address of this test's own, so that a redial never reaches another test. */
const char *own_host(void);

/* A socket on own_host() that refuses connections, until the caller makes it listen. */
int bound_socket(char address[HAUL_ADDRESS_MAX]);
int connected_socket(const char *address);

/* A private file that lasts as long as the test. Returns its path. */
const char *temporary_file(const char *content);
unsigned open_descriptors(void);
size_t resident_bytes(void);

/* Runs `body` on `count` threads, with their indexes, and waits for all. */
void in_threads(unsigned count, void (*body)(unsigned index));

/* ---- Engines (node.c) ---- */

#define LOG_MAX 8192

struct node {
	struct haul_engine *engine;
	struct haul_queue *queue;
	struct haul_queue *events; /* subscribed to peer events, and to nothing else */
	haul_peer peer;            /* for ops that name none */
	struct haul_ticket ticket; /* likewise */
	char address[HAUL_ADDRESS_MAX];
	_Atomic unsigned lines, warnings; /* logged; those that were warnings or errors */
	char log[LOG_MAX];
};

extern struct node target, initiator;
extern uint8_t *pool; /* POOL zeroed bytes of the target's arena, exposed as "pool" */
extern struct haul_share *pool_share;
extern uint8_t *buffer; /* POOL zeroed bytes of the initiator's arena */

void node_open(struct node *node, enum side side, const char *options);
void node_listen(struct node *node);
void node_close(struct node *node);
void nodes_close(void);
bool node_logged(struct node *node, const char *part);

/* A view of a node with a queue of its own, which the caller closes. attr may be NULL. */
struct node *node_view(const struct node *node, const struct haul_queue_attr *attr);
void view_close(struct node *view);

/* Connects, and looks up "pool" as the node's ticket. */
void node_join(struct node *node, const char *address);

void target_open(const char *options);
void initiator_open(const char *options, const char *address);

/* Opens the target and an initiator that has joined it, and gives each the other as its peer. */
void pair_open(const char *options);

/* The same with `route` in between, which gives the address to dial in place of the target's. */
void pair_open_via(const char *options, const char *(*route)(const char *address));

/* A peer of the initiator that never answers, so that its ops wait. */
haul_peer absent_peer(void);

void *allocate(struct node *node, size_t size); /* zeroed */
struct haul_ticket expose(struct node *node, const char *name, void *base, size_t length,
			  uint32_t rights);
struct haul_counters counters(struct node *node);
struct haul_peer_info peer_info(struct node *node);
struct haul_rail_info rail_info(struct node *node, unsigned rail);
struct haul_counters rail_counters(struct node *node, unsigned rail);
const char *explanation(struct node *node, enum haul_transport transport);
uint64_t lanes_lost(struct node *node);
unsigned peer_count(struct node *node);

/* Sleeps briefly. In a reactor setting it polls every worker, and so does every other wait. */
void idle(void);
void idle_for(unsigned milliseconds);

/* ---- Ops (ops.c) ---- */

#define OP(name, ...) ((struct haul_op){ .kind = HAUL_OP_##name, __VA_ARGS__ })
#define TAG(number) ((void *)(uintptr_t)(number))
#define TAG_OF(result) ((unsigned)(uintptr_t)(result).user)

enum method {
	METHOD_ECHO = 1,
	METHOD_SINK,
	METHOD_LATE_READ, /* a far server stalls, and then reads or writes the loan */
	METHOD_LATE_WRITE
};

/* These fill in the node's peer and ticket where an op has none. */
int try_submit(struct node *node, struct haul_op *ops, unsigned count);
void submit(struct node *node, struct haul_op op);
struct haul_result run(struct node *node, struct haul_op op);

/* Submits a batch, tagged by index. Collects exactly one result for each, by the same index. */
void submit_batch(struct node *node, struct haul_op *ops, unsigned count);
void collect(struct node *node, struct haul_result *results, unsigned count);
void collect_applied(struct node *node, unsigned count);

/* Runs `total` copies of an op, `depth` at a time. All must succeed. */
void run_many(struct node *node, struct haul_op op, unsigned total, unsigned depth);

/* Returns twice the deadline, for another try. It fails the test once that passes PATIENCE_MS. */
uint32_t longer(uint32_t timeout_ms);

/*
 * Runs an op that cannot finish, and checks that it times out, neither early nor in a hang, with an
 * unknown outcome. If the deadline passes before the worker has posted the op, it tries again with
 * a longer one.
 */
void time_out_in_flight(struct node *node, struct haul_op op);

bool reap_within(struct haul_queue *queue, struct haul_result *result, int timeout_ms);
bool is_quiet(struct haul_queue *queue);

#define next(node) next_at(HERE, (node)->queue, 0)
#define next_of(node, kind) next_at(HERE, (node)->queue, kind)
#define next_event(node, kind) next_at(HERE, (node)->events, kind)
struct haul_result next_at(const char *file, int line, struct haul_queue *queue, uint16_t kind);

/* Like next_event(), but passes over other events. */
struct haul_result await_event(struct node *node, enum haul_kind kind);

/* Answers the next call with its own payload. */
void echo_once(struct node *node);

/* Submits a call from the initiator, and returns it as the target has it. */
struct haul_message *call_target(struct haul_op call);

/*
 * Fills the node's ticket with a fresh pattern, in writes of `block` bytes, and reads it back.
 * `meanwhile`, unless it is NULL, runs once the writes are submitted and several are on a lane.
 */
void verified_sweep(struct node *node, size_t block, void (*meanwhile)(void));

/* Writes a fresh pattern to the start of the node's ticket, and reads it back. */
#define round_trip(node, length) round_trip_at(HERE, node, length)
void round_trip_at(const char *file, int line, struct node *node, size_t length);

/* ---- Faults in the data path (fabric_host.c or fabric_model.c) ---- */

extern const bool fabric_is_model;
void fabric_setup(void);
void fabric_teardown(void);
void fabric_restore(void);        /* undoes what outlasts a test's process */
size_t fabric_pinned_bytes(void); /* that the model's NIC holds, though they are not resident */
uint64_t fabric_objects(void);    /* descriptors, and on the model QPs, MRs and cm ids too */

/* With RAILS. How many connected QPs a side has on the first rail. */
unsigned fabric_connected_qps(enum side side);

/* Datagrams that found no receive. Only the model knows. */
uint64_t fabric_overruns(void);

/* With LINKS. These act on the lanes of a session that was dialled through link_route(). */
const char *link_route(const char *address);
void link_drop(bool drop);
void link_cut(bool cut);

/* Keeps all that is sent from now on in the network, where it outlives the lane that sent it. */
void link_hold(void);
bool link_holds_write(void); /* of 1 KiB or more */
void link_overtake(void); /* lets new traffic pass, while a write whose lane is gone stays held */
void link_drain(void);    /* ends the hold, and waits until all has arrived or been refused */

/* With LINKS and NATIVE. About one 4 KiB write in so many kills its lane; 0 for none. */
void link_flake(unsigned one_in);

/* With LINKS and NATIVE. Flips one bit, unnoticed, in the next FLIP_MARK that passes. */
#define FLIP_MARK "flip me!"
void link_flip(void);

/* On the model. */
void link_delay(unsigned microseconds);

/* On the model, keeps completed writes from the target's CPU for as long as a NIC may. */
void link_hide_writes(void);

/* In the guest, delays and reorders packets, and loses so many in a hundred. */
void link_lose(unsigned percent);

/* With VERBS and LINKS. Loses, repeats and reorders so many datagrams in a hundred, of each. */
void link_garble(unsigned percent);

/* With RAILS. These act on the initiator's end. */
void rail_set_up(unsigned rail, bool up);
void rail_set_present(unsigned rail, bool present);
