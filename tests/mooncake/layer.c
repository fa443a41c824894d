/* Mooncake's C interface, used as NIXL's plugin uses it. The NIC model makes verbs one of its
 * paths. */
#include <check.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../nic/nic.h"
#include "transfer_engine_c.h"

#define SIZE (1 << 20)
#define THREADS 4

static const char *const options[] = { "transports=tcp pin=no workers=2", "transports=shm pin=no",
				       "transports=verbs pin=no devices=nic_a0" };

static struct side {
	transfer_engine_t engine;
	char name[64];
	char *memory;
} here, there;

static segment_id_t segment;

static void side_open(struct side *side, const char *name)
{
	side->engine = createTransferEngine("P2PHANDSHAKE", name, "", 0, 1);
	side->memory = side->memory ? side->memory : calloc(1, SIZE);
	ck_assert_int_eq(getLocalIpAndPort(side->engine, side->name, sizeof(side->name)), 0);
	ck_assert_int_eq(registerLocalMemory(side->engine, side->memory, SIZE, "*", 1), 0);
}

static void open_sides(int setting)
{
	ck_assert_int_eq(nic_reset("mlx5"), 0);
	setenv("HAUL_OPTIONS", options[setting], 1);
	side_open(&here, "127.0.0.1");
	side_open(&there, "127.0.0.1");
	segment = openSegment(here.engine, there.name);
	ck_assert_int_gt(segment, LOCAL_SEGMENT);
}

static void close_sides(void)
{
	destroyTransferEngine(here.engine);
	destroyTransferEngine(there.engine);
	ck_assert_str_eq(nic_violation(0), "");
	free(here.memory);
	free(there.memory);
}

static transfer_request_t request(int opcode, size_t offset, size_t length)
{
	return (transfer_request_t){ opcode, here.memory + offset, segment,
				     (uintptr_t)there.memory + offset, length };
}

static transfer_status_t await_task(batch_id_t batch, size_t task)
{
	transfer_status_t status;

	for (;; usleep(50)) {
		ck_assert_int_eq(getTransferStatus(here.engine, batch, task, &status), 0);
		if (status.status != STATUS_WAITING)
			return status;
	}
}

static int transfer(transfer_request_t one)
{
	const batch_id_t batch = allocateBatchID(here.engine, 1);

	ck_assert_int_eq(submitTransfer(here.engine, batch, &one, 1), 0);
	const int status = await_task(batch, 0).status;

	ck_assert_int_eq(freeBatchID(here.engine, batch), 0);
	return status;
}

START_TEST(a_notification_comes_after_the_data)
{
	notify_msg_t *notifications;
	int count;

	open_sides(_i);
	const batch_id_t batch = allocateBatchID(here.engine, 1024);
	transfer_request_t halves[] = { request(OPCODE_WRITE, SIZE / 2, SIZE / 2),
					request(OPCODE_WRITE, 0, SIZE / 2) };

	memset(here.memory, 'h', SIZE);
	ck_assert_int_eq(submitTransferWithNotify(here.engine, batch, halves, 2,
						  (notify_msg_t){ strdupa("me"), strdupa("done") }),
			 0);
	while (!(notifications = getNotifsFromEngine(there.engine, &count)))
		usleep(50);
	ck_assert(!memcmp(here.memory, there.memory, SIZE));
	ck_assert(count == 1 && !strcmp(notifications->name, "me") &&
		  !strcmp(notifications->msg, "done"));
	ck_assert_uint_eq(await_task(batch, 1).transferred_bytes, SIZE / 2);
	ck_assert_int_eq(genNotifyInEngine(here.engine, (uint64_t)segment, *notifications), 0);
	freeNotifsMsgBuf(notifications, count);
	notifications = getNotifsFromEngine(there.engine, &count);
	ck_assert_int_eq(count, 1);
	freeNotifsMsgBuf(notifications, count);
}
END_TEST

START_TEST(each_task_has_its_own_status)
{
	open_sides(_i);
	const batch_id_t batch = allocateBatchID(here.engine, 4);
	transfer_request_t requests[] = { request(OPCODE_READ, 0, 1), request(OPCODE_WRITE, 1, 1),
					  request(OPCODE_WRITE, 2, 1), request(OPCODE_READ, 3, 0) };

	requests[1].target_offset = 8;
	requests[2].target_id = LOCAL_SEGMENT;
	requests[2].target_offset = (uintptr_t)here.memory + 4;
	there.memory[0] = 't';
	here.memory[2] = 'h';
	ck_assert_int_eq(submitTransfer(here.engine, batch, requests, 3), 0);
	ck_assert_int_eq(submitTransfer(here.engine, batch, requests + 2, 2), 2);
	ck_assert_int_eq(submitTransfer(here.engine, batch, requests + 3, 1), 0);
	for (size_t i = 0; i < 4; i++)
		ck_assert_int_eq(await_task(batch, i).status,
				 i == 1 ? STATUS_FAILED : STATUS_COMPLETED);
	ck_assert(here.memory[0] == 't' && here.memory[4] == 'h');
}
END_TEST

START_TEST(tickets_are_renewed_after_a_registration_and_a_restart)
{
	open_sides(_i);
	for (int turn = 0; turn < 4; turn++) {
		memset(here.memory, turn + 1, SIZE);
		ck_assert_int_eq(transfer(request(OPCODE_WRITE, 0, SIZE)), STATUS_COMPLETED);
		ck_assert(!memcmp(here.memory, there.memory, SIZE));
		if (turn % 2) {
			destroyTransferEngine(there.engine);
			side_open(&there, strdupa(there.name));
		} else {
			ck_assert_int_eq(unregisterLocalMemory(there.engine, there.memory), 0);
			ck_assert_int_eq(
				registerLocalMemory(there.engine, there.memory, SIZE, "cpu:0", 1),
				0);
		}
	}
	ck_assert_int_eq(unregisterLocalMemory(there.engine, there.memory), 0);
	ck_assert_int_eq(registerLocalMemory(there.engine, there.memory, SIZE, "*", 0), 0);
	ck_assert_int_eq(transfer(request(OPCODE_READ, 0, 1)), STATUS_FAILED);
}
END_TEST

static void *keep_reading(void *arg)
{
	for (int i = 0; i < 200; i++)
		ck_assert_int_eq(transfer(request(OPCODE_READ, (uintptr_t)arg * 4096, 4096)),
				 STATUS_COMPLETED);
	return NULL;
}

START_TEST(threads_share_an_engine_that_closes_with_work_in_flight)
{
	pthread_t threads[THREADS];

	open_sides(_i);
	for (uintptr_t i = 0; i < THREADS; i++)
		ck_assert(!pthread_create(&threads[i], NULL, keep_reading, (void *)i));
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	transfer_request_t last = request(OPCODE_WRITE, 0, SIZE);

	ck_assert_int_eq(submitTransfer(here.engine, allocateBatchID(here.engine, 1), &last, 1), 0);
}
END_TEST

START_TEST(bad_input_gets_mooncakes_codes)
{
	transfer_status_t status;

	open_sides(0);
	const batch_id_t batch = allocateBatchID(here.engine, 1);
	transfer_request_t bad = request(OPCODE_READ, SIZE - 1, 2);

	ck_assert_ptr_null(createTransferEngine("etcd://127.0.0.1:1", "127.0.0.1", "", 0, 1));
	ck_assert_int_eq(registerLocalMemory(here.engine, here.memory + 1, 1, "*", 1), -7);
	ck_assert_int_eq(unregisterLocalMemory(here.engine, here.memory + 1), -3);
	ck_assert_int_eq(openSegment(here.engine, "no port"), -1);
	ck_assert_int_eq(submitTransfer(here.engine, batch, &bad, 1), 3);
	bad.length = 1;
	bad.target_id = 99;
	ck_assert_int_eq(submitTransfer(here.engine, batch, &bad, 1), 1);
	ck_assert_int_eq(getTransferStatus(here.engine, batch, 0, &status), 1);
	ck_assert_int_eq(freeBatchID(here.engine, batch), 0);
	ck_assert_int_eq(freeBatchID(here.engine, batch), 1);
	ck_assert_int_eq(freeBatchID(NULL, batch), 1);
}
END_TEST

int main(void)
{
	const int settings = sizeof(options) / sizeof(*options);
	Suite *suite = suite_create("mooncake");
	TCase *tests = tcase_create("layer");
	SRunner *runner = srunner_create(suite);

	tcase_set_timeout(tests, 120);
	tcase_add_checked_fixture(tests, NULL, close_sides);
	tcase_add_loop_test(tests, a_notification_comes_after_the_data, 0, settings);
	tcase_add_loop_test(tests, each_task_has_its_own_status, 0, settings);
	tcase_add_loop_test(tests, tickets_are_renewed_after_a_registration_and_a_restart, 0,
			    settings);
	tcase_add_loop_test(tests, threads_share_an_engine_that_closes_with_work_in_flight, 0,
			    settings);
	tcase_add_test(tests, bad_input_gets_mooncakes_codes);
	suite_add_tcase(suite, tests);
	srunner_run_all(runner, CK_NORMAL);
	const int failures = srunner_ntests_failed(runner);

	srunner_free(runner);
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
