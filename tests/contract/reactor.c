/* Workers: with threads of their own, or driven by the application. */
#include <dirent.h>
#include <poll.h>
#include <sched.h>

#include "far.h"

/* One turn of an application's event loop, which sleeps whenever haul lets it. */
static void turn(struct haul_worker *worker)
{
	struct pollfd wait = { .fd = haul_worker_fd(worker), .events = POLLIN };

	if (haul_worker_poll(worker, 16) > 0)
		return;
	const int armed = haul_worker_arm(worker);
	check(!armed || armed == -EAGAIN);
	if (armed)
		return;
	const int timeout_ms = haul_worker_timeout(worker);
	require(poll(&wait, 1, timeout_ms < 0 ? PATIENCE_MS : timeout_ms) || timeout_ms >= 0,
		"the worker's descriptor never woke it");
}

static struct haul_result drive(struct haul_worker *worker, struct haul_op op)
{
	struct pollfd results = { .fd = haul_queue_fd(initiator.queue), .events = POLLIN };
	struct haul_result result[2];

	check_int(haul_reap(initiator.queue, result, 2, 0), ==, 0);
	submit(&initiator, op);
	do
		while (!poll(&results, 1, 0))
			turn(worker);
	while (!haul_reap(initiator.queue, result, 2, 0));
	return result[0];
}

static struct haul_worker *open_reactor(const char *address)
{
	struct haul_worker *worker;

	node_open(&initiator, INITIATOR, "reactor=yes");
	buffer = allocate(&initiator, POOL);
	ok(haul_worker_get(initiator.engine, 0, &worker));
	ok(haul_connect(initiator.engine, address, &initiator.peer));
	return worker;
}

TEST(an_event_loop_drives_a_worker, ANYWHERE)
{
	struct far *server = far_serve(NULL, "");
	struct haul_worker *worker = open_reactor(server->page->address);

	applied(drive(worker, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket)));
	fill(buffer, MIB, 1);
	applied(drive(worker, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = MIB)));
	applied(drive(worker, OP(READ, .buf = map(MIB), .len = MIB)));
	check(holds(server->page->pool, MIB, 1));
	for (unsigned i = 0; i < 50; i++)
		applied(drive(worker, OP(CALL, .method = METHOD_ECHO, .buf = buffer, .len = 64,
					 .reply_buf = buffer + MIB, .reply_len = 64)));
	check(holds(buffer + MIB, 64, 1));
}

TEST(a_worker_s_time_out_keeps_deadlines, TCP)
{
	char address[HAUL_ADDRESS_MAX];

	bound_socket(address);
	struct haul_worker *worker = open_reactor(address);
	const int64_t start = now_ms();
	not_applied(drive(worker, OP(SEND, .method = METHOD_SINK, .timeout_ms = 50)), -ETIMEDOUT);
	check_no_hang(start, 50);
}

TEST(a_reactor_does_nothing_until_it_is_driven, THREADS)
{
	struct haul_result result;

	target_open("");
	struct haul_worker *worker = open_reactor(target.address);
	ok(haul_lookup(initiator.queue, initiator.peer, "pool", &initiator.ticket));
	fill(buffer, 64, 1);
	submit(&initiator, OP(WRITE, .flags = HAUL_VISIBLE, .buf = buffer, .len = 64));
	idle_for(QUIET_MS);
	check(is_all(pool, 64, 0));
	check_int(haul_worker_arm(worker), ==, -EAGAIN);
	check_int(haul_reap(initiator.queue, &result, 1, -1), ==, 1);
	applied(result);
	check(holds(pool, 64, 1));
}

/* Makes a call to a target that is a reactor too, and leaves the reply unread. */
static void call_and_reply(struct haul_worker *worker)
{
	struct haul_result call, result;

	submit(&initiator, OP(CALL, .method = METHOD_ECHO, .user = TAG(1)));
	eventually((haul_worker_poll(worker, 16), haul_reap(target.queue, &call, 1, 0)));
	submit(&target, OP(REPLY, .request = call.message));
	check_int(haul_reap(target.queue, &result, 1, 0), ==, 0); /* this posts the reply */
}

TEST(a_cancel_loses_to_a_reply_that_has_arrived, SHM | THREADS)
{
	struct haul_result result;

	target_open("reactor=yes");
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	struct haul_worker *worker = open_reactor(target.address);

	/* A new lane receives before it may send, so a first reply need not leave at once. */
	call_and_reply(worker);
	eventually((haul_worker_poll(worker, 16), haul_reap(target.queue, &result, 1, 0)));
	applied(next(&initiator));

	call_and_reply(worker);
	check_int(haul_cancel(initiator.queue, TAG(1)), ==, 1);
	applied(next(&initiator));
}

TEST(an_eviction_acts_although_the_worker_comes_to_it_late, TCP | THREADS)
{
	struct haul_peer_info info;
	struct haul_result result;

	target_open("");
	open_reactor(target.address);
	ok(haul_lookup(initiator.queue, initiator.peer, "pool", &initiator.ticket));
	submit(&initiator, OP(EVICT, .timeout_ms = 1));
	idle_for(QUIET_MS);
	check_int(haul_reap(initiator.queue, &result, 1, -1), ==, 1);
	eventually(haul_peer_describe(initiator.engine, initiator.peer, &info, sizeof(info)));
}

TEST(a_worker_with_a_thread_cannot_be_driven, TCP | THREADS)
{
	struct haul_worker *worker = NULL;

	node_open(&initiator, INITIATOR, "workers=3");
	check_int(haul_worker_count(initiator.engine), ==, 3);
	check(haul_worker_get(initiator.engine, 3, &worker) < 0 && !worker);
	ok(haul_worker_get(initiator.engine, 2, &worker));
	check_int(haul_worker_poll(worker, 1), <, 0);
}

/* Counts the process's threads that may run only on that CPU, or else all the others. */
static unsigned count_threads(int cpu, bool pinned)
{
	DIR *tasks = opendir("/proc/self/task");
	unsigned count = 0;
	cpu_set_t cpus;

	for (const struct dirent *task; (task = readdir(tasks));)
		if (atoi(task->d_name) &&
		    !sched_getaffinity(atoi(task->d_name), sizeof(cpus), &cpus))
			count += (CPU_COUNT(&cpus) == 1 && CPU_ISSET(cpu, &cpus)) == pinned;
	closedir(tasks);
	return count;
}

TEST(workers_are_pinned_where_they_are_told, TCP | THREADS)
{
	const int cpu = sched_getcpu();
	const unsigned before = count_threads(cpu, true);

	node_open(&initiator, INITIATOR, text("workers=2 pin=yes cpus=%d", cpu));
	eventually(count_threads(cpu, true) >= before + 2);
}

TEST(workers_stay_within_the_allowed_cpus, TCP | THREADS)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	check(!sched_setaffinity(0, sizeof(one), &one));
	const unsigned before = count_threads(sched_getcpu(), false);
	node_open(&initiator, INITIATOR, "workers=auto pin=yes");
	check_int(haul_worker_count(initiator.engine), ==, 1);
	/* A worker that has given a result has started, and so has chosen its CPU. */
	not_applied(run(&initiator, OP(SEND, .peer = absent_peer(), .timeout_ms = 1)), -ETIMEDOUT);
	check_int(count_threads(sched_getcpu(), false), ==, before);
}
