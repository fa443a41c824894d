/* The process that an engine lives in: its sandbox, its CPUs, its forks and its exit. */
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <openssl/crypto.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "far.h"

/* ---- Sandboxes ---- */

static void forbid(long call, int error)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	check(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	check(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		     &(struct sock_fprog){ COUNT(code), code }));
}

static unsigned times_logged(const struct node *node, const char *part)
{
	unsigned count = 0;

	for (const char *at = node->log; (at = strstr(at, part)); at++)
		count++;
	return count;
}

TEST(a_sandbox_may_refuse_every_optimisation, THREADS | NATIVE)
{
	static const long calls[] = { SYS_sched_setaffinity, SYS_mbind, SYS_pidfd_open,
				      SYS_process_vm_readv, SYS_process_vm_writev };

	for (size_t i = 0; i < COUNT(calls); i++)
		forbid(calls[i], EACCES);
	pair_open("workers=2 pin=yes numa_node=0");
	for (unsigned i = 0; i < 3; i++)
		allocate(&target, 4 * MIB);
	initiator.ticket = expose(&target, "constant", (void *)calls, sizeof(calls), HAUL_READ);
	applied(run(&initiator, OP(READ, .buf = buffer, .len = sizeof(calls))));
	check(!memcmp(buffer, calls, sizeof(calls)));
	nodes_close();
	check_int(times_logged(&target, "cannot pin"), ==, 1);
	check_int(times_logged(&target, "NUMA"), ==, 1);
}

/* ---- CPUs ---- */

static int busy_cpu, other_cpu;

static cpu_set_t only(int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET((size_t)cpu, &cpus);
	return cpus;
}

static void pin_to(int cpu)
{
	const cpu_set_t cpus = only(cpu);

	check(!sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void pin_main_thread(void)
{
	cpu_set_t cpus;

	check(!sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2)
		skip_test("the process has one CPU");
	for (busy_cpu = 0; !CPU_ISSET((size_t)busy_cpu, &cpus);)
		busy_cpu++;
	for (other_cpu = busy_cpu + 1; !CPU_ISSET((size_t)other_cpu, &cpus);)
		other_cpu++;
	pin_to(busy_cpu);
}

/* Of haul's threads whose names start so, how many may run only on this CPU. */
static unsigned threads_confined_to(int cpu, const char *name)
{
	const cpu_set_t one = only(cpu);
	unsigned found = 0, confined = 0;
	glob_t threads;

	check(!glob("/proc/self/task/*/comm", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		const pid_t id = atoi(threads.gl_pathv[i] + strlen("/proc/self/task/"));
		char comm[32];
		cpu_set_t cpus;

		check(file && fgets(comm, sizeof(comm), file) && !fclose(file));
		if (strncmp(comm, name, strlen(name)) != 0)
			continue;
		check(!sched_getaffinity(id, sizeof(cpus), &cpus));
		found++;
		confined += CPU_EQUAL(&cpus, &one);
	}
	globfree(&threads);
	check(found);
	return confined;
}

TEST(cpus_may_name_one_that_the_main_thread_has_left, TCP | THREADS)
{
	pin_main_thread();
	for (unsigned pin = 0; pin < 2; pin++) {
		node_open(&target, TARGET, text("cpus=%d pin=%s", other_cpu, pin ? "yes" : "no"));
		check_int(threads_confined_to(other_cpu, "haul-worker"), ==, 1);
		check_int(threads_confined_to(busy_cpu, "haul-"), ==, 0);
		node_close(&target);
	}
}

static void open_on_the_other_cpu(unsigned index)
{
	(void)index;
	pin_to(other_cpu);
	node_open(&target, TARGET, "");
}

TEST(the_cpus_of_the_process_are_those_of_all_its_threads, TCP | THREADS)
{
	pin_main_thread();
	in_threads(1, open_on_the_other_cpu);
	check_int(threads_confined_to(busy_cpu, "haul-"), ==, 0);
	check_int(threads_confined_to(other_cpu, "haul-"), ==, 0);
}

/* ---- Forks and exits. A sanitizer cannot follow a child that starts threads. ---- */

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static const char *options_with_key(void)
{
	return text("key_file=%s session_timeout=50ms",
		    temporary_file("k 000102030405060708090a0b0c0d0e0f"
				   "101112131415161718191a1b1c1d1e1f\n"));
}

static void in_child(void (*body)(const char *options), const char *options)
{
	const pid_t child = fork();
	int status;

	if (!child) {
		outside_check = true;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		body(options);
		_exit(EXIT_SUCCESS);
	}
	eventually(waitpid(child, &status, WNOHANG));
	require(!status, "a child ended with status %#x", (unsigned)status);
}

static char server_address[HAUL_ADDRESS_MAX];
static atomic_bool forks_are_over;

static void use_a_new_engine(const char *options)
{
	struct haul_region *region;
	struct node *node = calloc(1, sizeof(*node));

	node_open(node, INITIATOR, options);
	node_join(node, server_address);
	uint8_t *bytes = map(64 * KIB);

	applied(run(node, OP(WRITE, .buf = bytes, .len = 64 * KIB)));
	expose(node, "bytes", bytes, 64 * KIB, HAUL_READ);
	ok(haul_register(node->engine, map(KIB), KIB, &region));
	ok(haul_deregister(region));
	node_close(node);
}

static void fork_or_register(unsigned index)
{
	static uint8_t bytes[KIB];
	struct haul_region *region;

	if (!index) {
		const char *options = options_with_key();

		for (unsigned i = 0; i < rounds(60, 2); i++)
			in_child(use_a_new_engine, options);
		forks_are_over = true;
	}
	while (!forks_are_over) {
		ok(haul_register(initiator.engine, bytes, sizeof(bytes), &region));
		ok(haul_deregister(region));
	}
}

TEST(a_forked_child_opens_an_engine_of_its_own, PROCESSES | THREADS | LONG)
{
	pair_open(options_with_key());
	memcpy(server_address, target.address, sizeof(server_address));
	in_threads(2, fork_or_register);
	round_trip(&initiator, 64 * KIB);
}

static unsigned linger_us;

static void exit_during_handshakes(const char *options)
{
	haul_peer peer;

	check(!atexit(OPENSSL_cleanup)); /* as if the program had started OpenSSL itself */
	initiator_open(options, server_address);
	for (unsigned i = 0; i < 8; i++)
		ok(haul_connect(initiator.engine, server_address, &peer));
	nap_us(linger_us);
	exit(EXIT_SUCCESS);
}

static void write_once_more(void)
{
	round_trip(&initiator, KIB);
}

/* The child is the first to use OpenSSL, after it has registered its handler. */
static void be_both_ends(const char *options)
{
	check(!atexit(write_once_more));
	pair_open(text("%s encrypt=yes", options));
	exit(EXIT_SUCCESS);
}

TEST(an_engine_with_keys_works_in_an_exit_handler, TCP | THREADS)
{
	in_child(be_both_ends, options_with_key());
}

TEST(a_process_may_exit_with_its_engine_open, TCP | LONG)
{
	char options[256];

	snprintf(options, sizeof(options), "%s", options_with_key());
	target_open(options);
	memcpy(server_address, target.address, sizeof(server_address));
	for (unsigned i = 0; i < 100; i++) {
		linger_us = i % 20 * 15;
		in_child(exit_during_handshakes, options);
	}
}

#endif
