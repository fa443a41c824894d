/* rdma_cm with QPs that the caller moves itself. */
#include "fixture.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *active;

/* Returns the id of the next event, which must be of this type and carry this private data. */
static struct rdma_cm_id *expect(enum rdma_cm_event_type type, const char *data)
{
	struct rdma_cm_event *event;

	ck_assert_int_eq(rdma_get_cm_event(channel, &event), 0);
	struct rdma_cm_id *id = event->id;

	ck_assert_str_eq(rdma_event_str(event->event), rdma_event_str(type));
	if (data)
		ck_assert_str_eq(event->param.conn.private_data, data);
	rdma_ack_cm_event(event);
	return id;
}

static void resolve(const char *source)
{
	struct sockaddr_in from = { .sin_family = AF_INET }, to = from;

	open_ends("mlx5");
	channel = rdma_create_event_channel();
	ck_assert_int_eq(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), 0);
	ck_assert_int_eq(rdma_create_id(channel, &active, NULL, RDMA_PS_TCP), 0);
	ck_assert_int_eq(
		rdma_bind_addr(listener, (struct sockaddr *)&to) || rdma_listen(listener, 1), 0);
	inet_pton(AF_INET, source, &from.sin_addr);
	inet_pton(AF_INET, "192.0.2.2", &to.sin_addr);
	to.sin_port = rdma_get_src_port(listener);
	ck_assert_int_eq(
		rdma_resolve_addr(active, (struct sockaddr *)&from, (struct sockaddr *)&to, 1), 0);
}

static struct rdma_conn_param param(const struct end *end, const char *data)
{
	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = (uint8_t)strlen(data),
		.responder_resources = RD_ATOMIC,
		.initiator_depth = RD_ATOMIC,
		.qp_num = end->qp->qp_num,
	};
}

static void route(void)
{
	resolve("192.0.2.1");
	expect(RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
	ck_assert_int_eq(rdma_resolve_route(active, 1), 0);
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);
}

static struct rdma_cm_id *knock(void)
{
	struct rdma_conn_param hello = param(&a, "hello");

	ck_assert_int_eq(rdma_connect(active, &hello), 0);
	return expect(RDMA_CM_EVENT_CONNECT_REQUEST, "hello");
}

static void move_to_rts(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		ck_assert_int_eq(
			rdma_init_qp_attr(id, &attr, &mask) || ibv_modify_qp(qp, &attr, mask), 0);
	}
}

static void finish(void)
{
	ck_assert_int_eq(rdma_destroy_id(active) || rdma_destroy_id(listener), 0);
	rdma_destroy_event_channel(channel);
}

START_TEST(connects_moves_data_and_disconnects)
{
	route();
	nic_set_link(NULL, &(struct nic_link){ .delay_us = _i ? 1000 : 0 });
	struct rdma_cm_id *passive = knock();
	struct rdma_conn_param welcome = param(&b, "welcome");

	ck_assert_str_eq(ibv_get_device_name(passive->verbs->device), "nic_b0");
	move_to_rts(passive, b.qp);
	ck_assert_int_eq(rdma_accept(passive, &welcome), 0);
	move_to_rts(expect(RDMA_CM_EVENT_CONNECT_RESPONSE, "welcome"), a.qp);
	ck_assert_int_eq(rdma_establish(active), 0);
	ck_assert_ptr_eq(expect(RDMA_CM_EVENT_ESTABLISHED, NULL), passive);
	ck_assert_int_eq(post(IBV_WR_RDMA_READ, 1) || next_wc(&a).status || a.memory[0], 0);
	ck_assert_int_eq(rdma_disconnect(active), 0);
	ck_assert_int_eq(rdma_destroy_id(expect(RDMA_CM_EVENT_DISCONNECTED, NULL)), 0);
	ck_assert_ptr_eq(expect(RDMA_CM_EVENT_DISCONNECTED, NULL), active);
	finish();
}
END_TEST

START_TEST(a_connect_is_checked_and_can_be_rejected)
{
	route();
	struct rdma_conn_param wrong = param(&a, "");

	wrong.initiator_depth = 17;
	ck_assert_int_eq(rdma_connect(active, &wrong), -1);
	expect_violation("initiator depth");
	wrong.private_data_len = 57;
	ck_assert_int_eq(rdma_connect(active, &wrong), -1);
	expect_violation("private data");
	ck_assert_int_eq(ibv_close_device(active->verbs), -1);
	expect_violation("librdmacm's context");
	struct rdma_cm_id *passive = knock();

	ck_assert_int_eq(rdma_reject(passive, "no", 2) || rdma_destroy_id(passive), 0);
	expect(RDMA_CM_EVENT_REJECTED, "no");
	finish();
}
END_TEST

START_TEST(another_rail_does_not_resolve)
{
	resolve("192.0.2.5");
	expect(RDMA_CM_EVENT_ADDR_ERROR, NULL);
	nic_remove_device("nic_a1");
	ck_assert_ptr_eq(expect(RDMA_CM_EVENT_DEVICE_REMOVAL, NULL), active);
	finish();
}
END_TEST

void add_cm_tests(TCase *tests)
{
	tcase_add_loop_test(tests, connects_moves_data_and_disconnects, 0, 2);
	tcase_add_test(tests, a_connect_is_checked_and_can_be_rejected);
	tcase_add_test(tests, another_rail_does_not_resolve);
}
