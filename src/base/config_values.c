/* Reads the value of each type of configuration key. Any thread. */
#include "base/config_keys.h"

#include "base/error.h"

_Static_assert(sizeof(enum config_auth) == sizeof(int), "choices are stored as ints");

static int setting_parse_number(enum setting_type type, const char *text, uint64_t *value)
{
	if (type == SETTING_COUNT)
		return parse_count(text, value);
	return type == SETTING_TIME ? haul_time_parse(text, value) : haul_size_parse(text, value);
}

static struct span span_of(const char *text)
{
	return span_trim(text, strlen(text));
}

static bool setting_read_number(const struct setting *setting, const char *text, uint64_t *field)
{
	uint64_t value;
	uint64_t least;
	uint64_t most;

	if (setting->words && span_choice(span_of(text), setting->words) == 0) {
		*field = CONFIG_AUTO;
		return true;
	}
	if (setting_parse_number(setting->type, text, &value) ||
	    setting_parse_number(setting->type, setting->least, &least) ||
	    setting_parse_number(setting->type, setting->most, &most))
		return false;
	if (value < least || value > most || (setting->type == SETTING_MTU && !powerof2(value)))
		return false;
	*field = value;
	return true;
}

static bool setting_read_flag(struct span value, bool *field)
{
	const int place = span_choice(value, "no|yes|false|true|off|on|0|1");

	if (place >= 0)
		*field = place % 2;
	return place >= 0;
}

static bool setting_read_choice(struct span value, const char *words, void *field)
{
	const int place = span_choice(value, words);

	if (place >= 0)
		memcpy(field, &place, sizeof(place));
	return place >= 0;
}

static bool setting_means_all(const char *text)
{
	return span_choice(span_of(text), "|auto|all") >= 0;
}

static bool setting_read_cpus(char *text, cpu_set_t *field)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (char *rest = setting_means_all(text) ? NULL : text; rest;) {
		char *to = strsep(&rest, ",");
		const char *from = strsep(&to, "-");
		uint64_t first;
		uint64_t last;

		if (parse_count(from, &first) || parse_count(to ? to : from, &last) ||
		    first > last || last >= CPU_SETSIZE)
			return false;
		for (uint64_t cpu = first; cpu <= last; cpu++)
			CPU_SET(cpu, &cpus);
	}
	*field = cpus;
	return true;
}

static bool setting_read_transports(char *text, uint32_t *field)
{
	const uint32_t all =
		1U << HAUL_TRANSPORT_SHM | 1U << HAUL_TRANSPORT_VERBS | 1U << HAUL_TRANSPORT_TCP;
	uint32_t allowed = 0;

	while (text) {
		/* In the order of enum haul_transport. */
		const int place = span_choice(span_of(strsep(&text, ",")), "auto|shm|verbs|tcp");

		if (place < 0)
			return false;
		allowed |= place ? 1U << place : all;
	}
	*field = allowed;
	return true;
}

/* Stores the list with no blanks and with ports in decimal, so that its reader can be simple. */
static bool setting_read_devices(char *text, struct config *config)
{
	char list[sizeof(config->devices)] = "";

	for (char *rest = setting_means_all(text) ? NULL : text; rest;) {
		char *port_text = strsep(&rest, ",");
		const struct span name = span_of(strsep(&port_text, ":"));
		const size_t used = strlen(list);
		char suffix[sizeof(":255")] = "";
		uint64_t port;

		if (!name.length || name.length >= HAUL_WORD_MAX ||
		    strcspn(name.at, BLANKS "=") < name.length ||
		    used + 1 + name.length + sizeof(suffix) > sizeof(list))
			return false;
		if (port_text && (parse_count(port_text, &port) || !port || port > UINT8_MAX))
			return false;
		if (port_text)
			text_format(suffix, sizeof(suffix), ":%u", (unsigned)port);
		text_format(list + used, sizeof(list) - used, "%s%.*s%s", used ? "," : "",
			    SPAN_ARGS(name), suffix);
	}
	memcpy(config->devices, list, sizeof(list));
	return true;
}

static bool setting_read_interfaces(char *text, struct config *config)
{
	char names[INTERFACES_MAX][IF_NAMESIZE] = { "" };
	size_t count = 0;

	for (char *rest = span_choice(span_of(text), "|auto") >= 0 ? NULL : text; rest; count++) {
		const struct span name = span_of(strsep(&rest, ","));

		if (count == INTERFACES_MAX || !name.length || name.length >= IF_NAMESIZE ||
		    !if_nametoindex(name.at))
			return false;
		memcpy(names[count], name.at, name.length);
		for (size_t i = 0; i < count; i++)
			if (!strcmp(names[i], names[count]))
				return false;
	}
	memcpy(config->tcp_interfaces, names, sizeof(names));
	return true;
}

static bool setting_read_value(const struct setting *setting, struct config *config, char *text)
{
	void *field = (char *)config + setting->offset;

	switch (setting->type) {
	case SETTING_FLAG:
		return setting_read_flag(span_of(text), field);
	case SETTING_CHOICE:
		return setting_read_choice(span_of(text), setting->words, field);
	case SETTING_CPUS:
		return setting_read_cpus(text, field);
	case SETTING_TRANSPORTS:
		return setting_read_transports(text, field);
	case SETTING_DEVICES:
		return setting_read_devices(text, config);
	case SETTING_INTERFACES:
		return setting_read_interfaces(text, config);
	case SETTING_PATH:
		memcpy(field, text, strlen(text) + 1);
		return true;
	default:
		return setting_read_number(setting, text, field);
	}
}

int setting_store(const struct setting *setting, struct config *config, struct span value)
{
	char text[SETTING_VALUE_MAX];

	if (value.length >= sizeof(text))
		return fail(-EINVAL, "the value of %s is longer than %zu bytes", setting->key.name,
			    sizeof(text) - 1);
	memcpy(text, value.at, value.length);
	text[value.length] = '\0';
	if (setting_read_value(setting, config, text))
		return 0;
	return fail(-EINVAL, "%s cannot be \"%.*s\": it takes %s%s", setting->key.name,
		    SPAN_ARGS(value), setting->key.allowed,
		    setting->type == SETTING_TIME ? ", with a unit (ns, us, ms, s, min or h)" : "");
}
