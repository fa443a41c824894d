/* Addresses. Only numeric ones are resolved, so nothing leaves the process. */
#include "base/address.h"
#include "unit.h"

static struct address resolve(const char *text)
{
	struct host_port where;
	struct address address;

	succeeds(address_parse(text, &where));
	ck_assert_int_eq(address_resolve(&where, false, &address, 1), 1);
	return address;
}

START_TEST(addresses_print_as_they_were_written)
{
	static const char *const texts[] = { "127.0.0.1:7471", "[::1]:0", "[fe80::1%1]:65535" };
	char text[HAUL_ADDRESS_MAX];

	for (size_t i = 0; i < COUNT_OF(texts); i++) {
		const struct address address = resolve(texts[i]);

		address_format(&address, text);
		ck_assert_str_eq(text, texts[i]);
	}
}
END_TEST

START_TEST(bad_addresses_say_why)
{
	static const char *const mistakes[][2] = {
		{ "", "no port" },        { "host", "no port" },     { "[::1]", "no port" },
		{ "::1:80", "brackets" }, { "a:", "65535" },         { "a:65536", "65535" },
		{ "a:-1", "65535" },      { "a:0x10", "65535" },     { "[::1:80", "character" },
		{ "[]:80", "character" }, { "a b:80", "character" },
	};
	struct host_port where;

	for (size_t i = 0; i < COUNT_OF(mistakes); i++)
		fails(address_parse(mistakes[i][0], &where), -EINVAL, mistakes[i][1]);
}
END_TEST

START_TEST(names_block_and_wildcards_do_not)
{
	struct host_port where;
	struct address found[4];

	succeeds(address_parse(" localhost:1\n", &where));
	ck_assert_int_eq(address_resolve(&where, false, found, COUNT_OF(found)), -EWOULDBLOCK);
	succeeds(address_parse("*:9", &where));
	ck_assert_int_eq(address_resolve(&where, false, found, COUNT_OF(found)), 2);
	require(found[0].any.sa_family == AF_INET6 && found[1].any.sa_family == AF_INET);
	for (size_t i = 0; i < 2; i++) {
		require(address_is_wildcard(&found[i]) && !address_is_loopback(&found[i]));
		require(address_port(&found[i]) == 9);
	}
}
END_TEST

START_TEST(ipv4_is_the_same_when_mapped)
{
	const struct address mapped = resolve("[::ffff:127.0.0.9]:1");
	const struct address plain = resolve("127.0.0.9:1");
	const struct address other = resolve("126.0.0.9:1");
	const struct ip ips[] = { address_ip(&mapped), address_ip(&plain), address_ip(&other) };

	require(address_is_loopback(&mapped) && address_is_loopback(&plain));
	require(!address_is_loopback(&other) && ip_is_v4(&ips[0]) && !ip_is_none(&ips[0]));
	ck_assert_uint_eq(ip_common_bits(&ips[0], &ips[1]), 128);
	ck_assert_uint_eq(ip_common_bits(&ips[1], &ips[2]), 96 + 7);
}
END_TEST

void address_tests(TCase *tests)
{
	tcase_add_test(tests, addresses_print_as_they_were_written);
	tcase_add_test(tests, bad_addresses_say_why);
	tcase_add_test(tests, names_block_and_wildcards_do_not);
	tcase_add_test(tests, ipv4_is_the_same_when_mapped);
}
