/* Sizes, times and counts. One that is read means the same in the smallest unit. */
#include "base/units.h"

#include <haul.h>

#include "fuzz.h"

#define UNTOUCHED UINT64_C(0x5a5a5a5a5a5a5a5a)

static void try(int (*parse)(const char *, uint64_t *), const char *text, const char *unit)
{
	char plain[32];
	uint64_t value = UNTOUCHED;
	uint64_t again;
	const int error = parse(text, &value);

	if (error) {
		require(refuses(error) && value == UNTOUCHED);
		return;
	}
	text_format(plain, sizeof(plain), "%ju%s", (uintmax_t)value, unit);
	require(parse(plain, &again) == 0 && again == value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = text_of(data, size);

	try(haul_size_parse, text, "");
	try(haul_time_parse, text, "ns");
	try(parse_count, text, "");
	free(text);
	return 0;
}
