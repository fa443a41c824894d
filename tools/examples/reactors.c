/*
 * One reactor per core: each thread drives one of haul's workers from its own event loop, so no op
 * passes between threads. The engine connects to itself, and every reactor both makes and serves
 * calls.
 */
#include <err.h>
#include <haul.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define REACTORS_MAX 8
#define CALLS 1000
#define BUDGET 32
#define METHOD_INCREMENT 1

struct reactor {
	pthread_t thread;
	struct haul_worker *worker;
	struct haul_queue *queue;
	int cpu;
	uint64_t question, answer;
	unsigned served;
};

static haul_peer peer;
static atomic_uint still_calling;
static int all_done; /* an eventfd, which stands for the application's other descriptors */

static void must(int status)
{
	if (status < 0)
		errx(1, "%s", haul_last_error());
}

static void ask(struct reactor *reactor)
{
	const struct haul_op op = { .kind = HAUL_OP_CALL,
				    .peer = peer,
				    .method = METHOD_INCREMENT,
				    .buf = &reactor->question,
				    .len = sizeof(reactor->question),
				    .reply_buf = &reactor->answer,
				    .reply_len = sizeof(reactor->answer) };

	reactor->question = reactor->answer;
	must(haul_submit(reactor->queue, &op, 1));
}

/* A request's memory is valid until its reply has a result, so the reply can reuse it. */
static void serve(struct reactor *reactor, struct haul_message *request)
{
	const struct haul_op op = {
		.kind = HAUL_OP_REPLY, .request = request, .buf = request->data, .len = request->len
	};

	if (request->len == sizeof(uint64_t))
		++*(uint64_t *)request->data;
	reactor->served++;
	must(haul_submit(reactor->queue, &op, 1));
}

static void handle(struct reactor *reactor, const struct haul_result *result)
{
	if (result->status)
		errx(1, "%s", result->reason);
	if (result->kind == HAUL_GOT_CALL)
		serve(reactor, result->message);
	else if (result->kind == HAUL_OP_CALL && reactor->answer < CALLS)
		ask(reactor);
	else if (result->kind == HAUL_OP_CALL && !--still_calling)
		eventfd_write(all_done, 1);
}

static void *run_reactor(void *arg)
{
	struct reactor *reactor = arg;
	struct pollfd fds[] = { { .fd = haul_worker_fd(reactor->worker), .events = POLLIN },
				{ .fd = all_done, .events = POLLIN } };
	struct haul_result results[BUDGET];
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(reactor->cpu, &cpus);
	pthread_setaffinity_np(pthread_self(), sizeof(cpus), &cpus);
	ask(reactor);
	while (still_calling) {
		const int work = haul_worker_poll(reactor->worker, BUDGET);
		const int count = haul_reap(reactor->queue, results, BUDGET, 0);

		must(work);
		must(count);
		for (int i = 0; i < count; i++)
			handle(reactor, &results[i]);
		if (!work && !count && !haul_worker_arm(reactor->worker))
			poll(fds, 2, haul_worker_timeout(reactor->worker));
	}
	haul_queue_close(reactor->queue, NULL, NULL);
	return NULL;
}

/* Assigns a reactor to each allowed CPU, up to the maximum. Returns the number of reactors. */
static unsigned choose_cpus(struct reactor *reactors)
{
	unsigned count = 0;
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(1, "sched_getaffinity");
	for (int cpu = 0; cpu < CPU_SETSIZE && count < REACTORS_MAX; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			reactors[count++].cpu = cpu;
	return count;
}

static struct haul_engine *open_engine(unsigned workers)
{
	char text[HAUL_ADDRESS_MAX];
	struct haul_config *config;
	struct haul_engine *engine;

	snprintf(text, sizeof(text), "reactor=yes workers=%u", workers);
	must(haul_config_new(&config));
	must(haul_config_parse(config, text));
	must(haul_engine_open(config, &engine));
	haul_config_free(config);
	must(haul_listen(engine, "127.0.0.1:0"));
	must(haul_engine_address(engine, 0, text));
	must(haul_connect(engine, text, &peer));
	return engine;
}

int main(void)
{
	static struct reactor reactors[REACTORS_MAX];
	const unsigned count = choose_cpus(reactors);
	struct haul_engine *engine = open_engine(count);

	all_done = eventfd(0, EFD_CLOEXEC);
	if (all_done < 0)
		err(1, "eventfd");
	still_calling = count;
	for (unsigned i = 0; i < count; i++) {
		const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER, .worker = i };

		must(haul_worker_get(engine, i, &reactors[i].worker));
		must(haul_queue_open(engine, &attr, &reactors[i].queue));
		must(haul_subscribe(reactors[i].queue, METHOD_INCREMENT));
	}
	for (unsigned i = 0; i < count; i++)
		if (pthread_create(&reactors[i].thread, NULL, run_reactor, &reactors[i]))
			errx(1, "cannot start a thread");
	for (unsigned i = 0; i < count; i++) {
		pthread_join(reactors[i].thread, NULL);
		printf("CPU %d counted to %ju, and served %u calls\n", reactors[i].cpu,
		       (uintmax_t)reactors[i].answer, reactors[i].served);
	}
	haul_engine_close(engine);
	close(all_done);
	return 0;
}
