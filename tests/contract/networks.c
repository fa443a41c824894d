/* Name servers, dead addresses, firewalls and balancers between two engines. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <semaphore.h>

#include "relay.h"

/* ---- Names. These tests are their own name server, for names that end in .test ---- */

static sem_t answers; /* a name that starts with "silent" waits for one of these */
static _Atomic unsigned silent_lookups;
static char known_hosts[4][INET_ADDRSTRLEN]; /* the addresses of any other name */

__attribute__((visibility("default"))) int getaddrinfo(const char *name, const char *service,
						       const struct addrinfo *hints,
						       struct addrinfo **found)
{
	__typeof__(getaddrinfo) *const real = dlsym(RTLD_NEXT, "getaddrinfo");

	if (!name || !strstr(name, ".test") || (hints && hints->ai_flags & AI_NUMERICHOST))
		return real(name, service, hints, found);
	if (!strncmp(name, "silent", strlen("silent"))) {
		silent_lookups++;
		sem_wait(&answers);
		silent_lookups--;
		return EAI_AGAIN;
	}
	for (size_t i = 0; i < COUNT(known_hosts) && *known_hosts[i]; i++) {
		check(!real(known_hosts[i], service, hints, found));
		found = &(*found)->ai_next;
	}
	return 0;
}

static const char *target_port(void)
{
	return strrchr(target.address, ':') + 1;
}

TEST(a_name_that_gets_no_answer_delays_no_other_name_nor_a_close, TCP)
{
	enum {
		NAMES = 20,
		SESSIONS_EACH = 3
	};
	haul_peer peer;

	check(!sem_init(&answers, 0, 0));
	strcpy(known_hosts[0], own_host());
	target_open("");
	node_open(&initiator, INITIATOR, "");
	for (unsigned i = 0; i < NAMES * SESSIONS_EACH; i++)
		ok(haul_connect(initiator.engine, text("silent-%u.test:1", i % NAMES), &peer));
	node_join(&initiator, text("known.test:%s", target_port()));
	eventually(silent_lookups == NAMES);
	ok(haul_peer_close(initiator.engine, peer));
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
	node_close(&initiator);
	check_int(silent_lookups, ==, NAMES);
	for (unsigned i = 0; i < NAMES; i++)
		sem_post(&answers);
	eventually(!silent_lookups);
}

/* Makes an address at the target's port ignore every new connection, by filling its backlog. */
static void swallow_connections(const char *host)
{
	struct sockaddr_in name = { .sin_family = AF_INET,
				    .sin_port = htons((uint16_t)atoi(target_port())) };
	const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	check(inet_pton(AF_INET, host, &name.sin_addr) == 1);
	check(!bind(fd, (struct sockaddr *)&name, sizeof(name)) && !listen(fd, 0));
	check(connected_socket(text("%s:%s", host, target_port())) >= 0);
}

/* Another loopback address of this test's own. The second byte of own_host() is at most 128. */
static const char *spare_host(void)
{
	struct in_addr address;

	check(inet_pton(AF_INET, own_host(), &address) == 1);
	address.s_addr = htonl(ntohl(address.s_addr) + (127U << 16));
	return inet_ntoa(address);
}

TEST(an_address_that_never_answers_does_not_hold_up_the_next, TCP)
{
	target_open("");
	strcpy(known_hosts[0], spare_host());
	strcpy(known_hosts[1], own_host());
	swallow_connections(known_hosts[0]);
	initiator_open(SLOW_TIMERS, text("both.test:%s", target_port()));
	round_trip(&initiator, KIB);
}

TEST(a_name_whose_only_address_never_answers_is_reported, TCP)
{
	target_open("");
	strcpy(known_hosts[0], spare_host());
	swallow_connections(known_hosts[0]);
	node_open(&initiator, INITIATOR, "connect_timeout=50ms");
	ok(haul_connect(initiator.engine, text("dead.test:%s", target_port()), &initiator.peer));
	const struct haul_result down = next_event(&initiator, HAUL_GOT_PEER_DOWN);

	check_int(down.status, ==, -ETIMEDOUT);
	check_text(down.reason, known_hosts[0]);
}

/* ---- Firewalls ---- */

static int socket_option(int fd, int level, int name)
{
	int value = -1;

	(void)getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

TEST(an_idle_lane_is_kept_alive_and_has_the_traffic_class, TCP)
{
	unsigned lanes = 0, marked = 0;

	pair_open("peer_timeout=6s traffic_class=96");
	round_trip(&initiator, KIB);
	for (int fd = 0; fd < 256; fd++) {
		lanes += socket_option(fd, SOL_SOCKET, SO_KEEPALIVE) == 1 &&
			 socket_option(fd, IPPROTO_TCP, TCP_KEEPIDLE) == 3;
		marked += socket_option(fd, SOL_SOCKET, SO_ACCEPTCONN) == 0 &&
			  socket_option(fd, IPPROTO_IP, IP_TOS) == 96;
	}
	check_int(lanes, >=, 2);
	check_int(marked, ==, lanes + 2); /* and both ends of the control connection */
}

/* ---- Balancers ---- */

TEST(a_session_works_behind_a_balancer, TCP)
{
	static struct node replica;

	target_open("workers=2");
	node_open(&replica, TARGET, "");
	node_listen(&replica);
	const char *address = relay_start(target.address);

	relay_divert(replica.address, 15);
	initiator_open("workers=2", address);
	round_trip(&initiator, MIB);
	check_int(lanes_lost(&initiator), ==, 0);
	check_int(initiator.warnings + target.warnings + replica.warnings, ==, 0);
}

/* ---- TCP over several links ---- */

static unsigned rail_named(const char *name)
{
	unsigned rail = 0;

	while (strcmp(rail_info(&initiator, rail).name, name) != 0)
		rail++;
	return rail;
}

TEST(an_interface_that_does_not_exist_is_refused, TCP)
{
	struct haul_config *config = setting_config(TARGET, "");

	refused(haul_config_set(config, "tcp_interfaces", "lo,absent0"), -EINVAL);
	check_text(haul_last_error(), "absent0");
	refused(haul_config_set(config, "tcp_interfaces", "lo,lo"), -EINVAL);
	haul_config_free(config);
}

TEST(interfaces_that_both_sides_name_replace_the_dialled_address, TCP)
{
	node_open(&target, TARGET, "tcp_interfaces=lo");
	ok(haul_listen(target.engine, "127.0.0.1:0"));
	ok(haul_engine_address(target.engine, 0, target.address));
	pool = allocate(&target, POOL);
	expose(&target, "pool", pool, POOL, HAUL_READ | HAUL_WRITE);
	initiator_open("tcp_interfaces=lo", target.address);
	round_trip(&initiator, MIB);
	check_int(rail_counters(&initiator, rail_named("tcp:lo-lo")).bytes, >=, 2 * MIB);
	check_int(rail_counters(&initiator, rail_named("tcp")).bytes, ==, 0);

	node_close(&initiator);
	initiator_open("", target.address);
	round_trip(&initiator, MIB);
	check_int(rail_counters(&initiator, rail_named("tcp")).bytes, >=, 2 * MIB);
}

static void cut_the_first_link(void)
{
	rail_set_up(0, false);
}

static bool sweep_uses(unsigned rail)
{
	const uint64_t before = rail_counters(&initiator, rail).bytes;

	verified_sweep(&initiator, 256 * KIB, NULL);
	return rail_counters(&initiator, rail).bytes > before + 256 * KIB;
}

TEST(tcp_spreads_over_two_links_and_outlives_the_loss_of_one, GUEST | RAILS)
{
	node_open(&target, TARGET, "transports=tcp tcp_interfaces=a0,a1 auth=none");
	ok(haul_listen(target.engine, "192.0.2.5:0"));
	ok(haul_engine_address(target.engine, 0, target.address));
	pool = allocate(&target, POOL);
	expose(&target, "pool", pool, POOL, HAUL_READ | HAUL_WRITE);
	initiator_open("transports=tcp tcp_interfaces=b0,b1", target.address);
	const unsigned first = rail_named("tcp:b0-a0");

	eventually(sweep_uses(first));
	eventually(sweep_uses(rail_named("tcp:b1-a1")));
	verified_sweep(&initiator, 256 * KIB, cut_the_first_link);
	eventually(!rail_info(&initiator, first).up);
	rail_set_up(0, true);
	eventually(sweep_uses(first));
	check_int(rail_counters(&initiator, rail_named("tcp")).bytes, ==, 0);
}
