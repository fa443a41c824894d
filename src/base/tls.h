/*
 * TLS 1.3 with an external pre-shared key, on a non-blocking socket. One thread at a time.
 *
 * Encrypting and sending are separate steps. So plain text is never offered twice, and many
 * records go in one system call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct tls_context;
struct tls;

/* What one end brings to a handshake. */
struct tls_terms {
	bool client;
	bool bulk; /* it will carry data, so it keeps its buffers, and reads ahead */
	const char *identity;
	const uint8_t *secret;
	size_t secret_length;
};

/* A context is for any number of threads, and must outlast its connections. Both take NULL. */
int tls_context_new(struct tls_context **context);
void tls_context_free(struct tls_context *context);

/* The socket stays the caller's. The terms must last until the handshake has ended. */
int tls_new(struct tls_context *context, int fd, const struct tls_terms *terms, struct tls **tls);
void tls_free(struct tls *tls);

/*
 * Goes on with the handshake, which can take a millisecond of CPU time. Returns 1 when it is over,
 * 0 if it waits for the socket, or an error. That is -EACCES if the two secrets differ.
 */
int tls_handshake(struct tls *tls);

/* Reads from one record. Returns the bytes, 0 if none have come, or an error: -EPROTO from TLS. */
ssize_t tls_read(struct tls *tls, void *to, size_t room);

/* Whether tls_read() has bytes to give, although the socket may have none. */
bool tls_has_input(struct tls *tls);

/* Encrypts all of these bytes, and adds them to those that are unsent. */
int tls_seal(struct tls *tls, const void *bytes, size_t length);

/* Sends what the socket will take. An error is a negative errno, with no error text. */
int tls_send(struct tls *tls);
size_t tls_unsent(const struct tls *tls);
