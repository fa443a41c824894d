/*
 * The numbers that programs compile in. abidiff sees no macro, nor an enum that no signature names.
 * Lines may be added here, but none may change; .ci/run checks that haul.h has no other constant.
 */
#include <haul.h>

#include "unit.h"

START_TEST(constants_keep_their_values)
{
	ck_assert_uint_eq(HAUL_ADDRESS_MAX, 272);
	ck_assert_uint_eq(HAUL_NAME_MAX, 256);
	ck_assert_uint_eq(HAUL_WORD_MAX, 64);
	ck_assert_uint_eq(HAUL_TEXT_MAX, 256);
	ck_assert_uint_eq(HAUL_SEGMENTS_MAX, 65536);
	ck_assert_uint_eq(HAUL_LOANS_MAX, 32);
	ck_assert_uint_eq(HAUL_CLASSES, 4);
	ck_assert_uint_eq(HAUL_LOG_ERROR, 0);
	ck_assert_uint_eq(HAUL_LOG_WARNING, 1);
	ck_assert_uint_eq(HAUL_LOG_INFO, 2);
	ck_assert_uint_eq(HAUL_LOG_DEBUG, 3);
	ck_assert_uint_eq(HAUL_TRANSPORT_NONE, 0);
	ck_assert_uint_eq(HAUL_TRANSPORT_SHM, 1);
	ck_assert_uint_eq(HAUL_TRANSPORT_VERBS, 2);
	ck_assert_uint_eq(HAUL_TRANSPORT_TCP, 3);
	ck_assert_uint_eq(HAUL_PEER_CONNECTING, 0);
	ck_assert_uint_eq(HAUL_PEER_UP, 1);
	ck_assert_uint_eq(HAUL_PEER_DOWN, 2);
	ck_assert_uint_eq(HAUL_PEER_CLOSED, 3);
	ck_assert_uint_eq(HAUL_READ, 1);
	ck_assert_uint_eq(HAUL_WRITE, 2);
	ck_assert_uint_eq(HAUL_ATOMIC, 4);
	ck_assert_uint_eq(HAUL_ATOMIC_NIC, 8);
	ck_assert_uint_eq(HAUL_OP_LOOKUP, 16);
	ck_assert_uint_eq(HAUL_OP_READ, 17);
	ck_assert_uint_eq(HAUL_OP_WRITE, 18);
	ck_assert_uint_eq(HAUL_OP_CAS, 19);
	ck_assert_uint_eq(HAUL_OP_FAA, 20);
	ck_assert_uint_eq(HAUL_OP_SEND, 21);
	ck_assert_uint_eq(HAUL_OP_CALL, 22);
	ck_assert_uint_eq(HAUL_OP_REPLY, 23);
	ck_assert_uint_eq(HAUL_OP_GRANT, 24);
	ck_assert_uint_eq(HAUL_OP_REVOKE, 25);
	ck_assert_uint_eq(HAUL_OP_FENCE, 26);
	ck_assert_uint_eq(HAUL_OP_EVICT, 27);
	ck_assert_uint_eq(HAUL_GOT_MESSAGE, 64);
	ck_assert_uint_eq(HAUL_GOT_CALL, 65);
	ck_assert_uint_eq(HAUL_GOT_NOTICE, 66);
	ck_assert_uint_eq(HAUL_GOT_PEER_UP, 67);
	ck_assert_uint_eq(HAUL_GOT_PEER_DOWN, 68);
	ck_assert_uint_eq(HAUL_GOT_PEER_RESTARTED, 69);
	ck_assert_uint_eq(HAUL_GOT_PEER_CLOSED, 70);
	ck_assert_uint_eq(HAUL_VISIBLE, 1);
	ck_assert_uint_eq(HAUL_BARRIER, 2);
	ck_assert_uint_eq(HAUL_ONCE, 4);
	ck_assert_uint_eq(HAUL_FREE, 8);
	ck_assert_uint_eq(HAUL_FAIL_FAST, 16);
	ck_assert_uint_eq(HAUL_NOTICE, 32);
	ck_assert_uint_eq(HAUL_MASKED, 64);
	ck_assert_uint_eq(HAUL_FAIL_IF_FULL, 128);
	ck_assert_uint_eq(HAUL_FOREVER, 0xffffffff);
	ck_assert_uint_eq(HAUL_UNKNOWN, 0);
	ck_assert_uint_eq(HAUL_APPLIED, 1);
	ck_assert_uint_eq(HAUL_NOT_APPLIED, 2);
	ck_assert_uint_eq(HAUL_QUEUE_ON_WORKER, 1);
	ck_assert_uint_eq(HAUL_TOPIC_FIRST, 0xffffff00);
	ck_assert_uint_eq(HAUL_TOPIC_NOTICES, 0xffffff00);
	ck_assert_uint_eq(HAUL_TOPIC_PEERS, 0xffffff01);
	ck_assert_uint_eq(HAUL_PORT_WINDOWS, 1);
	ck_assert_uint_eq(HAUL_PORT_SRQ, 2);
	ck_assert_uint_eq(HAUL_PORT_ATOMICS, 4);
	ck_assert_uint_eq(HAUL_PORT_ODP, 8);
	ck_assert_uint_eq(HAUL_LATENCY_BUCKETS, 32);
	ck_assert_uint_eq(HAUL_OP_DRAIN, 32);
	ck_assert_uint_eq(HAUL_GOT_WAKE, 96);
	ck_assert_uint_eq(HAUL_CHECKSUM, 256);
	ck_assert_uint_eq(HAUL_WIDE, 512);
	ck_assert_uint_eq(HAUL_WIDE_WORDS, 4);
	ck_assert_uint_eq(HAUL_PRIORITY_HIGH, 0x1000);
	ck_assert_uint_eq(HAUL_PRIORITY_LOW, 0x2000);
	ck_assert_uint_eq(HAUL_PRIORITY_NORMAL, 0x3000);
	ck_assert_uint_eq(HAUL_IN_TURN, 1);
	ck_assert_uint_eq(HAUL_END_SESSIONS, 1);
	ck_assert_uint_eq(HAUL_SECURITY_NONE, 0);
	ck_assert_uint_eq(HAUL_SECURITY_PROOF, 1);
	ck_assert_uint_eq(HAUL_SECURITY_TLS, 2);
	ck_assert_uint_eq(HAUL_SECURITY_ENCRYPTED, 3);
}
END_TEST

/* These are passed with no size, so a new field has to come out of `reserved`. */
START_TEST(structs_that_callers_lay_out_keep_their_sizes)
{
	ck_assert_uint_eq(sizeof(haul_peer), 8);
	ck_assert_uint_eq(sizeof(struct haul_ticket), 96);
	ck_assert_uint_eq(sizeof(struct haul_queue_attr), 48);
#ifdef __LP64__
	ck_assert_uint_eq(sizeof(struct haul_segment), 24);
	ck_assert_uint_eq(sizeof(struct haul_loan), 24);
	ck_assert_uint_eq(sizeof(struct haul_op), 192);
	ck_assert_uint_eq(sizeof(struct haul_result), 64);
#endif
}
END_TEST

void abi_tests(TCase *tests)
{
	tcase_add_test(tests, constants_keep_their_values);
	tcase_add_test(tests, structs_that_callers_lay_out_keep_their_sizes);
}
