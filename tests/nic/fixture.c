/* The fixture and main of the model's own tests. Each must leave no object and no violation. */
#include "fixture.h"

#include <stdlib.h>

enum {
	TIMEOUT_S = 60,
};

struct end a, b;

struct ibv_qp_init_attr qp_init(const struct end *end)
{
	return (struct ibv_qp_init_attr){
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { DEPTH, 2 * CQ_DEPTH, 2, 1, INLINE },
		.qp_type = IBV_QPT_RC,
	};
}

void open_end(struct end *end, const char *device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	memset(end, 0, sizeof(*end));
	for (size_t i = 0; list[i]; i++)
		if (!strcmp(ibv_get_device_name(list[i]), device))
			end->context = ibv_open_device(list[i]);
	ibv_free_device_list(list);
	ck_assert_ptr_nonnull(end->context);
	end->pd = ibv_alloc_pd(end->context);
	end->channel = ibv_create_comp_channel(end->context);
	end->cq = ibv_create_cq(end->context, CQ_DEPTH, NULL, end->channel, 0);
	end->mr = ibv_reg_mr(end->pd, end->memory, BYTES, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_qp_init_attr init = qp_init(end);

	end->qp = ibv_create_qp(end->pd, &init);
	ck_assert(end->mr && end->qp);
}

void open_ends(const char *profile)
{
	ck_assert_int_eq(nic_reset(profile), 0);
	open_end(&a, "nic_a0");
	open_end(&b, "nic_b0");
	memset(a.memory, 'a', BYTES);
}

/* By LID where there is one, or else by the last GID, which is RoCE v2 over IPv4. */
struct ibv_ah_attr address(struct ibv_context *from, struct ibv_context *to)
{
	struct ibv_gid_entry own[4], theirs[4];
	const ssize_t last = ibv_query_gid_table(from, own, 4, 0) - 1;
	struct ibv_port_attr port;

	ck_assert_int_eq(ibv_query_gid_table(to, theirs, 4, 0), last + 1);
	ck_assert_int_eq(ibv_query_port(to, 1, &port), 0);
	return (struct ibv_ah_attr){
		.grh = { .dgid = theirs[last].gid, .sgid_index = (uint8_t)own[last].gid_index },
		.dlid = port.lid,
		.is_global = !port.lid,
		.port_num = 1,
	};
}

int bring_up(struct ibv_qp *qp, const struct ibv_qp *peer, uint32_t rq_psn, uint8_t rd_atomic)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = address(qp->context, peer->context),
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.rq_psn = rq_psn,
		.sq_psn = PSN,
		.max_dest_rd_atomic = rd_atomic,
		.max_rd_atomic = rd_atomic,
		.rnr_retry = 7,
	};
	int error = ibv_modify_qp(qp, &attr, IBV_QP_STATE);

	while (!error && attr.qp_state++ != IBV_QPS_RTS)
		error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	return error;
}

void connect_ends(const char *profile)
{
	open_ends(profile);
	ck_assert_int_eq(bring_up(a.qp, b.qp, PSN, RD_ATOMIC), 0);
	ck_assert_int_eq(bring_up(b.qp, a.qp, PSN, RD_ATOMIC), 0);
}

void stop_qp(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	ck_assert_int_eq(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
}

static void close_end(const struct end *end)
{
	if (end->qp)
		ibv_destroy_qp(end->qp);
	ibv_dereg_mr(end->mr);
	ibv_destroy_cq(end->cq);
	ibv_destroy_comp_channel(end->channel);
	ibv_dealloc_pd(end->pd);
	ck_assert_int_eq(ibv_close_device(end->context), 0);
}

void close_ends(void)
{
	close_end(&a);
	close_end(&b);
	const struct nic_counts live = nic_counts(NULL);

	ck_assert_str_eq(nic_violation(0), "");
	ck_assert_uint_eq(live.contexts + live.pds + live.tds + live.mrs + live.mws +
				  live.channels + live.cqs + live.srqs + live.qps + live.cm_ids +
				  live.cm_channels + live.ahs + live.pinned_bytes,
			  0);
}

struct request request(enum ibv_wr_opcode opcode, uint32_t length)
{
	const struct ibv_sge sge = { (uintptr_t)a.memory, length, a.mr->lkey };
	struct request made = {
		.wr = { .opcode = opcode, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED },
		.sge = { sge, sge },
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		made.wr.wr.atomic.remote_addr = (uintptr_t)b.memory;
		made.wr.wr.atomic.rkey = b.mr->rkey;
	} else {
		made.wr.wr.rdma.remote_addr = (uintptr_t)b.memory;
		made.wr.wr.rdma.rkey = b.mr->rkey;
	}
	return made;
}

int post_request(struct request *request)
{
	struct ibv_send_wr *bad;

	request->wr.sg_list = request->sge;
	return ibv_post_send(a.qp, &request->wr, &bad);
}

int post(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct request made = request(opcode, length);

	return post_request(&made);
}

int post_receive(uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)b.memory, length, b.mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	return b.qp->srq ? ibv_post_srq_recv(b.qp->srq, &wr, &bad) : ibv_post_recv(b.qp, &wr, &bad);
}

struct ibv_wc next_wc(const struct end *end)
{
	struct ibv_wc wc;

	WAIT_FOR(ibv_poll_cq(end->cq, 1, &wc) == 1);
	return wc;
}

enum ibv_event_type next_event(const struct end *end)
{
	struct ibv_async_event event;

	ck_assert_int_eq(ibv_get_async_event(end->context, &event), 0);
	ibv_ack_async_event(&event);
	return event.event_type;
}

void expect_violation(const char *text)
{
	ck_assert_msg(strstr(nic_violation(0), text), "\"%s\" lacks \"%s\"", nic_violation(0),
		      text);
	ck_assert_uint_eq(nic_violations(), 1);
	nic_clear_violations();
}

int main(void)
{
	Suite *suite = suite_create("nic");
	TCase *tests = tcase_create("model");

	tcase_set_timeout(tests, TIMEOUT_S);
	tcase_add_checked_fixture(tests, NULL, close_ends);
	add_rule_tests(tests);
	add_fault_tests(tests);
	add_cm_tests(tests);
	add_datagram_tests(tests);
	suite_add_tcase(suite, tests);
	SRunner *runner = srunner_create(suite);

	srunner_run_all(runner, CK_ENV);
	const int failed = srunner_ntests_failed(runner);

	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
