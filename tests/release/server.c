/* The server: prints its address, and then answers the methods of ops.h, one at a time. */
#include <stdio.h>

#include "ops.h"

static void *bases[SHARES];
static uint8_t *buffer;

static void expose(enum share number, uint32_t atomics)
{
	const uint32_t rights = HAUL_READ | HAUL_WRITE | atomics;
	const char *name = share_names[number];
	struct haul_share *share;

	if (number == MAPPABLE)
		ok(haul_expose_mappable(engine, name, SHARE_SIZE, rights, &share));
	else
		ok(haul_expose(engine, name, haul_alloc(engine, SHARE_SIZE), SHARE_SIZE, rights,
			       &share));
	bases[number] = fill(haul_share_base(share), SHARE_SIZE, number);
}

/* What may be read must be patterned. What may be written gets the seed after that one. */
static int use_ticket(const struct haul_ticket *ticket)
{
	const uint64_t len = haul_ticket_length(ticket);
	const uint32_t rights = haul_ticket_rights(ticket);
	int status = 0;

	check(len && len <= SHARE_SIZE);
	if (rights & HAUL_READ) {
		memset(buffer, 0, len);
		status = run(OP(READ, .ticket = ticket, .buf = buffer, .len = len)).status;
		check(status || holds(buffer, len, len));
	}
	if (rights & HAUL_WRITE && !status) {
		fill(buffer, len, len + 1);
		status = run(OP(WRITE, .ticket = ticket, .buf = buffer, .len = len)).status;
	}
	return status;
}

static int use_tickets(const struct haul_message *call)
{
	int status = call->len ? use_ticket(call->data) : 0;

	for (uint32_t i = 0; i < call->count && !status; i++)
		status = use_ticket(&call->tickets[i]);
	return status;
}

static void answer(struct haul_message *call)
{
	const uint64_t len = call->len;
	int status;

	switch (call->method) {
	case DOUBLE:
		check(holds(call->data, len, len));
		check(call->timeout_ms <= PATIENCE_MS);
		DO(REPLY, .request = call, .buf = fill(buffer, 2 * len, 2 * len), .len = 2 * len);
		break;
	case DUMP:
		memcpy(buffer, bases[*(enum share *)call->data], SHARE_SIZE);
		DO(REPLY, .request = call, .buf = buffer, .len = SHARE_SIZE);
		break;
	case USE:
		status = use_tickets(call);
		DO(REPLY, .request = call, .buf = &status, .len = sizeof(status));
		break;
	case HOLD:
		check(call->count == 1 && call->timeout_ms == HAUL_FOREVER);
		DO(SEND, .method = PONG, .buf = (void *)call->tickets,
		   .len = sizeof(*call->tickets));
		break;
	default:
		check(call->method == DROP);
		ok(haul_release(call));
	}
}

static void answer_ping(struct haul_message *ping)
{
	const uint64_t len = ping->len + 1;
	const uint32_t credit_class = ping->credit_class;

	check(ping->method == PING && holds(ping->data, ping->len, ping->len));
	ok(haul_release(ping));
	DO(SEND, .method = PONG, .credit_class = credit_class, .buf = fill(buffer, len, len),
	   .len = len);
}

void server(const char *transport)
{
	static const uint32_t topics[] = {
		PING, DOUBLE, DUMP, USE, HOLD, DROP, EVICT_ME, HAUL_TOPIC_NOTICES,
	};
	char address[HAUL_ADDRESS_MAX];

	check((buffer = haul_alloc(engine, SHARE_SIZE)));
	expose(POOL, HAUL_ATOMIC);
	expose(MAPPABLE, HAUL_ATOMIC);
	if (!strcmp(transport, "verbs"))
		expose(NIC, HAUL_ATOMIC_NIC);
	for (size_t i = 0; i < sizeof(topics) / sizeof(*topics); i++)
		ok(haul_subscribe(inbox, topics[i]));
	ok(haul_listen(engine, "127.0.0.1:0"));
	ok(haul_engine_address(engine, 0, address));
	puts(address);
	fflush(stdout);

	for (;;) {
		struct haul_result got = next(inbox);

		peer = got.peer;
		if (got.kind == HAUL_GOT_NOTICE) {
			check(holds(bases[POOL], NOTICE_SIZE, got.value));
			DO(SEND, .method = PONG, .buf = &got.value, .len = sizeof(got.value));
		} else if (got.kind == HAUL_GOT_CALL) {
			answer(got.message);
		} else if (got.message->method == EVICT_ME) {
			ok(haul_release(got.message));
			DO(EVICT);
			return;
		} else {
			answer_ping(got.message);
		}
	}
}
