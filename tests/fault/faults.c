/*
 * The faults, and their schedule. Each lasts a while, so they overlap. Which fault comes next, on
 * what and for how long depends only on the seed. On the main thread.
 */
#include "../nic/nic.h"
#include "sim.h"

#define RAILS 2
#define QPS_MAX 256
#define HIDDEN_US 20000
#define STRAGGLE_US 80000
#define BURST_MS 8
#define LULL_OPS 3200
#define LULL_MS 120
#define PATIENT_LULL_MS 2000

static const char *const devices[] = { "nic_b0", "nic_b1", "nic_a0",
				       "nic_a1" }; /* clients' first */
static struct nic_link links[RAILS];

/* Each takes the same dice when it begins and when it ends, and so finds the same victim. */
typedef void fault_fn(struct dice dice, bool begins);

/* ---- The NIC model ---- */

static void set_link(unsigned rail)
{
	links[rail].visibility_us = world.hidden ? HIDDEN_US : 0;
	nic_set_link(devices[rail], &links[rail]);
}

static void delay_rail(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].delay_us = begins ? 100U << roll(&dice, 11) : 0;
	set_link(rail);
}

static void drop_on_rail(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].drop = begins;
	set_link(rail);
}

static void lose_link(struct dice dice, bool begins)
{
	(begins ? nic_link_down : nic_link_up)(one_in(&dice, 4) ? NULL
								: devices[roll(&dice, RAILS)]);
}

static void lose_device(struct dice dice, bool begins)
{
	(begins ? nic_remove_device : nic_add_device)(devices[roll(&dice, COUNT_OF(devices))]);
}

static void fail_among(struct dice dice, enum nic_fault first, enum nic_fault last, uint32_t odds)
{
	const char *device = devices[roll(&dice, COUNT_OF(devices))];

	nic_fail_randomly(device, first + roll(&dice, last - first + 1), odds);
}

static void fail_work(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_QP_ERROR_BEFORE, NIC_FAULT_FALSE_READ, begins ? 30 : 0);
}

static void fail_posts(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_POST, NIC_FAULT_POST_NO_BAD_WR, begins ? 20 : 0);
}

static void withhold_flushes(struct dice dice, bool begins)
{
	(void)dice;
	nic_fail_randomly(NULL, NIC_FAULT_WITHHOLD_FLUSH, begins ? 2 : 0);
}

static void fail_registrations(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_REG_MR, NIC_FAULT_REG_MR, begins ? 2 : 0);
}

static void fail_objects(struct dice dice, bool begins)
{
	fail_among(dice, NIC_FAULT_ALLOC_MW, NIC_FAULT_MODIFY_QP, begins ? 2 : 0);
}

static void break_qps(const char *device, uint32_t mask)
{
	static struct nic_qp_info qps[QPS_MAX];
	const size_t count = nic_qps(device, qps, QPS_MAX);

	for (size_t i = 0; i < count && i < QPS_MAX; i++)
		if (mask >> i % 32 & 1)
			nic_break_qp(qps[i].qp_num);
}

static void break_some_qps(struct dice dice, bool begins)
{
	const char *device = devices[roll(&dice, COUNT_OF(devices))];

	if (begins)
		break_qps(device, (uint32_t)dice_next(&dice));
}

/* What fences are for: lanes die with writes on a slow rail, and the servers are slow to hear. */
static void strand_writes(struct dice dice, bool begins)
{
	const unsigned rail = roll(&dice, RAILS);

	links[rail].delay_us = begins ? STRAGGLE_US : 0;
	set_link(rail);
	relay_harm(HARM_HOLD, begins ? UINT32_MAX : 0);
	if (!begins)
		return;
	sleep_ms(STRAGGLE_US / 1000 * 5 / 8);
	break_qps(devices[rail], UINT32_MAX);
}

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
	for (unsigned rail = 0; rail < RAILS; rail++) {
		links[rail].hold = begins && mask >> rail & 1;
		set_link(rail);
	}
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

enum trait {
	MODEL = 1 << 0,   /* needs it */
	HINDERS = 1 << 1, /* may fail or block the simulation's own calls to set things up */
	SETS_UP = 1 << 2, /* makes such calls. One at a time, and not for a pool that is mappable */
	LASTS = 1 << 3    /* is never brief */
};

static struct fault {
	const char *name;
	fault_fn *apply;
	uint32_t weight, longest_ms, traits;
	bool active;
	struct dice dice;
	int64_t until;
	uint64_t count;
} faults[] = {
#define FAULT(function, weight_, longest, traits_)                                                 \
	{                                                                                          \
		.name = #function, .apply = (function), .weight = (weight_),                       \
		.longest_ms = (longest), .traits = (traits_)                                       \
	}
	FAULT(delay_rail, 8, 150, MODEL),
	FAULT(drop_on_rail, 4, 400, MODEL),
	FAULT(lose_link, 4, 100, MODEL),
	FAULT(lose_device, 2, 100, MODEL | HINDERS),
	FAULT(fail_work, 12, 40, MODEL),
	FAULT(fail_posts, 8, 40, MODEL),
	FAULT(withhold_flushes, 6, 200, MODEL),
	FAULT(fail_registrations, 6, 100, MODEL | HINDERS),
	FAULT(fail_objects, 6, 100, MODEL | HINDERS),
	FAULT(break_some_qps, 8, 1, MODEL),
	FAULT(strand_writes, 3, 100, MODEL),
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

_Static_assert(COUNT_OF(faults) == FAULT_KINDS, "the totals count each");

static void turn(struct fault *fault, bool begins)
{
	if (fault->active == begins)
		return;
	fault->active = begins;
	if (world.verbose)
		fprintf(stderr, "%jd %s %s\n", (intmax_t)now_ms(), fault->name,
			begins ? "begins" : "ends");
	fault->apply(fault->dice, begins);
}

static void mend(uint32_t traits, int64_t due)
{
	for (struct fault *fault = faults; fault < faults + COUNT_OF(faults); fault++)
		if (fault->traits & traits || fault->until <= due)
			turn(fault, false);
}

static void mend_for_setting_up(void)
{
	mend(HINDERS, INT64_MIN);
}

static uint32_t weight_of(const struct fault *fault)
{
	if ((fault->traits & MODEL && !on_model()) || (fault->traits & SETS_UP && world.mappable))
		return 0;
	return !world.only_fault || !strcmp(fault->name, world.only_fault) ? fault->weight : 0;
}

static const struct fault *inject(struct dice *dice)
{
	struct fault *fault = faults;
	uint32_t total = 0;

	for (size_t i = 0; i < COUNT_OF(faults); i++)
		total += weight_of(&faults[i]);
	if (!total)
		die("this round has no fault called %s", world.only_fault);
	for (uint32_t draw = roll(dice, total); draw >= weight_of(fault); fault++)
		draw -= weight_of(fault);
	turn(fault, false);
	mend(fault->traits & SETS_UP, INT64_MIN);
	fault->dice.state = dice_next(dice);
	fault->until = INT64_MAX;
	fault->count++;
	turn(fault, true);
	/* Most are brief, and some outlast a time-out. */
	const uint32_t duration = 1 + roll(dice, fault->longest_ms);

	if (fault->traits & LASTS)
		fault->until = now_ms() + (fault->longest_ms + duration) / 2;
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

void faults_prepare(void)
{
	for (unsigned rail = 0; rail < RAILS; rail++)
		set_link(rail);
}

void faults_count(_Atomic uint64_t counts[FAULT_KINDS])
{
	for (size_t i = 0; i < FAULT_KINDS; i++)
		counts[i] += faults[i].count;
}

void faults_print(_Atomic uint64_t counts[FAULT_KINDS])
{
	for (size_t i = 0; i < FAULT_KINDS; i++)
		printf("  %-20s %ju\n", faults[i].name, (uintmax_t)counts[i]);
}
