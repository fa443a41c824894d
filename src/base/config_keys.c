/* Every configuration key: the one table behind the library, the tools and the manual. */
#include "base/config_keys.h"

#include "base/error.h"

#define KEY(field, kind, initial, allowed, help, ...)                                              \
	{                                                                                          \
		{ #field, initial, allowed, help }, .type = SETTING_##kind,                        \
						    .offset = offsetof(struct config, field),      \
						    __VA_ARGS__                                    \
	}
#define RANGE(field, kind, initial, low, high, help)                                               \
	KEY(field, kind, initial, low " to " high, help, .least = (low), .most = (high))
#define RANGE_OR(field, kind, word, low, high, help)                                               \
	KEY(field, kind, word, word ", or " low " to " high, help, .least = (low), .most = (high), \
	    .words = (word))
#define AUTO(field, low, high, help) RANGE_OR(field, COUNT, "auto", low, high, help)
#define FLAG(field, initial, help) KEY(field, FLAG, initial, "yes or no", help)

_Static_assert(WORKERS_MAX == 256, "the range of `workers` says so");

const struct setting settings[] = {
	AUTO(workers, "1", "256", "Workers. auto is half of the allowed CPUs, from 1 to 8."),
	KEY(cpus, CPUS, "auto", "auto, or a list such as 0-3,8",
	    "CPUs for the workers. auto is all that the process is allowed."),
	FLAG(pin, "yes", "Pin each worker thread to one CPU."),
	FLAG(reactor, "no", "Start no worker threads: the application drives the workers."),
	RANGE(spin, TIME, "50us", "0", "1h", "How long an idle worker polls before it sleeps."),
	KEY(transports, TRANSPORTS, "shm,verbs,tcp", "auto, or a list of shm, verbs and tcp",
	    "Transports that may carry data. auto is all of them."),
	KEY(auth, CHOICE, "auto", "auto, key or none",
	    "Whether peers prove a key. auto is key if key_file is set; a listener beyond loopback "
	    "needs key_file or auth=none.",
	    .words = "auto|key|none"),
	KEY(key_file, PATH, "", "a path",
	    "The file of shared keys, with a line \"ID HEX\" for each."),
	KEY(log_level, CHOICE, "warning", "error, warning, info or debug",
	    "The least severe lines that reach the log hook.", .words = "error|warning|info|debug"),

	RANGE(timeout, TIME, "30s", "1ms", "1000h", "The deadline of an op that gives none."),
	RANGE(stop_time, TIME, "200ms", "1ms", "1h",
	      "How long posted slices may take to finish after a deadline or a cancel."),
	RANGE(keepalive, TIME, "1s", "5ms", "1h", "Time between keepalives."),
	RANGE(peer_timeout, TIME, "10s", "10ms", "1000h",
	      "Silence after which a peer is down. At least twice keepalive."),
	RANGE(session_timeout, TIME, "60s", "1ms", "1000h",
	      "How long the accepting side keeps a peer that is down."),
	RANGE(lane_timeout, TIME, "5s", "1ms", "1000h",
	      "Time with no progress after which a lane is retired."),
	RANGE(connect_timeout, TIME, "5s", "1ms", "1h",
	      "Time allowed for a handshake, or for setting up a lane."),
	RANGE(max_peers, COUNT, "16384", "1", "65536", "Peers at a time."),
	RANGE(max_handshakes, COUNT, "1024", "1", "65536", "Incoming handshakes at a time."),

	RANGE(lanes_per_rail, COUNT, "1", "1", "8",
	      "Lanes that a worker opens on each rail. Bonded NICs want several."),
	RANGE(lane_depth, COUNT, "256", "8", "4096", "Slices in flight on a lane."),
	RANGE(lane_bytes, SIZE, "2M", "4K", "1T", "Bytes in flight on a lane."),
	RANGE(slice_size, SIZE, "256K", "4K", "1G", "The largest piece that an op is cut into."),
	RANGE(credits, COUNT, "256", "1", "1024",
	      "Messages not yet released, for each class between two workers."),
	RANGE(message_memory, SIZE, "64M", "0", "1T",
	      "Bytes of pulled messages held for each class between two workers. One message is "
	      "always let in."),
	RANGE(max_message, SIZE, "4G", "0", "1T", "The longest message or call that it takes in."),

	RANGE_OR(arena_limit, SIZE, "none", "0", "1P", "The most memory that the arena maps."),
	RANGE(chunk_size, SIZE, "64M", "64K", "1T",
	      "The size that the arena's chunks grow to, from 2M. A larger block gets its own."),
	AUTO(numa_node, "0", "1023",
	     "The NUMA node that the arena prefers. auto is the devices' node, if they share one."),
	FLAG(huge_pages, "yes", "Use reserved huge pages if there are any, else transparent ones."),
	FLAG(op_registration, "yes",
	     "Register memory for one op if it is in neither the arena nor a region."),
	FLAG(odp, "no", "Register with on-demand paging, where the device has it."),

	KEY(devices, DEVICES, "auto", "auto, or a list of NAME or NAME:PORT",
	    "RDMA devices and ports to use. auto is all of them."),
	KEY(bringup, CHOICE, "auto", "auto, cm or direct",
	    "How QPs connect: through rdma_cm, or directly. "
	    "auto is direct where rdma_cm cannot do.",
	    .words = "auto|cm|direct"),
	FLAG(fast_paths, "yes",
	     "Use ibv_wr_* posting, extended CQs and thread domains, where the device has them."),
	FLAG(windows, "yes", "Grant through memory windows, where the device has them."),
	FLAG(srq, "yes", "Share a receive queue among a worker's lanes, where the device can."),
	AUTO(gid_index, "0", "255", "The entry of the GID table. auto finds the RoCE v2 one."),
	AUTO(pkey_index, "0", "65535", "The entry of the P_Key table."),
	KEY(mtu, MTU, "auto", "auto, 256, 512, 1024, 2048 or 4096",
	    "The path MTU in bytes. auto is the smaller of the two ports'.", .least = "256",
	    .most = "4096", .words = "auto"),
	AUTO(service_level, "0", "15", "The service level."),
	AUTO(traffic_class, "0", "255", "The traffic class: on RoCE, the DSCP times four."),
	AUTO(flow_label, "0", "1048575", "The flow label."),
	AUTO(hop_limit, "0", "255", "The hop limit."),
	AUTO(static_rate, "0", "63", "The rate limit, as a code of enum ibv_rate. 0 is no limit."),
	AUTO(ack_timeout, "0", "31", "The NIC resends after 4.096us times 2 to this. 0 is never."),
	AUTO(retry_count, "0", "7", "How often the NIC resends before it gives up."),
	AUTO(rnr_retry, "0", "7", "Resends to a receiver that is not ready. 7 is without end."),
	AUTO(rnr_timer, "0", "31",
	     "The wait before such a resend, as a code: 1 is 10us, 31 is 492ms and 0 is 655ms."),
	AUTO(reads_out, "1", "255", "Reads and atomics that a QP has outstanding."),
	AUTO(reads_in, "1", "255", "Reads and atomics that a QP serves at a time."),
	AUTO(cq_depth, "1", "2147483647", "Entries in a worker's completion queue."),
	AUTO(receive_depth, "1", "2147483647", "Entries in a receive queue."),
	AUTO(max_sge, "1", "65535", "Scatter/gather entries in a work request."),
	RANGE_OR(inline_size, SIZE, "auto", "0", "64K",
		 "The largest payload that is posted inline."),
	AUTO(signal_interval, "1", "4096", "The most work requests for one signaled completion."),
	AUTO(chain_length, "1", "4096", "The most work requests for one doorbell."),
};

const size_t settings_count = COUNT_OF(settings);

#define COMPARED_MAX 32 /* more characters than any key has */

/* Levenshtein's distance, ignoring case. */
static size_t distance(struct span typed, const char *name)
{
	const size_t length = MIN(typed.length, (size_t)COMPARED_MAX);
	size_t row[COMPARED_MAX + 1];

	for (size_t i = 0; i <= length; i++)
		row[i] = i;
	for (; *name; name++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= length; i++) {
			const size_t replaced = diagonal + (to_lower(typed.at[i - 1]) != *name);

			diagonal = row[i];
			row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
		}
	}
	return row[length];
}

const struct setting *setting_find(struct span name)
{
	const struct setting *nearest = settings;

	for (size_t i = 0; i < settings_count; i++)
		if (span_choice(name, settings[i].key.name) == 0)
			return &settings[i];
	for (size_t i = 1; i < settings_count; i++)
		if (distance(name, settings[i].key.name) < distance(name, nearest->key.name))
			nearest = &settings[i];
	fail(-EINVAL, "there is no configuration key \"%.*s\"; the nearest is %s (%s)",
	     SPAN_ARGS(name), nearest->key.name, nearest->key.allowed);
	return NULL;
}
