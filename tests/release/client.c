/* The client: starts the server as a child, and tries each kind of op against it. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ops.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Around the longest payload of one frame, and above one slice. */
static const uint64_t sizes[] = { 1, 64, 2048, 4095, 4096, 4097, 300001 };

static pid_t server_pid;
static char address[HAUL_ADDRESS_MAX];
static uint8_t *buffer, *reply;

/* The share in use, and what it should hold. */
static enum share share;
static struct haul_ticket ticket;
static uint8_t expected[SHARE_SIZE];

static void start_server(char **command)
{
	int ends[2];

	ok(pipe(ends));
	ok(server_pid = fork());
	if (!server_pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ends[1], STDOUT_FILENO);
		execvp(command[0], command);
		_exit(127);
	}
	close(ends[1]);
	check(fgets(address, sizeof(address), fdopen(ends[0], "r")));
	address[strcspn(address, "\n")] = '\0';
}

static void freeze_server(void)
{
	int status;

	ok(kill(server_pid, SIGSTOP));
	check(waitpid(server_pid, &status, WUNTRACED) == server_pid && WIFSTOPPED(status));
}

static void thaw_server(void)
{
	ok(kill(server_pid, SIGCONT));
}

static void connect_over(const char *transport)
{
	struct haul_peer_info info;

	ok(haul_connect(engine, address, &peer));
	DO(LOOKUP, .name = share_names[POOL], .ticket_out = &ticket);
	ok(haul_peer_describe(engine, peer, &info, sizeof(info)));
	check(!strcmp(haul_transport_name(info.transport), transport) && *info.key_id);
}

static struct haul_message *next_pong(void)
{
	const struct haul_result got = next(inbox);

	check(got.kind == HAUL_GOT_MESSAGE && got.message->method == PONG);
	return got.message;
}

/* ---- Shares ---- */

static void dump_share(void)
{
	check(DO(CALL, .method = DUMP, .buf = &share, .len = sizeof(share), .reply_buf = reply,
		 .reply_len = SHARE_SIZE) == SHARE_SIZE);
}

static bool share_is_as_expected(void)
{
	dump_share();
	return !memcmp(reply, expected, SHARE_SIZE);
}

static void try_read(uint64_t offset, uint64_t len)
{
	memset(buffer, 0, len);
	DO(READ, .ticket = &ticket, .offset = offset, .buf = buffer, .len = len);
	check(!memcmp(buffer, expected + offset, len));
}

static void try_write(uint32_t flags, uint64_t offset, uint64_t len, uint32_t seed)
{
	fill(expected + offset, len, seed);
	DO(WRITE, .flags = flags, .ticket = &ticket, .offset = offset, .len = len,
	   .buf = fill(buffer, len, seed), .notice = flags & HAUL_NOTICE ? seed : 0);
}

static void try_reads_and_writes(void)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		try_read(3 + i, sizes[i]);
		try_write(0, 5 + i, sizes[i], 100 + i);
		try_read(5 + i, sizes[i]);
		try_write(HAUL_VISIBLE, SHARE_SIZE - sizes[i], sizes[i], 200 + i);
		check(share_is_as_expected());
	}
}

static void try_vectors(void)
{
	const struct haul_segment segments[] = {
		{ .offset = 400000, .buf = buffer, .len = 7 },
		{ .offset = 11, .buf = buffer + 100, .len = 70000 },
		{ .offset = 90000, .buf = buffer + 80000, .len = 4096 },
	};

	memset(buffer, 0, SHARE_SIZE);
	DO(READ, .ticket = &ticket, .segments = segments, .count = COUNT(segments));
	for (size_t i = 0; i < COUNT(segments); i++) {
		const struct haul_segment *part = &segments[i];

		check(!memcmp(part->buf, expected + part->offset, part->len));
		memcpy(expected + part->offset, fill(part->buf, part->len, 300 + i), part->len);
	}
	DO(WRITE, .flags = HAUL_VISIBLE, .ticket = &ticket, .segments = segments,
	   .count = COUNT(segments));
	check(share_is_as_expected());
}

static void try_atomics(void)
{
	const uint64_t at = 4104, last = 0x1100ab0000000004;
	uint64_t first;

	memcpy(&first, expected + at, sizeof(first));
	check(DO(CAS, .ticket = &ticket, .offset = at, .compare = ~first, .operand = 1) == first);
	check(DO(CAS, .ticket = &ticket, .offset = at, .compare = first,
		 .operand = 0x10000000fffffff0) == first);
	check(DO(FAA, .ticket = &ticket, .offset = at, .operand = 0xf) == 0x10000000fffffff0);
	/* The low half overflows, and passes on no carry. */
	check(DO(FAA, .flags = HAUL_MASKED, .ticket = &ticket, .offset = at,
		 .operand = 0x0100000000000005, .operand_mask = 1u << 31) == 0x10000000ffffffff);
	check(DO(CAS, .flags = HAUL_MASKED, .ticket = &ticket, .offset = at, .compare = 0x7704,
		 .compare_mask = 0xff, .operand = 0xabababababababab,
		 .operand_mask = 0xffull << 40) == 0x1100000000000004);
	memcpy(expected + at, &last, sizeof(last));
	check(share_is_as_expected());
}

static void try_share(enum share number)
{
	share = number;
	fill(expected, SHARE_SIZE, share);
	DO(LOOKUP, .name = share_names[share], .ticket_out = &ticket);
	check(haul_ticket_length(&ticket) == SHARE_SIZE);
	check(haul_ticket_rights(&ticket) ==
	      (HAUL_READ | HAUL_WRITE | (share == NIC ? HAUL_ATOMIC_NIC : HAUL_ATOMIC)));
	try_reads_and_writes();
	try_vectors();
	try_atomics();
}

/* Without the mapping the bytes would take the ring, which a frozen server does not serve. */
static void try_mapping(void)
{
	freeze_server();
	try_write(0, 9, 70000, 400);
	try_read(0, SHARE_SIZE);
	thaw_server();
	check(share_is_as_expected());
}

static void try_notices(void)
{
	for (uint32_t notice = 0xfedcba90; notice < 0xfedcba9a; notice++) {
		try_write(HAUL_NOTICE, 0, NOTICE_SIZE, notice);
		struct haul_message *pong = next_pong();

		check(*(uint64_t *)pong->data == notice);
		ok(haul_release(pong));
	}
}

/* Abandons an op that would change the first word, so that the fence must ask the server. */
static void try_fence(struct haul_op op)
{
	struct haul_result result;

	op.ticket = &ticket;
	op.timeout_ms = 50;
	try_read(0, 8); /* so that there is a lane */
	freeze_server();
	do {
		result = run(op);
		expect(-ETIMEDOUT, result);
		op.timeout_ms *= 2;
	} while (result.outcome == HAUL_NOT_APPLIED); /* the deadline came before it was sent */
	expect(-ETIMEDOUT, run(OP(FENCE, .timeout_ms = 50)));
	thaw_server();
	DO(FENCE);
	try_write(HAUL_VISIBLE, 0, 8, 500 + op.kind);
	check(share_is_as_expected());
}

/* ---- Messages ---- */

static void try_sends(uint32_t credit_class)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		const uint64_t len = sizes[i];

		DO(SEND, .method = PING, .credit_class = credit_class,
		   .buf = fill(buffer, len, len), .len = len);
		struct haul_message *pong = next_pong();

		check(pong->credit_class == credit_class && pong->len == len + 1);
		check(holds(pong->data, pong->len, pong->len));
		ok(haul_release(pong));
	}
}

static void try_calls(void)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		const uint64_t len = sizes[i];

		check(DO(CALL, .method = DOUBLE, .buf = fill(buffer, len, len), .len = len,
			 .reply_buf = reply, .reply_len = SHARE_SIZE) == 2 * len);
		check(holds(reply, 2 * len, 2 * len));
	}
}

static void try_refusals(void)
{
	struct haul_ticket none;

	expect(-ENOENT, run(OP(LOOKUP, .name = "nothing", .ticket_out = &none)));
	expect(-ENOSYS, run(OP(SEND, .method = UNHEARD)));
	expect(-ENOSYS, run(OP(CALL, .method = UNHEARD)));
	expect(-ENOMSG, run(OP(CALL, .method = DROP)));
	check(expect(-EMSGSIZE, run(OP(CALL, .method = DOUBLE, .buf = fill(buffer, 8, 8), .len = 8,
				       .reply_buf = reply, .reply_len = 15))) == 16);
}

/* ---- Grants and loans ---- */

static int server_uses(struct haul_ticket *granted)
{
	int status = 1;

	DO(CALL, .method = USE, .buf = granted, .len = sizeof(*granted), .reply_buf = &status,
	   .reply_len = sizeof(status));
	return status;
}

static void try_grant(uint64_t len)
{
	struct haul_ticket granted;

	DO(GRANT, .buf = fill(buffer, len, len), .len = len, .rights = HAUL_READ | HAUL_WRITE,
	   .ticket_out = &granted);
	check(!server_uses(&granted));
	DO(REVOKE, .ticket = &granted);
	check(holds(buffer, len, len + 1));
	check(server_uses(&granted) == -ESTALE);
}

static void try_loans(void)
{
	const struct haul_loan loans[] = {
		{ .buf = fill(buffer, 100, 100), .len = 100, .rights = HAUL_READ },
		{ .buf = buffer + 1000, .len = 5000, .rights = HAUL_WRITE },
		{ .buf = fill(buffer + 8000, 300000, 300000),
		  .len = 300000,
		  .rights = HAUL_READ | HAUL_WRITE },
	};
	int status = 1;

	DO(CALL, .method = USE, .loans = loans, .count = COUNT(loans), .reply_buf = &status,
	   .reply_len = sizeof(status));
	check(!status && holds(buffer, 100, 100));
	check(holds(buffer + 1000, 5000, 5001) && holds(buffer + 8000, 300000, 300001));
}

static void try_a_loan_that_ends_early(void)
{
	const struct haul_loan loan = { .buf = buffer, .len = 5000, .rights = HAUL_WRITE };
	const struct haul_op call =
		OP(CALL, .timeout_ms = HAUL_FOREVER, .method = HOLD, .loans = &loan, .count = 1);

	fill(buffer, loan.len, 600);
	ok(haul_submit(queue, &call, 1));
	struct haul_message *pong = next_pong();

	check(haul_cancel(queue, NULL) == 1);
	expect(-ECANCELED, next(queue));
	check(server_uses(pong->data) == -ESTALE && holds(buffer, loan.len, 600));
	ok(haul_release(pong));
}

/* ---- Evictions ---- */

static void try_evictions(const char *transport)
{
	struct haul_result event;
	int status;

	/* The server takes this only once its last reply has ended, so the eviction fails none. */
	expect(-ENOMSG, run(OP(CALL, .method = DROP)));
	DO(EVICT);
	connect_over(transport);
	ok(haul_subscribe(inbox, HAUL_TOPIC_PEERS));
	/* The eviction may overtake the acknowledgement, so the send may have any result. */
	run(OP(SEND, .method = EVICT_ME));
	do
		event = next(inbox);
	while (event.peer != peer || event.kind != HAUL_GOT_PEER_CLOSED);
	check(waitpid(server_pid, &status, 0) == server_pid && !status);
}

void client(const char *transport, char **server_command)
{
	const bool verbs = !strcmp(transport, "verbs");

	check((buffer = haul_alloc(engine, SHARE_SIZE)));
	check((reply = haul_alloc(engine, SHARE_SIZE)));
	ok(haul_subscribe(inbox, PONG));
	start_server(server_command);
	connect_over(transport);

	for (uint32_t credit_class = 0; credit_class < HAUL_CLASSES; credit_class++)
		try_sends(credit_class);
	try_calls();
	try_refusals();
	try_loans();
	try_grant(64);
	try_grant(300001);
	try_a_loan_that_ends_early();

	if (verbs)
		try_share(NIC);
	try_share(MAPPABLE);
	if (!strcmp(transport, "shm"))
		try_mapping();
	try_share(POOL);
	try_notices();
	try_fence(OP(FAA, .operand = 1));
	if (!verbs) /* a NIC serves writes even while its process is frozen */
		try_fence(OP(WRITE, .buf = buffer, .len = 8));
	try_evictions(transport);
}
