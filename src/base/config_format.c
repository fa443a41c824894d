/* Writes the value of each type of configuration key, as config_values.c reads it. Any thread. */
#include "base/clock.h"
#include "base/config_keys.h"
#include "base/error.h"

struct unit {
	uint64_t size;
	const char *name;
};

/* In the largest unit that is exact. */
static void format_number(char *text, enum setting_type type, uint64_t value)
{
	static const struct unit sizes[] = { { GIB, "G" }, { MIB, "M" }, { KIB, "K" }, { 1, "" } };
	static const struct unit times[] = {
		{ SECOND, "s" }, { MILLISECOND, "ms" }, { MICROSECOND, "us" }, { 1, "ns" }
	};
	const struct unit *unit = &sizes[COUNT_OF(sizes) - 1];

	if (type == SETTING_TIME)
		unit = times;
	else if (type == SETTING_SIZE && value)
		unit = sizes;
	while (value % unit->size)
		unit++;
	text_format(text, SETTING_VALUE_MAX, "%ju%s", (uintmax_t)(value / unit->size), unit->name);
}

static void format_choice(char *text, const char *words, int place)
{
	for (; place; place--)
		words += strcspn(words, "|") + 1;
	text_format(text, SETTING_VALUE_MAX, "%.*s", (int)strcspn(words, "|"), words);
}

static void format_add_to_list(char *text, const char *item)
{
	const size_t used = strlen(text);

	text_format(text + used, SETTING_VALUE_MAX - used, "%s%s", used ? "," : "", item);
}

static void format_cpus(char *text, const cpu_set_t *cpus)
{
	char range[32];

	for (size_t first = 0, end; first < CPU_SETSIZE; first = end + 1) {
		for (end = first; end < CPU_SETSIZE && CPU_ISSET(end, cpus);)
			end++;
		if (end == first)
			continue;
		if (end == first + 1)
			text_format(range, sizeof(range), "%zu", first);
		else
			text_format(range, sizeof(range), "%zu-%zu", first, end - 1);
		format_add_to_list(text, range);
	}
}

void setting_format(const struct setting *setting, const struct config *config,
		    char text[SETTING_VALUE_MAX])
{
	static const char *const transports[] = { "", "shm", "verbs", "tcp" };
	const void *field = (const char *)config + setting->offset;

	*text = '\0';
	switch (setting->type) {
	case SETTING_COUNT:
	case SETTING_SIZE:
	case SETTING_TIME:
	case SETTING_MTU:
		if (*(const uint64_t *)field == CONFIG_AUTO)
			format_choice(text, setting->words, 0);
		else
			format_number(text, setting->type, *(const uint64_t *)field);
		break;
	case SETTING_FLAG:
		format_choice(text, "no|yes", *(const bool *)field);
		break;
	case SETTING_CHOICE:
		format_choice(text, setting->words, *(const int *)field);
		break;
	case SETTING_CPUS:
		format_cpus(text, field);
		break;
	case SETTING_TRANSPORTS:
		for (size_t i = 0; i < COUNT_OF(transports); i++)
			if (config->transports >> i & 1)
				format_add_to_list(text, transports[i]);
		break;
	case SETTING_INTERFACES:
		for (size_t i = 0; i < INTERFACES_MAX && *config->tcp_interfaces[i]; i++)
			format_add_to_list(text, config->tcp_interfaces[i]);
		break;
	case SETTING_DEVICES:
	case SETTING_PATH:
		format_add_to_list(text, field);
		break;
	}
	if (!*text) /* an empty list means what the default does */
		format_add_to_list(text, setting->key.initial);
}
