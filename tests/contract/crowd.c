/* Many sessions between the initiator and the target, on the first rail alone. */
#include "crowd.h"

#define AT_ONCE 50
#define CALL_MAX (4 * KIB)

void crowd_open(const char *target_options, const char *initiator_options)
{
	char *options = strdupa(text("%s %s", first_rail(INITIATOR), initiator_options));

	target_open(text("%s %s", first_rail(TARGET), target_options));
	initiator_open(options, target.address);
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
}

void crowd_connect(haul_peer *peers, unsigned count)
{
	struct haul_ticket ticket[AT_ONCE];

	for (unsigned first = 0; first < count; first += AT_ONCE) {
		const unsigned some = count - first < AT_ONCE ? count - first : AT_ONCE;

		for (unsigned i = 0; i < some; i++) {
			ok(haul_connect(initiator.engine, target.address, &peers[first + i]));
			submit(&initiator, OP(LOOKUP, .peer = peers[first + i], .name = "pool",
					      .ticket_out = &ticket[i]));
		}
		for (unsigned i = 0; i < some; i++)
			applied(next(&initiator));
	}
}

static _Atomic unsigned most_qps;
static _Atomic bool counting;

static void *count_qps(void *arg)
{
	for (; counting; nap_us(rounds(200, 50000)))
		for (enum side side = TARGET; side <= INITIATOR; side++) {
			const unsigned count = fabric_connected_qps(side);

			if (count > most_qps)
				most_qps = count;
		}
	return arg;
}

unsigned crowd_most_qps_during(void (*body)(void))
{
	pthread_t thread;

	most_qps = 0;
	counting = true;
	check(!pthread_create(&thread, NULL, count_qps, NULL));
	body();
	counting = false;
	pthread_join(thread, NULL);
	return most_qps;
}

struct caller {
	haul_peer peer;
	uint32_t seed;
	unsigned made;
	size_t length;
	uint8_t request[CALL_MAX], reply[CALL_MAX];
};

/* A call begins with its caller's index and its own number, by which the server checks it. */
static void call_next(struct caller *callers, uint32_t index, size_t longest)
{
	struct caller *caller = &callers[index];
	const uint32_t label[] = { index, caller->made++ };

	caller->length = sizeof(label) + draw(&caller->seed, longest - sizeof(label) + 1);
	fill(caller->request, caller->length, caller->seed);
	memcpy(caller->request, label, sizeof(label));
	submit(&initiator, OP(CALL, .peer = caller->peer, .user = TAG(index), .method = METHOD_ECHO,
			      .buf = caller->request, .len = caller->length,
			      .reply_buf = caller->reply, .reply_len = CALL_MAX));
}

/* Returns how many replies have had their results. */
static unsigned serve_calls(uint32_t *served)
{
	struct haul_result result;
	unsigned replied = 0;

	while (haul_reap(target.queue, &result, 1, 0) == 1) {
		struct haul_message *call = applied(result).message;
		const uint32_t *label = call ? call->data : NULL;

		replied += !call;
		if (!call)
			continue;
		check_int(label[1], ==, served[label[0]]++);
		submit(&target, OP(REPLY, .request = call, .buf = call->data, .len = call->len));
	}
	return replied;
}

void crowd_call(const haul_peer *peers, unsigned count, unsigned each, size_t longest)
{
	struct caller *callers = calloc(count, sizeof(*callers));
	uint32_t *served = calloc(count, sizeof(*served));
	unsigned answered = 0, replied = 0;
	struct haul_result result;

	check(callers && served && longest <= CALL_MAX);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (unsigned i = 0; i < count; i++) {
		callers[i].peer = peers[i];
		callers[i].seed = i + 1;
		call_next(callers, i, longest);
	}
	for (int64_t moved_at = now_ms(); answered < count * each || replied < count * each;) {
		const unsigned before = answered + replied;

		replied += serve_calls(served);
		for (; haul_reap(initiator.queue, &result, 1, 0) == 1; answered++) {
			const struct caller *caller = &callers[TAG_OF(applied(result))];

			check(result.value == caller->length &&
			      !memcmp(caller->reply, caller->request, caller->length));
			if (caller->made < each)
				call_next(callers, TAG_OF(result), longest);
		}
		if (answered + replied != before)
			moved_at = now_ms();
		else
			idle();
		require(now_ms() - moved_at < PATIENCE_MS, "the calls have hung");
	}
	ok(haul_unsubscribe(target.queue, METHOD_ECHO));
	free(callers);
	free(served);
}

void crowd_write(const haul_peer *peers, unsigned count, unsigned each)
{
	const size_t part = 4 * KIB;
	unsigned *made = calloc(count, sizeof(*made));

	check(made && count * part <= POOL);
	for (unsigned step = 0; step < count * (each + 1); step++) {
		const unsigned i = step < count ? step : TAG_OF(applied(next(&initiator)));

		if (made[i] == each)
			continue;
		fill(buffer + i * part, part, i + ++made[i]);
		submit(&initiator, OP(WRITE, .flags = HAUL_ONCE | HAUL_VISIBLE, .peer = peers[i],
				      .user = TAG(i), .offset = i * part, .buf = buffer + i * part,
				      .len = part, .timeout_ms = HAUL_FOREVER));
	}
	for (unsigned i = 0; i < count; i++)
		check(holds(pool + i * part, part, i + each));
	free(made);
}

static uint64_t crowd_lanes_lost(struct node *node)
{
	struct node view = { .engine = node->engine };
	uint64_t lost = 0;

	while (!haul_peer_next(node->engine, &view.peer))
		lost += lanes_lost(&view);
	return lost;
}

void crowd_check_no_lane_was_lost(void)
{
	require(!initiator.warnings && !target.warnings, "a warning: %s%s", initiator.log,
		target.log);
	check_int(crowd_lanes_lost(&initiator) + crowd_lanes_lost(&target), ==, 0);
}
