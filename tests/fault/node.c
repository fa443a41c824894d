/* Starts and stops an engine, with its actors and exposures. On the main thread. */
#include "sim.h"

/* A server's memory: the pool and then each counter, with a guard on either side of each. */
#define GUARD_WORDS 512
#define MEMORY_WORDS (POOL_WORDS + (size_t)(AREAS + 1) * GUARD_WORDS)

const char *const area_names[AREAS] = { "pool", "cpu-counter", "nic-counter" };

static void init_memory(struct node *server)
{
	server->memory = pages_new(MEMORY_WORDS * WORD);
	server->snapshot = pages_new(POOL_WORDS * WORD);
	server->pool = server->memory + GUARD_WORDS;
	for (enum area area = AREA_CPU_COUNTER; area < AREAS; area++) {
		server->counters[area].word = server->pool + POOL_WORDS + area * GUARD_WORDS;
		server->counters[area].seen = pages_new(COUNTER_MAX);
	}
}

void node_init(struct node *node, unsigned index, bool serves, struct dice *dice)
{
	*node = (struct node){ .index = index, .serves = serves, .reactor = one_in(dice, 2) };
	/* A reactor's worker is for one thread. */
	node->workers = node->reactor ? ACTORS : 1 + roll(dice, ACTORS);
	for (unsigned i = 0; i < ACTORS; i++) {
		struct actor *actor = pages_new(sizeof(*actor));

		actor->node = node;
		actor->id = (serves ? CLIENT_ACTORS : 0) + index * ACTORS + i;
		actor->dice.state = dice_next(dice);
		node->actors[i] = actor;
	}
	if (serves)
		init_memory(node);
}

static void check_guards(struct node *server)
{
	for (enum area area = AREA_CPU_COUNTER; area < AREAS; area++) {
		counter_audit(&server->counters[area]);
		memset(server->counters[area].word, 0, COUNTER_WORDS * WORD);
	}
	for (size_t i = 0; i < MEMORY_WORDS; i += i == GUARD_WORDS - 1 ? POOL_WORDS + 1 : 1)
		if (server->memory[i])
			breach(5, "word %zu of a server's memory is in no share, and has changed",
			       i);
}

void node_fini(struct node *node)
{
	for (unsigned i = 0; i < ACTORS; i++)
		pages_free(node->actors[i], sizeof(struct actor));
	if (!node->serves)
		return;
	check_guards(node);
	pages_free(node->memory, MEMORY_WORDS * WORD);
	pages_free(node->snapshot, POOL_WORDS * WORD);
	for (enum area area = AREA_CPU_COUNTER; area < AREAS; area++)
		pages_free(node->counters[area].seen, COUNTER_MAX);
}

/* ---- Exposures ---- */

static void pool_closed(struct node *server)
{
	server->pool_share = NULL;
	if (!world.mappable)
		memcpy(server->snapshot, server->pool, POOL_WORDS * WORD);
}

void pool_withdraw(struct node *server)
{
	must(haul_unexpose(server->pool_share));
	pool_closed(server);
}

void pool_expose(struct node *server)
{
	const uint32_t rights = HAUL_READ | HAUL_WRITE;
	const char *name = area_names[AREA_POOL];
	const int64_t until = now_ms() + SLACK_MS;
	int error;

	if (world.mappable) {
		must(haul_expose_mappable(server->engine, name, POOL_WORDS * WORD, rights,
					  &server->pool_share));
		server->pool = haul_share_base(server->pool_share);
		return;
	}
	if (memcmp(server->snapshot, server->pool, POOL_WORDS * WORD) != 0)
		breach(5, "a pool changed while it was not exposed");
	/* A device that was removed a moment ago refuses, until the engine has heard of that. */
	while ((error = haul_expose(server->engine, name, server->pool, POOL_WORDS * WORD, rights,
				    &server->pool_share)) == -EIO &&
	       now_ms() < until)
		sleep_ms(1);
	must(error);
}

static void open_for_business(struct node *server)
{
	char address[HAUL_ADDRESS_MAX];
	struct haul_share *share;

	server->life++;
	pool_expose(server);
	must(haul_expose(server->engine, area_names[AREA_CPU_COUNTER],
			 server->counters[AREA_CPU_COUNTER].word, COUNTER_WORDS * WORD, HAUL_ATOMIC,
			 &share));
	/* Not every profile has atomics, and then lookups of this one fail. */
	if (haul_expose(server->engine, area_names[AREA_NIC_COUNTER],
			server->counters[AREA_NIC_COUNTER].word, COUNTER_WORDS * WORD,
			HAUL_ATOMIC_NIC, &share) &&
	    world.verbose)
		fprintf(stderr, "no atomics in the NIC: %s\n", haul_last_error());
	must(haul_listen(server->engine, "127.0.0.1:0"));
	must(haul_engine_address(server->engine, 0, address));
	relay_aim(server->index, address);
}

/* A restarted client's ops are not ordered after the writes and atomics that it left in doubt. */
static void meet_servers(struct actor *actor)
{
	for (unsigned server = 0; server < SERVERS; server++) {
		struct contact *contact = &actor->contacts[server];

		contact->server = server_at(server);
		for (size_t i = 0; i < SLOTS; i++) {
			struct slot *slot = &contact->slots[i];
			const size_t first = (actor->id * SLOTS + i) * SLOT_WORDS;

			slot->memory = contact->server->pool + first;
			slot->offset = first * WORD;
			slot->retired = slot->doubt_count;
		}
		for (enum area area = AREA_CPU_COUNTER; area < AREAS; area++) {
			struct tally *tally = &contact->tallies[area];

			tally->word = contact->server->counters[area].word + 1 + actor->id;
			tally->retired = tally->least != tally->most;
		}
		actor->node->dials[server] = 0;
	}
}

/* ---- The engine ---- */

static void log_line(void *arg, enum haul_log_level level, const char *line)
{
	const struct node *node = arg;

	(void)level;
	fprintf(stderr, "%jd %s %u: %s\n", (intmax_t)now_ms(), node->serves ? "server" : "client",
		node->index, line);
}

static void open_engine(struct node *node)
{
	struct haul_config *config;
	const char *const *ports = node->serves ? devices + RAILS : devices;
	char own[128];

	snprintf(own, sizeof(own), "workers=%u reactor=%s devices=%s,%s", node->workers,
		 node->reactor ? "yes" : "no", ports[0], ports[1]);
	must(haul_config_new(&config));
	must(haul_config_parse(config, world.options));
	must(haul_config_parse(config, own));
	if (world.verbose) {
		must(haul_config_set(config, "log_level", "debug"));
		haul_config_set_log(config, log_line, node);
	}
	must(haul_engine_open(config, &node->engine));
	haul_config_free(config);
}

void node_start(struct node *node)
{
	this_node = node;
	open_engine(node);
	for (unsigned i = 0; i < ACTORS; i++) {
		actor_open(node->actors[i]);
		if (!node->serves)
			meet_servers(node->actors[i]);
	}
	if (node->serves)
		open_for_business(node);
	node->running = true;
	for (unsigned i = 0; i < ACTORS; i++)
		if (pthread_create(&node->actors[i]->thread, NULL, actor_run, node->actors[i]))
			die("cannot start an actor");
	this_node = NULL;
}

/* With ops in flight, whose results must still come. */
void node_stop(struct node *node)
{
	node->running = false;
	for (unsigned i = 0; i < ACTORS; i++)
		pthread_join(node->actors[i]->thread, NULL);
	if (node->serves)
		relay_aim(node->index, NULL);
	haul_engine_close(node->engine);
	if (node->serves)
		pool_closed(node);
	for (unsigned i = 0; i < ACTORS; i++)
		actor_close(node->actors[i]);
}
