/* What an engine costs when it is idle, and with many peers. */
#include <sys/resource.h>

#include "far.h"

/* A sanitizer keeps shadow memory and history beside all that a program touches. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZER_FACTOR 8
#else
#define SANITIZER_FACTOR 1
#endif

static long context_switches(void)
{
	struct rusage usage;

	check(!getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

static int64_t cpu_time_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * INT64_C(1000000) + used.tv_nsec / 1000;
}

/* Each of the two engines may wake to send a keepalive and to hear one, and use 0.5% of a core. */
static bool sleeps_for_a_second(void)
{
	const long switches = context_switches();
	const int64_t used = cpu_time_us();

	idle_for(1000);
	return context_switches() - switches <= 12 * SANITIZER_FACTOR &&
	       cpu_time_us() - used <= 2 * 5000;
}

TEST(connected_idle_engines_sleep, THREADS | NATIVE)
{
	pair_open("workers=2");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	round_trip(&initiator, MIB);
	applied(run(&initiator, OP(SEND, .method = METHOD_SINK)));
	/* On a busy host the other rails' lanes may still be opening. */
	eventually(sleeps_for_a_second());
}

/* Opens sessions to the target, each of which writes and sends. */
static void open_sessions(haul_peer *peers, unsigned count)
{
	enum {
		AT_ONCE = 50
	};

	for (unsigned first = 0; first < count; first += AT_ONCE) {
		const unsigned some = count - first < AT_ONCE ? count - first : AT_ONCE;

		for (haul_peer *peer = peers + first; peer < peers + first + some; peer++) {
			ok(haul_connect(initiator.engine, target.address, peer));
			submit(&initiator, OP(WRITE, .peer = *peer, .buf = buffer, .len = 4 * KIB));
			submit(&initiator, OP(SEND, .peer = *peer, .method = METHOD_SINK));
		}
		for (unsigned i = 0; i < some; i++)
			ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
		for (unsigned i = 0; i < 2 * some; i++)
			applied(next(&initiator));
	}
}

static void check_a_thousand_peers(void)
{
	enum {
		PEERS = 1000,
		ENDS = 2 * PEERS
	};
	static haul_peer peers[PEERS];

	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	const size_t before = resident_bytes() + fabric_pinned_bytes();
	open_sessions(peers, PEERS);
	check_int(peer_count(&target), ==, PEERS + 1);
	check_int((resident_bytes() + fabric_pinned_bytes() - before) / ENDS, <=,
		  256 * KIB * SANITIZER_FACTOR);
	round_trip(&initiator, MIB);
}

TEST(a_thousand_idle_peers_take_256_kib_each_over_tcp, TCP | LONG)
{
	check_a_thousand_peers();
}

TEST(a_thousand_idle_peers_take_256_kib_each_over_verbs, MODEL | LONG)
{
	check_a_thousand_peers();
}

/* The dialler's engine is a far peer's, so that it can be killed with all of its sessions. */
static void connect_and_kill(unsigned count)
{
	struct far *client = far_crowd(target.address, count);
	struct haul_result result;

	for (unsigned heard = 0; heard < count; heard++)
		ok(haul_release(next_of(&target, HAUL_GOT_MESSAGE).message));
	check_int(peer_count(&target), ==, count);
	far_kill(client);
	for (unsigned closed = 0; closed < count; closed += result.kind == HAUL_GOT_PEER_CLOSED)
		result = next_event(&target, 0);
}

TEST(connect_two_hundred_peers_and_kill_them, ANYWHERE)
{
	const unsigned peers = setting_has(LONG) ? rounds(200, 10) : 10;

	target_open("session_timeout=50ms");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	connect_and_kill(peers);
	eventually(fabric_objects() < 100);
	idle_for(STOP_TIME_MS); /* the more that is freed by now, the stricter the last check */
	const uint64_t objects = fabric_objects(), used = counters(&target).arena_used;

	connect_and_kill(peers);
	eventually(fabric_objects() <= objects && counters(&target).arena_used <= used);
}

TEST(a_closed_engine_leaves_no_descriptor, ANYWHERE)
{
	unsigned before = 0;

	/* The first round is for librdmacm, which keeps its devices open for good. */
	for (unsigned round = 0; round < 2; round++) {
		before = open_descriptors();
		pair_open("workers=2");
		check_int(haul_queue_fd(initiator.queue), >=, 0);
		round_trip(&initiator, MIB);
		nodes_close();
	}
	check_int(open_descriptors(), ==, before);
}
