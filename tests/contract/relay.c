/* The relay. Its thread owns the connections, and the test steers it through atomics. */
#include "relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#define FLOWS_MAX 128
#define PACKET_MAX (64 * KIB)
#define HELD_MAX (4 * MIB)
#define TURN_MS 1
#define WRITE_MIN KIB /* more than handshakes and acknowledgements come to */

enum hold {
	HOLD_NOTHING,
	HOLD_ALL,
	HOLD_OLD_WRITES /* only those that HOLD_ALL caught */
};

struct packet {
	struct packet *next;
	size_t length, sent; /* an empty packet is the end of the stream */
	char bytes[];
};

/* One direction of a connection. Flow 2n comes from the dialler, and flow 2n + 1 goes back. */
struct flow {
	int from, to;
	unsigned connection;
	bool open, spared, read_all, wrote_all;
	bool caught_write;
	struct packet *first, *last;
	size_t held, taken;
};

static struct {
	char address[HAUL_ADDRESS_MAX], destination[HAUL_ADDRESS_MAX], other[HAUL_ADDRESS_MAX];
	int listener;
	pthread_t thread;
	struct flow flows[FLOWS_MAX];
	_Atomic bool running, spare_control, drop, cut, holds_write, abandoned;
	_Atomic enum hold hold;
	_Atomic size_t limit;
	void (*_Atomic tamper)(const struct passing *passing);
	_Atomic unsigned accepted, diverted, packets, turns;
} relay;

static void pop(struct flow *flow)
{
	struct packet *packet = flow->first;

	flow->first = packet->next;
	flow->held -= packet->length;
	free(packet);
	relay.packets--;
}

static void close_connection(struct flow pair[2])
{
	for (struct flow *flow = pair; flow < pair + 2 && flow->open; flow++) {
		while (flow->first)
			pop(flow);
		close(flow->from);
		flow->open = false;
	}
}

static void accept_connection(void)
{
	const int near = accept4(relay.listener, NULL, NULL, SOCK_CLOEXEC), on = 1;
	struct flow *pair = relay.flows;

	if (near < 0)
		return;
	const char *to = relay.accepted % (relay.diverted + 1) ? relay.other : relay.destination;
	const bool spared = !relay.accepted++ && relay.spare_control;
	const int far = relay.cut ? -1 : connected_socket(to);
	if (far < 0) {
		close(near);
		return;
	}
	setsockopt(near, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(far, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	for (; pair->open; pair += 2)
		check(pair + 2 < relay.flows + FLOWS_MAX);
	pair[0] = (struct flow){ .from = near, .to = far, .open = true, .spared = spared };
	pair[1] = (struct flow){ .from = far, .to = near, .open = true, .spared = spared };
	pair[0].connection = pair[1].connection = relay.accepted - 1;
}

static void take(struct flow *flow)
{
	static char bytes[PACKET_MAX];
	const ssize_t got = recv(flow->from, bytes, sizeof(bytes), MSG_DONTWAIT);
	const size_t length = got > 0 ? (size_t)got : 0;

	if (got < 0 && errno == EAGAIN)
		return;
	void (*const tamper)(const struct passing *) = atomic_load(&relay.tamper);

	if (tamper)
		tamper(&(struct passing){ flow->connection, (flow - relay.flows) % 2 == 0,
					  flow->taken, bytes, length });
	struct packet *packet = malloc(sizeof(*packet) + length);
	check(packet);
	*packet = (struct packet){ .length = length };
	memcpy(packet->bytes, bytes, length);
	*(flow->first ? &flow->last->next : &flow->first) = packet;
	flow->last = packet;
	flow->held += length;
	flow->taken += length;
	flow->read_all = !length;
	relay.packets++;
}

static void give(struct flow *flow)
{
	for (struct packet *packet; (packet = flow->first); pop(flow)) {
		if (!packet->length) {
			shutdown(flow->to, SHUT_WR);
			flow->wrote_all = true;
		}
		while (packet->sent < packet->length) {
			const ssize_t sent =
				send(flow->to, packet->bytes + packet->sent,
				     packet->length - packet->sent, MSG_DONTWAIT | MSG_NOSIGNAL);

			if (sent < 0 && errno == EAGAIN)
				return;
			packet->sent = sent < 0 ? packet->length : packet->sent + (size_t)sent;
		}
	}
}

static bool is_doomed(const struct flow *flow)
{
	return !flow->spared && (relay.cut || (relay.limit && flow->taken > relay.limit));
}

/* Decides whether a flow may pass on what it has taken, and notes a write that the hold catches. */
static bool may_give(struct flow *flow)
{
	const enum hold hold = relay.hold;

	if (flow->spared)
		return true;
	if (hold != HOLD_OLD_WRITES)
		flow->caught_write = hold == HOLD_ALL && flow->held >= WRITE_MIN;
	return !relay.drop && hold != HOLD_ALL && !flow->caught_write;
}

static void publish(void)
{
	bool holds_write = false, abandoned = true;

	for (size_t i = 0; i < FLOWS_MAX; i++) {
		const struct flow *flow = &relay.flows[i];

		holds_write |= flow->open && flow->caught_write;
		abandoned &= !flow->open || flow->read_all || i % 2;
	}
	relay.holds_write = holds_write;
	relay.abandoned = abandoned;
}

static void turn(void)
{
	struct pollfd fds[FLOWS_MAX + 1];

	for (size_t i = 0; i < FLOWS_MAX; i++) {
		const struct flow *flow = &relay.flows[i];
		const bool hungry = flow->open && !flow->read_all && flow->held < HELD_MAX;

		fds[i] = (struct pollfd){ .fd = hungry ? flow->from : -1, .events = POLLIN };
	}
	fds[FLOWS_MAX] = (struct pollfd){ .fd = relay.listener, .events = POLLIN };
	poll(fds, COUNT(fds), TURN_MS);
	for (size_t i = 0; i < FLOWS_MAX; i++) {
		if (fds[i].revents)
			take(&relay.flows[i]);
		if (relay.flows[i].open && may_give(&relay.flows[i]))
			give(&relay.flows[i]);
	}
	for (struct flow *pair = relay.flows; pair < relay.flows + FLOWS_MAX; pair += 2)
		if (is_doomed(pair) || (pair[0].wrote_all && pair[1].wrote_all))
			close_connection(pair);
	if (fds[FLOWS_MAX].revents)
		accept_connection();
	publish();
}

static void *relay_main(void *arg)
{
	for (; relay.running; relay.turns++)
		turn();
	for (size_t i = 0; i < FLOWS_MAX; i += 2)
		close_connection(&relay.flows[i]);
	return arg;
}

/* Waits until a whole turn has seen the latest order. */
static void settle(void)
{
	const unsigned before = relay.turns;

	eventually(relay.turns - before >= 2);
}

const char *relay_start(const char *address)
{
	check(!relay.running);
	snprintf(relay.destination, sizeof(relay.destination), "%s", address);
	relay.listener = bound_socket(relay.address);
	check(!listen(relay.listener, SOMAXCONN));
	relay.running = true;
	check(!pthread_create(&relay.thread, NULL, relay_main, NULL));
	return relay.address;
}

void relay_stop(void)
{
	if (!atomic_exchange(&relay.running, false))
		return;
	pthread_join(relay.thread, NULL);
	close(relay.listener);
}

void relay_divert(const char *other, unsigned count)
{
	snprintf(relay.other, sizeof(relay.other), "%s", other);
	relay.diverted = count;
}

void relay_spare_control(void)
{
	relay.spare_control = true;
}

void relay_hold(void)
{
	relay.hold = HOLD_ALL;
	settle();
}

bool relay_holds_write(void)
{
	return relay.holds_write;
}

void relay_release(bool writes_too)
{
	relay.hold = writes_too ? HOLD_NOTHING : HOLD_OLD_WRITES;
	settle();
}

void relay_drop(bool drop)
{
	relay.drop = drop;
	settle();
}

void relay_cut(bool cut)
{
	relay.cut = cut;
	settle();
}

void relay_limit(size_t bytes)
{
	relay.limit = bytes;
}

void relay_tamper(void (*tamper)(const struct passing *passing))
{
	relay.tamper = tamper;
}

unsigned relay_connections(void)
{
	return relay.accepted;
}

bool relay_is_empty(void)
{
	return !relay.packets;
}

bool relay_is_abandoned(void)
{
	return relay.abandoned;
}
