/* The shared keys that an engine reads from its key file. Any thread. */
#pragma once

#include <haul.h>

#include "base/util.h"

#define KEYS_MAX 16
#define KEY_ID_MAX HAUL_WORD_MAX
#define SECRET_MAX 128

struct key {
	char id[KEY_ID_MAX];
	uint8_t secret[SECRET_MAX];
	size_t length;
};

struct keys {
	struct key all[KEYS_MAX];
	size_t count;
};

/*
 * A key file has a line "ID HEX" for each key. The secret is 16 to SECRET_MAX bytes long, and '#'
 * starts a comment.
 */
int keys_load(struct keys *keys, const char *path);
int keys_parse(struct keys *keys, const void *bytes, size_t size, const char *path);
const struct key *keys_find(const struct keys *keys, const char *id);
void keys_wipe(struct keys *keys);
