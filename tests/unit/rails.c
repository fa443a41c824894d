/* How ports pair up, and the table of a peer's rails. */
#include "api/engine.h"
#include "control/pairing.h"
#include "control/peer.h"
#include "unit.h"

#define V4_PREFIX 96 /* bits before an IPv4 address */

/* A RoCE port that is up, at 10.0.SUBNET.HOST/24. */
static struct port *add_port(struct ports *ports, uint8_t subnet, uint8_t host)
{
	struct port *port = &ports->all[ports->count++];

	*port = (struct port){ .number = 1,
			       .up = true,
			       .ip.bytes = { [10] = 0xff, 0xff, 10, 0, subnet, host },
			       .prefix = V4_PREFIX + 24 };
	text_format(port->device, sizeof(port->device), "nic_%u_%u", subnet, host);
	return port;
}

static bool is_pair(const struct pair *pair, const struct port *dialler,
		    const struct port *listener)
{
	return pair->dialler == dialler && pair->listener == listener;
}

START_TEST(ports_pair_with_their_neighbours_in_whatever_order)
{
	struct ports dialler = { 0 }, listener = { 0 };
	const struct port *a1 = add_port(&dialler, 1, 1), *a2 = add_port(&dialler, 2, 1);
	const struct port *b2 = add_port(&listener, 2, 2), *b1 = add_port(&listener, 1, 2);
	struct pair pairs[PORTS_MAX];

	ck_assert_uint_eq(ports_pair(&dialler, &listener, pairs), 2);
	require(is_pair(&pairs[0], a1, b1) && is_pair(&pairs[1], a2, b2));
}
END_TEST

START_TEST(a_spare_port_shares_a_partner_only_within_its_subnet)
{
	struct ports dialler = { 0 }, listener = { 0 };
	const struct port *first = add_port(&dialler, 1, 2), *spare = add_port(&dialler, 1, 3);
	const struct port *partner = add_port(&listener, 1, 1);
	struct pair pairs[PORTS_MAX];

	add_port(&dialler, 2, 1);
	ck_assert_uint_eq(ports_pair(&dialler, &listener, pairs), 2);
	require(is_pair(&pairs[0], first, partner) && is_pair(&pairs[1], spare, partner));
}
END_TEST

START_TEST(a_port_that_is_down_or_of_another_kind_has_no_partner)
{
	struct ports dialler = { 0 }, listener = { 0 };
	struct pair pairs[PORTS_MAX];

	add_port(&dialler, 1, 1);
	add_port(&listener, 1, 2)->up = false;
	add_port(&listener, 1, 3)->infiniband = true;
	ck_assert_uint_eq(ports_pair(&dialler, &listener, pairs), 0);
}
END_TEST

START_TEST(ports_in_one_subnet_pair_by_position)
{
	struct ports dialler = { 0 }, listener = { 0 };
	struct pair pairs[PORTS_MAX];

	for (uint8_t i = 1; i <= 8; i++) {
		add_port(&dialler, 1, i);
		add_port(&listener, 1, i + 8);
	}
	ck_assert_uint_eq(ports_pair(&dialler, &listener, pairs), 8);
	for (size_t i = 0; i < 8; i++)
		require(pairs[i].dialler - dialler.all == pairs[i].listener - listener.all);
}
END_TEST

/* One is down, and one is missing from the list, which shifts the positions of the rest. */
START_TEST(ports_with_no_address_keep_their_namesakes)
{
	struct ports dialler = { 0 }, listener = { 0 };
	struct pair pairs[PORTS_MAX];

	for (uint8_t i = 0; i < 8; i++) {
		add_port(&dialler, 1, i)->ip = (struct ip){ 0 };
		if (i != 4)
			add_port(&listener, 1, i)->ip = (struct ip){ 0 };
	}
	dialler.all[0].up = false;
	require(ports_pair(&dialler, &listener, pairs) >= 6);
	for (size_t i = 0; i < 6; i++)
		require(port_is(pairs[i].dialler, pairs[i].listener));
}
END_TEST

/* Gives both sides new ports in `count` subnets, and returns how many rails the peer then has. */
static unsigned replace_ports(struct control_peer *peer, uint8_t first_subnet, uint8_t count)
{
	static struct ports theirs;
	unsigned present = 0;

	peer->control->ports.count = theirs.count = 0;
	for (uint8_t i = 0; i < count; i++) {
		add_port(&peer->control->ports, first_subnet + i, 1);
		add_port(&theirs, first_subnet + i, 2);
	}
	peer->their_ports = (struct port_list){ theirs.all, count };
	peer->theirs.has_ports = true;
	rails_update(peer, false);
	for (unsigned i = 0; i < peer->snapshot.rail_count; i++)
		present += peer->rails[i]->present;
	return present;
}

static int overfill_the_table(struct control *control, void *arg)
{
	struct control_peer *peer;

	(void)arg;
	succeeds(control_peer_new(control, false, &peer));
	peer->theirs.transports = 1U << HAUL_TRANSPORT_VERBS;
	ck_assert_uint_eq(replace_ports(peer, 0, PORTS_MAX), PORTS_MAX);
	ck_assert_uint_eq(replace_ports(peer, 100, 2), 2);
	ck_assert_uint_eq(peer->snapshot.rail_count, RAILS_MAX);
	ck_assert_uint_eq(replace_ports(peer, 200, 4), 4);
	peer->their_ports = (struct port_list){ 0 };
	return 0;
}

START_TEST(new_rails_each_find_a_place_in_a_full_table)
{
	struct haul_config *config;
	struct haul_engine *engine;

	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 pin=no transports=verbs"));
	succeeds(haul_engine_open(config, &engine));
	haul_config_free(config);
	succeeds(control_call(&engine->control, overfill_the_table, NULL));
	haul_engine_close(engine);
}
END_TEST

void rails_tests(TCase *tests)
{
	tcase_add_test(tests, ports_pair_with_their_neighbours_in_whatever_order);
	tcase_add_test(tests, a_spare_port_shares_a_partner_only_within_its_subnet);
	tcase_add_test(tests, a_port_that_is_down_or_of_another_kind_has_no_partner);
	tcase_add_test(tests, ports_in_one_subnet_pair_by_position);
	tcase_add_test(tests, ports_with_no_address_keep_their_namesakes);
	tcase_add_test(tests, new_rails_each_find_a_place_in_a_full_table);
}
