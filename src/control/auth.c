/*
 * Computes and compares proofs of a shared key. Any thread.
 *
 * The application may use libcrypto too. So this file never configures it or cleans it up, keeps
 * none of its objects between calls, and leaves its error queue unchanged.
 *
 * libcrypto frees its state during exit(), when the control thread may still be running. A handler
 * that is registered later runs earlier, so ours can first end all use of it.
 */
#include "control/auth.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include "base/error.h"
#include "base/process.h"

/* Both are used only after process_enter_library(). */
static bool watches_exit, exiting;

static void auth_on_exit(void)
{
	process_enter_library();
	exiting = true;
	process_leave_library();
}

int auth_init(void)
{
	process_enter_library();
	if (!watches_exit)
		watches_exit = OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, NULL) &&
			       atexit(auth_on_exit) == 0;
	const bool ready = watches_exit;

	process_leave_library();
	return ready ? 0 : fail(-EIO, "libcrypto cannot start");
}

static int auth_compute(const struct key *key, const char *label, const void *transcript,
			size_t size, uint8_t proof[PROOF_SIZE])
{
	char digest[] = OSSL_DIGEST_NAME_SHA2_256;
	const OSSL_PARAM params[] = {
		OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, sizeof(digest) - 1),
		OSSL_PARAM_END,
	};
	size_t length;

	ERR_set_mark();
	EVP_MAC *hmac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
	EVP_MAC_CTX *context = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
	const bool done = context && EVP_MAC_init(context, key->secret, key->length, params) &&
			  EVP_MAC_update(context, (const uint8_t *)label, strlen(label) + 1) &&
			  EVP_MAC_update(context, transcript, size) &&
			  EVP_MAC_final(context, proof, &length, PROOF_SIZE);

	if (!done) {
		const char *reason = ERR_reason_error_string(ERR_peek_last_error());

		fail(-EIO, "libcrypto cannot compute HMAC-SHA-256: %s",
		     reason ? reason : "it gave no reason");
	}
	EVP_MAC_CTX_free(context);
	EVP_MAC_free(hmac);
	ERR_pop_to_mark();
	return done ? 0 : -EIO;
}

int auth_prove(const struct key *key, const char *label, const void *transcript, size_t size,
	       uint8_t proof[PROOF_SIZE])
{
	process_enter_library();
	const int error = exiting ? fail(-ESHUTDOWN, "the process is exiting")
				  : auth_compute(key, label, transcript, size, proof);

	process_leave_library();
	return error;
}

bool auth_equal(const void *a, const void *b, size_t size)
{
	return CRYPTO_memcmp(a, b, size) == 0;
}
