/* Runs the unit tests. CK_RUN_CASE=NAME picks one file's. */
#include "unit.h"

#define TIMEOUT_S 120

int main(void)
{
	static const struct {
		const char *name;
		void (*add)(TCase *tests);
	} cases[] = {
		{ "abi", abi_tests },
		{ "address", address_tests },
		{ "arena", arena_tests },
		{ "config", config_tests },
		{ "exposed", exposed_tests },
		{ "features", features_tests },
		{ "golden", golden_tests },
		{ "growth", growth_tests },
		{ "inbound", inbound_tests },
		{ "keys", keys_tests },
		{ "lane_states", lane_states_tests },
		{ "ledger", ledger_tests },
		{ "log", log_tests },
		{ "mailbox", mailbox_tests },
		{ "message_states", message_states_tests },
		{ "op_states", op_states_tests },
		{ "peer", peer_tests },
		{ "process", process_tests },
		{ "quirks", quirks_tests },
		{ "rails", rails_tests },
		{ "region", region_tests },
		{ "share", share_tests },
		{ "index", index_tests },
		{ "scheduling", scheduling_tests },
		{ "timer", timer_tests },
		{ "wire", wire_tests },
	};
	Suite *suite = suite_create("unit");

	unsetenv("HAUL_OPTIONS");
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		TCase *tests = tcase_create(cases[i].name);

		tcase_set_timeout(tests, TIMEOUT_S);
		cases[i].add(tests);
		suite_add_tcase(suite, tests);
	}
	SRunner *runner = srunner_create(suite);

	srunner_run_all(runner, CK_ENV);
	const bool passed = srunner_ntests_run(runner) && !srunner_ntests_failed(runner);

	srunner_free(runner);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
