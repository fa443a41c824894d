/* Opens listening sockets, and starts a handshake on each connection. On the control thread. */
#include "control/listener.h"

#include <unistd.h>

#include "base/error.h"
#include "control/handshake.h"
#include "control/places.h"

#define ACCEPT_PAUSE (100 * MILLISECOND) /* when descriptors or memory have run out */

static void listener_accept(struct watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	struct control *control = listener->control;
	struct address remote = { .length = sizeof(remote.local) };
	const int fd =
		accept4(watch->fd, &remote.any, &remote.length, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct conn *conn = NULL;

	(void)events;
	if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED))
		return;
	if (!(fd < 0 ? fail_errno("cannot accept a connection")
		     : conn_adopt(&control->host, fd, &remote, &conn))) {
		handshake_accept(control, conn);
		return;
	}
	log_line(&control->shared->log, HAUL_LOG_ERROR, "%s", error_text());
	timer_set(&control->timers, &listener->timer, control->now + ACCEPT_PAUSE);
	poller_change(&control->poller, watch, 0);
}

static void listener_resume(struct timer *timer)
{
	struct listener *listener = container_of(timer, struct listener, timer);
	struct control *control = listener->control;

	if (poller_change(&control->poller, &listener->watch, EPOLLIN))
		timer_set(&control->timers, timer, control->now + ACCEPT_PAUSE);
}

static int listener_open_socket(struct address *address)
{
	const int family = address->any.sa_family;
	const int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	char name[HAUL_ADDRESS_MAX];

	address_format(address, name);
	if (fd < 0)
		return fail_errno("cannot make a socket for %s", name);
	(void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (family == AF_INET6)
		(void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 1 }, sizeof(int));
	if (!bind(fd, &address->any, address->length) && !listen(fd, SOMAXCONN) &&
	    !getsockname(fd, &address->any, &address->length))
		return fd;
	const int error = fail_errno("cannot listen at %s", name);

	close(fd);
	return error;
}

static void listener_close(struct listener *listener)
{
	timer_stop(&listener->timer);
	poller_remove(&listener->control->poller, &listener->watch);
	shutdown(listener->watch.fd, SHUT_RDWR); /* a forked child may still have it open */
	close(listener->watch.fd);
	list_remove(&listener->node);
	free(listener);
}

static struct listener *listener_find(struct control *control, const struct address *address)
{
	list_for_each (listener, &control->listeners, struct listener, node)
		if (address_equal(&listener->address, address))
			return listener;
	return NULL;
}

static int listener_add(struct control *control, struct address *address)
{
	struct listener *same = listener_find(control, address);

	if (same && same->implied) {
		same->implied = false;
		return 0;
	}
	const int fd = listener_open_socket(address);

	if (fd < 0)
		return fd;
	struct listener *listener = malloc(sizeof(*listener));

	if (!listener) {
		close(fd);
		return fail(-ENOMEM, "out of memory for a listener");
	}
	*listener = (struct listener){ .watch = { fd, listener_accept },
				       .control = control,
				       .address = *address };
	timer_init(&listener->timer, listener_resume);
	list_append(&control->listeners, &listener->node);
	const int error = poller_add(&control->poller, &listener->watch, EPOLLIN);

	if (error)
		listener_close(listener);
	return error;
}

/* Refuses to listen beyond loopback without a key, unless auth=none allows it. */
static int listener_check_guarded(const struct control *control, const struct address *address)
{
	char name[HAUL_ADDRESS_MAX];

	if (address_is_loopback(address) || control->keys.count ||
	    control->shared->config.auth == AUTH_NONE)
		return 0;
	address_format(address, name);
	return fail(-EACCES,
		    "%s is beyond loopback, so it needs a key: make one with `haul keygen PATH` "
		    "and set key_file=PATH, or set auth=none to let anyone in",
		    name);
}

static void listener_set_port(struct address *address, uint16_t port)
{
	if (address->any.sa_family == AF_INET)
		address->v4.sin_port = htons(port);
	else
		address->v6.sin6_port = htons(port);
}

/* An engine that listens at one address of the network needs its TCP rails' addresses too. */
static void listener_add_interfaces(struct control *control, const struct address *given)
{
	const struct ports *interfaces = &control->interfaces;

	if (address_is_wildcard(given) || address_is_loopback(given))
		return;
	for (const struct port *port = interfaces->all; port < interfaces->all + interfaces->count;
	     port++) {
		struct address address = address_from_ip(&port->ip, address_port(given));

		if (ip_is_none(&port->ip) || listener_find(control, &address))
			continue;
		if (listener_add(control, &address))
			log_line(&control->shared->log, HAUL_LOG_WARNING, "tcp_interfaces: %s",
				 error_text());
		else
			listener_find(control, &address)->implied = true;
	}
}

/* A name or a wildcard may stand for both IPv4 and IPv6. It is enough that the host has one. */
static int listener_add_each(struct control *control, struct address *addresses, size_t count)
{
	uint16_t port = 0;
	int error = 0;

	for (size_t i = 0; i < count; i++) {
		if (port)
			listener_set_port(&addresses[i], port);
		error = listener_add(control, &addresses[i]);
		if (!error)
			port = address_port(&addresses[i]);
		else if (error != -EAFNOSUPPORT && error != -EADDRNOTAVAIL)
			return error;
	}
	return port ? 0 : error;
}

int listeners_add(struct control *control, struct address *addresses, size_t count)
{
	struct list *last = control->listeners.prev;
	struct address local = place_for_shm(control->shared->instance);
	int error = 0;

	for (size_t i = 0; i < count && !error; i++)
		error = listener_check_guarded(control, &addresses[i]);
	/*
	 * The first call also opens the Unix socket for shm lanes. If that fails, the shm rail will
	 * fail like any other, and peers will use another transport.
	 */
	if (!error && last == &control->listeners &&
	    control->shared->transports[HAUL_TRANSPORT_SHM] && listener_add(control, &local))
		log_line(&control->shared->log, HAUL_LOG_WARNING, "%s", error_text());
	if (!error)
		error = listener_add_each(control, addresses, count);
	for (size_t i = 0; i < count && !error; i++)
		if (listener_find(control, &addresses[i]))
			listener_add_interfaces(control, &addresses[i]);
	while (error && control->listeners.prev != last)
		listener_close(container_of(control->listeners.prev, struct listener, node));
	return error;
}

int listener_address(struct control *control, unsigned index, char text[HAUL_ADDRESS_MAX])
{
	list_for_each (listener, &control->listeners, struct listener, node) {
		if (!listener_is_local(listener) && index-- == 0) {
			address_format(&listener->address, text);
			return 0;
		}
	}
	return fail(-ENOENT, "the engine listens at no more addresses");
}

void listeners_close(struct control *control, bool local_too)
{
	list_for_each (listener, &control->listeners, struct listener, node)
		if (local_too || !listener_is_local(listener))
			listener_close(listener);
}
