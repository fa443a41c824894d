/* `haul ping`: times round trips to any engine, and says which transport they use and why. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/cli.h"

#define COUNT_DEFAULT 100
#define COUNT_MAX 1000000
#define NS_PER_US 1000.0

struct ping {
	const char *address;
	struct haul_engine *engine;
	struct haul_queue *queue;
	haul_peer peer;
	struct haul_peer_info info;
	enum haul_security security;
	char error[HAUL_TEXT_MAX]; /* why it stopped early */
	size_t count, done;
	uint64_t *times;
};

/* Uses a lookup, because every engine answers one, even if only with -ENOENT. */
static bool round_trip(struct ping *ping)
{
	struct haul_ticket ticket;
	const struct haul_op op = {
		.kind = HAUL_OP_LOOKUP,
		.flags = HAUL_FAIL_FAST,
		.peer = ping->peer,
		.name = "haul-ping",
		.ticket_out = &ticket,
	};
	struct haul_result result = { 0 };
	int status = haul_submit(ping->queue, &op, 1);

	while (!status || status == -EINTR)
		status = haul_reap(ping->queue, &result, 1, -1);
	if (status > 0 && (!result.status || result.status == -ENOENT))
		return true;
	snprintf(ping->error, sizeof(ping->error), "%s",
		 status > 0 ? result.reason : haul_last_error());
	return false;
}

static int by_value(const void *a, const void *b)
{
	const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

	return (x > y) - (x < y);
}

static void measure(struct ping *ping)
{
	/* The first round trip waits for the handshake and a lane, so it is not timed. */
	for (bool up = round_trip(ping); up && ping->done < ping->count;) {
		const uint64_t start = cli_now();

		up = round_trip(ping);
		if (up)
			ping->times[ping->done++] = cli_now() - start;
	}
	qsort(ping->times, ping->done, sizeof(*ping->times), by_value);
	haul_peer_describe(ping->engine, ping->peer, &ping->info, sizeof(ping->info));
	haul_peer_security(ping->engine, ping->peer, &ping->security);
}

static double percentile_us(const struct ping *ping, size_t percent)
{
	return (double)ping->times[MIN(ping->done * percent / 100, ping->done - 1)] / NS_PER_US;
}

static bool get_rail(const struct ping *ping, unsigned index, struct haul_rail_info *rail)
{
	return !haul_rail_describe(ping->engine, ping->peer, index, rail, sizeof(*rail));
}

static void print_line(const char *label, const char *name, const char *text)
{
	printf("  %-10s ", label);
	print_escaped(stdout, name, strlen(name));
	fputs(": ", stdout);
	print_escaped(stdout, text, strlen(text));
	putchar('\n');
}

static const struct security {
	const char *name, *meaning;
} securities[] = {
	[HAUL_SECURITY_NONE] = { "none", "" },
	[HAUL_SECURITY_PROOF] = { "proof", "proved without TLS, because the peer is too old" },
	[HAUL_SECURITY_TLS] = { "tls", "proved with TLS; data is not encrypted" },
	[HAUL_SECURITY_ENCRYPTED] = { "encrypted", "proved with TLS; data is encrypted too" },
};

static const struct security *security_of(const struct ping *ping)
{
	return &securities[MIN((size_t)ping->security, (size_t)HAUL_SECURITY_ENCRYPTED)];
}

static void print_text(const struct ping *ping)
{
	struct haul_rail_info rail;
	char why[HAUL_TEXT_MAX];

	if (!ping->info.instance)
		return;
	printf("%s: engine %016" PRIx64 ", over %s\n", ping->address, ping->info.instance,
	       haul_transport_name(ping->info.transport));
	if (*ping->info.key_id)
		print_line("key", ping->info.key_id, security_of(ping)->meaning);
	for (enum haul_transport t = HAUL_TRANSPORT_SHM; t <= HAUL_TRANSPORT_TCP; t++)
		if (!haul_peer_explain(ping->engine, ping->peer, t, why))
			print_line(t == ping->info.transport ? "using" : "not using",
				   haul_transport_name(t), why);
	for (unsigned i = 0; get_rail(ping, i, &rail); i++)
		print_line("rail", rail.name, rail.up ? "up" : rail.reason);
	if (ping->done)
		printf("%zu round trips: min %.1f, median %.1f, p99 %.1f, max %.1f us\n",
		       ping->done, percentile_us(ping, 0), percentile_us(ping, 50),
		       percentile_us(ping, 99), percentile_us(ping, 100));
}

static void print_json_paths(const struct ping *ping, struct json *json)
{
	struct haul_rail_info rail;
	char why[HAUL_TEXT_MAX];

	json_open(json, "why", '{');
	for (enum haul_transport t = HAUL_TRANSPORT_SHM; t <= HAUL_TRANSPORT_TCP; t++)
		if (!haul_peer_explain(ping->engine, ping->peer, t, why))
			json_text(json, haul_transport_name(t), why);
	json_close(json, '}');
	json_open(json, "rails", '[');
	for (unsigned i = 0; get_rail(ping, i, &rail); i++) {
		json_open(json, NULL, '{');
		json_text(json, "name", rail.name);
		json_text(json, "transport", haul_transport_name(rail.transport));
		json_bool(json, "up", rail.up);
		json_text(json, "reason", rail.reason);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void print_json(const struct ping *ping)
{
	struct json json = { 0 };

	json_open(&json, NULL, '{');
	json_text(&json, "address", ping->address);
	json_value(&json, "instance", "\"%016" PRIx64 "\"", ping->info.instance);
	json_text(&json, "transport", haul_transport_name(ping->info.transport));
	json_text(&json, "key_id", ping->info.key_id);
	json_text(&json, "security", security_of(ping)->name);
	print_json_paths(ping, &json);
	json_value(&json, "round_trips", "%zu", ping->done);
	if (ping->done) {
		json_value(&json, "min_us", "%.2f", percentile_us(ping, 0));
		json_value(&json, "p50_us", "%.2f", percentile_us(ping, 50));
		json_value(&json, "p99_us", "%.2f", percentile_us(ping, 99));
		json_value(&json, "max_us", "%.2f", percentile_us(ping, 100));
	}
	json_text(&json, "error", ping->error);
	json_close(&json, '}');
}

static int ping_peer(const struct cli *cli, struct ping *ping)
{
	if (haul_connect(ping->engine, ping->address, &ping->peer) ||
	    haul_queue_open(ping->engine, NULL, &ping->queue))
		return cli_fail("%s", haul_last_error());
	measure(ping);
	if (cli->json)
		print_json(ping);
	else
		print_text(ping);
	haul_queue_close(ping->queue, NULL, NULL);
	if (ping->done < ping->count)
		return cli_fail("%s: %s", ping->address, ping->error);
	return EXIT_SUCCESS;
}

static int run(struct cli *cli)
{
	static const struct option options[] = { { "count", required_argument, NULL, 'c' },
						 CLI_OPTIONS };
	struct ping ping = { .count = COUNT_DEFAULT };
	int status = EXIT_FAILURE;

	while (cli_option(cli, "c:ho:", options) != -1) {
		char *end;

		ping.count = strtoul(optarg, &end, 10);
		if (*end || !ping.count || ping.count > COUNT_MAX)
			cli_misuse(cli, "--count takes 1 to %d, not '%s'", COUNT_MAX, optarg);
	}
	cli_operands(cli, 1, 1);

	const struct file_url url = cli_address(cli, cli->argv[0]);

	ping.address = url.address;
	ping.times = calloc(ping.count, sizeof(*ping.times));
	if (!ping.times)
		return cli_fail("%s", strerror(ENOMEM));
	ping.engine = cli_engine(cli, "workers=1 reactor=yes timeout=5s log_level=error");
	if (ping.engine) {
		status = ping_peer(cli, &ping);
		haul_engine_close(ping.engine);
	}
	free(ping.times);
	return status;
}

const struct command ping_command = {
	.name = "ping",
	.summary = "time round trips to an engine, and say which transport they take and why",
	.usage = "HOST:PORT\n\n"
		 "  -c, --count N           make N round trips (default: 100)\n",
	.run = run,
};
