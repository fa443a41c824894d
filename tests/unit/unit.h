/* What the unit tests share. Each test runs in a process of its own. */
#pragma once

#include <check.h>
#undef fail /* a deprecated macro of Check, and a function of ours */

#include "base/error.h"

/* Each file has one, which adds its tests to a case named after it. */
void abi_tests(TCase *tests);
void address_tests(TCase *tests);
void arena_tests(TCase *tests);
void config_tests(TCase *tests);
void exposed_tests(TCase *tests);
void features_tests(TCase *tests);
void golden_tests(TCase *tests);
void growth_tests(TCase *tests);
void inbound_tests(TCase *tests);
void keys_tests(TCase *tests);
void lane_states_tests(TCase *tests);
void ledger_tests(TCase *tests);
void log_tests(TCase *tests);
void mailbox_tests(TCase *tests);
void message_states_tests(TCase *tests);
void op_states_tests(TCase *tests);
void peer_tests(TCase *tests);
void process_tests(TCase *tests);
void quirks_tests(TCase *tests);
void rails_tests(TCase *tests);
void region_tests(TCase *tests);
void share_tests(TCase *tests);
void index_tests(TCase *tests);
void scheduling_tests(TCase *tests);
void timer_tests(TCase *tests);
void wire_tests(TCase *tests);

/* Unlike Check's own, this costs nothing when it holds, and orders no threads for TSan. */
#define require(condition)                                                                         \
	do {                                                                                       \
		if (!(condition))                                                                  \
			ck_abort_msg("%s is false (last error: %s)", #condition, error_text());    \
	} while (0)

#define succeeds(call) require((call) == 0)

#define fails(call, error, words)                                                                  \
	do {                                                                                       \
		ck_assert_int_eq(call, error);                                                     \
		require(strstr(error_text(), words));                                              \
	} while (0)
