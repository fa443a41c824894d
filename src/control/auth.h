/* Shared keys, and the proofs that the handshake makes with them. */
#pragma once

#include <haul.h>

#include "base/util.h"

#define KEYS_MAX 16
#define KEY_ID_MAX HAUL_WORD_MAX
#define SECRET_MAX 128
#define PROOF_SIZE 32

struct key {
	char id[KEY_ID_MAX];
	uint8_t secret[SECRET_MAX];
	size_t length;
};

struct keys {
	struct key all[KEYS_MAX];
	size_t count;
};

/* A key file has a line "ID HEX" for each key, of 16 to SECRET_MAX bytes. '#' starts a comment. */
int keys_load(struct keys *keys, const char *path);
int keys_parse(struct keys *keys, const void *bytes, size_t size, const char *path);
const struct key *keys_find(const struct keys *keys, const char *id);
void keys_wipe(struct keys *keys);

/* HMAC-SHA-256 of a label, its NUL and a transcript. */
int auth_prove(const struct key *key, const char *label, const void *transcript, size_t size,
	       uint8_t proof[PROOF_SIZE]);

/* Compares secrets in constant time. */
bool auth_equal(const void *a, const void *b, size_t size);
