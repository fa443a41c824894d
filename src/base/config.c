/* The configuration calls, and the settings that an engine ends up with. Any thread. */
#include "base/config.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/config_keys.h"
#include "base/error.h"
#include "base/process.h"

#define INBOUND_MEMORY_AUTO_MIN (64 * MIB)
#define AUTO_WORKERS_MAX 8
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-" DIGITS
#define ENDS ";\n" /* of a setting */

struct haul_config {
	struct config values;
};

static int config_set_defaults(struct config *config)
{
	int error = 0;

	memset(config, 0, sizeof(*config));
	for (size_t i = 0; i < settings_count && !error; i++) {
		const char *initial = settings[i].key.initial;

		error = setting_store(&settings[i], config, span_trim(initial, strlen(initial)));
	}
	return error;
}

static int config_set(struct config *config, struct span key, struct span value)
{
	const struct setting *setting = setting_find(key);

	return setting ? setting_store(setting, config, value) : -EINVAL;
}

/* Where the value starts if the text starts with "KEY=", or NULL. */
static const char *config_after_key(const char *text)
{
	const char *end = text + strspn(text, KEY_CHARACTERS);
	const char *sign = end + strspn(end, " \t");

	return end != text && *sign == '=' ? sign + 1 : NULL;
}

/*
 * A value may have blanks in it, so it runs until the next "KEY=". Quotes protect one that has a
 * semicolon, or something like a key. Returns what follows it, or NULL for an unclosed quote.
 */
static const char *config_take_value(const char *text, struct span *value)
{
	const char *first = text + strspn(text, " \t");
	const char *end = text;

	if (*first == '"' || *first == '\'') {
		end = strchr(first + 1, *first);
		if (!end)
			return NULL;
		*value = (struct span){ first + 1, (size_t)(end - first - 1) };
		return end + 1;
	}
	while (*end && !strchr(ENDS, *end) && !(is_blank(*end) && config_after_key(end + 1)))
		end++;
	*value = span_trim(text, (size_t)(end - text));
	return end;
}

static int config_parse(struct config *config, const char *text)
{
	while (*(text += strspn(text, BLANKS ENDS))) {
		const struct span key = { text, strspn(text, KEY_CHARACTERS) };
		const struct span item = { text, strcspn(text, ENDS) };
		struct span value;

		text = config_after_key(text);
		if (!text)
			return fail(-EINVAL, "\"%.*s\" is not KEY=VALUE", SPAN_ARGS(item));
		text = config_take_value(text, &value);
		if (!text)
			return fail(-EINVAL, "the value of %.*s lacks its closing quote",
				    SPAN_ARGS(key));
		const int error = config_set(config, key, value);

		if (error)
			return error;
	}
	return 0;
}

int config_copy(const struct config *config, struct haul_config **copy)
{
	struct haul_config *made = malloc(sizeof(*made));

	if (!made)
		return fail(-ENOMEM, "no memory for a configuration");
	made->values = *config;
	*copy = made;
	return 0;
}

int haul_config_new(struct haul_config **config)
{
	if (!config)
		return fail(-EINVAL, "haul_config_new() was given NULL");
	struct config defaults;
	const int error = config_set_defaults(&defaults);

	return error ? error : config_copy(&defaults, config);
}

void haul_config_free(struct haul_config *config)
{
	free(config);
}

int haul_config_set(struct haul_config *config, const char *key, const char *value)
{
	if (!config || !key || !value)
		return fail(-EINVAL, "haul_config_set() was given NULL");
	return config_set(&config->values, span_trim(key, strlen(key)),
			  (struct span){ value, strlen(value) });
}

int haul_config_parse(struct haul_config *config, const char *text)
{
	if (!config || !text)
		return fail(-EINVAL, "haul_config_parse() was given NULL");
	struct config draft = config->values;
	const int error = config_parse(&draft, text);

	if (!error)
		config->values = draft;
	return error;
}

int haul_config_get(const struct haul_config *config, const char *key, char *value, size_t size)
{
	if (!config || !key || !value)
		return fail(-EINVAL, "haul_config_get() was given NULL");
	const struct setting *setting = setting_find(span_trim(key, strlen(key)));
	char text[SETTING_VALUE_MAX];

	if (!setting)
		return -EINVAL;
	setting_format(setting, &config->values, text);
	if (strlen(text) >= size)
		return fail(-ERANGE, "the value of %s needs %zu bytes, and has room for %zu",
			    setting->key.name, strlen(text) + 1, size);
	memcpy(value, text, strlen(text) + 1);
	return 0;
}

int haul_config_describe(unsigned index, struct haul_config_key *key, size_t size)
{
	if (!key)
		return fail(-EINVAL, "haul_config_describe() was given NULL");
	if (index >= settings_count)
		return fail(-ENOENT, "there are only %zu configuration keys", settings_count);
	copy_out(key, size, &settings[index].key, sizeof(*key));
	return 0;
}

void haul_config_set_log(struct haul_config *config, haul_log_fn *log, void *arg)
{
	if (!config)
		return;
	config->values.log = log;
	config->values.log_arg = arg;
}

static int config_fit_to_cpus(struct config *config)
{
	cpu_set_t allowed;

	process_cpus(&allowed);
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &config->cpus) && !CPU_ISSET(cpu, &allowed) &&
		    !process_may_use_cpu(cpu))
			return fail(-EINVAL,
				    "cpus has CPU %zu, on which this process may not run; see its "
				    "cgroup's cpuset.cpus.effective",
				    cpu);
	if (!CPU_COUNT(&allowed))
		memset(&allowed, 0xff, sizeof(allowed));
	if (config->workers == CONFIG_AUTO) {
		const int half = CPU_COUNT(CPU_COUNT(&config->cpus) ? &config->cpus : &allowed) / 2;

		config->workers = (uint64_t)MAX(1, MIN(half, AUTO_WORKERS_MAX));
	}
	return 0;
}

static void config_choose_inbound_memory(struct config *config)
{
	const uint64_t host = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	const uint64_t least = MAX(4 * config->message_memory, INBOUND_MEMORY_AUTO_MIN);

	if (config->inbound_memory == CONFIG_AUTO)
		config->inbound_memory = MAX(MIN(host / 4, config->arena_limit), least);
}

static int config_check_security(const struct config *config)
{
	const char *needs_keys = config->encrypt            ? "encrypt=yes"
				 : config->auth == AUTH_KEY ? "auth=key"
				 : config->auth == AUTH_TLS ? "auth=tls"
							    : NULL;

	if (needs_keys && config->auth == AUTH_NONE)
		return fail(-EINVAL, "%s needs a key, which auth=none rules out", needs_keys);
	if (needs_keys && !*config->key_file)
		return fail(-EINVAL, "%s needs key_file; `haul keygen PATH` makes one", needs_keys);
	if (!config_transports(config))
		return fail(
			-EINVAL,
			"encrypt=yes cannot protect verbs, and `transports` allows nothing else");
	return 0;
}

int config_load(struct config *config, const struct haul_config *given)
{
	const char *options = secure_getenv("HAUL_OPTIONS");
	int error = 0;

	if (given)
		*config = given->values;
	else
		error = config_set_defaults(config);
	if (error)
		return error;
	error = options ? config_parse(config, options) : 0;
	if (error)
		return fail(error, "HAUL_OPTIONS: %s", error_text());
	if (config->peer_timeout < 2 * config->keepalive)
		return fail(-EINVAL,
			    "peer_timeout (%jums) must be at least twice keepalive (%jums)",
			    (uintmax_t)(config->peer_timeout / MILLISECOND),
			    (uintmax_t)(config->keepalive / MILLISECOND));
	if ((error = config_check_security(config)))
		return error;
	config_choose_inbound_memory(config);
	return config_fit_to_cpus(config);
}

int config_number(const struct config *config, const char *key, uint64_t *value)
{
	const struct setting *setting = setting_find(span_trim(key, strlen(key)));

	if (!setting)
		return -EINVAL;
	if (!setting->least)
		return fail(-EINVAL, "%s is not a number: it takes %s", key, setting->key.allowed);
	memcpy(value, (const char *)config + setting->offset, sizeof(*value));
	return 0;
}
