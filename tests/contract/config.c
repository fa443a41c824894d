/* Configuration as a caller sees it, the log hook, and being a good guest. */
#include <signal.h>
#include <sys/stat.h>

#include "harness.h"

TEST(the_version_and_the_transports_have_names, TCP | THREADS)
{
	static const char *const names[] = { "none", "shm", "verbs", "tcp" };
	unsigned major, minor, patch;
	char more;

	check_int(sscanf(haul_version(), "%u.%u.%u%c", &major, &minor, &patch, &more), ==, 3);
	for (size_t i = 0; i < COUNT(names); i++)
		check(!strcmp(haul_transport_name((enum haul_transport)i), names[i]));
}

TEST(every_key_is_described_and_takes_its_own_default, TCP | THREADS)
{
	struct haul_config *config;
	struct haul_config_key key;
	unsigned count = 0;

	ok(haul_config_new(&config));
	for (; !haul_config_describe(count, &key, sizeof(key)); count++) {
		check(*key.name && *key.allowed && *key.help);
		ok(haul_config_set(config, key.name, key.initial));
		if (!strcmp(key.name, "key_file") || !strcmp(key.name, "devices"))
			continue;
		refused(haul_config_set(config, key.name, "bogus"), -EINVAL);
		check_text(haul_last_error(), key.name);
		check_text(haul_last_error(), "bogus");
		check_text(haul_last_error(), key.allowed);
	}
	check_int(count, >, 40);
	refused(haul_config_describe(count, &key, sizeof(key)), -ENOENT);
	refused(haul_config_set(config, "wrokers", "1"), -EINVAL);
	check_text(haul_last_error(), "wrokers");
	check_text(haul_last_error(), "workers");
	haul_config_free(config);
}

TEST(every_call_that_drives_a_worker_needs_a_reactor, TCP | THREADS)
{
	struct haul_worker *worker;

	node_open(&initiator, INITIATOR, "");
	ok(haul_worker_get(initiator.engine, 0, &worker));
	refused(haul_worker_poll(worker, 1), -EINVAL);
	refused(haul_worker_arm(worker), -EINVAL);
	refused(haul_worker_fd(worker), -EINVAL);
	refused(haul_worker_timeout(worker), -EINVAL);
	check_text(haul_last_error(), "reactor=yes");
}

TEST(sizes_and_times_are_read_as_people_write_them, TCP | THREADS)
{
	static const char *const sixty_four_k[] = { "65536", "64K", "64KiB", "64 kb", "0.0625M" };
	static const char *const nonsense[] = { "",         "K",   "-1",
						"1X",       "1 2", "99999999999999999999",
						"20000000T" };
	uint64_t value;

	for (size_t i = 0; i < COUNT(sixty_four_k); i++) {
		ok(haul_size_parse(sixty_four_k[i], &value));
		check_int(value, ==, 64 * KIB);
	}
	ok(haul_size_parse("1.5G", &value));
	check_int(value, ==, 3 * GIB / 2);
	ok(haul_time_parse("200ms", &value));
	check_int(value, ==, 200000000);
	for (size_t i = 0; i < COUNT(nonsense); i++)
		check(haul_size_parse(nonsense[i], &value) < 0 &&
		      haul_time_parse(nonsense[i], &value) < 0);
	check_int(value, ==, 200000000);
}

static unsigned workers_with(const struct haul_config *config)
{
	struct haul_engine *engine;

	ok(haul_engine_open(config, &engine));
	const unsigned count = haul_worker_count(engine);
	haul_engine_close(engine);
	return count;
}

TEST(several_settings_take_effect_together_or_not_at_all, TCP | THREADS)
{
	struct haul_config *config = setting_config(TARGET, "timeout=1s;workers=2 spin=0");

	refused(haul_config_parse(config, "workers=3 spin=never"), -EINVAL);
	check_int(workers_with(config), ==, 2);
	haul_config_free(config);
}

TEST(the_environment_overrides_the_program, TCP | THREADS)
{
	struct haul_config *config = setting_config(TARGET, "workers=2");
	struct haul_engine *engine;

	setenv("HAUL_OPTIONS", "workers=3", true);
	check_int(workers_with(config), ==, 3);
	check_int(workers_with(NULL), ==, 3);
	setenv("HAUL_OPTIONS", "workers=many", true);
	refused(haul_engine_open(config, &engine), -EINVAL);
	check_text(haul_last_error(), "HAUL_OPTIONS");
	haul_config_free(config);
}

static void fail_on_this_thread(unsigned index)
{
	uint64_t value;

	check(haul_size_parse(text("thread%u", index), &value) < 0);
	check_text(haul_last_error(), text("thread%u", index));
}

TEST(each_thread_has_its_own_last_error, TCP | THREADS)
{
	fail_on_this_thread(9);
	in_threads(2, fail_on_this_thread);
	check_text(haul_last_error(), "thread9");
}

TEST(a_stream_lane_s_settings_read_back, STREAM)
{
	uint64_t value;

	pair_open("lane_depth=32 slice_size=64K");
	round_trip(&initiator, 64);
	ok(haul_rail_setting(initiator.engine, initiator.peer, 0, "lane_depth", &value));
	check_int(value, ==, 32);
	ok(haul_rail_setting(initiator.engine, initiator.peer, 0, "slice_size", &value));
	check_int(value, ==, 64 * KIB);
	refused(haul_rail_setting(initiator.engine, initiator.peer, 0, "bogus", &value), -EINVAL);
	refused(haul_rail_setting(initiator.engine, initiator.peer, 9, "lane_depth", &value),
		-ENOENT);
}

TEST(a_queue_pair_s_settings_read_back, VERBS)
{
	static const struct {
		const char *key;
		uint64_t value;
	} wanted[] = {
		{ "mtu", 512 },          { "traffic_class", 96 },  { "flow_label", 4660 },
		{ "ack_timeout", 17 },   { "retry_count", 5 },     { "rnr_retry", 6 },
		{ "rnr_timer", 9 },      { "reads_out", 4 },       { "reads_in", 4 },
		{ "lane_depth", 32 },    { "signal_interval", 4 }, { "chain_length", 8 },
		{ "slice_size", 16384 }, { "pkey_index", 0 },      { "max_sge", 2 },
		{ "inline_size", 32 },
	};
	const char *options = "";
	uint64_t value;

	for (size_t i = 0; i < COUNT(wanted); i++)
		options = text("%s %s=%" PRIu64, options, wanted[i].key, wanted[i].value);
	options = strdupa(options);
	pair_open(options);
	round_trip(&initiator, MIB);
	/* The other rail may have carried all of that. */
	eventually(!haul_rail_setting(initiator.engine, initiator.peer, 0, "mtu", &value));
	for (size_t i = 0; i < COUNT(wanted); i++) {
		ok(haul_rail_setting(initiator.engine, initiator.peer, 0, wanted[i].key, &value));
		require(value == wanted[i].value, "%s is %" PRIu64, wanted[i].key, value);
	}
}

TEST(a_device_that_is_not_there_is_named, VERBS)
{
	struct haul_config *config = setting_config(TARGET, "devices=nothing_0");
	struct haul_engine *engine;

	check_int(haul_engine_open(config, &engine), <, 0);
	check_text(haul_last_error(), "nothing_0");
	haul_config_free(config);
}

TEST(the_log_has_levels, TCP)
{
	target_open("log_level=error");
	initiator_open("log_level=info", target.address);
	eventually(node_logged(&initiator, target.address));
	check(!node_logged(&target, "\n") && !initiator.warnings);
}

/* Returns whether the strangers came fast enough for the limit to apply to them. */
static bool log_a_burst_of_strangers(void)
{
	enum {
		STRANGERS = 500,
		LINES_PER_SECOND = 101 /* with the one that says how many were dropped */
	};
	const int64_t start = now_ms();

	target_open("log_level=debug");
	for (unsigned i = 0; i < STRANGERS; i++) {
		const int fd = connected_socket(target.address);

		check(write(fd, "GET / HTTP/1.0\r\nHost: localhost\r\n\r\n", 35) == 35);
		close(fd);
	}
	initiator_open("", target.address);

	const unsigned lines = target.lines;
	const int64_t allowed = ((now_ms() - start + 1) / 1000 + 1) * LINES_PER_SECOND;
	check_int(lines, >, 0);
	check_int(lines, <=, allowed);
	nodes_close();
	return allowed < STRANGERS;
}

TEST(the_log_is_rate_limited, TCP)
{
	eventually(log_a_burst_of_strangers());
}

TEST(haul_prints_nothing_and_handles_no_signal, ANYWHERE)
{
	struct sigaction before[NSIG] = { 0 }, after;
	struct haul_config *config = setting_config(INITIATOR, "log_level=debug");
	const char *output = temporary_file("");
	struct haul_engine *engine;
	struct stat written;
	haul_peer peer;

	unsetenv("CONTRACT_LOG");
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	check(freopen(output, "a", stdout) && freopen(output, "a", stderr));
	pair_open("");
	ok(haul_engine_open(config, &engine));
	haul_config_free(config);
	ok(haul_connect(engine, target.address, &peer));
	next_event(&target, HAUL_GOT_PEER_UP);
	round_trip(&initiator, MIB);
	node_close(&target);
	run(&initiator, OP(WRITE, .timeout_ms = 20, .buf = buffer, .len = MIB));
	haul_engine_close(engine);

	for (int number = 1; number < NSIG; number++)
		check(sigaction(number, NULL, &after) ||
		      after.sa_handler == before[number].sa_handler);
	check(!fflush(NULL) && !stat(output, &written) && !written.st_size);
}

static const char *value_of(const struct haul_config *config, const char *key)
{
	char value[HAUL_TEXT_MAX];

	ok(haul_config_get(config, key, value, sizeof(value)));
	return text("%s", value);
}

TEST(the_configuration_reads_back_as_it_can_be_set, TCP)
{
	static const char *const cases[][3] = {
		{ "timeout", "1.5 s", "1500ms" },
		{ "slice_size", "1024K", "1M" },
		{ "cpus", "0,1,2,5", "0-2,5" },
		{ "transports", "tcp,shm", "shm,tcp" },
		{ "arena_limit", "none", "none" },
		{ "auth", "TLS", "tls" },
		{ "pin", "off", "no" },
		{ "devices", "a:1, b", "a:1,b" },
	};
	struct haul_config *config;
	struct haul_config_key key;
	char small[4];

	ok(haul_config_new(&config));
	for (unsigned i = 0; !haul_config_describe(i, &key, sizeof(key)); i++)
		ok(haul_config_set(config, key.name, value_of(config, key.name)));
	for (size_t i = 0; i < COUNT(cases); i++) {
		ok(haul_config_set(config, cases[i][0], cases[i][1]));
		check(!strcmp(value_of(config, cases[i][0]), cases[i][2]));
	}
	refused(haul_config_get(config, "timeout", small, sizeof(small)), -ERANGE);
	refused(haul_config_get(config, "timeuot", small, sizeof(small)), -EINVAL);
	haul_config_free(config);

	setenv("HAUL_OPTIONS", "credits=7", 1);
	node_open(&target, TARGET, "workers=auto");
	ok(haul_engine_config(target.engine, &config));
	check(!strcmp(value_of(config, "credits"), "7"));
	check(!strcmp(value_of(config, "workers"), text("%u", haul_worker_count(target.engine))));
	haul_config_free(config);
}
