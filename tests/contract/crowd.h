/* Many sessions between the initiator and the target, for the tests of scale. */
#pragma once

#include "harness.h"

/* Opens the target and the initiator on the first rail alone, each with options of its own. */
void crowd_open(const char *target_options, const char *initiator_options);

/* Each session has been used for a lookup. */
void crowd_connect(haul_peer *peers, unsigned count);

/* Runs `body` while another thread counts. Returns the most that either side's device has had. */
unsigned crowd_most_qps_during(void (*body)(void));

/* Every peer makes `each` calls of up to `longest` bytes, one at a time, and checks the echoes. */
void crowd_call(const haul_peer *peers, unsigned count, unsigned each, size_t longest);

/* Every peer writes its part of the pool `each` times, and the test checks the last. */
void crowd_write(const haul_peer *peers, unsigned count, unsigned each);

/* With any peer, and at either end. */
void crowd_check_no_lane_was_lost(void);
