/* Turns file calls into haul ops, and their results into replies. Runs on the queue's thread. */
#include "file/client.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/*
 * If a server loses its connection while it reads or fills the buffer, it asks the client to send
 * the call again. This limits the number of attempts.
 */
#define TRIES_MAX 8

bool file_url_has_scheme(const char *text)
{
	return !strncmp(text, FILE_URL_SCHEME, strlen(FILE_URL_SCHEME));
}

int file_url_parse(const char *text, struct file_url *url)
{
	const char *address = text + (file_url_has_scheme(text) ? strlen(FILE_URL_SCHEME) : 0);
	const size_t length = strcspn(address, "/");
	const char *path = address + length + strspn(address + length, "/");

	if (length >= sizeof(url->address) || !memchr(address, ':', length) ||
	    address[length - 1] == ':')
		return -EINVAL;
	*url = (struct file_url){ .path = *path ? path : "." };
	memcpy(url->address, address, length);
	return 0;
}

struct file_client *file_client_new(struct haul_engine *engine, struct haul_queue *queue)
{
	struct file_client *client = haul_alloc(engine, sizeof(*client));

	if (!client)
		return NULL;
	*client = (struct file_client){ .engine = engine, .queue = queue };
	client->call.buf = haul_alloc_aligned(engine, FILE_BLOCK, FILE_CHUNK);
	if (client->call.buf)
		return client;
	haul_free(engine, client);
	return NULL;
}

void file_client_free(struct file_client *client)
{
	if (!client)
		return;
	haul_free(client->engine, client->call.buf);
	haul_free(client->engine, client);
}

struct file_request *file_client_prepare(struct file_client *client, enum file_method method,
					 const char *path)
{
	client->call = (struct file_call){
		.method = method,
		.path = path,
		.buf = client->call.buf,
		.request.length = file_rule(method)->loan == HAUL_WRITE ? FILE_CHUNK : 0,
	};
	client->tries = 0;
	client->unanswered = client->in_doubt = false;
	return &client->call.request;
}

static int fail_with(struct file_client *client, int error, const char *reason)
{
	snprintf(client->reason, sizeof(client->reason), "%s", reason);
	return error;
}

int file_client_fail(struct file_client *client, int error)
{
	return error ? fail_with(client, error, file_strerror(error)) : 0;
}

int file_client_submit(struct file_client *client)
{
	const struct file_call *call = &client->call;

	if (call->path && strlen(call->path) >= FILE_PATH_MAX)
		return file_client_fail(client, -ENAMETOOLONG);

	const struct haul_loan loan = {
		.buf = call->buf,
		.len = call->request.length,
		.rights = file_rule(call->method)->loan,
	};
	const struct haul_op op = {
		.kind = HAUL_OP_CALL,
		.flags = client->flags,
		.peer = client->peer,
		.user = client->user,
		.method = call->method,
		.buf = client->request,
		.len = file_request_encode(call, client->request),
		.reply_buf = client->reply,
		.reply_len = sizeof(client->reply),
		.loans = &loan,
		.count = loan.rights ? 1 : 0,
	};
	const int error = haul_submit(client->queue, &op, 1);

	client->tries++;
	return error ? fail_with(client, error, haul_last_error()) : 0;
}

int file_client_complete(struct file_client *client, const struct haul_result *result)
{
	client->unanswered = result->status != 0;
	client->in_doubt = client->unanswered && result->outcome != HAUL_NOT_APPLIED;
	if (result->status == -ENOSYS)
		return fail_with(client, -ENOSYS, "The peer is not a file server");
	if (result->status)
		return fail_with(client, result->status, result->reason);

	int error = file_reply_decode(&client->call, client->reply, result->value);

	if (!error)
		error = file_error(client->call.reply.status);
	if (error != -EAGAIN || client->tries == TRIES_MAX)
		return file_client_fail(client, error);
	error = file_client_submit(client);
	return error ? error : -EINPROGRESS;
}

int file_client_call(struct file_client *client)
{
	int error = file_client_submit(client);

	if (error)
		return error;
	do {
		struct haul_result result;
		const int count = haul_reap(client->queue, &result, 1, -1);

		if (count < 0 && count != -EINTR)
			return fail_with(client, count, haul_last_error());
		error = count == 1 ? file_client_complete(client, &result) : -EINPROGRESS;
	} while (error == -EINPROGRESS);
	return error;
}

int file_client_batch(struct file_client *client, struct file_batch *batch)
{
	const struct file_call *call = &client->call;

	if (file_hash(call->buf, call->reply.length, 0) != call->reply.hash)
		return file_client_fail(client, -EBADMSG);
	*batch = (struct file_batch){ .wire = call->buf, .left = call->reply.length };
	return 0;
}

int file_client_stat_entry(struct file_client *client, struct file_entry *entry)
{
	struct file_batch batch;
	const int error = file_client_batch(client, &batch);

	if (error)
		return error;
	if (file_batch_next(&batch, entry) != 1 || entry->length >= FILE_PATH_MAX)
		return file_client_fail(client, -EPROTO);
	return file_client_fail(client, file_error(entry->head.status));
}
