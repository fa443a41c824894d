/* Engines for the tests. The test's main thread opens and closes them, and drives reactors. */
#include "harness.h"

#define NODES_MAX 64
#define POLL_BUDGET 64
#define IDLE_US 200

struct node target, initiator;
uint8_t *pool, *buffer;
struct haul_share *pool_share;

static struct node *nodes[NODES_MAX];
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;

static void record(void *arg, enum haul_log_level level, const char *line)
{
	struct node *node = arg;

	if (getenv("CONTRACT_LOG"))
		fprintf(stderr, "%" PRId64 " %s: %s\n", now_ms() % 100000,
			node == &target ? "target" : "initiator", line);
	pthread_mutex_lock(&log_lock);
	const size_t used = strlen(node->log);
	snprintf(node->log + used, LOG_MAX - used, "%s\n", line);
	pthread_mutex_unlock(&log_lock);
	node->lines++;
	node->warnings += level <= HAUL_LOG_WARNING;
}

bool node_logged(struct node *node, const char *part)
{
	pthread_mutex_lock(&log_lock);
	const bool found = strcasestr(node->log, part);
	pthread_mutex_unlock(&log_lock);
	return found;
}

static struct node **slot_of(const struct node *node)
{
	for (size_t i = 0; i < NODES_MAX; i++)
		if (nodes[i] == node)
			return &nodes[i];
	fail_at(HERE, "too many nodes, or one that is not open");
}

void node_open(struct node *node, enum side side, const char *options)
{
	struct haul_config *config = setting_config(
		side, text("%s %s", getenv("CONTRACT_LOG") ? "log_level=debug" : "", options));

	memset(node, 0, sizeof(*node));
	haul_config_set_log(config, record, node);
	ok(haul_engine_open(config, &node->engine));
	haul_config_free(config);
	ok(haul_queue_open(node->engine, NULL, &node->queue));
	ok(haul_queue_open(node->engine, NULL, &node->events));
	ok(haul_subscribe(node->events, HAUL_TOPIC_PEERS));
	*slot_of(NULL) = node;
}

void node_listen(struct node *node)
{
	ok(haul_listen(node->engine, text("%s:0", own_host())));
	ok(haul_engine_address(node->engine, 0, node->address));
}

void node_close(struct node *node)
{
	*slot_of(node) = NULL;
	if (node->queue)
		haul_queue_close(node->queue, NULL, NULL);
	haul_queue_close(node->events, NULL, NULL);
	if (node->engine)
		haul_engine_close(node->engine);
	node->engine = NULL;
	node->queue = node->events = NULL;
}

void nodes_close(void)
{
	for (size_t i = NODES_MAX; i-- > 0;)
		if (nodes[i])
			node_close(nodes[i]);
}

struct node *node_view(const struct node *node, const struct haul_queue_attr *attr)
{
	struct node *view = calloc(1, sizeof(*view));

	check(view);
	view->engine = node->engine;
	view->peer = node->peer;
	view->ticket = node->ticket;
	ok(haul_queue_open(node->engine, attr, &view->queue));
	return view;
}

void view_close(struct node *view)
{
	haul_queue_close(view->queue, NULL, NULL);
	free(view);
}

void node_join(struct node *node, const char *address)
{
	ok(haul_connect(node->engine, address, &node->peer));
	applied(run(node, OP(LOOKUP, .name = "pool", .ticket_out = &node->ticket)));
}

void target_open(const char *options)
{
	node_open(&target, TARGET, options);
	node_listen(&target);
	pool = allocate(&target, POOL);
	ok(haul_expose(target.engine, "pool", pool, POOL, HAUL_READ | HAUL_WRITE | HAUL_ATOMIC,
		       &pool_share));
}

void initiator_open(const char *options, const char *address)
{
	node_open(&initiator, INITIATOR, options);
	buffer = allocate(&initiator, POOL);
	node_join(&initiator, address);
	next_event(&initiator, HAUL_GOT_PEER_UP);
}

void pair_open_via(const char *options, const char *(*route)(const char *address))
{
	target_open(options);
	initiator_open(options, route ? route(target.address) : target.address);
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
}

void pair_open(const char *options)
{
	pair_open_via(options, NULL);
}

haul_peer absent_peer(void)
{
	char address[HAUL_ADDRESS_MAX];
	haul_peer peer;

	bound_socket(address);
	ok(haul_connect(initiator.engine, address, &peer));
	return peer;
}

void *allocate(struct node *node, size_t size)
{
	void *block = haul_alloc(node->engine, size);

	require(block, "cannot allocate %zu bytes: %s", size, haul_last_error());
	return memset(block, 0, size);
}

struct haul_ticket expose(struct node *node, const char *name, void *base, size_t length,
			  uint32_t rights)
{
	struct haul_share *share;
	struct haul_ticket ticket;

	ok(haul_expose(node->engine, name, base, length, rights, &share));
	haul_share_ticket(share, &ticket);
	return ticket;
}

struct haul_counters counters(struct node *node)
{
	struct haul_counters totals;

	ok(haul_engine_counters(node->engine, &totals, sizeof(totals)));
	return totals;
}

struct haul_peer_info peer_info(struct node *node)
{
	struct haul_peer_info info;

	ok(haul_peer_describe(node->engine, node->peer, &info, sizeof(info)));
	return info;
}

struct haul_rail_info rail_info(struct node *node, unsigned rail)
{
	struct haul_rail_info info;

	ok(haul_rail_describe(node->engine, node->peer, rail, &info, sizeof(info)));
	return info;
}

struct haul_counters rail_counters(struct node *node, unsigned rail)
{
	struct haul_counters totals;

	ok(haul_rail_counters(node->engine, node->peer, rail, &totals, sizeof(totals)));
	return totals;
}

const char *explanation(struct node *node, enum haul_transport transport)
{
	char why[HAUL_TEXT_MAX];

	ok(haul_peer_explain(node->engine, node->peer, transport, why));
	return text("%s", why);
}

uint64_t lanes_lost(struct node *node)
{
	struct haul_counters rail;
	uint64_t lost = 0;

	for (unsigned i = 0; !haul_rail_counters(node->engine, node->peer, i, &rail, sizeof(rail));
	     i++)
		lost += rail.errors;
	return lost;
}

unsigned peer_count(struct node *node)
{
	unsigned count = 0;

	for (haul_peer peer = 0; !haul_peer_next(node->engine, &peer);)
		count++;
	return count;
}

static bool poll_workers(struct haul_engine *engine)
{
	struct haul_worker *worker;
	bool busy = false;

	for (unsigned i = 0; i < haul_worker_count(engine); i++) {
		ok(haul_worker_get(engine, i, &worker));
		busy |= haul_worker_poll(worker, POLL_BUDGET) > 0;
	}
	return busy;
}

void idle(void)
{
	bool busy = false;

	for (size_t i = 0; i < NODES_MAX && !setting_has(THREADS); i++)
		if (nodes[i] && nodes[i]->engine)
			busy |= poll_workers(nodes[i]->engine);
	if (!busy)
		nap_us(IDLE_US);
}

void idle_for(unsigned milliseconds)
{
	for (const int64_t end = now_ms() + milliseconds; now_ms() <= end;) {
		if (setting_has(THREADS))
			nap_us(milliseconds * 1000);
		idle();
	}
}
