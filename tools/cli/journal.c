/* Puts a call and its reply into words. Runs on the server's cores. */
#include "cli/journal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/copy.h"

#define VERB(method) [(method)-FILE_METHOD_FIRST]

static const char *const verbs[] = {
	VERB(FILE_STAT) = "read",    VERB(FILE_LIST) = "list",    VERB(FILE_PUT) = "write in",
	VERB(FILE_SEAL) = "write",   VERB(FILE_OPEN) = "open",    VERB(FILE_CREATE) = "write",
	VERB(FILE_READ) = "read",    VERB(FILE_WRITE) = "write",  VERB(FILE_SYNC) = "sync",
	VERB(FILE_COMMIT) = "write", VERB(FILE_CLOSE) = "read",   VERB(FILE_GATHER) = "read",
	VERB(FILE_ZERO) = "write",   VERB(FILE_EXTENTS) = "read",
};
_Static_assert(COUNT(verbs) == FILE_METHOD_END - FILE_METHOD_FIRST, "each method has a verb");

struct witness {
	struct haul_engine *engine;
	haul_peer peer;
};

/* `name` is that of an entry in the directory `path`, or NULL. */
static void say(struct witness witness, const char *verb, const char *path, const char *name,
		int error)
{
	struct haul_peer_info info = { .address = "a client that has left" };
	char *joined = name ? path_join(path, name) : NULL;

	haul_peer_describe(witness.engine, witness.peer, &info, sizeof(info));
	cli_fail("%s%s%s: %s%s '%s'%s%s", info.address, *info.key_id ? " with key " : "",
		 info.key_id, error ? "refused to " : "", verb, joined ?: path, error ? ": " : "",
		 error ? file_strerror(error) : "");
	free(joined);
}

/* A client looks for a file before it writes it, so a missing one is no refusal. */
static bool is_refusal(enum file_method method, int error)
{
	return error && error != -EAGAIN && error != -EALREADY &&
	       (error != -ENOENT || (method != FILE_STAT && method != FILE_GATHER));
}

static void say_stored(struct witness witness, const struct file_call *call)
{
	struct file_batch batch = { .wire = call->buf, .left = call->request.length };
	struct file_entry entry;

	while (batch.taken < call->count && file_batch_next(&batch, &entry) > 0) {
		const int error = file_error(call->statuses[batch.taken - 1]);

		if (entry.head.status || error == -EALREADY)
			continue;
		if (error || entry.head.whole || S_ISDIR(entry.head.attr.mode))
			say(witness, error ? "write" : "wrote", call->path, entry.name, error);
	}
}

static void say_unread(struct witness witness, const struct file_call *call)
{
	struct file_batch batch = { .wire = call->buf, .left = call->reply.length };
	const bool listed = call->method == FILE_LIST;
	struct file_entry entry;

	for (const char *path = call->path; file_batch_next(&batch, &entry) > 0;
	     path += listed ? 0 : strlen(path) + 1)
		if (is_refusal(call->method, file_error(entry.head.status)))
			say(witness, "read", path, listed ? entry.name : NULL,
			    file_error(entry.head.status));
}

void journal_call(struct haul_engine *engine, haul_peer peer, const struct file_call *call,
		  const char *path)
{
	const struct witness witness = { engine, peer };
	const int error = file_error(call->reply.status);

	if (call->method == FILE_PUT)
		say_stored(witness, call);
	if (is_refusal(call->method, error))
		say(witness, verbs[call->method - FILE_METHOD_FIRST], path, NULL, error);
	else if (error)
		return;
	else if (call->method == FILE_COMMIT)
		say(witness, "wrote", path, NULL, 0);
	else if (call->method == FILE_OPEN && call->request.flags & FILE_WRITABLE)
		say(witness, "opened for writing", path, NULL, 0);
	else if (call->method == FILE_LIST || call->method == FILE_GATHER)
		say_unread(witness, call);
}
