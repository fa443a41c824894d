/* The model does correct work, and refuses what a real NIC would. */
#include "fixture.h"

#include <sys/mman.h>
#include <unistd.h>

static const char *const rc_profiles[] = { "rxe", "mlx5", "irdma", "bnxt_re", "ib" };

START_TEST(moves_data_on_every_rc_profile)
{
	connect_ends(rc_profiles[_i]);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, BYTES), 0);
	ck_assert_int_eq(next_wc(&a).opcode, IBV_WC_RDMA_WRITE);
	ck_assert_mem_eq(a.memory, b.memory, BYTES);
	b.memory[0] = 'b';
	ck_assert_int_eq(post(IBV_WR_RDMA_READ, 1), 0);
	ck_assert_int_eq(next_wc(&a).opcode, IBV_WC_RDMA_READ);
	ck_assert_int_eq(a.memory[0], 'b');
	ck_assert_uint_eq(nic_counts("nic_a0").bytes, BYTES + 1);
}
END_TEST

START_TEST(atomics_return_the_old_value_and_must_be_aligned)
{
	connect_ends("mlx5");
	struct request add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8),
		       swap = request(IBV_WR_ATOMIC_CMP_AND_SWP, 8);

	add.wr.wr.atomic.compare_add = swap.wr.wr.atomic.compare_add = 5;
	swap.wr.wr.atomic.swap = 9;
	ck_assert_int_eq(post_request(&add) || post_request(&swap), 0);
	ck_assert_int_eq(next_wc(&a).status || next_wc(&a).status, 0);
	ck_assert_mem_eq(a.memory, &(uint64_t){ 5 }, 8);
	ck_assert_mem_eq(b.memory, &(uint64_t){ 9 }, 8);
	add.wr.wr.atomic.remote_addr += 4;
	ck_assert_int_eq(post_request(&add), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_REM_INV_REQ_ERR);
	expect_violation("8-aligned");
}
END_TEST

START_TEST(only_polling_frees_the_send_queue)
{
	connect_ends("mlx5");
	for (int i = 0; i < DEPTH; i++)
		ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), ENOMEM);
	expect_violation("past a send queue");
	next_wc(&a);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
}
END_TEST

START_TEST(an_overrun_kills_the_cq_and_its_qps)
{
	connect_ends("mlx5");
	for (int i = 0; i <= CQ_DEPTH; i++) {
		ck_assert_int_eq(post_receive(1) || post(IBV_WR_SEND, 1), 0);
		next_wc(&a);
	}
	expect_violation("overrun");
	ck_assert_int_eq(next_event(&b), IBV_EVENT_CQ_ERR);
	ck_assert_int_eq(next_event(&b), IBV_EVENT_QP_FATAL);
}
END_TEST

START_TEST(only_rxe_keeps_a_destroyed_qps_completions)
{
	struct ibv_wc wc;

	connect_ends(_i ? "rxe" : "mlx5");
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1) || ibv_destroy_qp(a.qp), 0);
	a.qp = NULL;
	ck_assert_int_eq(ibv_poll_cq(a.cq, 1, &wc), _i);
}
END_TEST

START_TEST(malformed_posts_are_refused)
{
	connect_ends("irdma");
	struct request read = request(IBV_WR_RDMA_READ, 1),
		       write = request(IBV_WR_RDMA_WRITE, INLINE + 1);

	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 0), EINVAL);
	expect_violation("length 0");
	read.wr.num_sge = 2;
	ck_assert_int_eq(post_request(&read), EINVAL);
	expect_violation("max_sge_rd");
	write.wr.send_flags |= IBV_SEND_INLINE;
	ck_assert_int_eq(post_request(&write), ENOMEM);
	expect_violation("inline data over");
	ck_assert_int_eq(post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8), EINVAL);
	expect_violation("without atomics");
	read.wr = (struct ibv_send_wr){ .opcode = IBV_WR_SEND };
	ck_assert_int_eq(post_request(&read), 0);
	expect_violation("empty SEND");
}
END_TEST

START_TEST(a_bad_lkey_fails_and_unsignaled_work_flushes)
{
	connect_ends("mlx5");
	struct request write = request(IBV_WR_RDMA_WRITE, 1);

	write.sge[0].lkey = b.mr->lkey;
	write.wr.send_flags = 0;
	ck_assert_int_eq(post_request(&write) || post_request(&write), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_LOC_PROT_ERR);
	const struct ibv_wc flushed = next_wc(&a);

	ck_assert_int_eq(flushed.status, IBV_WC_WR_FLUSH_ERR);
	ck_assert_int_ne(flushed.opcode, IBV_WC_RDMA_WRITE);
	expect_violation("bad lkey");
}
END_TEST

START_TEST(a_message_must_fit_both_ends)
{
	connect_ends("mlx5");
	nic_set_limits(_i ? "nic_b0" : "nic_a0", &(struct nic_limits){ .max_msg_sz = BYTES - 1 });
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, BYTES), 0);
	ck_assert_int_eq(next_wc(&a).status, _i ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_LOC_LEN_ERR);
	expect_violation("max_msg_sz");
}
END_TEST

START_TEST(bring_up_is_checked)
{
	open_ends("mlx5");
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), ENOMEM);
	expect_violation("not yet in RTS");
	ck_assert_int_eq(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT },
				       IBV_QP_STATE),
			 EINVAL);
	expect_violation("lacks");
	ck_assert_int_eq(bring_up(a.qp, b.qp, PSN, 17), EINVAL);
	expect_violation("rd_atomic");
	ck_assert_int_eq(bring_up(a.qp, b.qp, PSN, 2) || bring_up(b.qp, a.qp, PSN + 1, 2), 0);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_RETRY_EXC_ERR);
	expect_violation("PSN");
	ck_assert_int_eq(bring_up(a.qp, b.qp, PSN, 2) || bring_up(b.qp, a.qp, PSN, 1), 0);
	ck_assert_int_eq(post(IBV_WR_RDMA_READ, 1), 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_REM_INV_REQ_ERR);
	expect_violation("max_dest_rd_atomic");
}
END_TEST

START_TEST(limits_hold)
{
	open_ends("bnxt_re");
	struct ibv_qp_init_attr init = qp_init(&a);

	nic_set_limits(NULL,
		       &(struct nic_limits){
			       .max_qp_wr = 2, .max_cqe = 2, .max_mr_size = 2, .memlock = 1 });
	ck_assert_ptr_null(ibv_create_qp(a.pd, &init));
	expect_violation("max_qp_wr");
	ck_assert_ptr_null(ibv_create_cq(a.context, 3, NULL, NULL, 0));
	expect_violation("max_cqe");
	ck_assert_ptr_null(ibv_reg_mr(a.pd, a.memory, 3, 0));
	expect_violation("max_mr_size");
	ck_assert_ptr_null(ibv_reg_mr(a.pd, a.memory, 1, IBV_ACCESS_REMOTE_WRITE));
	expect_violation("LOCAL_WRITE");
	ck_assert(!ibv_reg_mr(a.pd, a.memory, 1, 0) && errno == ENOMEM);
	ck_assert(!ibv_alloc_mw(a.pd, IBV_MW_TYPE_1) && errno == EOPNOTSUPP);
	stop_qp(a.qp);
	ck_assert_int_eq(post(IBV_WR_RDMA_WRITE, 1), EINVAL);
}
END_TEST

START_TEST(destroys_keep_their_order_and_need_acks)
{
	struct ibv_cq *cq;
	void *cq_context;

	connect_ends("mlx5");
	ck_assert_int_eq(ibv_destroy_cq(a.cq), EBUSY);
	expect_violation("before its QPs");
	ck_assert_int_eq(ibv_dealloc_pd(a.pd), EBUSY);
	expect_violation("objects left");
	ck_assert_int_eq(ibv_req_notify_cq(a.cq, 0) || post(IBV_WR_RDMA_WRITE, 1), 0);
	ck_assert_int_eq(ibv_get_cq_event(a.channel, &cq, &cq_context) || ibv_destroy_qp(a.qp), 0);
	a.qp = NULL;
	ck_assert_int_eq(ibv_destroy_cq(cq), EBUSY);
	expect_violation("unacknowledged");
	ibv_ack_cq_events(cq, 1);
}
END_TEST

START_TEST(a_dmabuf_moves_but_is_never_inlined)
{
	const int fd = memfd_create("dmabuf", MFD_CLOEXEC);

	connect_ends("mlx5");
	ck_assert_int_eq(write(fd, "device", 6), 6);
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(a.pd, 0, 6, BYTES, fd, 0);
	struct request put = request(IBV_WR_RDMA_WRITE, 6);

	put.sge[0] = (struct ibv_sge){ BYTES, 6, mr->lkey };
	ck_assert_int_eq(post_request(&put) || next_wc(&a).status, 0);
	ck_assert_str_eq(b.memory, "device");
	put.wr.send_flags |= IBV_SEND_INLINE;
	ck_assert_int_eq(post_request(&put), EFAULT);
	expect_violation("dmabuf");
	ck_assert_int_eq(ibv_dereg_mr(mr) || close(fd), 0);
}
END_TEST

START_TEST(a_window_opens_its_range_until_it_is_unbound)
{
	connect_ends("mlx5");
	struct ibv_qp_init_attr init = qp_init(&b);
	struct ibv_qp *loop = ibv_create_qp(b.pd, &init);
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { 0,
				    IBV_SEND_SIGNALED,
				    { b.mr, (uintptr_t)b.memory, 8, IBV_ACCESS_REMOTE_WRITE } };
	struct request put = request(IBV_WR_RDMA_WRITE, 8);

	ck_assert_int_eq(bring_up(loop, loop, PSN, 1) || ibv_bind_mw(loop, mw, &bind) ||
				 next_wc(&b).status,
			 0);
	put.wr.wr.rdma.rkey = mw->rkey;
	ck_assert_int_eq(post_request(&put) || next_wc(&a).status, 0);
	ck_assert_int_eq(ibv_dereg_mr(b.mr), EBUSY);
	expect_violation("windows bound");
	bind.bind_info.length = 0;
	ck_assert_int_eq(ibv_bind_mw(loop, mw, &bind) || next_wc(&b).status || post_request(&put),
			 0);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_REM_ACCESS_ERR);
	ck_assert_int_eq(next_event(&b), IBV_EVENT_QP_ACCESS_ERR);
	ck_assert_int_eq(ibv_dealloc_mw(mw), 0);
	mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	ck_assert_uint_eq(mw->rkey >> 8, put.wr.wr.rdma.rkey >> 8);
	ck_assert_int_eq(ibv_dealloc_mw(mw) || ibv_destroy_qp(loop), 0);
}
END_TEST

START_TEST(a_send_waits_for_a_shared_receive)
{
	open_ends("mlx5");
	struct ibv_qp_init_attr init = qp_init(&b);
	struct request send = request(IBV_WR_SEND_WITH_IMM, 3);

	init.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
	ibv_destroy_qp(b.qp);
	b.qp = ibv_create_qp(b.pd, &init);
	send.wr.imm_data = 42;
	ck_assert_int_eq(bring_up(a.qp, b.qp, PSN, 1) || bring_up(b.qp, a.qp, PSN, 1) ||
				 post_request(&send),
			 0);
	ck_assert_uint_eq(nic_counts(NULL).rnr_waits, 1);
	ck_assert_int_eq(post_receive(8), 0);
	const struct ibv_wc wc = next_wc(&b);

	ck_assert(wc.imm_data == 42 && wc.byte_len == 3 && wc.qp_num == b.qp->qp_num);
	stop_qp(b.qp);
	ck_assert_int_eq(next_event(&b), IBV_EVENT_QP_LAST_WQE_REACHED);
	ck_assert_int_eq(ibv_destroy_qp(b.qp) || ibv_destroy_srq(init.srq), 0);
	b.qp = NULL;
}
END_TEST

static int write_batch(struct ibv_qp_ex *qp, int count)
{
	ibv_wr_start(qp);
	for (int i = 0; i < count; i++) {
		qp->wr_id = 7;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.memory);
		ibv_wr_set_inline_data(qp, a.memory, 1);
	}
	return ibv_wr_complete(qp);
}

START_TEST(an_extended_batch_posts_all_or_nothing)
{
	open_ends("mlx5");
	struct ibv_cq_ex *cq =
		ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH });
	struct ibv_qp_init_attr_ex init = {
		.send_cq = ibv_cq_ex_to_cq(cq),
		.recv_cq = a.cq,
		.cap = qp_init(&a).cap,
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = a.pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(a.context, &init);
	struct ibv_poll_cq_attr attr = { 0 };

	ck_assert_int_eq(bring_up(qp, b.qp, PSN, 1) || bring_up(b.qp, qp, PSN, 1), 0);
	ck_assert_int_eq(write_batch(ibv_qp_to_qp_ex(qp), DEPTH + 1), ENOMEM);
	expect_violation("past a send queue");
	ck_assert_int_eq(ibv_start_poll(cq, &attr), ENOENT);
	ck_assert_int_eq(write_batch(ibv_qp_to_qp_ex(qp), 1) || ibv_start_poll(cq, &attr), 0);
	ck_assert(cq->wr_id == 7 && cq->status == IBV_WC_SUCCESS && b.memory[0] == 'a');
	ck_assert_int_eq(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	ck_assert_int_eq(ibv_destroy_qp(qp) || ibv_destroy_cq(init.send_cq), 0);
}
END_TEST

void add_rule_tests(TCase *tests)
{
	tcase_add_loop_test(tests, moves_data_on_every_rc_profile, 0,
			    sizeof(rc_profiles) / sizeof(rc_profiles[0]));
	tcase_add_test(tests, atomics_return_the_old_value_and_must_be_aligned);
	tcase_add_test(tests, only_polling_frees_the_send_queue);
	tcase_add_test(tests, an_overrun_kills_the_cq_and_its_qps);
	tcase_add_loop_test(tests, only_rxe_keeps_a_destroyed_qps_completions, 0, 2);
	tcase_add_test(tests, malformed_posts_are_refused);
	tcase_add_test(tests, a_bad_lkey_fails_and_unsignaled_work_flushes);
	tcase_add_loop_test(tests, a_message_must_fit_both_ends, 0, 2);
	tcase_add_test(tests, bring_up_is_checked);
	tcase_add_test(tests, limits_hold);
	tcase_add_test(tests, destroys_keep_their_order_and_need_acks);
	tcase_add_test(tests, a_dmabuf_moves_but_is_never_inlined);
	tcase_add_test(tests, a_window_opens_its_range_until_it_is_unbound);
	tcase_add_test(tests, a_send_waits_for_a_shared_receive);
	tcase_add_test(tests, an_extended_batch_posts_all_or_nothing);
}
