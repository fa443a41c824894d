/*
 * Checks the file protocol's bytes, and what a server does with calls that haul cp never makes.
 * Its argument is the address of a writable server with an empty directory.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "file/client.h"

#define EXPECT(got, want) expect(__LINE__, #got, (int64_t)(got), (int64_t)(want))
#define WORDS_AT 2 /* the offset of the count of words in a prefix */

static void expect(int line, const char *text, int64_t got, int64_t want)
{
	if (got == want)
		return;
	fprintf(stderr, "protocol.c:%d: %s is %jd, not %jd\n", line, text, (intmax_t)got,
		(intmax_t)want);
	exit(EXIT_FAILURE);
}

static void the_bytes_never_change(void)
{
	static const uint8_t golden[114] = {
		1,         0,         13,        0,          2,           0,
		0,         0,         [8] = 16,  [16] = 2,   1,           [24] = 3,
		[32] = 4,  [40] = 5,  [48] = 6,  [56] = 7,   [64] = 8,    [72] = 9,
		[80] = 10, [88] = 11, [96] = 12, [104] = 13, [112] = 'p',
	};
	const struct file_call call = {
		.method = FILE_CREATE,
		.path = "p",
		.request = { FILE_ALIGNED, 0x102, 3, 4, 5, { 6, 7, 8, 9, 10, 11, 12, 13 } },
	};
	uint8_t wire[FILE_REQUEST_MAX];

	EXPECT(file_request_encode(&call, wire), sizeof(golden));
	EXPECT(memcmp(wire, golden, sizeof(golden)), 0);
	EXPECT(FILE_CLOSE, 0x6866000a);
	EXPECT(FILE_EXTENTS, 0x6866000d);
	EXPECT(file_status(-EIDRM), 32);
	EXPECT(file_status(-ENOENT), 13);
	EXPECT(file_status(-ESHUTDOWN), 29);
	EXPECT(file_hash("", 0, 0), 0x2d06800538d394c2);
}

static void messages_may_grow_and_shrink(void)
{
	static const uint8_t shorter[] = { 1, 0, 2, 0, 1, 0, 0, 0, [16] = 7, [24] = 0 };
	static const uint8_t longer[] = { 1, 0, 14, 0, 2, 0, 0, 0, [112] = 9, [120] = 'p', 0 };
	struct file_call call = { .method = FILE_OPEN, .request.hash = 1 };

	EXPECT(file_request_decode(&call, shorter, sizeof(shorter)), 0);
	EXPECT(call.request.handle, 7);
	EXPECT(call.request.hash, 0);
	EXPECT(file_request_decode(&call, longer, sizeof(longer)), 0);
	EXPECT(strcmp(call.path, "p"), 0);
	for (size_t length = 0; length < sizeof(longer); length++)
		EXPECT(file_request_decode(&call, longer, length), -EPROTO);
}

static int call_raw(struct file_client *client, enum file_method method, size_t length)
{
	const struct haul_op op = {
		.kind = HAUL_OP_CALL,
		.peer = client->peer,
		.method = method,
		.buf = client->request,
		.len = length,
		.reply_buf = client->reply,
		.reply_len = sizeof(client->reply),
	};
	struct haul_result result;

	EXPECT(haul_submit(client->queue, &op, 1), 0);
	EXPECT(haul_reap(client->queue, &result, 1, -1), 1);
	return file_client_complete(client, &result);
}

static void malformed_requests_are_refused(struct file_client *client)
{
	file_client_prepare(client, FILE_LIST, ".");

	const size_t length = file_request_encode(&client->call, client->request);

	EXPECT(call_raw(client, FILE_LIST, length), -EINVAL); /* it lends nothing */
	EXPECT(call_raw(client, FILE_LIST, length - 1), -EPROTO);
	EXPECT(call_raw(client, FILE_METHOD_END, length), -ENOSYS);
	client->request[WORDS_AT] = UINT8_MAX;
	EXPECT(call_raw(client, FILE_LIST, length), -EPROTO);
	client->request[0] = FILE_VERSION + 1;
	EXPECT(call_raw(client, FILE_LIST, length), -EPROTONOSUPPORT);
	file_client_prepare(client, FILE_LIST, ".")->flags = 1ull << 40;
	EXPECT(file_client_call(client), -EOPNOTSUPP);
	file_client_prepare(client, FILE_LIST, "/");
	EXPECT(file_client_call(client), -EXDEV);
	file_client_prepare(client, FILE_STAT, ".")->length = 1;
	EXPECT(file_client_call(client), -EINVAL);
}

static int put(struct file_client *client, const char *name, uint64_t damage)
{
	const struct file_entry entry = {
		.head = { .whole = true, .attr.mode = S_IFREG | S_IRUSR },
		.name = name,
	};
	struct file_request *request = file_client_prepare(client, FILE_PUT, ".");

	request->length = file_entry_encode(&entry, client->call.buf);
	request->hash = file_hash(client->call.buf, request->length, 0) ^ damage;
	return file_client_call(client);
}

static void bad_batches_are_refused(struct file_client *client)
{
	EXPECT(put(client, "damaged", 1), -EBADMSG);
	EXPECT(put(client, "../outside", 0), -EPROTO);
	EXPECT(put(client, "..", 0), -EPROTO);
	EXPECT(put(client, "", 0), -EPROTO);
}

static int try_create(struct file_client *client, const char *path)
{
	file_client_prepare(client, FILE_CREATE, path)->attr.size = strlen("four");
	return file_client_call(client);
}

static uint64_t create(struct file_client *client, const char *path)
{
	EXPECT(try_create(client, path), 0);
	return client->call.reply.handle;
}

static int write_at(struct file_client *client, uint64_t handle, uint64_t offset, const char *text,
		    uint64_t seed)
{
	const size_t length = strlen(text);

	*file_client_prepare(client, FILE_WRITE, NULL) = (struct file_request){
		.handle = handle,
		.offset = offset,
		.length = length,
		.hash = file_hash(text, length, seed),
	};
	memcpy(client->call.buf, text, length);
	return file_client_call(client);
}

static int finish(struct file_client *client, enum file_method method, uint64_t handle)
{
	*file_client_prepare(client, method, NULL) =
		(struct file_request){ .handle = handle, .attr.mode = S_IRUSR };
	return file_client_call(client);
}

static int call_on_range(struct file_client *client, enum file_method method, uint64_t handle,
			 uint64_t offset, uint64_t size)
{
	struct file_request *request = file_client_prepare(client, method, NULL);

	request->handle = handle;
	request->offset = offset;
	request->attr.size = size;
	return file_client_call(client);
}

static void bad_writes_are_refused(struct file_client *client, struct file_client *other)
{
	const uint64_t handle = create(client, "discarded");

	EXPECT(write_at(client, handle, 0, "good", 0), 0);
	EXPECT(write_at(client, handle, 1, "bad", 0), -EBADMSG);
	EXPECT(write_at(client, handle, 1, "long", 1), -EINVAL);
	EXPECT(write_at(client, handle, UINT64_MAX, "wrap", UINT64_MAX), -EINVAL);
	EXPECT(call_on_range(client, FILE_ZERO, handle, 1, 4), -EINVAL);
	EXPECT(call_on_range(client, FILE_EXTENTS, handle, 2, UINT64_MAX), -EINVAL);
	EXPECT(call_on_range(other, FILE_ZERO, handle, 0, 4), -EBADF);
	EXPECT(write_at(other, handle, 0, "mine", 0), -EBADF);
	EXPECT(finish(client, FILE_CLOSE, handle), 0);
	EXPECT(write_at(client, handle, 0, "gone", 0), -EBADF);
}

static void the_later_of_two_copies_wins(struct file_client *client, struct file_client *other)
{
	const uint64_t early = create(client, "raced"), late = create(other, "raced");

	EXPECT(write_at(other, late, 0, "late", 0), 0);
	EXPECT(write_at(client, early, 0, "soon", 0), 0);
	EXPECT(finish(client, FILE_COMMIT, early), -EBUSY);
	EXPECT(finish(other, FILE_COMMIT, late), 0);
}

/* The server must also remove these files when the session ends. */
static void one_client_cannot_take_every_handle(struct file_client *client,
						struct file_client *other)
{
	for (unsigned i = 0; i < 256; i++)
		create(client, "hoarded");
	EXPECT(try_create(client, "more"), -EMFILE);
	create(other, "abandoned");
}

static struct file_client *connect_to(const char *address)
{
	struct haul_engine *engine;
	struct haul_queue *queue;

	EXPECT(haul_engine_open(NULL, &engine), 0);
	EXPECT(haul_queue_open(engine, NULL, &queue), 0);

	struct file_client *client = file_client_new(engine, queue);

	EXPECT(!client, false);
	EXPECT(haul_connect(engine, address, &client->peer), 0);
	return client;
}

static void disconnect(struct file_client *client)
{
	struct haul_engine *engine = client->engine;

	haul_queue_close(client->queue, NULL, NULL);
	file_client_free(client);
	haul_engine_close(engine);
}

int main(int argc, char **argv)
{
	EXPECT(argc, 2);
	the_bytes_never_change();
	messages_may_grow_and_shrink();

	struct file_client *client = connect_to(argv[1]), *other = connect_to(argv[1]);

	malformed_requests_are_refused(client);
	bad_batches_are_refused(client);
	bad_writes_are_refused(client, other);
	the_later_of_two_copies_wins(client, other);
	one_client_cannot_take_every_handle(client, other);
	disconnect(client);
	disconnect(other);
	return EXIT_SUCCESS;
}
