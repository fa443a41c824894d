/* Configuration text. All of it takes effect or none does, and twice is the same as once. */
#include "base/config.h"

#include "fuzz.h"

/* Gives zeros for settings that contradict each other. */
static void load(struct config *config, const struct haul_config *given)
{
	const int error = config_load(config, given);

	require(!error || refuses(error));
	if (error) {
		memset(config, 0, sizeof(*config));
		return;
	}
	require(config->workers >= 1 && config->workers <= WORKERS_MAX && config->transports);
	require(memchr(config->key_file, '\0', sizeof(config->key_file)));
	require(memchr(config->devices, '\0', sizeof(config->devices)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct config before, after;
	char *text = text_of(data, size);
	char *equals = strchr(text, '=');
	struct haul_config *config;

	require(haul_config_new(&config) == 0);
	load(&before, config);
	int error = haul_config_parse(config, text);

	if (error) {
		require(refuses(error));
	} else {
		load(&before, config);
		require(haul_config_parse(config, text) == 0);
	}
	load(&after, config);
	require(!memcmp(&before, &after, sizeof(after)));
	if (equals) {
		*equals = '\0';
		error = haul_config_set(config, text, equals + 1);
		load(&after, config);
		require(!error || !memcmp(&before, &after, sizeof(after)));
	}
	haul_config_free(config);
	free(text);
	return 0;
}
