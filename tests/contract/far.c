/* Peers that can be frozen and killed. The test's main thread controls them. */
#include "far.h"

#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define FARS_MAX 64
#define PAGE_FD 100
#define TURN_MS 5
#define CLIENT_DEPTH 3
#define CLIENT_RANGE (20 * KIB)

static struct far fars[FARS_MAX];
static unsigned far_count;

/* ---- In the peer ---- */

static void stall_while_frozen(struct far_page *page)
{
	while (page->freeze && !page->stop) {
		page->stalled = true;
		nap_us(1000);
	}
	page->stalled = false;
}

static void answer(struct far_page *page, struct node *node, struct haul_message *request)
{
	if (request->method == METHOD_ECHO) {
		submit(node,
		       OP(REPLY, .request = request, .buf = request->data, .len = request->len));
		return;
	}
	page->freeze = true;
	stall_while_frozen(page);
	submit(node,
	       (struct haul_op){
		       .kind = request->method == METHOD_LATE_READ ? HAUL_OP_READ : HAUL_OP_WRITE,
		       .peer = request->peer,
		       .ticket = &request->tickets[0],
		       .buf = page->pool,
		       .len = haul_ticket_length(&request->tickets[0]),
		       .user = request,
	       });
}

static void serve(struct far_page *page, struct node *node, const struct haul_result *result)
{
	if (result->kind == HAUL_GOT_CALL) {
		answer(page, node, result->message);
	} else if (result->kind == HAUL_GOT_MESSAGE) {
		ok(haul_release(result->message));
	} else if (result->kind != HAUL_OP_REPLY) {
		ok(haul_release(result->user));
		page->late_status = result->status;
		page->late_done = true;
	}
}

static void start_serving(struct far_page *page, struct node *node)
{
	struct haul_share *share;

	if (setting_has(SHM))
		ok(haul_expose_mappable(node->engine, "mapped", 4 * KIB, HAUL_WRITE, &share));
	for (uint32_t method = METHOD_ECHO; method <= METHOD_LATE_WRITE; method++)
		ok(haul_subscribe(node->queue, method));
	expose(node, "pool", page->pool, POOL, HAUL_READ | HAUL_WRITE | HAUL_ATOMIC);
	ok(haul_listen(node->engine, page->address));
	ok(haul_engine_address(node->engine, 0, page->address));
	page->ready = true;
}

/* `user` is the op's buffer. Sizes fall on both sides of EAGER_MAX. */
static void ask(struct far_page *page, struct node *node, void *block)
{
	static const uint32_t kinds[] = { HAUL_OP_WRITE, HAUL_OP_SEND, HAUL_OP_READ };
	static const uint64_t sizes[] = { 64, 3 * KIB, CLIENT_RANGE, 1 };
	const uint64_t turn = page->ops;

	submit(node, (struct haul_op){ .kind = kinds[turn % COUNT(kinds)],
				       .method = METHOD_SINK,
				       .offset = page->offset,
				       .buf = block,
				       .len = sizes[turn % COUNT(sizes)],
				       .user = block });
}

static void start_asking(struct far_page *page, struct node *node)
{
	ok(haul_subscribe(node->queue, HAUL_TOPIC_PEERS));
	ok(haul_connect(node->engine, page->address, &node->peer));
	ok(haul_lookup(node->queue, node->peer, "pool", &node->ticket));
	for (unsigned i = 0; i < CLIENT_DEPTH; i++)
		ask(page, node, allocate(node, CLIENT_RANGE));
}

static void ask_again(struct far_page *page, struct node *node, const struct haul_result *result)
{
	if (result->kind == HAUL_GOT_PEER_CLOSED)
		page->closed = true;
	if (result->kind >= HAUL_GOT_MESSAGE)
		return;
	if (result->status) {
		page->errors++;
		return;
	}
	page->ops++;
	ask(page, node, result->user);
}

static void start_crowding(struct far_page *page, struct node *node)
{
	for (unsigned i = 0; i < page->sessions; i++) {
		ok(haul_connect(node->engine, page->address, &node->peer));
		submit(node, OP(SEND, .method = METHOD_SINK));
	}
}

static void start_sending(struct far_page *page, struct node *node)
{
	ok(haul_connect(node->engine, page->address, &node->peer));
	for (unsigned i = 0; i < 3; i++)
		submit(node,
		       OP(SEND, .method = METHOD_SINK, .buf = page->pool, .len = i < 2 ? MIB : 0));
}

static void count_sent(struct far_page *page, struct node *node, const struct haul_result *result)
{
	(void)node;
	page->ops += !result->status;
}

static const struct {
	void (*start)(struct far_page *page, struct node *node);
	void (*handle)(struct far_page *page, struct node *node, const struct haul_result *result);
} roles[] = {
	[FAR_SERVER] = { start_serving, serve },
	[FAR_CLIENT] = { start_asking, ask_again },
	[FAR_CROWD] = { start_crowding, NULL },
	[FAR_SENDER] = { start_sending, count_sent },
};

pid_t fork_idler(void)
{
	const pid_t child = fork();

	check(child >= 0);
	if (child)
		return child;
	close(STDOUT_FILENO);
	close(STDERR_FILENO);
	sleep(2 * PATIENCE_MS / 1000); /* in case the test fails before it kills this */
	_exit(EXIT_SUCCESS);
}

static void *live(void *arg)
{
	struct far_page *page = arg;
	struct haul_config *config = setting_config(page->role == FAR_SERVER ? TARGET : INITIATOR,
						    text("reactor=yes spin=0 %s", page->options));
	struct node node = { 0 };
	struct haul_result result;

	ok(haul_engine_open(config, &node.engine));
	haul_config_free(config);
	ok(haul_queue_open(node.engine, NULL, &node.queue));
	roles[page->role].start(page, &node);
	while (!page->stop) {
		if (haul_reap(node.queue, &result, 1, TURN_MS) == 1 && roles[page->role].handle)
			roles[page->role].handle(page, &node, &result);
		if (page->fork && !page->child)
			page->child = fork_idler();
		stall_while_frozen(page);
	}
	haul_engine_close(node.engine);
	haul_queue_close(node.queue, NULL, NULL);
	return NULL;
}

static struct far_page *map_page(int fd)
{
	void *page = mmap(NULL, sizeof(struct far_page), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	check(page != MAP_FAILED);
	return page;
}

int far_main(void)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	live(map_page(PAGE_FD));
	return EXIT_SUCCESS;
}

/* ---- In the test ---- */

static pid_t spawn(int page_fd)
{
	char *const argv[] = { (char[]){ "contract" }, (char[]){ "--far" }, NULL };
	posix_spawn_file_actions_t actions;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, page_fd, PAGE_FD);
	check(!posix_spawn(&pid, "/proc/self/exe", &actions, NULL, argv, environ));
	posix_spawn_file_actions_destroy(&actions);
	return pid;
}

static struct far *start(const char *address, const char *options, enum far_role role,
			 unsigned sessions)
{
	const int fd = memfd_create("far", MFD_CLOEXEC);

	check(far_count < FARS_MAX && !ftruncate(fd, sizeof(struct far_page)));
	struct far *far = &fars[far_count++];
	far->page = map_page(fd);
	far->page->role = role;
	far->page->sessions = sessions;
	far->page->offset = (uint64_t)(far - fars) * CLIENT_RANGE;
	snprintf(far->page->address, sizeof(far->page->address), "%s", address);
	snprintf(far->page->options, sizeof(far->page->options), "%s", options);
	if (setting_has(PROCESSES))
		far->pid = spawn(fd);
	else
		check(!pthread_create(&far->thread, NULL, live, far->page));
	far->alive = true;
	close(fd);
	return far;
}

struct far *far_serve(const char *address, const char *options)
{
	struct far *far =
		start(address ? address : text("%s:0", own_host()), options, FAR_SERVER, 0);

	eventually(far->page->ready);
	return far;
}

struct far *far_client(const char *address, const char *options)
{
	return start(address, options, FAR_CLIENT, 0);
}

struct far *far_crowd(const char *address, unsigned sessions)
{
	return start(address, "", FAR_CROWD, sessions);
}

struct far *far_sender(const char *address)
{
	return start(address, "", FAR_SENDER, 0);
}

void far_fork(struct far *far)
{
	far->page->fork = true;
	eventually(far->page->child);
}

void far_freeze(struct far *far)
{
	far->page->freeze = true;
	eventually(far->page->stalled);
	if (far->pid)
		check(!kill(far->pid, SIGSTOP) && waitpid(far->pid, NULL, WUNTRACED) == far->pid);
}

void far_thaw(struct far *far)
{
	far->page->freeze = false;
	if (far->pid)
		check(!kill(far->pid, SIGCONT));
}

void far_kill(struct far *far)
{
	int status;

	far->alive = false;
	if (!far->pid) {
		far->page->stop = true;
		pthread_join(far->thread, NULL);
		return;
	}
	check(!kill(far->pid, SIGKILL) && waitpid(far->pid, &status, 0) == far->pid);
	require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
		"a far peer had already ended, with status %#x", (unsigned)status);
}

void fars_kill(void)
{
	for (unsigned i = 0; i < far_count; i++) {
		if (fars[i].alive)
			far_kill(&fars[i]);
		const pid_t child = atomic_exchange(&fars[i].page->child, 0);

		if (child)
			kill(child, SIGKILL);
	}
}
