/* The table of configuration keys, and the reading of their values. Any thread. */
#pragma once

#include "base/config.h"
#include "base/units.h"

#define SETTING_VALUE_MAX PATH_MAX /* bytes, with the NUL */

enum setting_type {
	SETTING_COUNT,
	SETTING_SIZE,
	SETTING_TIME,
	SETTING_MTU,
	SETTING_FLAG,
	SETTING_CHOICE,
	SETTING_CPUS,
	SETTING_TRANSPORTS,
	SETTING_DEVICES,
	SETTING_INTERFACES,
	SETTING_PATH
};

struct setting {
	struct haul_config_key key;
	enum setting_type type;
	size_t offset;            /* in struct config */
	const char *least, *most; /* of a number, written as a value is */
	const char *words; /* a choice's, in its enum's order; or a number's for CONFIG_AUTO */
};

extern const struct setting settings[];
extern const size_t settings_count;

/* NULL for an unknown name, with an error text that suggests the nearest. */
const struct setting *setting_find(struct span name);

/* Leaves the config alone on failure. */
int setting_store(const struct setting *setting, struct config *config, struct span value);

/* The opposite of setting_store(). */
void setting_format(const struct setting *setting, const struct config *config,
		    char text[SETTING_VALUE_MAX]);
