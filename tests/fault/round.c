/* One round, from its plan to its last checks. On the main thread of a process of its own. */
#include "sim.h"

struct world world;

const char *const fabric_names[FABRICS] = {
	[ON_VERBS] = "verbs", [ON_TCP] = "tcp", [ON_SHM] = "shm", [ON_VERBS_AND_TCP] = "verbs,tcp"
};

uint64_t world_ops(void)
{
	uint64_t ops = 0;

	for (const struct node *node = world.nodes; node < world.nodes + NODES; node++)
		for (size_t i = 0; i < ACTORS; i++)
			ops += atomic_load_explicit(&node->actors[i]->ops, memory_order_relaxed);
	return ops;
}

static void add_option(struct dice *dice, const char *key, const char *usual, const char *other)
{
	const size_t length = strlen(world.options);

	snprintf(world.options + length, sizeof(world.options) - length, " %s=%s", key,
		 one_in(dice, 3) ? other : usual);
}

static void plan(struct dice *dice)
{
	devices_prepare(dice);
	world.mappable = world.fabric == ON_SHM && one_in(dice, 3);
	world.calm = false;
	snprintf(world.options, sizeof(world.options),
		 "transports=%s pin=no spin=0 huge_pages=no chunk_size=4M stop_time=%dms %s",
		 fabric_names[world.fabric], STOP_TIME_MS, device_timers);
	add_option(dice, "session_timeout", "10s", "100ms");
	add_option(dice, "slice_size", "4K", "256K");
	add_option(dice, "lanes_per_rail", "1", "2");
	add_option(dice, "lane_depth", "256", "8");
	add_option(dice, "credits", "64", "2");
	add_option(dice, "message_memory", "64M", "16K");
	add_option(dice, "bringup", "direct", "auto");
	add_option(dice, "windows", "yes", "no");
	add_option(dice, "srq", "yes", "no");
	add_option(dice, "fast_paths", "yes", "no");
	add_option(dice, "inbound_memory", "auto", "1M");
	add_option(dice, "datagrams", "auto", "yes");
	add_option(dice, "max_lanes", "1024", "3");
	if (world.more_options) {
		const size_t length = strlen(world.options);

		snprintf(world.options + length, sizeof(world.options) - length, " %s",
			 world.more_options);
	}
}

static void await_recovery(void)
{
	const int64_t until = now_ms() + PATIENCE_MS;

	world.calm = true;
	for (unsigned id = 0; id < CLIENT_ACTORS; id++) {
		struct node *client = &world.nodes[id / ACTORS];
		const struct actor *actor = client->actors[id % ACTORS];

		while (!actor->recovered && now_ms() < until)
			sleep_ms(1);
		if (actor->recovered)
			continue;
		client->running = false;
		pthread_join(actor->thread, NULL);
		die("actor %u's ops still fail %d ms after the last fault: %s", id, PATIENCE_MS,
		    actor->last_failure);
	}
}

static void inspect_servers(struct actor *client)
{
	for (struct contact *at = client->contacts; at < client->contacts + SERVERS; at++) {
		for (size_t i = 0; i < SLOTS; i++)
			slot_inspect(&at->slots[i], (struct span){ 0, SLOT_WORDS });
		for (enum area area = AREA_CPU_COUNTER; area < AREAS; area++)
			tally_inspect(&at->tallies[area]);
	}
}

static void visit_clients(void (*visit)(struct actor *client))
{
	for (unsigned id = 0; id < CLIENT_ACTORS; id++)
		visit(world.nodes[id / ACTORS].actors[id % ACTORS]);
}

static void add_up(struct totals *totals)
{
	totals->ops += world_ops();
	totals->ops_on[world.fabric] += world_ops();
	totals->refusals += world.refusals;
	faults_count(totals->faults);
	for (const struct node *node = world.nodes; node < world.nodes + NODES; node++) {
		for (size_t i = 0; i < ACTORS; i++) {
			totals->failures += node->actors[i]->failures;
			totals->doubts += node->actors[i]->doubts;
			totals->cancels += node->actors[i]->cancels;
		}
	}
}

void round_run(struct totals *totals)
{
	struct dice dice = { world.seed };

	world.fabric = fabric_of(world.seed);
	plan(&dice);
	relay_start();
	for (unsigned i = 0; i < NODES; i++)
		node_init(&world.nodes[i], i < CLIENTS ? i : i - CLIENTS, i >= CLIENTS, &dice);
	for (unsigned i = NODES; i--;)
		node_start(&world.nodes[i]);

	faults_run(&dice);
	await_recovery();

	for (unsigned i = 0; i < CLIENTS; i++)
		node_stop(&world.nodes[i]);
	visit_clients(inspect_servers);
	for (unsigned i = 0; i < SERVERS; i++)
		node_stop(server_at(i));
	relay_stop();
	visit_clients(messages_audit);
	devices_audit(totals);
	add_up(totals);
	for (unsigned i = 0; i < NODES; i++)
		node_fini(&world.nodes[i]);
}
