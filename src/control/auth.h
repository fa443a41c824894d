/* The proofs with which a handshake shows that both ends have the same key. Any thread. */
#pragma once

#include "control/keys.h"

#define PROOF_SIZE 32

/* Computes the HMAC-SHA-256 of the label, a NUL and the transcript. */
int auth_prove(const struct key *key, const char *label, const void *transcript, size_t size,
	       uint8_t proof[PROOF_SIZE]);
