/* Answers GET /metrics in Prometheus's format, with libmicrohttpd. */
#include "cli/metrics.h"

#include "cli/cli.h"

#ifdef HAVE_MICROHTTPD

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#define CONNECTIONS_MAX 64u
#define IDLE_SECONDS 10u

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *text)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);

	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");

	const enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result answer(void *engine, struct MHD_Connection *connection, const char *path,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **state)
{
	char *text;

	(void)version, (void)upload, (void)upload_size, (void)state;
	if (strcmp(path, "/metrics") != 0)
		return respond(connection, MHD_HTTP_NOT_FOUND, "There is only /metrics\n");
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return respond(connection, MHD_HTTP_NOT_IMPLEMENTED, "Use GET\n");
	if (haul_engine_metrics(engine, &text))
		return respond(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, haul_last_error());

	const enum MHD_Result result = respond(connection, MHD_HTTP_OK, text);

	free(text);
	return result;
}

/* Returns an error message, or NULL. */
static const char *resolve(const char *address, struct addrinfo **found)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	const char *port = strrchr(address, ':') + 1;
	const int brackets = *address == '[';
	char host[HAUL_ADDRESS_MAX];

	/* getaddrinfo() would cut a larger number to 16 bits. */
	if (strtoul(port, NULL, 10) > UINT16_MAX)
		return "A port is at most 65535";
	snprintf(host, sizeof(host), "%.*s", (int)(port - address) - 1 - 2 * brackets,
		 address + brackets);

	const int error = getaddrinfo(host, port, &hints, found);

	return error ? gai_strerror(error) : NULL;
}

int metrics_start(struct metrics *metrics, struct haul_engine *engine, const char *address)
{
	struct addrinfo *found;
	const char *why = resolve(address, &found);

	if (!why) {
		metrics->daemon = MHD_start_daemon(
			MHD_USE_AUTO_INTERNAL_THREAD |
				(found->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0),
			0, NULL, NULL, answer, engine, MHD_OPTION_SOCK_ADDR, found->ai_addr,
			MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT,
			IDLE_SECONDS, MHD_OPTION_END);
		why = metrics->daemon ? NULL : strerror(errno);
		freeaddrinfo(found);
	}
	if (why)
		return cli_fail("cannot serve metrics at %s: %s", address, why);
	snprintf(metrics->url, sizeof(metrics->url), "http://%.*s:%u/metrics",
		 (int)(strrchr(address, ':') - address), address,
		 MHD_get_daemon_info(metrics->daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
	return EXIT_SUCCESS;
}

void metrics_stop(struct metrics *metrics)
{
	if (metrics->daemon)
		MHD_stop_daemon(metrics->daemon);
}

#else

int metrics_start(struct metrics *metrics, struct haul_engine *engine, const char *address)
{
	(void)metrics, (void)engine, (void)address;
	return cli_fail("--metrics: not built: needs libmicrohttpd");
}

void metrics_stop(struct metrics *metrics)
{
	(void)metrics;
}

#endif
