/* Each fault does what nic.h says. */
#include "fixture.h"

#include <pthread.h>

enum {
	ROUNDS = 2000,
	FLAG_BYTES = 8,
};

static void set_link(struct nic_link link)
{
	nic_set_link("nic_a0", &link);
}

START_TEST(delayed_work_touches_its_buffer_late)
{
	connect_ends("mlx5");
	set_link((struct nic_link){ .drop = true });
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, BYTES), 0);
	ck_assert_uint_eq(nic_counts(NULL).pending, 1);
	a.memory[0] = 'z';
	set_link((struct nic_link){ .delay_us = 2000, .bytes_per_s = 1000000 });
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_SUCCESS);
	ck_assert_int_eq(b.memory[0], 'z');
}
END_TEST

/* A READ that needs an hour keeps the write on the wire, so the test races no timer. */
START_TEST(a_flushed_write_lands_unless_the_target_has_stopped)
{
	connect_ends("rxe");
	set_link((struct nic_link){ .bytes_per_s = 1 });
	ck_assert_int_eq(post(IBV_WR_RDMA_READ, BYTES), 0);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
	WAIT_FOR(nic_counts(NULL).on_wire == 1);
	if (_i)
		stop_qp(b.qp);
	stop_qp(a.qp);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_WR_FLUSH_ERR);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_WR_FLUSH_ERR);
	WAIT_FOR(!nic_counts(NULL).pending);
	ck_assert_int_eq(b.memory[0], _i ? 0 : 'a');
	ck_assert_int_eq(a.memory[1], 'a');
}
END_TEST

START_TEST(a_held_write_lands_when_it_is_released)
{
	connect_ends("mlx5");
	set_link((struct nic_link){ .hold = true, .hold_strays = true });
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
	if (_i) {
		stop_qp(a.qp);
		set_link((struct nic_link){ .hold_strays = true });
	}
	ck_assert_uint_eq(nic_counts(NULL).on_wire, 1);
	ck_assert_int_eq(b.memory[0], 0);
	set_link((struct nic_link){ 0 });
	ck_assert_int_eq(next_wc(&a).status, _i ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
	ck_assert_int_eq(b.memory[0], 'a');
}
END_TEST

START_TEST(a_write_is_hidden_until_a_read_follows)
{
	connect_ends("mlx5");
	set_link((struct nic_link){ .visibility_us = UINT32_MAX });
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1) || next_wc(&a).status, 0);
	ck_assert_int_eq(b.memory[0], 0);
	ck_assert_int_eq(post(IBV_WR_RDMA_READ, 1) || next_wc(&a).status, 0);
	ck_assert_int_eq(b.memory[0], 'a');
}
END_TEST

START_TEST(a_qp_error_lands_none_half_or_all)
{
	connect_ends("mlx5");
	nic_fail("nic_a0", (enum nic_fault)(NIC_FAULT_QP_ERROR_BEFORE + _i), 0, 1);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 8), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_RETRY_EXC_ERR);
	ck_assert_int_eq((int)strlen(b.memory), 4 * _i);
	ck_assert_uint_eq(nic_counts(NULL).faults, 1);
}
END_TEST

START_TEST(a_failed_post_has_queued_what_came_before)
{
	connect_ends("mlx5");
	struct request first = request(IBV_WR_RDMA_WRITE, 1);
	struct ibv_send_wr *bad;

	first.wr.sg_list = first.sge;
	struct ibv_send_wr second = first.wr;

	first.wr.next = &second;
	nic_fail(NULL, _i ? NIC_FAULT_POST_NO_BAD_WR : NIC_FAULT_POST, !_i, 1);
	ck_assert_int_eq(ibv_post_send(a.qp, &first.wr, &bad), ENOMEM);
	ck_assert_ptr_eq(bad, _i ? NULL : &second);
	ck_assert_int_eq((int)nic_counts(NULL).posts, 1 + _i);
}
END_TEST

START_TEST(flushes_can_be_withheld)
{
	struct ibv_wc wc;

	connect_ends("mlx5");
	nic_fail(NULL, NIC_FAULT_WITHHOLD_FLUSH, 0, 1);
	ck_assert_int_eq(post(IBV_WR_SEND, 1) || nic_break_qp(a.qp->qp_num), 0);
	ck_assert_int_eq(next_event(&a), IBV_EVENT_QP_FATAL);
	ck_assert_int_eq(ibv_poll_cq(a.cq, 1, &wc), 0);
}
END_TEST

static uint64_t failed_registrations(uint64_t seed)
{
	uint64_t failed = 0;

	nic_seed(seed);
	for (int i = 0; i < 64; i++) {
		struct ibv_mr *mr = ibv_reg_mr(a.pd, a.memory, 1, 0);

		failed = failed << 1 | (!mr || ibv_dereg_mr(mr));
	}
	return failed;
}

START_TEST(a_seed_repeats_its_faults)
{
	open_ends("mlx5");
	nic_fail_randomly(NULL, NIC_FAULT_REG_MR, 2);
	const uint64_t first = failed_registrations(1);

	ck_assert_uint_ne(failed_registrations(2), first);
	ck_assert_uint_eq(failed_registrations(1), first);
}
END_TEST

START_TEST(a_link_goes_down_at_both_ends)
{
	connect_ends("mlx5");
	nic_link_down("nic_b0");
	ck_assert(next_event(&a) == IBV_EVENT_PORT_ERR && next_event(&b) == IBV_EVENT_PORT_ERR);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_RETRY_EXC_ERR);
	nic_link_up("nic_b0");
	ck_assert(next_event(&a) == IBV_EVENT_PORT_ACTIVE &&
		  next_event(&b) == IBV_EVENT_PORT_ACTIVE);
}
END_TEST

START_TEST(rails_do_not_reach_each_other)
{
	ck_assert_int_eq(nic_reset("mlx5"), 0);
	open_end(&a, "nic_a0");
	open_end(&b, "nic_b1");
	ck_assert_int_eq(bring_up(a.qp, b.qp, PSN, 1) || bring_up(b.qp, a.qp, PSN, 1), 0);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_RETRY_EXC_ERR);
}
END_TEST

START_TEST(a_removed_devices_contexts_stay_dead)
{
	int count;

	connect_ends("mlx5");
	nic_remove_device("nic_a0");
	ck_assert_int_eq(next_event(&a), IBV_EVENT_DEVICE_FATAL);
	ibv_free_device_list(ibv_get_device_list(&count));
	ck_assert_int_eq(count, 3);
	nic_add_device("nic_a0");
	ibv_free_device_list(ibv_get_device_list(&count));
	ck_assert_int_eq(count, 4);
	ck_assert_int_eq(ibv_destroy_qp(a.qp), EIO);
	a.qp = NULL;
}
END_TEST

/* Reads each write once the SEND behind it has arrived. Returns how many were wrong. */
static void *check_rounds(void *unused)
{
	uintptr_t wrong = 0;

	(void)unused;
	for (int round = 0; round < ROUNDS; round++) {
		wrong += post_receive(1) || next_wc(&b).status ||
			 b.memory[FLAG_BYTES + round] != 'a';
		wrong += ibv_dereg_mr(ibv_reg_mr(b.pd, b.memory, 1, 0)) != 0;
	}
	return (void *)wrong;
}

START_TEST(a_send_orders_a_write_for_another_thread)
{
	pthread_t thread;
	void *wrong;

	connect_ends("mlx5");
	set_link((struct nic_link){ .delay_us = _i == 1 ? 20 : 0,
				    .visibility_us = _i == 2 ? 20 : 0 });
	ck_assert_int_eq(pthread_create(&thread, NULL, check_rounds, NULL), 0);
	for (uint64_t round = 0; round < ROUNDS; round++) {
		struct request write = request(IBV_WR_RDMA_WRITE, 1);

		write.wr.wr.rdma.remote_addr += FLAG_BYTES + round;
		write.wr.send_flags = 0;
		ck_assert_int_eq(post_request(&write) || post(IBV_WR_SEND, 1) || next_wc(&a).status,
				 0);
	}
	pthread_join(thread, &wrong);
	ck_assert_ptr_null(wrong);
}
END_TEST

void add_fault_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_send_orders_a_write_for_another_thread, 0, 3);
	tcase_add_test(tests, delayed_work_touches_its_buffer_late);
	tcase_add_loop_test(tests, a_flushed_write_lands_unless_the_target_has_stopped, 0, 2);
	tcase_add_loop_test(tests, a_held_write_lands_when_it_is_released, 0, 2);
	tcase_add_test(tests, a_write_is_hidden_until_a_read_follows);
	tcase_add_loop_test(tests, a_qp_error_lands_none_half_or_all, 0, 3);
	tcase_add_loop_test(tests, a_failed_post_has_queued_what_came_before, 0, 2);
	tcase_add_test(tests, flushes_can_be_withheld);
	tcase_add_test(tests, a_seed_repeats_its_faults);
	tcase_add_test(tests, a_link_goes_down_at_both_ends);
	tcase_add_test(tests, rails_do_not_reach_each_other);
	tcase_add_test(tests, a_removed_devices_contexts_stay_dead);
}
