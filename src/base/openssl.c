/* Keeps OpenSSL from being used during fork(), or once exit() has begun. Any thread. */
#include "base/openssl.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include "base/error.h"

static pthread_rwlock_t openssl_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool openssl_ready, openssl_exiting;

static void openssl_lock_out(void)
{
	pthread_rwlock_wrlock(&openssl_lock);
}

static void openssl_unlock(void)
{
	pthread_rwlock_unlock(&openssl_lock);
}

/* The lock knows its writer by a thread id, which the child does not have. */
static void openssl_in_child(void)
{
	openssl_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((unused)) static void openssl_on_exit(void)
{
	openssl_lock_out();
	openssl_exiting = true;
	openssl_unlock();
}

/*
 * If haul is the first to use OpenSSL, that frees nothing at exit, so an engine works to the end.
 * Otherwise its clean-up begins with our handler. From version 4 it has none at exit anyway.
 */
static void openssl_start(void)
{
	if (pthread_atfork(openssl_lock_out, openssl_unlock, openssl_in_child))
		return;
	openssl_lock_out();
	openssl_ready =
		OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL);
#if OPENSSL_VERSION_MAJOR < 4
	openssl_ready = openssl_ready && OPENSSL_atexit(openssl_on_exit);
#endif
	openssl_unlock();
}

int openssl_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, openssl_start);
	return openssl_ready ? 0 : fail(-EIO, "OpenSSL cannot start");
}

int openssl_enter(void)
{
	pthread_rwlock_rdlock(&openssl_lock);
	if (openssl_exiting) {
		openssl_unlock();
		return fail(-ESHUTDOWN, "the process is exiting");
	}
	ERR_set_mark();
	return 0;
}

void openssl_leave(void)
{
	ERR_pop_to_mark();
	openssl_unlock();
}

const char *openssl_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	return reason ? reason : "it gave no reason";
}

bool secrets_equal(const void *a, const void *b, size_t size)
{
	return CRYPTO_memcmp(a, b, size) == 0;
}
