/* Runs rounds from consecutive seeds, several at a time since they wait a lot, and adds them up. */
#include <getopt.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim.h"

#define JOBS 4
#define PROGRESS_ROUNDS 50
#define ROUND_LIMIT_S 120
#define EXIT_USAGE 2

static const char usage[] =
	"Usage: sim [--seed N] [--rounds N] [--ops N] [--faults N] [--verbs] [--verbose]\n"
	"           [--only FAULT] [--options SETTINGS]\n"
	"Runs until it has done at least that many rounds (8), ops and faults. The seed of the\n"
	"first round is 1, or with --seed 0 the time. --verbs skips those on only TCP or shm.\n"
	"--only injects one kind of fault. --options overrides the settings that a round picks.\n";

static struct {
	uint64_t seed, rounds, ops, faults;
	bool verbs_only;
} goal = { .seed = 1, .rounds = 2 * FABRICS };

static struct job {
	pid_t pid;
	uint64_t seed;
} jobs[JOBS];

static uint64_t number(const char *text)
{
	char *end;
	const uint64_t value = strtoull(text, &end, 10);

	if (*text >= '0' && *text <= '9' && !*end)
		return value;
	fprintf(stderr, "sim: \"%s\" is not a number\n", text);
	exit(EXIT_USAGE);
}

static void parse(int argc, char **argv)
{
	static const struct option options[] = {
		{ "seed", required_argument, NULL, 's' },
		{ "rounds", required_argument, NULL, 'r' },
		{ "ops", required_argument, NULL, 'o' },
		{ "faults", required_argument, NULL, 'f' },
		{ "only", required_argument, NULL, '1' },
		{ "options", required_argument, NULL, 'O' },
		{ "verbs", no_argument, NULL, 'm' },
		{ "verbose", no_argument, NULL, 'v' },
		{ NULL, 0, NULL, 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
		if (option == 's')
			goal.seed = number(optarg);
		else if (option == 'r')
			goal.rounds = number(optarg);
		else if (option == 'o')
			goal.ops = number(optarg);
		else if (option == 'f')
			goal.faults = number(optarg);
		else if (option == '1')
			world.only_fault = optarg;
		else if (option == 'O')
			world.more_options = optarg;
		goal.verbs_only |= option == 'm';
		world.verbose |= option == 'v';
	}
	if (option == '?' || optind < argc) {
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
}

static void start(struct job *job, struct totals *totals)
{
	while (goal.verbs_only && !has_verbs(fabric_of(goal.seed)))
		goal.seed++;
	job->seed = world.seed = goal.seed++;
	job->pid = fork();
	if (job->pid < 0)
		die("cannot fork: %s", strerror(errno));
	if (job->pid)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(ROUND_LIMIT_S);
	round_run(totals);
	exit(EXIT_SUCCESS);
}

/* Waits for a round to end, and frees its job. False if none was running. */
static bool collect(void)
{
	struct job *job = jobs;
	int status;
	const pid_t pid = wait(&status);

	if (pid < 0)
		return false;
	while (job->pid != pid)
		job++;
	job->pid = 0;
	if (!status)
		return true;
	if (WIFSIGNALED(status))
		printf("FAIL: %s\n", WTERMSIG(status) == SIGALRM ? "a round has hung"
								 : strsignal(WTERMSIG(status)));
	printf("For the same faults again, add: --seed %ju --rounds 1 --verbose\n",
	       (uintmax_t)job->seed);
	exit(EXIT_FAILURE);
}

static void print_totals(struct totals *totals, uint64_t rounds, int64_t elapsed_ms)
{
	printf("PASS: %ju ops and %ju faults, in %ju rounds and %jd s\n", (uintmax_t)totals->ops,
	       (uintmax_t)rounds * FAULTS_PER_ROUND, (uintmax_t)rounds,
	       (intmax_t)elapsed_ms / 1000);
	for (size_t fabric = 0; fabric < FABRICS; fabric++)
		printf("  %ju ops with transports=%s\n", (uintmax_t)totals->ops_on[fabric],
		       fabric_names[fabric]);
	printf("  %ju ops failed, %ju of them in doubt; there were %ju cancels\n",
	       (uintmax_t)totals->failures, (uintmax_t)totals->doubts, (uintmax_t)totals->cancels);
	printf("The faults, which failed %ju allocations and %ju requests to a NIC:\n",
	       (uintmax_t)totals->refusals, (uintmax_t)totals->nic_faults);
	faults_print(totals->faults);
}

int main(int argc, char **argv)
{
	struct totals *totals = mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const int64_t began = now_ms();
	uint64_t rounds = 0;

	if (totals == MAP_FAILED)
		die("cannot map the totals: %s", strerror(errno));
	parse(argc, argv);
	faults_list();
	if (!goal.seed)
		goal.seed = (uint64_t)time(NULL);
	world.patient = goal.ops;
	unsetenv("HAUL_OPTIONS");
	setvbuf(stdout, NULL, _IOLBF, 0); /* or each round's process would print it all again */
	printf("From seed %ju\n", (uintmax_t)goal.seed);
	do {
		for (struct job *job = jobs; job < jobs + (devices_are_shared ? 1 : JOBS); job++) {
			if (job->pid || (rounds >= goal.rounds && totals->ops >= goal.ops &&
					 rounds * FAULTS_PER_ROUND >= goal.faults))
				continue;
			start(job, totals);
			if (++rounds % PROGRESS_ROUNDS == 0)
				printf("%ju rounds begun, %ju ops done\n", (uintmax_t)rounds,
				       (uintmax_t)totals->ops);
		}
	} while (collect());
	print_totals(totals, rounds, now_ms() - began);
	return EXIT_SUCCESS;
}
