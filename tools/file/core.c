/*
 * One core of the file server, on its own thread, which never waits for the disk or a client.
 * A request goes through these steps, and skips those that it does not need:
 *
 *	wait for a buffer -> fetch the loan -> disk (ring or pool) -> fill the loan -> reply
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "file/server.h"
#include "file/transfer.h"
#include "file/wait.h"

#define REAP_MAX 64
/* The longest time for which one request of a frozen client can hold a buffer of the server. */
#define LOAN_TIMEOUT_MS 10000

struct request {
	struct task task; /* first, so that a task can be cast to its request */
	TAILQ_ENTRY(request) link;
	struct core *core;
	haul_peer peer;
	struct haul_message *message; /* NULL when this only cleans up after a peer */
	bool begun;
	char *name; /* for the log: the path of the call's handle */
	struct file_call call;
	struct transfer transfer;
	uint8_t reply[FILE_REPLY_SIZE];
};

static uint32_t loan_of(const struct request *request)
{
	return file_rule(request->call.method)->loan;
}

static bool take_buffer(struct request *request)
{
	struct core *core = request->core;
	struct server *server = core->server;
	const bool borrow = core->held >= CORE_BUFFERS;

	pthread_mutex_lock(&server->lock);
	if (!borrow || server->shared) {
		server->shared -= borrow;
		request->call.buf = server->buffers[--server->spare];
	}
	pthread_mutex_unlock(&server->lock);
	if (!request->call.buf)
		return false;
	core->held++;
	TAILQ_REMOVE(&core->waiting, request, link);
	TAILQ_INSERT_TAIL(&core->holding, request, link);
	return true;
}

static void return_buffer(struct request *request)
{
	struct core *core = request->core;
	struct server *server = core->server;

	if (!request->call.buf)
		return;
	TAILQ_REMOVE(&core->holding, request, link);
	core->held--;
	pthread_mutex_lock(&server->lock);
	server->shared += core->held >= CORE_BUFFERS;
	server->buffers[server->spare++] = request->call.buf;
	pthread_mutex_unlock(&server->lock);
	request->call.buf = NULL;
}

static void destroy(struct request *request)
{
	request->core->server->ended += request->begun;
	free(request->name);
	free(request);
}

static void drop(struct request *request)
{
	if (request->message)
		haul_release(request->message);
	destroy(request);
}

static void reply(struct request *request, int error)
{
	const struct server *server = request->core->server;
	struct file_call *call = &request->call;

	if (error)
		call->reply = (struct file_reply){ .status = file_status(error) };
	call->reply.features = FILE_FEATURES;
	if (server->log)
		server->log(server->engine, request->peer, call, request->name ?: call->path ?: "");
	return_buffer(request);

	const struct haul_op op = {
		.kind = HAUL_OP_REPLY,
		.user = request,
		.request = request->message,
		.buf = request->reply,
		.len = file_reply_encode(call, request->reply),
	};

	if (haul_submit(request->core->queue, &op, 1))
		drop(request);
}

/*
 * Reads or fills the client's buffer. The op fails at once if the client is down, so that a dead
 * client holds no buffer of the server. A client that comes back sends the call again.
 */
static void move_loan(struct request *request, enum haul_kind kind, uint64_t length)
{
	const struct haul_op op = {
		.kind = kind,
		.flags = HAUL_FAIL_FAST | (kind == HAUL_OP_WRITE ? HAUL_VISIBLE : 0),
		.peer = request->peer,
		.user = request,
		.timeout_ms = LOAN_TIMEOUT_MS,
		.ticket = &request->message->tickets[0],
		.buf = request->call.buf,
		.len = length,
	};

	if (haul_submit(request->core->queue, &op, 1))
		reply(request, -EAGAIN);
}

static void disk_done(struct request *request, int error)
{
	if (!error && loan_of(request) == HAUL_WRITE && request->call.reply.length)
		move_loan(request, HAUL_OP_WRITE, request->call.reply.length);
	else
		reply(request, error);
}

static void ring_step(struct request *request)
{
	struct transfer *transfer = &request->transfer;
	struct core *core = request->core;

	if (!transfer_next(transfer)) {
		disk_done(request, transfer_end(transfer));
		return;
	}

	struct io_uring_sqe *sqe = io_uring_get_sqe(&core->ring);

	io_uring_prep_rw(request->call.method == FILE_READ ? IORING_OP_READ : IORING_OP_WRITE, sqe,
			 transfer->handle->fd, transfer->piece.iov_base,
			 (unsigned)transfer->piece.iov_len, transfer->offset);
	sqe->rw_flags = transfer->flags;
	io_uring_sqe_set_data(sqe, request);
	core->on_disk++;
}

/* Runs on a thread of the pool. */
static void run_blocking(struct task *task)
{
	struct request *request = (struct request *)task;
	struct store *store = request->core->server->store;

	if (request->message)
		store_execute(store, request->peer, &request->call);
	else
		handle_close_all(store, request->peer);
}

static void go_to_pool(struct request *request)
{
	struct core *core = request->core;

	request->task = (struct task){ .run = run_blocking, .inbox = &core->inbox };
	core->on_disk++;
	pool_submit(&core->server->pool, &request->task);
}

static void go_to_disk(struct request *request)
{
	struct file_call *call = &request->call;
	const struct core *core = request->core;

	if (core->ring_error || (call->method != FILE_READ && call->method != FILE_WRITE)) {
		go_to_pool(request);
		return;
	}

	const int error =
		transfer_begin(&request->transfer, core->server->store, request->peer, call);

	if (error)
		reply(request, error);
	else
		ring_step(request);
}

static bool peer_is_full(const struct core *core, haul_peer peer)
{
	unsigned held = 0;

	for (const struct request *r = TAILQ_FIRST(&core->holding); r; r = TAILQ_NEXT(r, link))
		held += r->peer == peer;
	return held >= PEER_BUFFERS;
}

/*
 * Gives buffers to waiting requests. If no buffer is available, this core already holds some. It
 * runs this function again when it frees one, so no other core needs to wake it.
 */
static unsigned admit(struct core *core)
{
	unsigned count = 0;

	for (struct request *request = TAILQ_FIRST(&core->waiting), *next; request;
	     request = next) {
		next = TAILQ_NEXT(request, link);
		if (peer_is_full(core, request->peer))
			continue;
		if (!take_buffer(request))
			break;
		if (loan_of(request) == HAUL_READ)
			move_loan(request, HAUL_OP_READ, request->call.request.length);
		else
			go_to_disk(request);
		count++;
	}
	return count;
}

/* Notes the name of the call's handle, and returns whether that is a disk image. */
static bool examine_handle(struct request *request)
{
	struct store *store = request->core->server->store;
	struct handle *handle = handle_get(store, request->peer, request->call.request.handle);

	if (!handle)
		return false;

	const bool is_image = handle_is_image(handle);

	request->name = strdup(handle->path);
	handle_put(store, handle);
	return is_image;
}

/*
 * A server that is on its way to stop lets a copy finish the files that it has begun. The user of
 * a disk image never finishes, so it may only sync and close.
 */
static bool finishes_work(enum file_method method, bool on_image)
{
	if (method == FILE_SEAL || method == FILE_SYNC || method == FILE_CLOSE)
		return true;
	return !file_rule(method)->path && !on_image;
}

static int check(struct request *request)
{
	const struct haul_message *message = request->message;
	const struct server *server = request->core->server;
	const struct file_rule *rule = file_rule(request->call.method);
	const int error = file_request_decode(&request->call, message->data, message->len);
	const uint64_t length = request->call.request.length;

	if (error)
		return error;

	const enum server_phase phase = server->phase;
	const bool on_image =
		!rule->path && (server->log || phase != SERVER_SERVING) && examine_handle(request);

	if (phase == SERVER_STOPPING ||
	    (phase != SERVER_SERVING && !finishes_work(request->call.method, on_image)))
		return -ESHUTDOWN;
	if (rule->changes && !server->store->writable)
		return -EROFS;
	if (rule->loan && (!message->count || length > FILE_CHUNK ||
			   length > haul_ticket_length(message->tickets) ||
			   !(haul_ticket_rights(message->tickets) & rule->loan)))
		return -EINVAL;
	return 0;
}

/*
 * Accepts a call. A NULL `message` means that the peer has gone, and the server must close its
 * files.
 */
static void arrive(struct core *core, haul_peer peer, struct haul_message *message)
{
	struct request *request = malloc(sizeof(*request));

	if (!request) {
		if (message)
			haul_release(message);
		return;
	}
	*request = (struct request){ .core = core, .peer = peer, .message = message };
	if (!message) {
		go_to_pool(request);
		return;
	}
	request->call.method = message->method;

	const int error = check(request);

	request->begun = !error;
	core->server->begun += request->begun;
	if (error)
		reply(request, error);
	else if (loan_of(request))
		TAILQ_INSERT_TAIL(&core->waiting, request, link);
	else
		go_to_disk(request);
}

static void replied(struct request *request, int status)
{
	const struct file_call *call = &request->call;

	/*
	 * The client never learned this handle, so it cannot close it. The clean-up for the peer
	 * may already have run, so close the file here.
	 */
	if (status && (call->method == FILE_OPEN || call->method == FILE_CREATE) &&
	    !call->reply.status)
		handle_close(request->core->server->store, request->peer, call->reply.handle, 0);
	destroy(request);
}

/* The server may have gone on to stop. */
static void drained(struct server *server)
{
	atomic_compare_exchange_strong(&server->phase, &(enum server_phase){ SERVER_DRAINING },
				       SERVER_DRAINED);
}

static void drain_engine(struct core *core)
{
	const struct haul_op op = { .kind = HAUL_OP_DRAIN, .timeout_ms = HAUL_FOREVER };

	if (haul_submit(core->queue, &op, 1))
		drained(core->server);
}

static void take_result(struct core *core, const struct haul_result *result)
{
	switch (result->kind) {
	case HAUL_GOT_CALL:
		arrive(core, result->peer, result->message);
		break;
	case HAUL_GOT_MESSAGE:
		haul_release(result->message);
		break;
	case HAUL_GOT_PEER_RESTARTED:
	case HAUL_GOT_PEER_CLOSED:
		arrive(core, result->peer, NULL);
		break;
	case HAUL_OP_READ:
		if (result->status)
			reply(result->user, -EAGAIN);
		else
			go_to_disk(result->user);
		break;
	case HAUL_OP_WRITE:
		reply(result->user, result->status ? -EAGAIN : 0);
		break;
	case HAUL_OP_REPLY:
		replied(result->user, result->status);
		break;
	case HAUL_GOT_WAKE:
		drain_engine(core);
		break;
	case HAUL_OP_DRAIN:
		drained(core->server);
		break;
	default:
		break;
	}
}

static unsigned reap_queue(struct core *core)
{
	struct haul_result results[REAP_MAX];
	const int count = haul_reap(core->queue, results, REAP_MAX, 0);

	for (int i = 0; i < count; i++)
		take_result(core, &results[i]);
	return count > 0 ? (unsigned)count : 0;
}

static unsigned reap_ring(struct core *core)
{
	struct io_uring_cqe *cqe;
	unsigned count = 0;

	if (core->ring_error)
		return 0;
	/* Entries that the kernel refuses stay in the ring. Count them as work, to retry. */
	if (io_uring_sq_ready(&core->ring)) {
		io_uring_submit(&core->ring);
		count++;
	}
	for (; !io_uring_peek_cqe(&core->ring, &cqe); count++) {
		struct request *request = io_uring_cqe_get_data(cqe);

		transfer_advance(&request->transfer, cqe->res);
		io_uring_cqe_seen(&core->ring, cqe);
		core->on_disk--;
		ring_step(request);
	}
	return count;
}

static unsigned reap_inbox(struct core *core)
{
	unsigned count = 0;

	for (struct task *task; (task = inbox_take(&core->inbox)); count++) {
		struct request *request = (struct request *)task;

		core->on_disk--;
		if (request->message)
			disk_done(request, file_error(request->call.reply.status));
		else
			drop(request);
	}
	return count;
}

static void forget(void *unused, const struct haul_result *result)
{
	(void)unused;
	if (result->kind == HAUL_OP_REPLY)
		destroy(result->user);
}

static void drop_all(struct requests *requests)
{
	for (struct request *request = TAILQ_FIRST(requests), *next; request; request = next) {
		next = TAILQ_NEXT(request, link);
		drop(request);
	}
}

void *core_run(void *arg)
{
	struct core *core = arg;
	const int ring_fd = core->ring_error ? -1 : core->ring.ring_fd;

	while (core->server->phase != SERVER_STOPPING || core->on_disk) {
		unsigned work = reap_queue(core);

		work += reap_inbox(core);
		if (core->server->phase != SERVER_STOPPING)
			work += admit(core);
		work += reap_ring(core);
		if (!work)
			wait_for_work(core->queue, core->worker, core->inbox.fd, ring_fd, -1);
	}
	/* Ops still point to the requests that hold buffers, but their results are ignored. */
	drop_all(&core->waiting);
	drop_all(&core->holding);
	haul_queue_close(core->queue, forget, NULL);
	return NULL;
}
