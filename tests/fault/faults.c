/*
 * The faults, and their schedule. Each lasts a while, so they overlap. Which fault comes next, on
 * what and for how long depends only on the seed. On the main thread.
 */
#include "sim.h"

#define BURST_MS 8
#define LULL_OPS 3200
#define LULL_MS 120
#define PATIENT_LULL_MS 2000

/* ---- TCP: control connections and lanes alike ---- */

static void harm_some(enum harm harm, struct dice dice, bool begins)
{
	const uint64_t bits = one_in(&dice, 8) ? UINT64_MAX : dice_next(&dice);

	relay_harm(harm, begins ? (uint32_t)(bits & bits >> 32) : 0);
}

static void delay_sockets(struct dice dice, bool begins)
{
	harm_some(HARM_DELAY, dice, begins);
}

static void hold_sockets(struct dice dice, bool begins)
{
	harm_some(HARM_HOLD, dice, begins);
}

static void swallow_sockets(struct dice dice, bool begins)
{
	harm_some(HARM_SWALLOW, dice, begins);
}

static void cut_sockets(struct dice dice, bool begins)
{
	harm_some(HARM_CUT, dice, begins);
}

/* For long enough that sessions time out, in the rounds where session_timeout is short. */
static void partition(struct dice dice, bool begins)
{
	(void)dice;
	relay_harm(HARM_CUT, begins ? UINT32_MAX : 0);
}

/* ---- Lanes of both kinds ---- */

/* No error is reported, and the control connections still work. */
static void silence_lanes(struct dice dice, bool begins)
{
	const uint32_t mask = one_in(&dice, 2) ? UINT32_MAX : (uint32_t)dice_next(&dice);

	relay_harm(HARM_HOLD_LANE, begins ? mask : 0);
	devices_silence(begins ? mask : 0);
}

/* A client cancels and fences its writes and atomics, which may land when the silence ends. */
static void give_up(struct dice dice, bool begins)
{
	const struct node *client = &world.nodes[roll(&dice, CLIENTS)];

	silence_lanes(dice, begins);
	if (!begins)
		return;
	sleep_ms(2);
	for (unsigned i = 0; i < ACTORS; i++)
		client->actors[i]->gives_up = true;
}

/* ---- Engines ---- */

static void reply_early(struct dice dice, bool begins)
{
	(void)dice;
	world.hasty = begins;
}

/* An engine allocates little while all is well, so it may lose a session too. */
static void starve(struct dice dice, bool begins)
{
	struct node *node = &world.nodes[roll(&dice, NODES)];

	node->refusal_odds = begins ? 1 + roll(&dice, 8) : 0;
	if (begins && one_in(&dice, 3))
		node->parting = true;
}

static void freeze(struct dice dice, bool begins)
{
	world.nodes[roll(&dice, NODES)].frozen = begins;
}

static void part(struct dice dice, bool begins)
{
	if (begins)
		world.nodes[roll(&dice, NODES)].parting = true;
}

static void close_queue(struct dice dice, bool begins)
{
	const struct node *client = &world.nodes[roll(&dice, CLIENTS)];

	if (begins)
		client->actors[roll(&dice, ACTORS)]->requeues = true;
}

static void mend_for_setting_up(void);

static void withdraw(struct dice dice, bool begins)
{
	struct node *server = server_at(roll(&dice, SERVERS));

	mend_for_setting_up();
	(begins ? pool_withdraw : pool_expose)(server);
}

static void restart(struct dice dice, bool begins)
{
	struct node *node = one_in(&dice, 4) ? &world.nodes[roll(&dice, CLIENTS)]
					     : server_at(roll(&dice, SERVERS));

	mend_for_setting_up();
	(begins ? node_stop : node_start)(node);
}

/* ---- The schedule ---- */

static const struct fault_kind common_faults[] = {
	FAULT(delay_sockets, 5, 100, 0),
	FAULT(hold_sockets, 5, 400, 0),
	FAULT(swallow_sockets, 1, 10, 0),
	FAULT(cut_sockets, 4, 10, 0),
	FAULT(partition, 3, 260, LASTS),
	FAULT(silence_lanes, 3, 400, 0),
	FAULT(give_up, 4, 30, LASTS),
	FAULT(reply_early, 3, 100, LASTS),
	FAULT(starve, 8, 400, HINDERS),
	FAULT(freeze, 4, 400, HINDERS),
	FAULT(part, 4, 1, 0),
	FAULT(close_queue, 4, 1, 0),
	FAULT(withdraw, 2, 40, SETS_UP),
	FAULT(restart, 2, 40, SETS_UP),
};

static struct fault {
	struct fault_kind kind;
	bool active;
	struct dice dice;
	int64_t until;
	uint64_t count;
} faults[FAULT_KINDS_MAX];

static size_t kind_count;

void faults_list(void)
{
	if (device_fault_count + COUNT_OF(common_faults) > FAULT_KINDS_MAX)
		die("FAULT_KINDS_MAX is too low");
	for (size_t i = 0; i < device_fault_count; i++)
		faults[kind_count++].kind = device_faults[i];
	for (size_t i = 0; i < COUNT_OF(common_faults); i++)
		faults[kind_count++].kind = common_faults[i];
}

static void turn(struct fault *fault, bool begins)
{
	if (fault->active == begins)
		return;
	fault->active = begins;
	if (world.verbose)
		fprintf(stderr, "%jd %s %s\n", (intmax_t)now_ms(), fault->kind.name,
			begins ? "begins" : "ends");
	fault->kind.apply(fault->dice, begins);
}

static void mend(uint32_t traits, int64_t due)
{
	for (struct fault *fault = faults; fault < faults + kind_count; fault++)
		if (fault->kind.traits & traits || fault->until <= due)
			turn(fault, false);
}

static void mend_for_setting_up(void)
{
	mend(HINDERS, INT64_MIN);
}

static uint32_t weight_of(const struct fault *fault)
{
	if ((fault->kind.traits & VERBS && !on_verbs()) ||
	    (fault->kind.traits & SETS_UP && world.mappable))
		return 0;
	return !world.only_fault || !strcmp(fault->kind.name, world.only_fault) ? fault->kind.weight
										: 0;
}

static const struct fault *inject(struct dice *dice)
{
	struct fault *fault = faults;
	uint32_t total = 0;

	for (size_t i = 0; i < kind_count; i++)
		total += weight_of(&faults[i]);
	if (!total)
		die("this round has no fault called %s", world.only_fault);
	for (uint32_t draw = roll(dice, total); draw >= weight_of(fault); fault++)
		draw -= weight_of(fault);
	turn(fault, false);
	mend(fault->kind.traits & SETS_UP, INT64_MIN);
	fault->dice.state = dice_next(dice);
	fault->until = INT64_MAX;
	fault->count++;
	turn(fault, true);
	/* Most are brief, and some outlast a time-out. */
	const uint32_t duration = 1 + roll(dice, fault->kind.longest_ms);

	if (fault->kind.traits & LASTS)
		fault->until = now_ms() + (fault->kind.longest_ms + duration) / 2;
	else
		fault->until = now_ms() + (one_in(dice, 4) ? duration : duration / 8);
	return fault;
}

/* Faults come in bursts, with lulls in which the ops get going again. */
static void pause_between(struct dice *dice)
{
	const bool lull = one_in(dice, 3) || world.only_fault;
	const uint32_t longest = world.patient ? PATIENT_LULL_MS : LULL_MS;
	const int64_t until = now_ms() + (lull ? longest : roll(dice, BURST_MS));
	const uint64_t enough = world_ops() + LULL_OPS;

	for (int64_t now; (now = now_ms()) < until && world_ops() < enough; sleep_ms(1))
		mend(0, now);
}

void faults_run(struct dice *dice)
{
	for (unsigned i = 0; i < FAULTS_PER_ROUND; i++) {
		pause_between(dice);
		const struct fault *fault = inject(dice);

		/* Or the next would only prolong this one. */
		for (; world.only_fault && fault->active; sleep_ms(1))
			mend(0, now_ms());
	}
	pause_between(dice);
	mend(0, INT64_MAX);
}

void faults_count(_Atomic uint64_t counts[FAULT_KINDS_MAX])
{
	for (size_t i = 0; i < kind_count; i++)
		counts[i] += faults[i].count;
}

void faults_print(_Atomic uint64_t counts[FAULT_KINDS_MAX])
{
	for (size_t i = 0; i < kind_count; i++)
		printf("  %-20s %ju\n", faults[i].kind.name, (uintmax_t)counts[i]);
}
