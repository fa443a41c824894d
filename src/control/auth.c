/* Computes proofs of a shared key. Any thread. */
#include "control/auth.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/error.h"
#include "base/openssl.h"

int auth_prove(const struct key *key, const char *label, const void *transcript, size_t size,
	       uint8_t proof[PROOF_SIZE])
{
	char digest[] = OSSL_DIGEST_NAME_SHA2_256;
	const OSSL_PARAM params[] = {
		OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, sizeof(digest) - 1),
		OSSL_PARAM_END,
	};
	int error = openssl_enter();
	size_t length;

	if (error)
		return error;
	EVP_MAC *hmac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
	EVP_MAC_CTX *context = hmac ? EVP_MAC_CTX_new(hmac) : NULL;

	if (!context || !EVP_MAC_init(context, key->secret, key->length, params) ||
	    !EVP_MAC_update(context, (const uint8_t *)label, strlen(label) + 1) ||
	    !EVP_MAC_update(context, transcript, size) ||
	    !EVP_MAC_final(context, proof, &length, PROOF_SIZE))
		error = fail(-EIO, "libcrypto cannot compute HMAC-SHA-256: %s", openssl_reason());
	EVP_MAC_CTX_free(context);
	EVP_MAC_free(hmac);
	openssl_leave();
	return error;
}
