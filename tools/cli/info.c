/* `haul info`: shows this host's RDMA ports and limits, what haul would use, and what to fix. */
#include <glob.h>
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/cli.h"

#define MEMLOCK_AMPLE (1ull << 30)
#define ADVICE_MAX 24
#define WARNINGS_MAX 16
#define HUGE_PAGE (2u << 20)
#define LINE_MAX_SIZE 128

struct host {
	struct haul_engine *engine;
	unsigned ports, usable;
	unsigned roce, unaddressed; /* of the usable ports */
	struct utsname system;
	_Atomic unsigned warned;
	char warnings[WARNINGS_MAX][2 * HAUL_TEXT_MAX]; /* from the engine */
	size_t kernel_devices, numa_nodes;
	rlim_t memlock;
	uint64_t huge_size, huge_total, huge_free;
	char transparent[16]; /* the kernel's setting for transparent huge pages */
	const char *verdict;
	unsigned advised;
	const char *advice[ADVICE_MAX];
};

static const struct feature {
	uint64_t bit;
	const char *name;
} features[] = {
	{ HAUL_PORT_WINDOWS, "windows" },
	{ HAUL_PORT_SRQ, "srq" },
	{ HAUL_PORT_ATOMICS, "atomics" },
	{ HAUL_PORT_ODP, "odp" },
	{ 0, NULL },
};

static bool get_port(const struct host *host, unsigned index, struct haul_port_info *port)
{
	return !haul_port_describe(host->engine, index, port, sizeof(*port));
}

static bool get_counter(const struct host *host, unsigned port, unsigned index,
			struct haul_port_counter *counter)
{
	return !haul_port_counter_get(host->engine, port, index, counter, sizeof(*counter));
}

static size_t count_paths(const char *pattern)
{
	glob_t found;

	if (glob(pattern, GLOB_NOSORT, NULL, &found))
		return 0;

	const size_t count = found.gl_pathc;

	globfree(&found);
	return count;
}

/* Finds the first line of a file that contains `key`, and returns the text after it, or "". */
static const char *find_in(const char *path, const char *key, char line[LINE_MAX_SIZE])
{
	FILE *file = fopen(path, "re");
	const char *found = NULL;

	while (file && !found && fgets(line, LINE_MAX_SIZE, file))
		found = strstr(line, key);
	if (file)
		fclose(file);
	return found ? found + strlen(key) : "";
}

static uint64_t meminfo(const char *key)
{
	char line[LINE_MAX_SIZE];

	return strtoull(find_in("/proc/meminfo", key, line), NULL, 10);
}

static void keep_warning(void *arg, enum haul_log_level level, const char *line)
{
	struct host *host = arg;

	if (level > HAUL_LOG_WARNING || host->warned == WARNINGS_MAX)
		return;
	snprintf(host->warnings[host->warned], sizeof(host->warnings[0]), "%s", line);
	host->warned++;
}

static void survey(struct host *host)
{
	struct rlimit limit = { 0 };
	struct haul_port_info port;
	char line[LINE_MAX_SIZE];
	const char *mode = find_in("/sys/kernel/mm/transparent_hugepage/enabled", "[", line);

	if (!*mode)
		mode = "never";
	snprintf(host->transparent, sizeof(host->transparent), "%.*s", (int)strcspn(mode, "]"),
		 mode);
	for (; get_port(host, host->ports, &port); host->ports++) {
		host->usable += port.usable != 0;
		host->roce += port.usable && !strcmp(port.link_layer, "RoCE");
		host->unaddressed += port.usable && !*port.address;
	}
	uname(&host->system);
	getrlimit(RLIMIT_MEMLOCK, &limit);
	host->memlock = limit.rlim_cur;
	host->kernel_devices = count_paths("/sys/class/infiniband/*");
	host->numa_nodes = count_paths("/sys/devices/system/node/node[0-9]*");
	host->huge_size = meminfo("Hugepagesize:") * 1024;
	host->huge_total = meminfo("HugePages_Total:");
	host->huge_free = meminfo("HugePages_Free:");
	/* The engine warns of what a sandbox refuses only when it first asks for that. */
	haul_free(host->engine, haul_alloc(host->engine, HUGE_PAGE));
}

static const char *why_no_rdma(const struct host *host)
{
	if (host->ports)
		return "No RDMA port is usable. Each port's reason says what to do.";
	if (!host->kernel_devices)
		return "The kernel has no RDMA device. Load your NIC's RDMA driver, or try "
		       "Soft-RoCE: rdma link add rxe0 type rxe netdev INTERFACE";
	if (access("/dev/infiniband", X_OK))
		return "The kernel has RDMA devices, but /dev/infiniband is missing. Load "
		       "ib_uverbs and rdma_ucm, or pass that directory into the container.";
	return "The kernel has RDMA devices, but haul sees none. Install their driver for "
	       "libibverbs (Debian: ibverbs-providers), and check that `transports` allows verbs.";
}

static void judge_fabric(struct host *host)
{
	char line[LINE_MAX_SIZE];

	if (host->usable && access("/dev/infiniband/rdma_cm", R_OK | W_OK))
		host->advice[host->advised++] =
			"rdma_cm cannot be opened, so lanes will not get the site's traffic class, "
			"service level or P_Key. Load rdma_ucm, or set those keys.";
	if (host->unaddressed)
		host->advice[host->advised++] =
			"A usable port has no IP address, so haul finds its partner by trial, and "
			"does not use rdma_cm on it. Give it one, with a subnet for each plane.";
	if (host->roce > 1 && *find_in("/proc/sys/net/ipv4/conf/all/accept_local", "", line) == '0')
		host->advice[host->advised++] =
			"To connect two RoCE ports of this host to each other, set accept_local: "
			"`sysctl net.ipv4.conf.all.accept_local=1`. Other hosts do not need that.";
}

static void judge_sandbox(struct host *host)
{
	cpu_set_t cpus;

	if (!sched_getaffinity(0, sizeof(cpus), &cpus) && CPU_COUNT(&cpus) == 1 &&
	    sysconf(_SC_NPROCESSORS_ONLN) > 1)
		host->advice[host->advised++] =
			"This process may use only one CPU, which a worker would share with the "
			"program. Allow it more, or name others with `cpus`.";
	for (unsigned i = 0, count = host->warned; i < count; i++)
		host->advice[host->advised++] = host->warnings[i];
}

static void judge(struct host *host)
{
	if (host->usable) {
		host->verdict = "haul would use shared memory on this host, RDMA to hosts that a "
				"usable port reaches, and TCP to the rest, as far as `transports` "
				"allows.";
	} else {
		host->verdict = "haul would not use RDMA. It would use shared memory on this host "
				"and TCP to others, as far as `transports` allows.";
		host->advice[host->advised++] = why_no_rdma(host);
	}
	if (host->ports && host->memlock < MEMLOCK_AMPLE)
		host->advice[host->advised++] =
			"Without CAP_IPC_LOCK, RDMA can use no more memory than the memlock limit. "
			"Raise it with `ulimit -l unlimited`, or LimitMEMLOCK=infinity in a "
			"systemd unit.";
	if (!host->huge_free && !strcmp(host->transparent, "never"))
		host->advice[host->advised++] =
			"No huge page is to be had, which slows large transfers. Reserve some with "
			"`sysctl vm.nr_hugepages=N`, or set transparent huge pages to madvise.";
	judge_fabric(host);
	judge_sandbox(host);
}

/* Only those that tell of trouble. */
static void print_counters(const struct host *host, unsigned index)
{
	static const char *const kinds[] = { "resends", "out_of_sequence", "rnr", "congestion" };
	struct haul_port_counter counter;
	const char *heading = "counters";

	for (size_t kind = 0; kind < sizeof(kinds) / sizeof(kinds[0]); kind++) {
		bool found = false;

		for (unsigned i = 0; get_counter(host, index, i, &counter); i++) {
			if (strcmp(counter.kind, kinds[kind]) != 0)
				continue;
			if (!found)
				printf("  %-9s %s:", heading, counter.kind);
			printf("%s %s %" PRIu64, found ? "," : "", counter.name, counter.value);
			found = true;
			heading = "";
		}
		if (found)
			putchar('\n');
	}
}

static void print_port(const struct host *host, unsigned index, const struct haul_port_info *port)
{
	char message[SIZE_TEXT], region[SIZE_TEXT];

	printf("%s:%u  %s, %s, MTU %u, ", port->device, port->port, port->link_layer, port->state,
	       port->mtu);
	if (port->numa_node < 0)
		puts("NUMA node unknown");
	else
		printf("NUMA node %d\n", port->numa_node);
	printf("  speed     %g Gb/s", port->speed_mbps / 1e3);
	printf(port->links > 1 ? ", a bond of %u links\n" : "\n", port->links);
	printf("  GID       %s (index %d), LID %u\n", port->gid, port->gid_index, port->lid);
	printf("  address   %s\n", *port->address ? port->address : "none");
	printf("  limits    %u WRs, %u CQEs, %u SGEs, %u reads, messages of %s, regions of %s\n",
	       port->max_qp_wr, port->max_cqe, port->max_sge, port->max_reads,
	       size_text(message, (double)port->max_message),
	       size_text(region, (double)port->max_mr_size));
	fputs("  features ", stdout);
	for (const struct feature *feature = features; feature->name; feature++)
		if (port->features & feature->bit)
			printf(" %s", feature->name);
	puts(port->features ? "" : " none");
	print_counters(host, index);
	printf("  usable    %s%s\n\n",
	       port->usable ? "yes" : "no: ", port->usable ? "" : port->reason);
}

static void print_text(const struct host *host)
{
	struct haul_port_info port;
	char size[SIZE_TEXT];

	for (unsigned i = 0; get_port(host, i, &port); i++)
		print_port(host, i, &port);
	printf("version     %s\n", haul_version());
	printf("kernel      %s %s\n", host->system.release, host->system.machine);
	printf("RDMA ports  %u, of which %u usable\n", host->ports, host->usable);
	printf("workers     %u\n", haul_worker_count(host->engine));
	printf("NUMA nodes  %zu\n", host->numa_nodes);
	printf("memlock     %s\n", host->memlock == RLIM_INFINITY
					   ? "unlimited"
					   : size_text(size, (double)host->memlock));
	printf("huge pages  %" PRIu64 " of %" PRIu64 " free, %s each; transparent: %s\n",
	       host->huge_free, host->huge_total, size_text(size, (double)host->huge_size),
	       host->transparent);
	printf("\n%s\n", host->verdict);
	for (unsigned i = 0; i < host->advised; i++)
		printf("- %s\n", host->advice[i]);
}

static void print_port_json(struct json *json, const struct host *host, unsigned index,
			    const struct haul_port_info *port)
{
	struct haul_port_counter counter;

	json_open(json, NULL, '{');
	json_text(json, "device", port->device);
	json_value(json, "port", "%u", port->port);
	json_bool(json, "usable", port->usable);
	json_text(json, "reason", port->reason);
	json_text(json, "link_layer", port->link_layer);
	json_text(json, "state", port->state);
	json_text(json, "gid", port->gid);
	json_value(json, "gid_index", "%d", port->gid_index);
	json_text(json, "address", port->address);
	json_value(json, "numa_node", "%d", port->numa_node);
	json_value(json, "lid", "%u", port->lid);
	json_value(json, "mtu", "%u", port->mtu);
	json_value(json, "speed_mbps", "%u", port->speed_mbps);
	json_value(json, "links", "%u", port->links);
	json_value(json, "max_qp_wr", "%u", port->max_qp_wr);
	json_value(json, "max_cqe", "%u", port->max_cqe);
	json_value(json, "max_sge", "%u", port->max_sge);
	json_value(json, "max_reads", "%u", port->max_reads);
	json_value(json, "max_message", "%" PRIu64, port->max_message);
	json_value(json, "max_mr_size", "%" PRIu64, port->max_mr_size);
	json_open(json, "features", '[');
	for (const struct feature *feature = features; feature->name; feature++)
		if (port->features & feature->bit)
			json_text(json, NULL, feature->name);
	json_close(json, ']');
	json_open(json, "counters", '[');
	for (unsigned i = 0; get_counter(host, index, i, &counter); i++) {
		json_open(json, NULL, '{');
		json_text(json, "name", counter.name);
		json_text(json, "kind", counter.kind);
		json_value(json, "value", "%" PRIu64, counter.value);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

static void print_json(const struct host *host)
{
	struct haul_port_info port;
	struct json json = { 0 };

	json_open(&json, NULL, '{');
	json_text(&json, "version", haul_version());
	json_text(&json, "kernel", host->system.release);
	json_open(&json, "ports", '[');
	for (unsigned i = 0; get_port(host, i, &port); i++)
		print_port_json(&json, host, i, &port);
	json_close(&json, ']');
	json_bool(&json, "rdma", host->usable);
	json_value(&json, "workers", "%u", haul_worker_count(host->engine));
	json_value(&json, "numa_nodes", "%zu", host->numa_nodes);
	if (host->memlock == RLIM_INFINITY)
		json_value(&json, "memlock", "null");
	else
		json_value(&json, "memlock", "%ju", (uintmax_t)host->memlock);
	json_open(&json, "huge_pages", '{');
	json_value(&json, "size", "%" PRIu64, host->huge_size);
	json_value(&json, "total", "%" PRIu64, host->huge_total);
	json_value(&json, "free", "%" PRIu64, host->huge_free);
	json_text(&json, "transparent", host->transparent);
	json_close(&json, '}');
	json_text(&json, "verdict", host->verdict);
	json_open(&json, "advice", '[');
	for (unsigned i = 0; i < host->advised; i++)
		json_text(&json, NULL, host->advice[i]);
	json_close(&json, ']');
	json_close(&json, '}');
}

static int run(struct cli *cli)
{
	static const struct option options[] = { CLI_OPTIONS };
	struct host host = { 0 };

	cli_option(cli, "ho:", options);
	cli_operands(cli, 0, 0);
	cli->log = keep_warning;
	cli->log_arg = &host;
	host.engine = cli_engine(cli, "");
	if (!host.engine)
		return EXIT_FAILURE;
	survey(&host);
	judge(&host);
	if (cli->json)
		print_json(&host);
	else
		print_text(&host);
	haul_engine_close(host.engine);
	return EXIT_SUCCESS;
}

const struct command info_command = {
	.name = "info",
	.summary = "show this host's RDMA ports and limits, what haul would use, and what to fix",
	.usage = "\n\n",
	.run = run,
};
