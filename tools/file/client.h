/* Makes calls to a file server. Only the thread that uses a client's queue may use the client. */
#pragma once

#include "file/protocol.h"

#define FILE_URL_SCHEME "haul://"

struct file_url {
	char address[HAUL_ADDRESS_MAX]; /* empty for a local path */
	const char *path;               /* points into the text; "." for the served directory */
};

bool file_url_has_scheme(const char *text);

/* Splits "haul://HOST:PORT/PATH". The scheme and the path may be missing. */
int file_url_parse(const char *text, struct file_url *url);

/* A client makes one call at a time. The struct and call.buf are allocated in the arena. */
struct file_client {
	struct file_call call;
	struct haul_engine *engine;
	struct haul_queue *queue;
	haul_peer peer;
	uint32_t flags; /* of its ops */
	void *user;     /* of its results */
	unsigned tries;
	bool unanswered;            /* the last call failed without a reply */
	bool in_doubt;              /* and the server may still carry it out */
	char reason[HAUL_TEXT_MAX]; /* why the last call failed */
	uint8_t request[FILE_REQUEST_MAX];
	uint8_t reply[FILE_REPLY_MAX];
};

/* Returns NULL if the arena has no room. */
struct file_client *file_client_new(struct haul_engine *engine, struct haul_queue *queue);
void file_client_free(struct file_client *client);

/*
 * Prepares a new call, without changing the buffer's contents. If the method fills the buffer, the
 * whole buffer is lent.
 */
struct file_request *file_client_prepare(struct file_client *client, enum file_method method,
					 const char *path);

int file_client_submit(struct file_client *client);

/*
 * Handles the op's result. Returns 0, the call's error, or -EINPROGRESS if the call was sent again.
 */
int file_client_complete(struct file_client *client, const struct haul_result *result);

/* Submits the call and waits for it. The queue must have no other op in flight. */
int file_client_call(struct file_client *client);

/* Records why the call failed, and returns `error`. */
int file_client_fail(struct file_client *client, int error);

/* Checks what STAT, LIST or GATHER put in the buffer, and starts reading it. */
int file_client_batch(struct file_client *client, struct file_batch *batch);

/* Gets the entry that STAT returned. It is valid until the next call that uses the buffer. */
int file_client_stat_entry(struct file_client *client, struct file_entry *entry);
