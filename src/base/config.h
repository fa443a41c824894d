/* An engine's settings, fixed once it opens. config.c holds the table that describes each. */
#pragma once

#include <haul.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>

#include "base/priority.h"
#include "base/util.h"

/* A number that was given as "auto", for the engine or the device to choose. */
#define CONFIG_AUTO UINT64_MAX
#define WORKERS_MAX 256
#define INTERFACES_MAX 8
#define LANES_PER_RAIL_MAX 8
#define MANY_PEERS 256 /* about as many connected QPs as a NIC caches */

enum config_auth {
	AUTH_AUTO,
	AUTH_KEY,
	AUTH_NONE,
	AUTH_TLS
};
enum config_datagrams {
	DATAGRAMS_AUTO,
	DATAGRAMS_YES,
	DATAGRAMS_NO
};
enum config_bringup {
	BRINGUP_AUTO,
	BRINGUP_CM,
	BRINGUP_DIRECT
};

/* Fields are named as their keys. Sizes are in bytes, and times in nanoseconds. */
struct config {
	uint64_t workers; /* may be auto */
	cpu_set_t cpus;   /* empty: those that the process is allowed */
	bool pin, reactor;
	uint64_t spin;
	uint32_t transports; /* a bit for each allowed enum haul_transport */
	char tcp_interfaces[INTERFACES_MAX][IF_NAMESIZE]; /* those that are unused are empty */
	enum config_auth auth;
	char key_file[PATH_MAX];
	bool encrypt;
	enum haul_log_level log_level;
	haul_log_fn *log;
	void *log_arg;

	uint64_t timeout, stop_time, keepalive, peer_timeout, session_timeout, lane_timeout;
	uint64_t connect_timeout, max_redial_wait, max_peers, max_handshakes;

	uint64_t lanes_per_rail; /* may be auto */
	uint64_t max_lanes, lane_depth, lane_bytes, slice_size;
	uint64_t credits, message_memory, max_message;
	uint64_t inbound_memory;

	uint64_t arena_limit, chunk_size;
	uint64_t numa_node; /* may be auto */
	bool huge_pages, fork_arena, op_registration, odp, relaxed_ordering;

	char devices[1024]; /* "NAME[:PORT],...", or empty for all */
	enum config_bringup bringup;
	enum config_datagrams datagrams;
	bool fast_paths, windows, srq;
	/* Each of these may be auto. */
	uint64_t gid_index, pkey_index, mtu, service_level, traffic_class, flow_label, hop_limit;
	uint64_t high_service_level, low_service_level, high_traffic_class, low_traffic_class;
	uint64_t static_rate, ack_timeout, retry_count, rnr_retry, rnr_timer, reads_out, reads_in;
	uint64_t cq_depth, receive_depth, max_sge, inline_size, signal_interval, chain_length;
};

/* The caller's settings, or the defaults for NULL, overridden by HAUL_OPTIONS and cross-checked. */
int config_load(struct config *config, const struct haul_config *given);

/* Makes a configuration for the application to read, change and free. */
int config_copy(const struct config *config, struct haul_config **copy);

/* Reads a numeric key from a config by its name. */
int config_number(const struct config *config, const char *key, uint64_t *value);

static inline uint64_t auto_or(uint64_t setting, uint64_t otherwise)
{
	return setting == CONFIG_AUTO ? otherwise : setting;
}

/* These two give CONFIG_AUTO if nothing is set for the priority. */
static inline uint64_t config_traffic_class(const struct config *config, enum priority priority)
{
	const uint64_t own[PRIORITIES] = { CONFIG_AUTO, config->high_traffic_class,
					   config->low_traffic_class };

	return auto_or(own[priority], config->traffic_class);
}

static inline uint64_t config_service_level(const struct config *config, enum priority priority)
{
	const uint64_t own[PRIORITIES] = { CONFIG_AUTO, config->high_service_level,
					   config->low_service_level };

	return auto_or(own[priority], config->service_level);
}

static inline bool config_wants_datagrams(const struct config *config, uint32_t peers)
{
	return config->datagrams == DATAGRAMS_YES ||
	       (config->datagrams == DATAGRAMS_AUTO && peers > MIN(config->max_lanes, MANY_PEERS));
}

static inline bool config_has_keys(const struct config *config)
{
	return *config->key_file && config->auth != AUTH_NONE;
}

/* A NIC would send the data as it is, so `encrypt` rules out verbs. */
static inline uint32_t config_transports(const struct config *config)
{
	return config->transports & ~((uint32_t)config->encrypt << HAUL_TRANSPORT_VERBS);
}

static inline bool config_allows(const struct config *config, enum haul_transport transport)
{
	return config_transports(config) & (1U << transport);
}
