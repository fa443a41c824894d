/* Calls and their replies. */
#include "harness.h"

static void open_server(const char *options)
{
	pair_open(options);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
}

static struct haul_op echo_call(size_t length)
{
	return OP(CALL, .method = METHOD_ECHO, .buf = buffer, .len = length,
		  .reply_buf = buffer + MIB, .reply_len = MIB);
}

static struct haul_message *call_and_hold(struct haul_op call)
{
	submit(&initiator, call);
	return next_of(&target, HAUL_GOT_CALL).message;
}

TEST(a_call_gets_its_reply, ANYWHERE)
{
	char question[] = "ping", answer[] = "pong!", got[16] = "";

	open_server("");
	struct haul_message *request = call_and_hold(
		OP(CALL, .method = METHOD_ECHO, .credit_class = 2, .timeout_ms = PATIENCE_MS,
		   .buf = question, .len = sizeof(question), .reply_buf = got,
		   .reply_len = sizeof(got)));
	check(request->peer == target.peer && request->method == METHOD_ECHO);
	check(request->credit_class == 2 && !request->count);
	check(request->timeout_ms > 0 && request->timeout_ms <= PATIENCE_MS);
	check(request->len == sizeof(question) && !strcmp(request->data, question));
	applied(run(&target, OP(REPLY, .request = request, .buf = answer, .len = sizeof(answer))));
	check_int(applied(next_of(&initiator, HAUL_OP_CALL)).value, ==, sizeof(answer));
	check(!strcmp(got, answer));
}

TEST(calls_and_replies_come_in_every_size, ANYWHERE)
{
	static const size_t sizes[] = { 0, 1, 200, EAGER_MAX, EAGER_MAX + 1, 100 * KIB, MIB };

	open_server("");
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fill(buffer, sizes[i], i);
		submit(&initiator, echo_call(sizes[i]));
		echo_once(&target);
		check_int(applied(next(&initiator)).value, ==, sizes[i]);
		check(holds(buffer + MIB, sizes[i], i));
	}
}

TEST(a_large_call_and_reply_may_use_ordinary_memory, ANYWHERE)
{
	const size_t size = 300 * KIB;
	uint8_t *out = map(size), *back = map(size);

	open_server("");
	fill(out, size, 1);
	submit(&initiator, OP(CALL, .method = METHOD_ECHO, .buf = out, .len = size,
			      .reply_buf = back, .reply_len = size));
	echo_once(&target);
	applied(next(&initiator));
	check(holds(back, size, 1));
}

TEST(replies_find_their_calls_in_any_order, ANYWHERE)
{
	enum {
		CALLS = 8
	};
	struct haul_message *requests[CALLS];
	uint64_t questions[CALLS], answers[CALLS];

	open_server("");
	for (unsigned i = 0; i < CALLS; i++) {
		questions[i] = 1000 + i;
		requests[i] = call_and_hold(OP(CALL, .method = METHOD_ECHO, .user = TAG(i),
					       .buf = &questions[i], .len = 8,
					       .reply_buf = &answers[i], .reply_len = 8));
	}
	for (unsigned i = CALLS; i-- > 0;) {
		applied(run(&target,
			    OP(REPLY, .request = requests[i], .buf = requests[i]->data, .len = 8)));
		check_int(TAG_OF(applied(next(&initiator))), ==, i);
		check_int(answers[i], ==, questions[i]);
	}
}

TEST(the_acceptor_calls_the_dialler, ANYWHERE)
{
	pair_open("");
	ok(haul_subscribe(initiator.queue, METHOD_ECHO));
	fill(pool, 64, 1);
	submit(&target, OP(CALL, .method = METHOD_ECHO, .buf = pool, .len = 64,
			   .reply_buf = pool + 64, .reply_len = 64));
	echo_once(&initiator);
	applied(next(&target));
	check(holds(pool + 64, 64, 1));
}

TEST(a_method_that_nobody_serves_is_an_error, ANYWHERE)
{
	open_server("");
	ok(haul_unsubscribe(target.queue, METHOD_ECHO));
	not_applied(run(&initiator, echo_call(8)), -ENOSYS);
	not_applied(run(&initiator, echo_call(100 * KIB)), -ENOSYS);
	not_applied(run(&initiator, OP(SEND, .method = 77, .buf = buffer, .len = 8)), -ENOSYS);
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	submit(&initiator, echo_call(8));
	echo_once(&target);
	applied(next(&initiator));
}

TEST(a_released_call_tells_its_caller, ANYWHERE)
{
	open_server("");
	ok(haul_release(call_and_hold(echo_call(8))));
	check_int(next(&initiator).status, ==, -ENOMSG);
}

TEST(closing_a_queue_releases_the_calls_on_it, ANYWHERE)
{
	open_server("");
	submit(&initiator, echo_call(8));
	/* Messages are ordered, so the call is on the queue once this has been refused. */
	not_applied(run(&initiator, OP(SEND, .method = 77)), -ENOSYS);
	haul_queue_close(target.queue, NULL, NULL);
	target.queue = NULL;
	check_int(next(&initiator).status, ==, -ENOMSG);
}

TEST(a_reply_that_is_too_long_gives_its_length, ANYWHERE)
{
	static const size_t sizes[] = { 100, 100 * KIB };

	open_server("");
	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct haul_op call = echo_call(0);

		call.reply_len = sizes[i] - 1;
		fill(pool, sizes[i], 1);
		run(&target,
		    OP(REPLY, .request = call_and_hold(call), .buf = pool, .len = sizes[i]));
		const struct haul_result result = next(&initiator);
		check_int(result.status, ==, -EMSGSIZE);
		check_int(result.value, ==, sizes[i]);
		check(!buffer[MIB + call.reply_len]);
	}
}

TEST(a_slow_server_costs_a_time_out_and_no_connection, ANYWHERE)
{
	static const size_t sizes[] = { 64, 100 * KIB };

	open_server("");
	round_trip(&initiator, MIB);
	fill(pool, MIB, 1);
	const uint64_t earlier_ops = counters(&initiator).ops;
	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct haul_op call = echo_call(8);

		call.timeout_ms = 100;
		time_out_in_flight(&initiator, call);
		struct haul_message *request = next_of(&target, HAUL_GOT_CALL).message;
		run(&target, OP(REPLY, .request = request, .buf = pool, .len = sizes[i]));
		check(is_quiet(initiator.queue) && is_all(buffer + MIB, MIB, 0));
	}
	check(is_quiet(initiator.events));
	check_int(lanes_lost(&initiator), ==, 0);
	check_int(counters(&initiator).timeouts, ==, counters(&initiator).ops - earlier_ops);
}

TEST(a_request_outlives_its_session, ANYWHERE)
{
	open_server("");
	fill(buffer, 64, 1);
	struct haul_message *request = call_and_hold(echo_call(64));
	ok(haul_peer_close(initiator.engine, initiator.peer));
	in_doubt(next(&initiator), -ECANCELED);
	await_event(&target, HAUL_GOT_PEER_CLOSED);
	check(holds(request->data, 64, 1));
	check_int(run(&target, OP(REPLY, .request = request)).status, <, 0);
}

TEST(a_reply_fits_in_a_full_queue, ANYWHERE)
{
	const struct haul_queue_attr attr = { .depth = 4, .peer_depth = 4 };

	pair_open("");
	struct node *server = node_view(&target, &attr);
	ok(haul_subscribe(server->queue, METHOD_ECHO));
	submit(&initiator, echo_call(8));
	struct haul_message *request = next_of(server, HAUL_GOT_CALL).message;
	struct haul_op filler = OP(FENCE, .user = NULL);
	for (uint32_t i = 0; i < attr.depth; i++)
		submit(server, filler);
	refused(try_submit(server, &filler, 1), -EAGAIN);
	submit(server, OP(REPLY, .request = request));
	applied(next(&initiator));
	view_close(server);
}

TEST(each_worker_serves_the_calls_that_it_received, THREADS)
{
	enum {
		CALLS = 16
	};
	struct node *servers[2];
	struct haul_result result;

	pair_open("workers=2");
	for (uint32_t i = 0; i < 2; i++) {
		const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER, .worker = i };

		servers[i] = node_view(&target, &attr);
		ok(haul_subscribe(servers[i]->queue, METHOD_ECHO));
	}
	unsigned served[2] = { 0, 0 };
	for (uint32_t call = 0; call < CALLS; call++) {
		const struct haul_queue_attr attr = { .flags = HAUL_QUEUE_ON_WORKER,
						      .worker = call % 2 };
		struct node *client = node_view(&initiator, &attr);
		unsigned at = 0;

		submit(client, echo_call(8));
		eventually(reap_within(servers[at ^= 1]->queue, &result, 0));
		served[at]++;
		applied(run(servers[at], OP(REPLY, .request = result.message)));
		applied(next(client));
		view_close(client);
	}
	check(served[0] && served[1]);
	view_close(servers[0]);
	view_close(servers[1]);
}
