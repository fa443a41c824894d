/* Sessions: how they begin, what is known of them, and how they end. */
#include <netinet/in.h>

#include "harness.h"

static void check_closed_for_good(struct node *node)
{
	check(next_event(node, HAUL_GOT_PEER_CLOSED).peer == node->peer);
	check(is_quiet(node->events));
}

TEST(each_side_knows_its_peer, ANYWHERE)
{
	pair_open("");
	const struct haul_peer_info dialled = peer_info(&initiator), accepted = peer_info(&target);

	check(dialled.state == HAUL_PEER_UP && accepted.state == HAUL_PEER_UP);
	check(dialled.dialled && !accepted.dialled && !dialled.error && !accepted.error);
	check(dialled.instance && accepted.instance && dialled.instance != accepted.instance);
	check(dialled.transport == setting_transport() && accepted.transport == dialled.transport);
	check(!strcmp(dialled.address, target.address) && !*dialled.key_id);
	check_text(accepted.address, "127.");

	round_trip(&initiator, 64);
	const struct haul_rail_info rail = rail_info(&initiator, 0);
	check(rail.up && rail.transport == setting_transport() && *rail.name);
	for (enum haul_transport other = HAUL_TRANSPORT_SHM; other <= HAUL_TRANSPORT_TCP; other++)
		if (other == setting_transport())
			check(*explanation(&initiator, other));
		else
			check_text(explanation(&initiator, other), "transports");
}

/* The bytes of a caller's struct, which may be older and shorter, or newer and longer. */
static union {
	struct haul_config_key key;
	struct haul_peer_info peer;
	struct haul_rail_info rail;
	struct haul_chunk_info chunk;
	struct haul_port_info port;
	struct haul_counters counters;
	uint8_t bytes[2048];
} out;

/* Each struct begins with 8 bytes that are not all 0xff. */
#define check_sizes(member, function, ...)                                                         \
	do {                                                                                       \
		const size_t older = 8, newer = sizeof(out.member) + 64;                           \
                                                                                                   \
		memset(&out, 0xff, sizeof(out));                                                   \
		ok(function(__VA_ARGS__, &out.member, older));                                     \
		check(!is_all(out.bytes, older, 0xff));                                            \
		check(is_all(out.bytes + older, sizeof(out) - older, 0xff));                       \
		ok(function(__VA_ARGS__, &out.member, newer));                                     \
		check(is_all(out.bytes + sizeof(out.member), newer - sizeof(out.member), 0));      \
		check(is_all(out.bytes + newer, sizeof(out) - newer, 0xff));                       \
	} while (0)

TEST(a_struct_is_filled_only_as_far_as_its_size, ANYWHERE)
{
	struct haul_worker *worker;

	pair_open("");
	ok(haul_reserve(initiator.engine, 1));
	ok(haul_worker_get(initiator.engine, 0, &worker));
	check_sizes(key, haul_config_describe, 0);
	check_sizes(peer, haul_peer_describe, initiator.engine, initiator.peer);
	check_sizes(rail, haul_rail_describe, initiator.engine, initiator.peer, 0);
	check_sizes(chunk, haul_chunk_describe, initiator.engine, 0);
	check_sizes(counters, haul_engine_counters, initiator.engine);
	check_sizes(counters, haul_worker_counters, worker);
	check_sizes(counters, haul_peer_counters, initiator.engine, initiator.peer);
	check_sizes(counters, haul_rail_counters, initiator.engine, initiator.peer, 0);
	if (setting_transport() == HAUL_TRANSPORT_VERBS)
		check_sizes(port, haul_port_describe, initiator.engine, 0);
}

TEST(peers_are_listed_oldest_first, ANYWHERE)
{
	haul_peer made[3], listed = 0;

	target_open("");
	node_open(&initiator, INITIATOR, "");
	refused(haul_peer_next(initiator.engine, &listed), -ENOENT);
	for (size_t i = 0; i < COUNT(made); i++)
		ok(haul_connect(initiator.engine, target.address, &made[i]));
	for (size_t i = 0; i < COUNT(made); i++) {
		ok(haul_peer_next(initiator.engine, &listed));
		check(listed == made[i]);
	}
	refused(haul_peer_next(initiator.engine, &listed), -ENOENT);
	eventually(peer_count(&target) == COUNT(made));
}

TEST(a_listing_goes_on_from_a_peer_that_has_been_closed, TCP)
{
	haul_peer made[20], listed = 0;

	node_open(&initiator, INITIATOR, "");
	for (size_t i = 0; i < COUNT(made); i++)
		made[i] = absent_peer();
	for (size_t i = 0; i < COUNT(made); i++) {
		ok(haul_peer_next(initiator.engine, &listed));
		check(listed == made[i]);
		if (i % 3)
			ok(haul_peer_close(initiator.engine, listed));
	}
	refused(haul_peer_next(initiator.engine, &listed), -ENOENT);
	check_int(peer_count(&initiator), ==, 7);
}

TEST(a_peer_s_pointer_comes_with_all_that_it_causes, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	ok(haul_subscribe(target.queue, HAUL_TOPIC_NOTICES));
	ok(haul_subscribe(target.queue, HAUL_TOPIC_PEERS));
	applied(run(&initiator, OP(SEND, .method = METHOD_SINK)));
	ok(haul_peer_set_user(target.engine, target.peer, TAG(42)));

	const struct haul_result message = next_of(&target, HAUL_GOT_MESSAGE);
	check(message.user == TAG(42) && message.peer == target.peer);
	ok(haul_release(message.message));
	applied(run(&initiator, OP(WRITE, .flags = HAUL_NOTICE)));
	check(next_of(&target, HAUL_GOT_NOTICE).user == TAG(42));
	ok(haul_peer_close(initiator.engine, initiator.peer));
	check(next_of(&target, HAUL_GOT_PEER_CLOSED).user == TAG(42));
	check(next_event(&target, HAUL_GOT_PEER_CLOSED).user == TAG(42));
}

TEST(ops_wait_for_a_listener_that_comes_late, ANYWHERE)
{
	char address[HAUL_ADDRESS_MAX];
	const int placeholder = bound_socket(address);

	target_open("");
	node_open(&initiator, INITIATOR, "");
	ok(haul_connect(initiator.engine, address, &initiator.peer));
	submit(&initiator, OP(LOOKUP, .name = "pool", .ticket_out = &initiator.ticket));
	eventually(peer_info(&initiator).error == -ECONNREFUSED);
	check(!peer_info(&initiator).instance);
	check_text(peer_info(&initiator).reason, "refused");
	not_applied(run(&initiator, OP(SEND, .flags = HAUL_FAIL_FAST)), -EHOSTUNREACH);
	check_text(not_applied(run(&initiator, OP(SEND, .timeout_ms = 20)), -ETIMEDOUT).reason,
		   "refused");

	close(placeholder);
	ok(haul_listen(target.engine, address));
	applied(next(&initiator));
	round_trip(&initiator, 64);
}

static bool has_ipv6_loopback(void)
{
	const struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	const int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	const bool bound = !bind(fd, (const struct sockaddr *)&name, sizeof(name));

	close(fd);
	return bound;
}

static void join_at(unsigned index, const char *host)
{
	char address[HAUL_ADDRESS_MAX];

	ok(haul_engine_address(target.engine, index, address));
	node_join(&initiator, text("%s%s", host, strrchr(address, ':')));
	round_trip(&initiator, 64);
	ok(haul_peer_close(initiator.engine, initiator.peer));
}

TEST(an_address_may_be_a_name, STREAM)
{
	char address[HAUL_ADDRESS_MAX];

	pair_open("");
	refused(haul_engine_address(target.engine, 1, address), -ENOENT);
	refused(haul_listen(target.engine, target.address), -EADDRINUSE);
	ok(haul_listen(target.engine, "localhost:0"));
	join_at(1, "localhost");
}

TEST(an_address_may_be_ipv6, STREAM)
{
	pair_open("");
	if (!has_ipv6_loopback()) {
		check_int(haul_listen(target.engine, "[::1]:0"), <, 0);
		skip_test("this host has no IPv6 loopback address");
	}
	ok(haul_listen(target.engine, "[::1]:0"));
	join_at(1, "[::1]");
}

TEST(a_malformed_address_is_refused_at_once, TCP)
{
	static const char *const bad[] = { "",      "127.0.0.1",    "127.0.0.1:", "127.0.0.1:65536",
					   "::1:0", "127.0.0.1:-1", "[::1:0",     "127.0.0.1:0x" };
	haul_peer peer = 0;

	node_open(&initiator, INITIATOR, "");
	for (size_t i = 0; i < COUNT(bad); i++) {
		refused(haul_listen(initiator.engine, bad[i]), -EINVAL);
		refused(haul_connect(initiator.engine, bad[i], &peer), -EINVAL);
		check_text(haul_last_error(), bad[i]);
	}
	check(!peer);
}

TEST(a_stale_handle_only_gives_errors, ANYWHERE)
{
	struct haul_peer_info info;
	struct haul_rail_info rail;
	struct haul_counters totals;
	char why[HAUL_TEXT_MAX];
	uint64_t value;

	pair_open("");
	ok(haul_peer_close(initiator.engine, initiator.peer));
	check_closed_for_good(&initiator);
	const haul_peer stale[] = { initiator.peer, initiator.peer + 1, UINT64_MAX };
	struct haul_engine *engine = initiator.engine;
	node_join(&initiator, target.address);
	check(initiator.peer != stale[0]);
	for (size_t i = 0; i < COUNT(stale); i++) {
		if (stale[i] == initiator.peer)
			continue;
		not_applied(run(&initiator, OP(READ, .peer = stale[i], .buf = buffer, .len = 8)),
			    -ENOTCONN);
		refused(haul_peer_close(engine, stale[i]), -ENOTCONN);
		refused(haul_peer_set_user(engine, stale[i], NULL), -ENOTCONN);
		refused(haul_peer_describe(engine, stale[i], &info, sizeof(info)), -ENOTCONN);
		refused(haul_peer_security(engine, stale[i], &(enum haul_security){ 0 }),
			-ENOTCONN);
		refused(haul_peer_explain(engine, stale[i], HAUL_TRANSPORT_TCP, why), -ENOTCONN);
		refused(haul_rail_describe(engine, stale[i], 0, &rail, sizeof(rail)), -ENOTCONN);
		refused(haul_rail_setting(engine, stale[i], 0, "mtu", &value), -ENOTCONN);
		refused(haul_peer_counters(engine, stale[i], &totals, sizeof(totals)), -ENOTCONN);
	}
}

TEST(when_the_dialler_closes_the_acceptor_s_ops_are_reset, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(initiator.queue, METHOD_ECHO));
	submit(&target, OP(CALL, .method = METHOD_ECHO));
	struct haul_message *request = next_of(&initiator, HAUL_GOT_CALL).message;
	ok(haul_peer_close(initiator.engine, initiator.peer));
	in_doubt(next(&target), -ECONNRESET);
	check_closed_for_good(&target);
	not_applied(run(&target, OP(SEND, .method = METHOD_SINK)), -ENOTCONN);
	check_int(peer_count(&target), ==, 0);
	ok(haul_release(request));
}

TEST(when_the_acceptor_closes_the_dialler_does_not_redial, ANYWHERE)
{
	pair_open("");
	round_trip(&initiator, 64);
	ok(haul_peer_close(target.engine, target.peer));
	check_closed_for_good(&initiator);
	check_closed_for_good(&target);
	check_int(peer_info(&initiator).state, ==, HAUL_PEER_CLOSED);
	check_int(run(&initiator, OP(READ, .buf = buffer, .len = 8)).status, <, 0);
	ok(haul_peer_close(initiator.engine, initiator.peer));
}

TEST(both_ends_close_at_once, ANYWHERE)
{
	pair_open("");
	for (unsigned round = 0; round < rounds(20, 4); round++) {
		submit(&initiator, OP(WRITE, .buf = buffer, .len = 256 * KIB));
		if (round % 2)
			applied(next(&initiator));
		ok(haul_peer_close(initiator.engine, initiator.peer));
		const int second = haul_peer_close(target.engine, target.peer);
		check(!second || second == -ENOTCONN);
		if (!(round % 2))
			next_of(&initiator, HAUL_OP_WRITE);
		next_event(&initiator, HAUL_GOT_PEER_CLOSED);
		next_event(&target, HAUL_GOT_PEER_CLOSED);

		node_join(&initiator, target.address);
		next_event(&initiator, HAUL_GOT_PEER_UP);
		target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	}
	check(is_quiet(initiator.events) && is_quiet(target.events));
}

static void close_engine(unsigned index)
{
	haul_engine_close(index ? target.engine : initiator.engine);
}

TEST(both_engines_close_at_once_under_load, ANYWHERE)
{
	enum {
		OPS = 32
	};
	struct haul_op there[OPS], back[OPS];
	struct haul_result results[OPS];

	pair_open(SLOW_TIMERS);
	target.ticket = expose(&initiator, "back", buffer, POOL, HAUL_READ | HAUL_WRITE);
	round_trip(&target, 64);
	for (size_t i = 0; i < OPS; i++) {
		there[i] = OP(WRITE, .offset = MIB, .buf = buffer, .len = MIB);
		back[i] = OP(WRITE, .offset = MIB, .buf = pool, .len = MIB);
	}
	submit_batch(&initiator, there, OPS);
	submit_batch(&target, back, OPS);
	const int64_t start = now_ms();
	in_threads(2, close_engine);
	check_no_hang(start, 0);
	initiator.engine = target.engine = NULL;
	collect(&initiator, results, OPS);
	collect(&target, results, OPS);
}

TEST(queues_and_the_arena_outlive_their_engine, ANYWHERE)
{
	struct haul_op op = OP(READ, .buf = NULL);

	pair_open("");
	fill(buffer, KIB, 1);
	submit(&initiator, OP(WRITE, .peer = absent_peer(), .buf = buffer, .len = KIB));
	submit(&initiator, OP(WRITE, .peer = absent_peer(), .flags = HAUL_FREE,
			      .buf = allocate(&initiator, KIB), .len = KIB));
	haul_engine_close(initiator.engine);
	initiator.engine = NULL;
	not_applied(next(&initiator), -ECANCELED);
	not_applied(next(&initiator), -ECANCELED);
	check(holds(buffer, KIB, 1));
	if (!try_submit(&initiator, &op, 1))
		not_applied(next(&initiator), -ECANCELED);
	check_closed_for_good(&target);
}

TEST(close_after_a_rejected_connect, ANYWHERE)
{
	struct haul_result event;
	unsigned closed = 0;

	pair_open("max_peers=1");
	static struct node second;
	node_open(&second, INITIATOR, "");
	ok(haul_connect(second.engine, target.address, &second.peer));
	eventually(peer_info(&second).error);
	check_text(peer_info(&second).reason, "max_peers");
	ok(haul_peer_close(second.engine, second.peer));
	while (reap_within(second.events, &event, closed ? QUIET_MS : PATIENCE_MS))
		closed += event.kind == HAUL_GOT_PEER_CLOSED;
	check_int(closed, ==, 1);
	check(is_quiet(target.events));
	round_trip(&initiator, 64);
}

TEST(an_engine_dials_no_more_than_max_peers, TCP)
{
	haul_peer peer;

	pair_open("max_peers=1");
	check_int(haul_connect(initiator.engine, target.address, &peer), <, 0);
	check_text(haul_last_error(), "max_peers");
}

TEST(shared_memory_is_preferred_on_one_host, SHM)
{
	pair_open("transports=auto");
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_SHM);
	round_trip(&initiator, MIB);
	check_text(explanation(&initiator, HAUL_TRANSPORT_TCP), "shm");
}

TEST(either_side_may_forbid_a_transport, TCP)
{
	target_open("transports=tcp");
	initiator_open("transports=shm,tcp", target.address);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_TCP);
	check_text(explanation(&initiator, HAUL_TRANSPORT_SHM), "transports");
}

TEST(with_no_common_transport_ops_fail_at_once, TCP)
{
	target_open("transports=tcp");
	node_open(&initiator, INITIATOR, "transports=shm");
	ok(haul_connect(initiator.engine, target.address, &initiator.peer));
	not_applied(run(&initiator, OP(SEND, .timeout_ms = HAUL_FOREVER)), -EPROTONOSUPPORT);
	check_int(peer_info(&initiator).error, ==, -EPROTONOSUPPORT);
	check_text(peer_info(&initiator).reason, "transport");
}
