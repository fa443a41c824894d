/*
 * The network between clients and servers, for TCP. What it has read from a connection it delivers
 * even after the sender has reset that, as a real network may. Its thread owns the connections.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "sim.h"

#define FLOWS 256
#define FLOW_SIZE 65536
#define DELAY_MS 15
#define TURN_MS 2
#define MASK_BITS 32
#define LANE_GREETING "haul\5" /* a JOIN record: see docs/wire-format.md */

/* One direction of a connection. Flows 2n and 2n + 1 are the two of one. */
struct flow {
	int from, to;
	bool open, ended, swallows;
	bool greeted, is_lane;
	uint32_t bit;
	int64_t since; /* its oldest byte came */
	size_t held, sent;
	char bytes[FLOW_SIZE];
};

static struct {
	pthread_t thread;
	int listeners[SERVERS];
	char addresses[SERVERS][HAUL_ADDRESS_MAX];
	unsigned accepted;
	size_t flow_count; /* none beyond is open */
	struct flow flows[FLOWS];
	_Atomic bool running;
	_Atomic uint16_t ports[SERVERS];
	_Atomic uint32_t harms[HARMS];
} relay;

static struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

static void close_pair(struct flow pair[2])
{
	for (struct flow *flow = pair; flow < pair + 2; flow++) {
		close(flow->from);
		flow->open = false;
	}
}

static void open_flow(struct flow *flow, int from, int to)
{
	const struct linger abortive = { .l_onoff = 1 }; /* so that no port is left waiting */
	const int yes = 1;

	setsockopt(from, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
	setsockopt(from, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive));
	memset(flow, 0, offsetof(struct flow, bytes));
	flow->from = from;
	flow->to = to;
	flow->open = true;
	flow->bit = 1U << relay.accepted % MASK_BITS;
}

static void accept_for(unsigned server)
{
	const struct sockaddr_in address = loopback(relay.ports[server]);
	const int near = accept(relay.listeners[server], NULL, NULL);
	size_t at = 0;

	if (near < 0)
		return;
	const int far = socket(AF_INET, SOCK_STREAM, 0);

	while (at < FLOWS && relay.flows[at].open)
		at += 2;
	if (at == FLOWS || !address.sin_port ||
	    connect(far, (const struct sockaddr *)&address, sizeof(address))) {
		close(near);
		close(far);
		return;
	}
	open_flow(&relay.flows[at], near, far);
	open_flow(&relay.flows[at + 1], far, near);
	relay.accepted++;
	if (relay.flow_count < at + 2)
		relay.flow_count = at + 2;
}

static void take(struct flow *flow, int64_t now)
{
	const ssize_t got =
		recv(flow->from, flow->bytes + flow->held, FLOW_SIZE - flow->held, MSG_DONTWAIT);

	if (!flow->held)
		flow->since = now;
	if (got > 0)
		flow->held += (size_t)got;
	else if (!got || errno != EAGAIN)
		flow->ended = true;
}

/* The dialler sends first, and its first record comes whole. */
static void classify(struct flow pair[2])
{
	if (pair[0].greeted || !pair[0].held)
		return;
	pair[0].greeted = true;
	pair[0].is_lane = pair[1].is_lane =
		!memcmp(pair[0].bytes, LANE_GREETING, strlen(LANE_GREETING));
}

/* Returns whether the connection is over. */
static bool give(struct flow *flow, int64_t now)
{
	flow->swallows |= (relay.harms[HARM_SWALLOW] & flow->bit) != 0;
	if (relay.harms[HARM_CUT] & flow->bit)
		return true;
	if (relay.harms[HARM_HOLD] & flow->bit ||
	    (relay.harms[HARM_HOLD_LANE] & flow->bit && flow->is_lane) ||
	    (relay.harms[HARM_DELAY] & flow->bit && now - flow->since < DELAY_MS))
		return false;
	if (flow->held && !flow->swallows) {
		const ssize_t sent = send(flow->to, flow->bytes + flow->sent,
					  flow->held - flow->sent, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 ? errno == EAGAIN : (flow->sent += (size_t)sent) < flow->held)
			return false;
	}
	flow->held = flow->sent = 0;
	return flow->ended && !flow->swallows;
}

static void turn(void)
{
	struct pollfd fds[SERVERS + FLOWS];
	const size_t count = relay.flow_count;

	for (size_t i = 0; i < SERVERS; i++)
		fds[i] = (struct pollfd){ .fd = relay.listeners[i], .events = POLLIN };
	for (size_t i = 0; i < count; i++) {
		const struct flow *flow = &relay.flows[i];
		const bool hungry = flow->open && !flow->ended && flow->held < FLOW_SIZE;

		fds[SERVERS + i] =
			(struct pollfd){ .fd = hungry ? flow->from : -1, .events = POLLIN };
	}
	poll(fds, SERVERS + count, TURN_MS);
	const int64_t now = now_ms();

	for (size_t i = 0; i < count; i++) {
		struct flow *flow = &relay.flows[i];
		struct flow *pair = &relay.flows[i & ~(size_t)1];

		if (flow->open && fds[SERVERS + i].revents) {
			take(flow, now);
			classify(pair);
		}
		if (flow->open &&
		    (give(flow, now) || (flow->swallows && pair[0].ended && pair[1].ended)))
			close_pair(pair);
	}
	for (unsigned server = 0; server < SERVERS; server++)
		if (fds[server].revents)
			accept_for(server);
}

static void *run(void *arg)
{
	while (relay.running)
		turn();
	for (size_t i = 0; i < relay.flow_count; i += 2)
		if (relay.flows[i].open)
			close_pair(&relay.flows[i]);
	return arg;
}

void relay_start(void)
{
	for (unsigned server = 0; server < SERVERS; server++) {
		struct sockaddr_in address = loopback(0);
		socklen_t length = sizeof(address);
		const int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

		if (bind(listener, (struct sockaddr *)&address, length) ||
		    listen(listener, SOMAXCONN) ||
		    getsockname(listener, (struct sockaddr *)&address, &length))
			die("the relay cannot listen: %s", strerror(errno));
		relay.listeners[server] = listener;
		snprintf(relay.addresses[server], HAUL_ADDRESS_MAX, "127.0.0.1:%u",
			 ntohs(address.sin_port));
	}
	relay.accepted = 0;
	relay.flow_count = 0;
	relay.running = true;
	if (pthread_create(&relay.thread, NULL, run, NULL))
		die("cannot start the relay");
}

void relay_stop(void)
{
	relay.running = false;
	pthread_join(relay.thread, NULL);
	for (unsigned server = 0; server < SERVERS; server++)
		close(relay.listeners[server]);
}

const char *relay_address(unsigned server)
{
	return relay.addresses[server];
}

static uint16_t port_of(const char *address)
{
	return (uint16_t)atoi(strrchr(address, ':') + 1);
}

bool relay_listens_on(uint16_t port)
{
	for (unsigned server = 0; server < SERVERS; server++)
		if (port_of(relay.addresses[server]) == port)
			return true;
	return false;
}

void relay_aim(unsigned server, const char *address)
{
	relay.ports[server] = address ? port_of(address) : 0;
}

void relay_harm(enum harm harm, uint32_t mask)
{
	relay.harms[harm] = mask;
}
