/* The table of configuration keys, which the library, the tools and the manual use. Any thread. */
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
_Static_assert(MANY_PEERS == 256, "the help for `datagrams` says so");
_Static_assert(LANES_PER_RAIL_MAX == 8, "the range of `lanes_per_rail` says so");

const struct setting settings[] = {
	AUTO(workers, "1", "256",
	     "The number of workers. auto is half of the allowed CPUs, at least 1 and at most 8."),
	KEY(cpus, CPUS, "auto", "auto, or a list such as 0-3,8",
	    "The CPUs that workers run on. auto is every CPU that any thread of the process may "
	    "use."),
	FLAG(pin, "yes", "Pin each worker thread to one CPU."),
	FLAG(reactor, "no", "Start no worker threads: the application drives the workers."),
	RANGE(spin, TIME, "50us", "0", "1h", "How long an idle worker polls before it sleeps."),
	KEY(transports, TRANSPORTS, "shm,verbs,tcp", "auto, or a list of shm, verbs and tcp",
	    "The transports that may carry data. auto is all of them."),
	KEY(tcp_interfaces, INTERFACES, "auto",
	    "auto, or up to 8 of the names that `ip link` lists, such as eth1,eth2",
	    "The network interfaces over which TCP spreads its data, if the peer names its own "
	    "too. auto uses only the address that was dialled."),
	KEY(auth, CHOICE, "auto", "auto, key, tls or none",
	    "Whether peers authenticate with a key. auto is key if key_file is set. tls also "
	    "refuses peers of version 0.1, whose handshake can be relayed. Listening on an address "
	    "other than loopback needs key_file or auth=none.",
	    .words = "auto|key|none|tls"),
	KEY(key_file, PATH, "", "a path",
	    "The file of shared keys, with a line \"ID HEX\" for each."),
	FLAG(encrypt, "no",
	     "Encrypt TCP lanes with TLS, and use no verbs. It needs key_file, and implies "
	     "auth=tls. It is enough that one end sets it."),
	KEY(log_level, CHOICE, "warning", "error, warning, info or debug",
	    "The lowest severity that is passed to the log hook.",
	    .words = "error|warning|info|debug"),

	RANGE(timeout, TIME, "30s", "1ms", "1000h",
	      "The time-out of an op that does not set its own."),
	RANGE(stop_time, TIME, "200ms", "1ms", "1h",
	      "How long slices in flight may take to finish after their op times out or is "
	      "cancelled."),
	RANGE(keepalive, TIME, "1s", "5ms", "1h", "The time between keepalive messages."),
	RANGE(peer_timeout, TIME, "10s", "10ms", "1000h",
	      "A peer that sends nothing for this long is considered down. Must be at least twice "
	      "keepalive."),
	RANGE(session_timeout, TIME, "60s", "1ms", "1000h",
	      "How long a listener keeps the session of a peer that is down."),
	RANGE(lane_timeout, TIME, "5s", "1ms", "1000h",
	      "A lane that makes no progress for this long is stopped and destroyed."),
	RANGE(connect_timeout, TIME, "5s", "1ms", "1h",
	      "The time allowed for a handshake, or for setting up a lane."),
	RANGE(max_redial_wait, TIME, "1280ms", "1ms", "1h",
	      "The longest wait between two attempts to reach a peer. The wait starts at 10ms, and "
	      "doubles."),
	RANGE(max_peers, COUNT, "16384", "1", "65536", "The maximum number of peers."),
	RANGE(max_handshakes, COUNT, "1024", "1", "65536",
	      "The maximum number of incoming handshakes in progress."),

	AUTO(lanes_per_rail, "1", "8",
	     "How many lanes a worker opens on each verbs or TCP rail. auto is 1, or as many as a "
	     "bonded RDMA port has links."),
	RANGE(max_lanes, COUNT, "1024", "2", "8192",
	      "The most connected queue pairs that a worker keeps on a device. The least recently "
	      "used one is closed to make room for another. Those to peers of version 0.1 do not "
	      "count."),
	RANGE(lane_depth, COUNT, "256", "8", "4096",
	      "The maximum number of slices in flight on a lane."),
	RANGE(lane_bytes, SIZE, "2M", "4K", "1T",
	      "The maximum number of bytes in flight on a lane."),
	RANGE(slice_size, SIZE, "256K", "4K", "1G",
	      "The maximum size of a slice. Larger ops are split."),
	RANGE(credits, COUNT, "256", "1", "1024",
	      "The maximum number of unreleased messages, for each credit class, priority and pair "
	      "of workers."),
	RANGE(message_memory, SIZE, "64M", "0", "1T",
	      "How many bytes of long messages a receiver holds, for each credit class, priority "
	      "and pair of workers. A single message may exceed this."),
	RANGE_OR(inbound_memory, SIZE, "auto", "1M", "1P",
		 "How much memory the messages from all peers may hold. auto is a quarter of the "
		 "host's memory, or arena_limit if that is less, but at least 64M and 4 times "
		 "message_memory."),
	RANGE(max_message, SIZE, "4G", "0", "1T",
	      "The longest message or call that the engine accepts."),

	RANGE_OR(arena_limit, SIZE, "none", "0", "1P",
		 "The maximum amount of memory that the arena maps."),
	RANGE(chunk_size, SIZE, "64M", "64K", "1T",
	      "The arena's chunks start at 2M and grow up to this size. A larger block gets a "
	      "chunk of its own."),
	AUTO(numa_node, "0", "1023",
	     "The NUMA node that the arena prefers. auto is the node of the RDMA devices, if they "
	     "are all on the same one."),
	FLAG(huge_pages, "yes",
	     "Use reserved huge pages if there are any, and otherwise transparent huge pages."),
	FLAG(fork_arena, "yes",
	     "Give a forked child a copy of the arena. With RDMA devices, fork() copies all of it "
	     "at once."),
	FLAG(op_registration, "yes",
	     "Register a buffer for a single op if it is outside the arena, regions and "
	     "exposures."),
	FLAG(odp, "no", "Register with on-demand paging, if the device supports it."),
	FLAG(relaxed_ordering, "yes",
	     "Let PCIe reorder a device's accesses to data, which is faster on some hosts. Every "
	     "promise still holds."),

	KEY(devices, DEVICES, "auto", "auto, or a list of NAME or NAME:PORT",
	    "The RDMA devices and ports to use. auto is all of them, or the best 8 devices."),
	KEY(bringup, CHOICE, "auto", "auto, cm or direct",
	    "How queue pairs connect: through rdma_cm, or directly. "
	    "auto connects directly where rdma_cm cannot be used, or has failed.",
	    .words = "auto|cm|direct"),
	KEY(datagrams, CHOICE, "auto", "auto, yes or no",
	    "Send messages on verbs as datagrams, which need no queue pair for each peer. "
	    "auto does so if the peer has yes, or once either end has more than 256 peers, or "
	    "more than max_lanes. If either end has no, both use connections.",
	    .words = "auto|yes|no"),
	FLAG(fast_paths, "yes",
	     "Use ibv_wr_* posting, extended CQs, thread domains and enhanced connection "
	     "establishment (ECE), if the device supports them."),
	FLAG(windows, "yes", "Use memory windows for grants, if the device supports them."),
	FLAG(srq, "yes",
	     "Share a receive queue among a worker's lanes, if the device supports it."),
	AUTO(gid_index, "0", "255",
	     "The index in the GID table. auto finds a RoCE v2 entry of this network namespace."),
	AUTO(pkey_index, "0", "65535", "The index in the P_Key table."),
	KEY(mtu, MTU, "auto", "auto, 256, 512, 1024, 2048 or 4096",
	    "The path MTU in bytes. auto is the smaller MTU of the two ports.", .least = "256",
	    .most = "4096", .words = "auto"),
	AUTO(service_level, "0", "15", "The service level."),
	AUTO(traffic_class, "0", "255",
	     "The traffic class. On RoCE and TCP, this is the DSCP times four."),
	AUTO(high_service_level, "0", "15",
	     "The service level for high priority. auto is service_level."),
	AUTO(low_service_level, "0", "15",
	     "The service level for low priority. auto is service_level."),
	AUTO(high_traffic_class, "0", "255",
	     "The traffic class for high priority. auto is traffic_class."),
	AUTO(low_traffic_class, "0", "255",
	     "The traffic class for low priority. auto is traffic_class."),
	AUTO(flow_label, "0", "1048575", "The flow label."),
	AUTO(hop_limit, "0", "255", "The hop limit."),
	AUTO(static_rate, "0", "63", "The rate limit, as a value of enum ibv_rate. 0 is no limit."),
	AUTO(ack_timeout, "0", "31",
	     "The NIC resends a packet that is not acknowledged within 4.096us * 2^ack_timeout. "
	     "0 means never. auto is the longest with which the NIC gives up within lane_timeout, "
	     "from 14 to 20."),
	AUTO(retry_count, "0", "7", "How many times the NIC resends a packet before it gives up."),
	AUTO(rnr_retry, "0", "7",
	     "How many times the NIC resends to a receiver that is not ready (RNR). 7 means "
	     "without limit."),
	AUTO(rnr_timer, "0", "31",
	     "The delay before an RNR resend, as a code: 1 is 10us, 31 is 492ms and 0 is 655ms."),
	AUTO(reads_out, "1", "255",
	     "How many reads and atomics a queue pair may have outstanding."),
	AUTO(reads_in, "1", "255",
	     "How many incoming reads and atomics a queue pair serves at a time."),
	AUTO(cq_depth, "1", "2147483647", "The number of entries in a worker's completion queue."),
	AUTO(receive_depth, "1", "2147483647",
	     "The number of entries in a receive queue. With auto, one that is shared or is for "
	     "datagrams grows with the number of lanes."),
	AUTO(max_sge, "1", "65535",
	     "The maximum number of scatter/gather entries in a work request."),
	RANGE_OR(inline_size, SIZE, "auto", "0", "64K",
		 "The largest payload that is posted inline."),
	AUTO(signal_interval, "1", "4096",
	     "The maximum number of work requests for each signaled completion."),
	AUTO(chain_length, "1", "4096", "The maximum number of work requests for each doorbell."),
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
