/* The setting that the suite runs in, from the environment. Fixed before any test starts. */
#include "harness.h"

#define EXIT_USAGE 2

struct setting {
	const char *name;
	enum haul_transport transport;
	uint32_t traits;
	const char *devices[2]; /* by side */
};

static const struct setting settings[] = {
	{ "tcp", HAUL_TRANSPORT_TCP, TCP | STREAM | NATIVE | PROCESSES | LINKS, { NULL, NULL } },
	{ "shm", HAUL_TRANSPORT_SHM, SHM | STREAM | NATIVE | PROCESSES, { NULL, NULL } },
	{ "model",
	  HAUL_TRANSPORT_VERBS,
	  VERBS | MODEL | NATIVE | LINKS | RAILS,
	  { "nic_a0,nic_a1", "nic_b0,nic_b1" } },
	{ "guest",
	  HAUL_TRANSPORT_VERBS,
	  VERBS | GUEST | PROCESSES | LINKS | RAILS,
	  { "rxe_a0,rxe_a1", "rxe_b0,rxe_b1" } },
	{ "verbs", HAUL_TRANSPORT_VERBS, VERBS | NATIVE | PROCESSES, { NULL, NULL } },
};

static struct setting setting;
static const char *extra_options;

static const char *variable(const char *name, const char *otherwise)
{
	const char *value = getenv(name);

	return value && *value ? value : otherwise;
}

static _Noreturn void give_up(const char *why)
{
	fprintf(stderr, "contract: %s\n", why);
	exit(EXIT_USAGE);
}

/*
 * The traits that every usable port of both sides has. Tests are forked from this process, so they
 * find the providers loaded. librdmacm's state would not survive a fork, so it is kept out.
 */
static uint32_t device_traits(void)
{
	uint32_t traits = WINDOWS | NIC_ATOMICS;

	for (enum side side = TARGET; side <= INITIATOR; side++) {
		struct haul_config *config = setting_config(side, "bringup=direct");
		struct haul_engine *engine;
		struct haul_port_info port;

		ok(haul_engine_open(config, &engine));
		for (unsigned i = 0; !haul_port_describe(engine, i, &port, sizeof(port)); i++) {
			if (port.usable && !(port.features & HAUL_PORT_WINDOWS))
				traits &= ~(uint32_t)WINDOWS;
			if (port.usable && !(port.features & HAUL_PORT_ATOMICS))
				traits &= ~(uint32_t)NIC_ATOMICS;
		}
		haul_engine_close(engine);
		haul_config_free(config);
	}
	return traits;
}

void setting_load(void)
{
	const char *name = variable("CONTRACT_ON", fabric_is_model ? "model" : "tcp");

	for (size_t i = 0; i < COUNT(settings); i++)
		if (!strcmp(name, settings[i].name))
			setting = settings[i];
	if (!setting.name)
		give_up("CONTRACT_ON must be tcp, shm, model, guest or verbs");
	if (setting_has(MODEL) != fabric_is_model)
		give_up("CONTRACT_ON=model goes with contract-model, and the others with contract");
	setting.devices[TARGET] = variable("CONTRACT_TARGET", setting.devices[TARGET]);
	setting.devices[INITIATOR] = variable("CONTRACT_INITIATOR", setting.devices[INITIATOR]);
	extra_options = variable("CONTRACT_OPTIONS", "");
	if (!strstr(extra_options, "reactor=yes"))
		setting.traits |= THREADS;
}

void setting_survey(bool brief)
{
	if (!brief)
		setting.traits |= LONG;
	if (setting_has(VERBS))
		setting.traits |= device_traits();
}

bool setting_has(uint32_t traits)
{
	return (setting.traits & traits) == traits;
}

enum haul_transport setting_transport(void)
{
	return setting.transport;
}

struct haul_config *setting_config(enum side side, const char *options)
{
	struct haul_config *config;

	ok(haul_config_new(&config));
	/* Small and unpinned, because several tests run at once. */
	ok(haul_config_parse(config, "workers=1 pin=no chunk_size=4M"));
	ok(haul_config_set(config, "transports", haul_transport_name(setting.transport)));
	if (setting.devices[side])
		ok(haul_config_set(config, "devices", setting.devices[side]));
	ok(haul_config_parse(config, extra_options));
	ok(haul_config_parse(config, options));
	return config;
}

const char *first_rail(enum side side)
{
	return text("devices=%.*s", (int)strcspn(setting.devices[side], ","),
		    setting.devices[side]);
}

unsigned rounds(unsigned native, unsigned emulated)
{
	return setting_has(NATIVE) ? native : emulated;
}
