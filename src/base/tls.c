/* Connects OpenSSL's libssl to a socket and a pre-shared key. One thread at a time. */
#include "base/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/openssl.h"
#include "base/util.h"

#define SUITE "TLS_AES_128_GCM_SHA256"

/* AES-GCM is safe for about 2^24 records under one key (RFC 8446, 5.5). libssl does not count. */
#define RECORDS_PER_KEY (1U << 16)

struct tls_context {
	SSL_CTX *ssl;
	BIO_METHOD *socket;
};

struct tls {
	SSL *ssl;
	int fd;
	int socket_error; /* of the last call's read. The end of the input is -ECONNRESET */
	const struct tls_terms *terms;
	size_t records; /* under the present key */
	uint8_t *out;
	size_t sent, used, size;
};

/* ---- The socket, as libssl sees it. Its own BIO could raise SIGPIPE. ---- */

static int tls_socket_read(BIO *bio, char *to, size_t room, size_t *got)
{
	struct tls *tls = BIO_get_data(bio);
	const ssize_t result = recv(tls->fd, to, room, MSG_DONTWAIT);

	BIO_clear_retry_flags(bio);
	*got = (size_t)MAX(result, 0);
	if (result <= 0)
		tls->socket_error = result ? -errno : -ECONNRESET;
	if (tls->socket_error == -EAGAIN)
		BIO_set_retry_read(bio);
	return result > 0;
}

static int tls_socket_write(BIO *bio, const char *bytes, size_t length, size_t *taken)
{
	struct tls *tls = BIO_get_data(bio);

	if (tls->used + length > tls->size) {
		const size_t size = MAX(2 * tls->size, tls->used + length);
		uint8_t *larger = realloc(tls->out, size);

		if (!larger)
			return 0;
		tls->out = larger;
		tls->size = size;
	}
	memcpy(tls->out + tls->used, bytes, length);
	tls->used += length;
	*taken = length;
	return 1;
}

static long tls_socket_control(BIO *bio, int command, long number, void *pointer)
{
	(void)bio, (void)number, (void)pointer;
	return command == BIO_CTRL_FLUSH;
}

size_t tls_unsent(const struct tls *tls)
{
	return tls->used - tls->sent;
}

int tls_send(struct tls *tls)
{
	while (tls_unsent(tls)) {
		const ssize_t sent = send(tls->fd, tls->out + tls->sent, tls_unsent(tls),
					  MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN) {
			tls->sent = tls->used = 0;
			return -errno;
		}
		if (sent < 0)
			break;
		tls->sent += (size_t)sent;
	}
	if (tls->sent && tls->sent >= tls_unsent(tls)) {
		memmove(tls->out, tls->out + tls->sent, tls_unsent(tls));
		tls->used -= tls->sent;
		tls->sent = 0;
	}
	return 0;
}

/* ---- The key ---- */

static SSL_SESSION *tls_session_of_key(SSL *ssl, const struct tls_terms *terms)
{
	static const uint8_t suite[] = { 0x13, 0x01 }; /* SUITE, by its number */
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, suite);
	SSL_SESSION *session = SSL_SESSION_new();

	if (cipher && session &&
	    SSL_SESSION_set1_master_key(session, terms->secret, terms->secret_length) &&
	    SSL_SESSION_set_cipher(session, cipher) &&
	    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
		return session;
	SSL_SESSION_free(session);
	return NULL;
}

static const struct tls_terms *tls_terms_of(const SSL *ssl)
{
	return ((const struct tls *)BIO_get_data(SSL_get_rbio(ssl)))->terms;
}

static int tls_offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity,
			 size_t *length, SSL_SESSION **session)
{
	const struct tls_terms *terms = tls_terms_of(ssl);

	(void)digest; /* the one suite has one */
	*identity = (const unsigned char *)terms->identity;
	*length = strlen(terms->identity);
	*session = tls_session_of_key(ssl, terms);
	return *session != NULL;
}

static int tls_find_key(SSL *ssl, const unsigned char *identity, size_t length,
			SSL_SESSION **session)
{
	const struct tls_terms *terms = tls_terms_of(ssl);
	const bool expected =
		length == strlen(terms->identity) && !memcmp(identity, terms->identity, length);

	*session = expected ? tls_session_of_key(ssl, terms) : NULL;
	return *session != NULL;
}

/* ---- Contexts and connections ---- */

static bool tls_context_configure(struct tls_context *context)
{
	SSL_CTX *ssl = context->ssl;

	SSL_CTX_set_psk_use_session_callback(ssl, tls_offer_key);
	SSL_CTX_set_psk_find_session_callback(ssl, tls_find_key);
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	SSL_CTX_clear_options(ssl, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
	return SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(ssl, SUITE) && SSL_CTX_set_num_tickets(ssl, 0) &&
	       BIO_meth_set_read_ex(context->socket, tls_socket_read) &&
	       BIO_meth_set_write_ex(context->socket, tls_socket_write) &&
	       BIO_meth_set_ctrl(context->socket, tls_socket_control);
}

int tls_context_new(struct tls_context **out)
{
	struct tls_context *context = calloc(1, sizeof(*context));
	int error = context ? openssl_init() : fail(-ENOMEM, "out of memory for TLS");

	if (!context || error || (error = openssl_enter())) {
		free(context);
		return error;
	}
	context->ssl = SSL_CTX_new(TLS_method());
	context->socket = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "haul socket");
	if (!context->ssl || !context->socket || !tls_context_configure(context))
		error = fail(-EIO, "OpenSSL cannot set up TLS 1.3: %s", openssl_reason());
	openssl_leave();
	if (error)
		tls_context_free(context);
	else
		*out = context;
	return error;
}

void tls_context_free(struct tls_context *context)
{
	if (context && !openssl_enter()) {
		SSL_CTX_free(context->ssl);
		BIO_meth_free(context->socket);
		openssl_leave();
	}
	free(context);
}

static bool tls_configure(struct tls *tls, const struct tls_context *context)
{
	BIO *bio = (tls->ssl = SSL_new(context->ssl)) ? BIO_new(context->socket) : NULL;

	if (!bio)
		return false;
	BIO_set_data(bio, tls);
	SSL_set_bio(tls->ssl, bio, bio);
	(tls->terms->client ? SSL_set_connect_state : SSL_set_accept_state)(tls->ssl);
	/* A server has no certificate and a client trusts none, so only the key can succeed. */
	SSL_set_verify(tls->ssl, tls->terms->client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
	/* A larger buffer is slower, because libssl moves all that it holds for each record. */
	SSL_set_read_ahead(tls->ssl, tls->terms->bulk);
	if (!tls->terms->bulk)
		SSL_set_mode(tls->ssl, SSL_MODE_RELEASE_BUFFERS);
	return true;
}

int tls_new(struct tls_context *context, int fd, const struct tls_terms *terms, struct tls **out)
{
	struct tls *tls = malloc(sizeof(*tls));

	if (!tls)
		return fail(-ENOMEM, "out of memory for TLS");
	*tls = (struct tls){ .fd = fd, .terms = terms };
	int error = openssl_enter();

	if (!error) {
		if (!tls_configure(tls, context))
			error = fail(-ENOMEM, "OpenSSL cannot start a connection: %s",
				     openssl_reason());
		openssl_leave();
	}
	if (error)
		tls_free(tls);
	else
		*out = tls;
	return error;
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	if (!openssl_enter()) {
		SSL_free(tls->ssl);
		openssl_leave();
	}
	free(tls->out);
	free(tls);
}

/* ---- In use ---- */

/*
 * After a call that did not succeed. Returns 0 if that only waits for input. SSL_get_error() would
 * be misled by any error that the application has left in a reactor thread's queue.
 */
static int tls_failure(struct tls *tls)
{
	const int error = tls->socket_error;

	tls->socket_error = 0;
	if (error == -EAGAIN)
		return 0;
	if (error == -ECONNRESET)
		return fail(error, "the other end closed the connection");
	errno = -error;
	return error ? fail_errno("the connection is lost")
		     : fail(-EPROTO, "TLS failed: %s", openssl_reason());
}

/* The server finds that out, and the client gets an alert, which depends on libssl's version. */
static bool tls_secrets_differ(void)
{
	const int reason = ERR_GET_REASON(ERR_peek_last_error());

	return reason == SSL_R_BINDER_DOES_NOT_VERIFY ||
	       reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
	       reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER;
}

int tls_handshake(struct tls *tls)
{
	int result = openssl_enter();

	if (result)
		return result;
	result = SSL_do_handshake(tls->ssl) == 1 ? 1 : tls_failure(tls);
	if (result == -EPROTO && tls_secrets_differ())
		result = fail(-EACCES, "the two ends have different secrets");
	if (result == 1 && !SSL_session_reused(tls->ssl))
		result = fail(-EACCES, "the other end did not use the key");
	openssl_leave();
	(void)tls_send(tls); /* the next read reports an error, and an alert may come before it */
	return result == 1 && tls_unsent(tls) ? 0 : result;
}

ssize_t tls_read(struct tls *tls, void *to, size_t room)
{
	int error = openssl_enter();
	size_t got = 0;

	if (error)
		return error;
	if (!SSL_read_ex(tls->ssl, to, room, &got))
		error = tls_failure(tls);
	openssl_leave();
	return error ? error : (ssize_t)got;
}

bool tls_has_input(struct tls *tls)
{
	if (openssl_enter())
		return false;
	const bool has_input = SSL_pending(tls->ssl) > 0;

	openssl_leave();
	return has_input;
}

int tls_seal(struct tls *tls, const void *bytes, size_t length)
{
	int error = openssl_enter();
	size_t sealed;

	if (error)
		return error;
	tls->records += length / SSL3_RT_MAX_PLAIN_LENGTH + 1;
	if (tls->records > RECORDS_PER_KEY &&
	    SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		tls->records = 0;
	if (!SSL_write_ex(tls->ssl, bytes, length, &sealed))
		error = fail(-EPROTO, "TLS failed: %s", openssl_reason());
	openssl_leave();
	return error;
}
