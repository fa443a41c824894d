/* Control records. One that decodes is within its limits, and survives a round trip. */
#include "control/record.h"

#include "fuzz.h"

#define is_text(array) memchr(array, '\0', sizeof(array))

static void check_ports(const struct ports *ports)
{
	require(ports->count <= PORTS_MAX);
	for (size_t i = 0; i < ports->count; i++)
		require(is_text(ports->all[i].device) && ports->all[i].slot < DEVICES_MAX);
}

static void check_limits(const struct record *record)
{
	if (record->type == RECORD_HELLO) {
		require(record->hello.key_count <= HELLO_KEYS_MAX);
		for (size_t i = 0; i < record->hello.key_count; i++)
			require(is_text(record->hello.key_ids[i]));
	} else if (record->type == RECORD_INTRO) {
		require(record->intro.instance && record->intro.workers && record->intro.credits);
		require(is_text(record->intro.host.boot_id));
		require(record->intro.place_count <= ADDRESSES_MAX);
		check_ports(&record->intro_ports);
		check_ports(&record->intro_interfaces);
	} else if (record->type == RECORD_PORTS || record->type == RECORD_INTERFACES) {
		check_ports(&record->ports);
	} else if (record->type == RECORD_FAREWELL) {
		require(record->farewell.error < 0 && is_text(record->farewell.why));
	} else if (record->type != RECORD_PROOF) {
		require(record->lane.endpoint.length <= ENDPOINT_MAX && is_text(record->lane.why));
	}
}

static void round_trip(const struct record *record)
{
	uint8_t bytes[RECORD_HEADER + RECORD_MAX];
	struct record again;
	const size_t length = record_encode(bytes, record);

	require(record_length(bytes) == (int)(length - RECORD_HEADER));
	require(record_decode(&again, bytes) == 0);
	require(!memcmp(&again, record, sizeof(again)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct record record;

	if (size < RECORD_HEADER)
		return 0;
	const int body = record_length(data);

	require(refuses(body) || body <= RECORD_MAX);
	if (body < 0 || (size_t)body > size - RECORD_HEADER)
		return 0;
	uint8_t *exact = malloc(RECORD_HEADER + (size_t)body);

	require(exact);
	const int error = record_decode(&record, memcpy(exact, data, RECORD_HEADER + (size_t)body));

	free(exact);
	require(!error || refuses(error));
	if (!error) {
		check_limits(&record);
		round_trip(&record);
	}
	return 0;
}
