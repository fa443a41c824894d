/* Runs the tests that can arise in the setting, a few at a time, each under its own runner. */
#include <fnmatch.h>
#include <getopt.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "far.h"

#define TESTS_MAX 512
#define TEST_LIMIT_S 300
#define EXIT_USAGE 2
#define SKIP_MARK "skipped: " /* Check has no skips, so a skip is a failure with this prefix */

static const char usage[] =
	"usage: contract [--jobs N] [--brief] [--list] [PATTERN...]\n"
	"Runs the tests whose FILE/NAME contains a match for any PATTERN, or else all.\n"
	"  CONTRACT_ON         tcp, shm, verbs or guest; contract-model runs on the NIC model\n"
	"  CONTRACT_TARGET     the devices of one side, as NAME[:PORT],...\n"
	"  CONTRACT_INITIATOR  those of the other\n"
	"  CONTRACT_OPTIONS    more configuration for every engine, such as bringup=direct\n"
	"  CONTRACT_LOG        if set, print what the engines log\n"
	"  NIC_PROFILE         the device that the model imitates\n";

/* Each is also an exit status, as automake reads it. */
enum verdict {
	PASSED = EXIT_SUCCESS,
	FAILED = EXIT_FAILURE,
	SKIPPED = 77
};

struct entry {
	const TTest *test;
	uint32_t traits;
	char name[160];
};

static struct entry entries[TESTS_MAX];
static unsigned entry_count, running, passes, failures, skips;

void test_register(const TTest *test, uint32_t traits)
{
	const char *file = basename(test->file);

	if (entry_count == TESTS_MAX)
		abort();
	struct entry *entry = &entries[entry_count++];
	*entry = (struct entry){ .test = test, .traits = traits };
	snprintf(entry->name, sizeof(entry->name), "%.*s/%s", (int)strcspn(file, "."), file,
		 test->name);
}

static void setup(void)
{
	outside_check = false;
	fabric_setup();
}

static void teardown(void)
{
	nodes_close();
	fars_kill();
	fabric_teardown();
}

void skip_test(const char *why)
{
	const char *ci = getenv("CI");

	require(!ci || !*ci, "CI may skip no test: %s", why);
	ck_abort_msg(SKIP_MARK "%s", why);
	abort();
}

/* Under `make check` the standard output goes to a log, so this tells the console as well. */
static void report_skip(const struct entry *entry, const char *why)
{
	const char *console = getenv("TEST_CONSOLE_FD");

	printf("SKIP %s: %s\n", entry->name, why);
	if (console)
		dprintf(atoi(console), "SKIP: contract: %s: %s\n", entry->name, why);
}

static enum verdict run_test(const struct entry *entry)
{
	Suite *suite = suite_create("contract");
	TCase *tcase = tcase_create(entry->name);
	SRunner *runner = srunner_create(suite);
	const int64_t start = now_ms();

	tcase_add_checked_fixture(tcase, setup, teardown);
	tcase_set_timeout(tcase, TEST_LIMIT_S);
	tcase_add_test(tcase, entry->test);
	suite_add_tcase(suite, tcase);
	srunner_run_all(runner, CK_SILENT);

	TestResult **results = srunner_results(runner);
	const char *message = srunner_ntests_run(runner) ? tr_msg(results[0]) : "did not run";
	enum verdict verdict = FAILED;

	if (srunner_ntests_run(runner) == 1 && !srunner_ntests_failed(runner)) {
		verdict = PASSED;
		printf("ok   %s (%" PRId64 " ms)\n", entry->name, now_ms() - start);
	} else if (!strncmp(message, SKIP_MARK, strlen(SKIP_MARK))) {
		verdict = SKIPPED;
		report_skip(entry, message + strlen(SKIP_MARK));
	} else {
		printf("FAIL %s: %s\n", entry->name, message);
	}
	free(results);
	srunner_free(runner);
	return verdict;
}

static void wait_until_running(unsigned most)
{
	for (int status; running > most; running--) {
		check(wait(&status) > 0);
		if (!status)
			passes++;
		else if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
			skips++;
		else
			failures++;
	}
}

/* The guest's links are common to all of its processes. */
static bool runs_alone(const struct entry *entry)
{
	return setting_has(GUEST) && entry->traits & (LINKS | RAILS | GUEST);
}

static void start_test(const struct entry *entry, unsigned jobs)
{
	wait_until_running(jobs - 1);
	const pid_t child = fork();
	check(child >= 0);
	if (!child) {
		const enum verdict verdict = run_test(entry);

		if (runs_alone(entry))
			fabric_restore();
		exit(verdict);
	}
	running++;
}

static bool is_chosen(const struct entry *entry, char *const *patterns)
{
	bool matches = !*patterns;

	for (; *patterns; patterns++)
		matches |= !fnmatch(text("*%s*", *patterns), entry->name, 0);
	return matches && setting_has(entry->traits);
}

static int run_tests(char *const *patterns, unsigned jobs)
{
	const struct entry *const end = entries + entry_count;

	for (const struct entry *entry = entries; entry < end; entry++)
		if (is_chosen(entry, patterns) && !runs_alone(entry))
			start_test(entry, jobs);
	for (const struct entry *entry = entries; entry < end; entry++)
		if (is_chosen(entry, patterns) && runs_alone(entry))
			start_test(entry, 1);
	wait_until_running(0);
	printf("%u passed, %u failed, %u skipped\n", passes, failures, skips);
	if (failures || passes + skips == 0)
		return FAILED;
	return passes ? PASSED : SKIPPED;
}

static int list_tests(char *const *patterns)
{
	for (unsigned i = 0; i < entry_count; i++)
		if (is_chosen(&entries[i], patterns))
			puts(entries[i].name);
	return EXIT_SUCCESS;
}

static void allow_many_descriptors(void)
{
	struct rlimit limit;

	check(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	check(!setrlimit(RLIMIT_NOFILE, &limit));
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "jobs", required_argument, NULL, 'j' },
		{ "brief", no_argument, NULL, 'b' },
		{ "list", no_argument, NULL, 'l' },
		{ "far", no_argument, NULL, 'f' },
		{ NULL, 0, NULL, 0 },
	};
	bool brief = false, list = false;
	int jobs = 4;

	outside_check = true;
	setvbuf(stdout, NULL, _IOLBF, 0);
	unsetenv("HAUL_OPTIONS"); /* it would override what the tests set */
	setting_load();
	for (int option; (option = getopt_long(argc, argv, "j:", options, NULL)) != -1;) {
		if (option == 'f')
			return far_main();
		brief |= option == 'b';
		list |= option == 'l';
		if (option == '?' || (option == 'j' && (jobs = atoi(optarg)) < 1)) {
			fputs(usage, stderr);
			return EXIT_USAGE;
		}
	}
	allow_many_descriptors();
	setting_survey(brief);
	return list ? list_tests(argv + optind) : run_tests(argv + optind, (unsigned)jobs);
}
