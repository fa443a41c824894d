/* Key files. A bad one leaves no secret behind, and a good one survives a round trip. */
#include "control/keys.h"
#include "fuzz.h"

static void round_trip(const struct keys *keys)
{
	static char text[KEYS_MAX * (KEY_ID_MAX + 2 * SECRET_MAX + 2)];
	static struct keys again;
	char *end = text;

	for (const struct key *key = keys->all; key < keys->all + keys->count; key++) {
		require(key->length <= SECRET_MAX && keys_find(keys, key->id) == key);
		end += sprintf(end, "%s ", key->id);
		for (size_t i = 0; i < key->length; i++)
			end += sprintf(end, "%02x", key->secret[i]);
		*end++ = '\n';
	}
	require(keys_parse(&again, text, (size_t)(end - text), "again") == 0);
	require(again.count == keys->count &&
		!memcmp(again.all, keys->all, keys->count * sizeof(*keys->all)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct keys none;
	static struct keys keys;
	const int error = keys_parse(&keys, data, size, "input");

	if (error) {
		require(refuses(error) && !memcmp(&keys, &none, sizeof(keys)));
		return 0;
	}
	require(keys.count >= 1 && keys.count <= KEYS_MAX);
	round_trip(&keys);
	return 0;
}
