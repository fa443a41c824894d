/* The shared keys that an engine reads from its key file. Any thread. */
#pragma once

#include <haul.h>

#include "base/log.h"
#include "base/util.h"

#define KEYS_MAX 65536
#define KEY_FILE_MAX (32 * MIB)
#define KEY_ID_MAX HAUL_WORD_MAX
#define SECRET_MAX 128

struct key {
	char id[KEY_ID_MAX]; /* first, so that a key can be compared as its id */
	uint8_t secret[SECRET_MAX];
	size_t length;
};

/* All zeros is empty. */
struct keys {
	struct key *all; /* in the order of the file */
	size_t count;
	void *by_id; /* a tsearch() tree */
};

/*
 * A key file has a line "ID HEX" for each key. The secret is 16 to SECRET_MAX bytes long, and '#'
 * starts a comment. keys_load() logs a warning if other users can read the file.
 */
int keys_load(struct keys *keys, const char *path, struct log *log);
int keys_parse(struct keys *keys, const void *bytes, size_t size, const char *path);
const struct key *keys_find(const struct keys *keys, const char *id);

/* Whether they have a key with this one's id and secret. */
bool keys_include(const struct keys *keys, const struct key *key);

/* Makes them empty. */
void keys_wipe(struct keys *keys);
