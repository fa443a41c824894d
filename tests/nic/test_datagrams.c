/* The model's unreliable datagrams. */
#include "fixture.h"

enum {
	QKEY = 9,
	GRH = 40,
};

static struct ibv_ah *ah;

static void switch_to_ud(struct end *end)
{
	static const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
				     [IBV_QPS_RTS] = IBV_QP_SQ_PSN };
	struct ibv_qp_init_attr init = qp_init(end);
	struct ibv_qp_attr attr = { .port_num = 1, .qkey = QKEY };

	ibv_destroy_qp(end->qp);
	init.qp_type = IBV_QPT_UD;
	end->qp = ibv_create_qp(end->pd, &init);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		ck_assert_int_eq(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
				 0);
}

static void open_ud_ends(void)
{
	open_ends("mlx5");
	switch_to_ud(&a);
	switch_to_ud(&b);
	struct ibv_ah_attr route = address(a.context, b.context);

	ah = ibv_create_ah(a.pd, &route);
	ck_assert_ptr_nonnull(ah);
}

static void post_datagram(uint32_t length, uint32_t qkey)
{
	struct request send = request(IBV_WR_SEND, length);

	send.wr.wr.ud.ah = ah;
	send.wr.wr.ud.remote_qpn = b.qp->qp_num;
	send.wr.wr.ud.remote_qkey = qkey;
	ck_assert_int_eq(post_request(&send), 0);
}

static void send_datagram(uint32_t length, uint32_t qkey)
{
	post_datagram(length, qkey);
	ck_assert_int_eq(next_wc(&a).status, IBV_WC_SUCCESS);
}

static void expect_datagram(uint32_t length)
{
	const struct ibv_wc wc = next_wc(&b);

	ck_assert_uint_eq(wc.byte_len, GRH + length);
	ck_assert_uint_eq(wc.src_qp, a.qp->qp_num);
	ck_assert_mem_eq(b.memory + GRH, a.memory, length);
}

START_TEST(a_datagram_needs_a_receive_and_the_qkey)
{
	open_ud_ends();
	send_datagram(1, QKEY);
	ck_assert_uint_eq(nic_counts("nic_b0").overruns, 1);
	ck_assert_int_eq(post_receive(BYTES), 0);
	send_datagram(2, QKEY + 1);
	send_datagram(3, QKEY);
	expect_datagram(3);
	ibv_destroy_ah(ah);
}
END_TEST

START_TEST(datagrams_are_lost_repeated_and_passed)
{
	open_ud_ends();
	for (int i = 0; i < 4; i++)
		ck_assert_int_eq(post_receive(BYTES), 0);
	for (enum nic_fault fault = NIC_FAULT_DATAGRAM_LOST; fault < NIC_FAULT_DATAGRAM_LATE;
	     fault++) {
		nic_fail_randomly("nic_a0", fault, 1);
		send_datagram(fault, QKEY);
		nic_fail_randomly("nic_a0", fault, 0);
	}
	expect_datagram(NIC_FAULT_DATAGRAM_DOUBLED);
	expect_datagram(NIC_FAULT_DATAGRAM_DOUBLED);

	nic_set_link("nic_a0", &(struct nic_link){ .hold = true });
	send_datagram(1, QKEY);
	nic_set_link("nic_a0", &(struct nic_link){ .hold_strays = true });
	send_datagram(2, QKEY);
	expect_datagram(2);
	nic_set_link("nic_a0", &(struct nic_link){ 0 });
	expect_datagram(1);
	ibv_destroy_ah(ah);
}
END_TEST

START_TEST(an_address_handle_must_outlast_its_work)
{
	open_ud_ends();
	post_datagram(1, QKEY);
	ck_assert_int_eq(ibv_destroy_ah(ah), EBUSY);
	expect_violation("known to be done");
	next_wc(&a);
	ck_assert_int_eq(ibv_destroy_ah(ah), 0);
}
END_TEST

void add_datagram_tests(TCase *tests)
{
	tcase_add_test(tests, a_datagram_needs_a_receive_and_the_qkey);
	tcase_add_test(tests, datagrams_are_lost_repeated_and_passed);
	tcase_add_test(tests, an_address_handle_must_outlast_its_work);
}
