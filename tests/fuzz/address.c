/* Addresses as people write them. A numeric one survives a round trip. No name is resolved. */
#include "base/address.h"

#include "fuzz.h"

static void round_trip(const struct address *address)
{
	char text[HAUL_ADDRESS_MAX];
	struct host_port where;
	struct address again;

	address_format(address, text);
	require(address_parse(text, &where) == 0);
	require(address_resolve(&where, false, &again, 1) == 1);
	const struct ip before = address_ip(address);
	const struct ip after = address_ip(&again);

	require(!memcmp(&before, &after, sizeof(before)));
	require(address_port(&again) == address_port(address));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = text_of(data, size);
	struct host_port where;
	struct address found[2];
	const int error = address_parse(text, &where);

	free(text);
	require(!error || refuses(error));
	if (error)
		return 0;
	require(memchr(where.host, '\0', sizeof(where.host)));
	const int count = address_resolve(&where, false, found, COUNT_OF(found));

	require(count > 0 || refuses(count));
	for (int i = 0; i < count; i++) {
		require(address_port(&found[i]) == where.port);
		round_trip(&found[i]);
	}
	return 0;
}
