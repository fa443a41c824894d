/* Configuration, sizes and times. */
#include "base/clock.h"
#include "fixture.h"

struct example {
	const char *text;
	uint64_t value;
};

START_TEST(sizes_are_read_as_people_write_them)
{
	static const struct example good[] = {
		{ "0", 0 },
		{ "010", 10 },
		{ "64K", 65536 },
		{ "64KiB", 65536 },
		{ " 64 kb\r\n", 65536 },
		{ "1.5G", 3 * GIB / 2 },
		{ ".5m", MIB / 2 },
		{ "1.1k", 1126 },
		{ "7 bytes", 7 },
		{ "18446744073709551615", UINT64_MAX },
		{ "15.99999999999999999999999E", UINT64_MAX },
	};
	static const char *const bad[] = { "",     "K",   ".",   "-1",  "1.5",
					   "1,5G", "1e3", "1 2", "4KK", "1..2K" };
	uint64_t value;

	for (size_t i = 0; i < COUNT_OF(good); i++) {
		succeeds(haul_size_parse(good[i].text, &value));
		ck_assert_uint_eq(value, good[i].value);
	}
	value = 1;
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		fails(haul_size_parse(bad[i], &value), -EINVAL, "not a size");
	fails(haul_size_parse("16E", &value), -ERANGE, "16E");
	fails(haul_size_parse("18446744073709551616", &value), -ERANGE, "too large");
	ck_assert_uint_eq(value, 1);
}
END_TEST

START_TEST(times_need_a_unit)
{
	static const struct example good[] = {
		{ "0", 0 },
		{ "200ms", 200 * MILLISECOND },
		{ "1.5 S", 1500 * MILLISECOND },
		{ "50\xc2\xb5s", 50 * MICROSECOND },
		{ "2min", 120 * SECOND },
		{ "1h", 3600 * SECOND },
	};
	uint64_t value;

	for (size_t i = 0; i < COUNT_OF(good); i++) {
		succeeds(haul_time_parse(good[i].text, &value));
		ck_assert_uint_eq(value, good[i].value);
	}
	fails(haul_time_parse("30", &value), -EINVAL, "unit");
	fails(haul_time_parse("0.5", &value), -EINVAL, "unit");
	fails(haul_time_parse("9999999h", &value), -ERANGE, "too large");
}
END_TEST

START_TEST(every_key_is_described_and_takes_its_default)
{
	struct haul_config_key key;
	struct haul_config *given;
	struct config config;
	unsigned index = 0;

	succeeds(haul_config_new(&given));
	for (; !haul_config_describe(index, &key, sizeof(key)); index++) {
		require(key.allowed[0] && key.help[0]);
		succeeds(haul_config_set(given, key.name, key.initial));
	}
	haul_config_free(given);
	require(index && haul_config_describe(index, &key, sizeof(key)) == -ENOENT);
	succeeds(config_load(&config, NULL));
	require(config.workers >= 1 && config.workers <= 8 && config.pin && !config.reactor);
	require(config.timeout == 30 * SECOND && config.slice_size == 256 * KIB);
	require(config.mtu == CONFIG_AUTO && config.log_level == HAUL_LOG_WARNING);
	require(config_allows(&config, HAUL_TRANSPORT_SHM) && !config.devices[0]);
}
END_TEST

START_TEST(values_may_have_blanks)
{
	struct config config;

	succeeds(load_config(&config,
			     "slice_size=64 kb workers=2 key_file=/my keys/a=b pin = Off;"
			     "transports=tcp, verbs\r\ndevices=a:0x1, b traffic_class=0x68"));
	require(config.slice_size == 64 * KIB && config.workers == 2 && !config.pin);
	ck_assert_str_eq(config.key_file, "/my keys/a=b");
	ck_assert_str_eq(config.devices, "a:1,b");
	require(config.transports == (1U << HAUL_TRANSPORT_TCP | 1U << HAUL_TRANSPORT_VERBS));
	require(config.traffic_class == 0x68);
	succeeds(load_config(&config, "devices= key_file=\"a; b=c\" auth=key"));
	ck_assert_str_eq(config.key_file, "a; b=c");
}
END_TEST

START_TEST(mistakes_name_themselves)
{
	static const char *const mistakes[][2] = {
		{ "slicesize=4K", "\"slicesize\"; the nearest is slice_size" },
		{ "lane_depth=7", "lane_depth cannot be \"7\": it takes 8 to 4096" },
		{ "timeout=30", "unit" },
		{ "mtu=1500", "1024" },
		{ "workers=0", "1 to 256" },
		{ "pin=maybe", "yes or no" },
		{ "transports=tcp,rdma", "shm, verbs and tcp" },
		{ "transports=", "shm" },
		{ "cpus=3-1", "0-3,8" },
		{ "cpus=99999", "0-3,8" },
		{ "cpus=1020-1023", "CPU 1020" },
		{ "devices=a:0", "NAME:PORT" },
		{ "workers", "KEY=VALUE" },
		{ "key_file='a", "quote" },
		{ "auth=key", "key_file" },
		{ "keepalive=6s", "twice" },
		{ "keepalive=1ms peer_timeout=2ms", "5ms to 1h" },
	};
	struct config config;

	for (size_t i = 0; i < COUNT_OF(mistakes); i++)
		fails(load_config(&config, mistakes[i][0]), -EINVAL, mistakes[i][1]);
}
END_TEST

START_TEST(parsing_takes_all_or_nothing)
{
	struct haul_config *given;
	struct config config;

	succeeds(haul_config_new(&given));
	ck_assert_int_eq(haul_config_parse(given, "credits=5 pin=maybe"), -EINVAL);
	succeeds(config_load(&config, given));
	ck_assert_uint_eq(config.credits, 256);
	haul_config_free(given);
}
END_TEST

START_TEST(the_environment_overrides)
{
	struct config config;
	uint64_t value;

	setenv("HAUL_OPTIONS", "credits=9", 1);
	succeeds(load_config(&config, "credits=5 mtu=1K"));
	succeeds(config_number(&config, "credits", &value));
	require(value == 9 && config.mtu == 1024);
	fails(config_number(&config, "pin", &value), -EINVAL, "not a number");
	setenv("HAUL_OPTIONS", "credit=9", 1);
	fails(config_load(&config, NULL), -EINVAL, "HAUL_OPTIONS");
	unsetenv("HAUL_OPTIONS");
}
END_TEST

void config_tests(TCase *tests)
{
	tcase_add_test(tests, sizes_are_read_as_people_write_them);
	tcase_add_test(tests, times_need_a_unit);
	tcase_add_test(tests, every_key_is_described_and_takes_its_default);
	tcase_add_test(tests, values_may_have_blanks);
	tcase_add_test(tests, mistakes_name_themselves);
	tcase_add_test(tests, parsing_takes_all_or_nothing);
	tcase_add_test(tests, the_environment_overrides);
}
