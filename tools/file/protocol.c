/* Encodes and checks the file protocol's messages. Any thread. */
#include "file/protocol.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

/* Every message and entry is this prefix, then its words, then its tail. Little-endian. */
struct prefix {
	uint16_t version;
	uint16_t words;
	uint32_t tail;
};

struct tail {
	const uint8_t *bytes;
	size_t length;
};

#define RULE(method) [(method)-FILE_METHOD_FIRST]

static const struct file_rule rules[] = {
	RULE(FILE_STAT) = { .flags = FILE_FOLLOW, .loan = HAUL_WRITE, .path = true },
	RULE(FILE_LIST) = { .flags = FILE_CONTENT | FILE_UPDATE, .loan = HAUL_WRITE, .path = true },
	RULE(FILE_PUT) = { .flags = FILE_UPDATE, .loan = HAUL_READ, .path = true, .changes = true },
	RULE(FILE_SEAL) = { .flags = FILE_ATTRS, .path = true, .changes = true },
	RULE(FILE_OPEN) = { .flags = FILE_WRITABLE | FILE_ALIGNED, .path = true },
	RULE(FILE_CREATE) = { .flags = FILE_ALIGNED, .path = true, .changes = true },
	RULE(FILE_READ) = { .flags = FILE_SKIP_HOLES, .loan = HAUL_WRITE },
	RULE(FILE_WRITE) = { .flags = FILE_DURABLE, .loan = HAUL_READ, .changes = true },
	RULE(FILE_SYNC) = { 0 },
	RULE(FILE_COMMIT) = { .changes = true },
	RULE(FILE_CLOSE) = { .flags = FILE_UNCHANGED },
	RULE(FILE_GATHER) = { .flags = FILE_FOLLOW | FILE_CONTENT | FILE_UPDATE,
			      .loan = HAUL_WRITE,
			      .path = true },
	RULE(FILE_ZERO) = { .flags = FILE_DURABLE | FILE_PUNCH, .changes = true },
	RULE(FILE_EXTENTS) = { .loan = HAUL_WRITE },
};

#define STATUS_OTHER 1

/* A status is an index into this table, so add new entries only at the end. */
static const struct {
	int number;
	const char *text;
} statuses[] = {
	{ 0, "Success" },
	{ EIO, "Input/output error" },
	{ EPROTO, "Malformed message" },
	{ EPROTONOSUPPORT, "The other side speaks another version of the file protocol" },
	{ EOPNOTSUPP, "Operation not supported" },
	{ EAGAIN, "The server could not reach the lent buffer" },
	{ EBADMSG, "The content does not match its checksum" },
	{ EBADF, "The file is not open: the server restarted, or the session ended" },
	{ EXDEV, "The path leaves the served directory" },
	{ EROFS, "Read-only file system, or a server without --writable" },
	{ EBUSY, "Another copy is writing the same file" },
	{ ENODEV, "Not a regular file, directory or symbolic link" },
	{ ENODATA, "The file's content does not match its size; it may have changed" },
	{ ENOENT, "No such file or directory" },
	{ EEXIST, "File exists" },
	{ ENOTDIR, "Not a directory" },
	{ EISDIR, "Is a directory" },
	{ EACCES, "Permission denied" },
	{ EPERM, "Operation not permitted" },
	{ ELOOP, "Too many levels of symbolic links" },
	{ ENAMETOOLONG, "File name too long" },
	{ ENOSPC, "No space left on device" },
	{ EDQUOT, "Disk quota exceeded" },
	{ EFBIG, "File too large" },
	{ EMLINK, "Too many links" },
	{ EMFILE, "Too many open files" },
	{ ENOMEM, "Out of memory" },
	{ EINVAL, "Invalid argument" },
	{ ETXTBSY, "The file is in use, as a disk image or a running program" },
	{ ESHUTDOWN, "The server is stopping" },
	{ ESTALE, "The file changed while it was being copied" },
	{ EALREADY, "The copy is up to date" },
	{ EIDRM, "The file was removed or replaced while it was open" },
	{ EDEADLK, "The link would replace the file that it leads to" },
};

const struct file_rule *file_rule(enum file_method method)
{
	return &rules[method - FILE_METHOD_FIRST];
}

uint8_t file_status(int error)
{
	for (size_t i = 0; i < COUNT(statuses); i++)
		if (statuses[i].number == -error)
			return (uint8_t)i;
	return STATUS_OTHER;
}

int file_error(uint64_t status)
{
	return -statuses[status < COUNT(statuses) ? status : STATUS_OTHER].number;
}

const char *file_strerror(int error)
{
	return statuses[file_status(error)].text;
}

/* Picks AVX2 or AVX-512 at run time. Only some builds of libxxhash have it. */
__attribute__((weak, visibility("default"))) XXH64_hash_t
XXH3_64bits_withSeed_dispatch(const void *data, size_t length, XXH64_hash_t seed);

uint64_t file_hash(const void *data, size_t length, uint64_t seed)
{
	if (XXH3_64bits_withSeed_dispatch)
		return XXH3_64bits_withSeed_dispatch(data, length, seed);
	return XXH3_64bits_withSeed(data, length, seed);
}

/* Writes the prefix and the words, and returns their length: where the tail goes. */
static size_t encode(uint8_t *wire, const void *words, size_t size, size_t tail)
{
	const struct prefix prefix = {
		.version = htole16(FILE_VERSION),
		.words = htole16((uint16_t)(size / sizeof(uint64_t))),
		.tail = htole32((uint32_t)tail),
	};

	memcpy(wire, &prefix, FILE_PREFIX);
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, (const uint8_t *)words + at, sizeof(word));
		word = htole64(word);
		memcpy(wire + FILE_PREFIX + at, &word, sizeof(word));
	}
	return FILE_PREFIX + size;
}

/* Words that the sender omitted read as 0. Words that this version does not know are skipped. */
static int decode(const uint8_t *wire, size_t length, void *words, size_t size, struct tail *tail)
{
	struct prefix prefix;

	if (length < FILE_PREFIX)
		return -EPROTO;
	memcpy(&prefix, wire, FILE_PREFIX);
	if (le16toh(prefix.version) != FILE_VERSION)
		return -EPROTONOSUPPORT;

	const size_t sent = le16toh(prefix.words) * sizeof(uint64_t);

	if ((uint64_t)FILE_PREFIX + sent + le32toh(prefix.tail) > length)
		return -EPROTO;
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		if (at < sent)
			memcpy(&word, wire + FILE_PREFIX + at, sizeof(word));
		word = le64toh(word);
		memcpy((uint8_t *)words + at, &word, sizeof(word));
	}
	*tail = (struct tail){ wire + FILE_PREFIX + sent, le32toh(prefix.tail) };
	return 0;
}

size_t file_request_encode(const struct file_call *call, uint8_t wire[FILE_REQUEST_MAX])
{
	const char *path = file_rule(call->method)->path ? call->path : "";
	const size_t length = call->method == FILE_GATHER ? call->paths_size : strlen(path) + 1;
	const size_t at = encode(wire, &call->request, sizeof(call->request), length);

	memcpy(wire + at, path, length);
	return at + length;
}

int file_request_decode(struct file_call *call, const uint8_t *wire, size_t length)
{
	struct tail tail;
	const int error = decode(wire, length, &call->request, sizeof(call->request), &tail);

	if (error)
		return error;

	const uint8_t *last = memrchr(tail.bytes, '\0', tail.length);

	if (!last)
		return -EPROTO;
	if (call->request.flags & ~file_rule(call->method)->flags)
		return -EOPNOTSUPP;
	call->path = (const char *)tail.bytes;
	call->paths_size = (size_t)(last - tail.bytes) + 1;
	return strlen(call->path) < FILE_PATH_MAX ? 0 : -ENAMETOOLONG;
}

size_t file_reply_encode(const struct file_call *call, uint8_t wire[FILE_REPLY_SIZE])
{
	const size_t at = encode(wire, &call->reply, sizeof(call->reply), call->count);

	memcpy(wire + at, call->statuses, call->count);
	return at + call->count;
}

int file_reply_decode(struct file_call *call, const uint8_t *wire, size_t length)
{
	struct tail tail;
	const int error = decode(wire, length, &call->reply, sizeof(call->reply), &tail);

	if (error)
		return error;
	if (tail.length > FILE_BATCH_ENTRIES || call->reply.length > call->request.length)
		return -EPROTO;
	memcpy(call->statuses, tail.bytes, tail.length);
	call->count = tail.length;
	return 0;
}

bool file_name_valid(const char *name)
{
	return *name && strlen(name) < FILE_NAME_MAX && !strchr(name, '/') &&
	       strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

bool file_last_name(const char *path, char name[FILE_NAME_MAX])
{
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	if (snprintf(name, FILE_NAME_MAX, "%.*s", (int)(end - start), path + start) <
		    (int)FILE_NAME_MAX &&
	    file_name_valid(name))
		return true;
	memcpy(name, "-", sizeof("-"));
	return false;
}

/* Owners are not copied, so a set-id program would run as whoever wrote the copy. */
uint32_t file_copied_mode(const struct file_attr *source)
{
	return source->mode & (S_ISDIR(source->mode) ? ALLPERMS : ALLPERMS & ~(S_ISUID | S_ISGID));
}

bool file_up_to_date(const struct file_attr *source, const struct file_attr *copy)
{
	return copy->mode == ((source->mode & S_IFMT) | file_copied_mode(source)) &&
	       (copy->size == source->size || S_ISDIR(source->mode)) &&
	       copy->mtime_s == source->mtime_s && copy->mtime_ns == source->mtime_ns;
}

uint8_t *file_entry_content(uint8_t *wire, const char *name)
{
	return wire + FILE_PREFIX + sizeof(struct file_entry_head) + strlen(name) + 1;
}

size_t file_entry_encode(const struct file_entry *entry, uint8_t *wire)
{
	const size_t name = strlen(entry->name) + 1;
	const size_t at = encode(wire, &entry->head, sizeof(entry->head), name + entry->length);

	memcpy(wire + at, entry->name, name);
	if (entry->length && entry->content != wire + at + name)
		memcpy(wire + at + name, entry->content, entry->length);
	return at + name + entry->length;
}

int file_batch_next(struct file_batch *batch, struct file_entry *entry)
{
	struct tail tail;

	if (!batch->left)
		return 0;

	const int error =
		decode(batch->wire, batch->left, &entry->head, sizeof(entry->head), &tail);

	if (error)
		return error;

	const uint8_t *nul = memchr(tail.bytes, '\0', tail.length);
	const uint8_t *end = tail.bytes + tail.length;

	if (!nul || !file_name_valid((const char *)tail.bytes) ||
	    batch->taken == FILE_BATCH_ENTRIES)
		return -EPROTO;
	entry->name = (const char *)tail.bytes;
	entry->content = nul + 1;
	entry->length = (size_t)(end - entry->content);
	batch->left -= (size_t)(end - batch->wire);
	batch->wire = end;
	batch->taken++;
	return 1;
}
