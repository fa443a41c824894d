/*
 * rdma_cm connections, for QPs that the caller moves itself. The handshake's messages cross the
 * same links as work does: at once in the calling thread, or later in the model's.
 */
#include "cm.h"

enum {
	REJECT_NO_LISTENER = 8,
	REJECT_BY_CONSUMER = 28,
	HOP_LIMIT = 64,
	PSN_SPREAD = 0x9e3779,
};

enum message_type {
	REQ,
	REP,
	RTU,
	REJ,
	DREQ,
	DREP,
};

struct message {
	TAILQ_ENTRY(message) entry;
	enum message_type type;
	uint64_t sent_at;
	struct cm_id sender; /* a copy, as the id may be gone on arrival */
	int status;
	uint8_t private_data[ACCEPT_DATA];
};

static TAILQ_HEAD(, message) messages = TAILQ_HEAD_INITIALIZER(messages);

static struct message *queue_message(const struct cm_id *id, enum message_type type, int status)
{
	struct message *message = zalloc(sizeof(*message));

	message->type = type;
	message->sent_at = now_ns();
	message->sender.rdma.route = id->rdma.route;
	message->sender.serial = id->serial;
	message->sender.peer = id->peer;
	message->sender.device = id->device;
	message->sender.remote = id->remote;
	message->sender.tos = id->tos;
	message->sender.ack_timeout = id->ack_timeout;
	message->sender.own = id->own;
	message->status = status;
	TAILQ_INSERT_TAIL(&messages, message, entry);
	return message;
}

static int send_message(struct cm_id *id, enum message_type type, enum cm_state next,
			const void *data, size_t length)
{
	struct message *message = queue_message(id, type, type == REJ ? REJECT_BY_CONSUMER : 0);

	if (data)
		memcpy(message->private_data, data, length);
	id->state = next;
	cm_run();
	return 0;
}

/* Private data arrives zero-padded to the most that its message can hold. */
static struct event *event_with_data(struct cm_id *id, enum rdma_cm_event_type type,
				     const struct message *message, uint8_t length)
{
	struct event *event = cm_event(id, type, message->status);

	memcpy(event->private_data, message->private_data, length);
	event->cm.param.conn = id->theirs;
	event->cm.param.conn.private_data = event->private_data;
	event->cm.param.conn.private_data_len = length;
	return event;
}

static void meet(struct cm_id *id, const struct cm_id *sender, enum cm_state next)
{
	id->peer = sender->serial;
	id->theirs = sender->own;
	id->theirs.responder_resources = sender->own.initiator_depth;
	id->theirs.initiator_depth = sender->own.responder_resources;
	id->state = next;
}

static struct cm_id *listener_for(const struct cm_id *sender)
{
	struct cm_id *id;

	LIST_FOREACH (id, &cm_ids, entry)
		if (id->state == CM_LISTENING && (!id->device || id->device == sender->remote) &&
		    id->rdma.route.addr.src_sin.sin_port ==
			    sender->rdma.route.addr.dst_sin.sin_port)
			return id;
	return NULL;
}

static void take_request(const struct message *message)
{
	const struct cm_id *sender = &message->sender;
	struct cm_id *listener = listener_for(sender);

	if (!listener || !cm_context(sender->remote)) {
		const struct cm_id nobody = { .peer = sender->serial,
					      .device = sender->remote,
					      .remote = sender->device };

		queue_message(&nobody, REJ, REJECT_NO_LISTENER);
		return;
	}
	struct cm_id *id = cm_new(listener->rdma.channel, listener->rdma.context);

	cm_attach(id, sender->remote);
	meet(id, sender, CM_REQ_RECEIVED);
	id->own = id->theirs;
	id->remote = sender->device;
	id->tos = sender->tos;
	id->ack_timeout = sender->ack_timeout;
	cm_set_path(id);
	id->rdma.route.addr.src_sin = sender->rdma.route.addr.dst_sin;
	id->rdma.route.addr.dst_sin = sender->rdma.route.addr.src_sin;
	struct event *event =
		event_with_data(id, RDMA_CM_EVENT_CONNECT_REQUEST, message, CONNECT_DATA);

	event->cm.listen_id = &listener->rdma;
	event->unacked = &listener->unacked;
	cm_deliver(event);
}

static void change(struct cm_id *id, enum cm_state next, enum rdma_cm_event_type type, int status)
{
	id->state = next;
	cm_deliver(cm_event(id, type, status));
}

static void take_reply(struct cm_id *id, const struct message *message)
{
	const enum message_type type = message->type;

	if (type == REP && id->state == CM_REQ_SENT) {
		meet(id, &message->sender, CM_REP_RECEIVED);
		cm_deliver(
			event_with_data(id, RDMA_CM_EVENT_CONNECT_RESPONSE, message, ACCEPT_DATA));
	} else if (type == RTU && id->state == CM_REP_SENT) {
		change(id, CM_ESTABLISHED, RDMA_CM_EVENT_ESTABLISHED, 0);
	} else if (type == REJ && id->state >= CM_REQ_SENT && id->state <= CM_ESTABLISHED) {
		id->state = CM_CLOSED;
		cm_deliver(event_with_data(id, RDMA_CM_EVENT_REJECTED, message, REJECT_DATA));
	} else if ((type == DREQ || type == DREP) && id->state == CM_DREQ_SENT) {
		change(id, CM_CLOSED, RDMA_CM_EVENT_DISCONNECTED, 0);
	} else if (type == DREQ && id->state >= CM_REP_SENT && id->state <= CM_ESTABLISHED) {
		change(id, CM_DREQ_RECEIVED, RDMA_CM_EVENT_DISCONNECTED, 0);
	}
}

/* No answer will come, so the sender's own timer runs out. */
static void time_out(uint32_t serial)
{
	struct cm_id *id;

	LIST_FOREACH (id, &cm_ids, entry) {
		if (id->serial != serial)
			continue;
		if (id->state == CM_REQ_SENT || id->state == CM_REP_SENT)
			change(id, CM_CLOSED, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
		else if (id->state == CM_DREQ_SENT)
			change(id, CM_CLOSED, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
	}
}

static void arrive(const struct message *message, const struct rail *rail)
{
	const struct cm_id *sender = &message->sender;
	struct cm_id *id;

	if (rail->down || sender->remote->removed ||
	    (message->type == REQ && fault_hits(sender->device, NIC_FAULT_LOST_REQUEST))) {
		time_out(sender->serial);
		time_out(sender->peer);
		return;
	}
	if (message->type == REQ) {
		take_request(message);
		return;
	}
	LIST_FOREACH (id, &cm_ids, entry)
		if (sender->peer ? id->serial == sender->peer : id->peer == sender->serial)
			break;
	if (id && id->state != CM_CLOSED)
		take_reply(id, message);
	else if (message->type == REP || message->type == DREQ)
		time_out(sender->serial);
}

void cm_run(void)
{
	const uint64_t now = now_ns();

	for (struct message *message = TAILQ_FIRST(&messages), *next; message; message = next) {
		const struct rail *rail =
			rail_between(message->sender.device, message->sender.remote);
		const uint64_t due = rail->link.drop ? NEVER
						     : MIN(message->sent_at, now) +
							       rail->link.delay_us * NS_PER_US;
		const bool arrives = due <= now || rail->down;

		if (arrives)
			arrive(message, rail);
		next = TAILQ_NEXT(message, entry);
		if (!arrives) {
			wake_at(due);
			continue;
		}
		TAILQ_REMOVE(&messages, message, entry);
		free(message);
	}
}

void cm_reset(void)
{
	struct message *message;

	while ((message = TAILQ_FIRST(&messages))) {
		TAILQ_REMOVE(&messages, message, entry);
		free(message);
	}
}

static uint8_t depth(uint8_t asked, uint8_t most)
{
	return asked == RDMA_MAX_INIT_DEPTH ? most : asked;
}

static int take_param(struct cm_id *id, const struct rdma_conn_param *param, size_t max_data)
{
	const uint8_t most = (uint8_t)id->device->limits.max_rd_atom;

	if (!param)
		return fail_int(violation(EINVAL, "an id without a QP needs a conn_param"));
	if (param->private_data_len > max_data)
		return fail_int(violation(EINVAL, "private data over %zu bytes", max_data));
	if (MAX(depth(param->initiator_depth, most), depth(param->responder_resources, most)) >
	    most)
		return fail_int(violation(
			EINVAL, "an initiator depth or responder resources over %u", most));
	id->own = *param;
	id->own.initiator_depth = depth(param->initiator_depth, most);
	id->own.responder_resources = depth(param->responder_resources, most);
	id->own.retry_count = MIN(param->retry_count, RETRY_MAX);
	id->own.rnr_retry_count = MIN(param->rnr_retry_count, RETRY_MAX);
	return 0;
}

int rdma_connect(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	if (cm_expect(id, CM_ROUTE_RESOLVED, __func__) || take_param(id, param, CONNECT_DATA))
		return -1;
	return send_message(id, REQ, CM_REQ_SENT, param->private_data, param->private_data_len);
}

int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	if (cm_expect(id, CM_REQ_RECEIVED, __func__) || take_param(id, param, ACCEPT_DATA))
		return -1;
	id->own.retry_count = id->theirs.retry_count;
	return send_message(id, REP, CM_REP_SENT, param->private_data, param->private_data_len);
}

int rdma_establish(struct rdma_cm_id *rdma)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	return cm_expect(id, CM_REP_RECEIVED, __func__)
		       ?: send_message(id, RTU, CM_ESTABLISHED, NULL, 0);
}

int rdma_reject(struct rdma_cm_id *rdma, const void *data, uint8_t length)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	if (id->state != CM_REP_RECEIVED && cm_expect(id, CM_REQ_RECEIVED, __func__))
		return -1;
	if (length > REJECT_DATA)
		return fail_int(violation(EINVAL, "private data over %d bytes", REJECT_DATA));
	return send_message(id, REJ, CM_CLOSED, data, length);
}

/* This end hears DISCONNECTED once the other has disconnected too, or destroyed its id. */
int rdma_disconnect(struct rdma_cm_id *rdma)
{
	struct cm_id *id = (struct cm_id *)rdma;
	EXCLUSIVE();

	if (id->removed || id->state < CM_REQ_SENT)
		return fail_int(EINVAL);
	if (id->state == CM_ESTABLISHED)
		return send_message(id, DREQ, CM_DREQ_SENT, NULL, 0);
	return id->state == CM_DREQ_RECEIVED ? send_message(id, DREP, CM_CLOSED, NULL, 0) : 0;
}

void cm_hang_up(struct cm_id *id)
{
	if (id->state == CM_ESTABLISHED)
		send_message(id, DREQ, CM_CLOSED, NULL, 0);
	else if (id->state == CM_DREQ_RECEIVED)
		send_message(id, DREP, CM_CLOSED, NULL, 0);
	else if (id->state >= CM_REQ_SENT && id->state <= CM_REP_RECEIVED)
		send_message(id, REJ, CM_CLOSED, NULL, 0);
}

static uint32_t first_psn(uint32_t serial)
{
	return serial * PSN_SPREAD & PSN_MASK;
}

/* As in the kernel, there are no rights before the connect: redo INIT after the response. */
static int init_attr(const struct cm_id *id, struct ibv_qp_attr *attr)
{
	attr->port_num = PORT;
	attr->pkey_index = model.site_pkey_index;
	if (id->state >= CM_REQ_SENT)
		attr->qp_access_flags =
			id->own.responder_resources ? ACCESS_REMOTE : IBV_ACCESS_REMOTE_WRITE;
	return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

/* min_rnr_timer stays 0, which means 655 ms. */
static int rtr_attr(const struct cm_id *id, struct ibv_qp_attr *attr)
{
	struct ibv_gid_entry remote;

	device_gid(id->remote, device_ip_gid_index(id->remote), &remote);
	attr->ah_attr = (struct ibv_ah_attr){
		.grh.dgid = remote.gid,
		.grh.sgid_index = (uint8_t)device_ip_gid_index(id->device),
		.grh.hop_limit = HOP_LIMIT,
		.grh.traffic_class = id->tos,
		.sl = model.site_sl,
		.is_global = 1,
		.port_num = PORT,
	};
	attr->path_mtu = MIN(id->device->limits.mtu, id->remote->limits.mtu);
	attr->dest_qp_num = id->theirs.qp_num;
	attr->rq_psn = first_psn(id->peer);
	attr->max_dest_rd_atomic = id->state == CM_REP_RECEIVED ? id->theirs.responder_resources
								: id->own.responder_resources;
	return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int rts_attr(const struct cm_id *id, struct ibv_qp_attr *attr)
{
	attr->sq_psn = first_psn(id->serial);
	attr->timeout = id->ack_timeout;
	attr->retry_cnt = id->own.retry_count;
	attr->rnr_retry = id->theirs.rnr_retry_count;
	attr->max_rd_atomic =
		id->state == CM_REP_RECEIVED ? id->theirs.initiator_depth : id->own.initiator_depth;
	return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

int rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attr, int *mask)
{
	const struct cm_id *id = (struct cm_id *)rdma;
	const enum ibv_qp_state state = attr->qp_state;
	EXCLUSIVE();
	const bool has_peer = id->state >= CM_REQ_RECEIVED && id->state <= CM_ESTABLISHED;

	if (id->removed || id->state > CM_ESTABLISHED)
		return fail_int(EINVAL);
	if (!id->device || state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
	    (state != IBV_QPS_INIT && !has_peer))
		return fail_int(
			violation(EINVAL, "rdma_init_qp_attr for state %d too early", state));
	*attr = (struct ibv_qp_attr){ .qp_state = state };
	if (state == IBV_QPS_INIT)
		*mask = init_attr(id, attr);
	else
		*mask = state == IBV_QPS_RTR ? rtr_attr(id, attr) : rts_attr(id, attr);
	*mask |= IBV_QP_STATE;
	return 0;
}
