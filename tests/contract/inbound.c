/* inbound_memory bounds what all peers together can make an engine hold. */
#include "far.h"

#define LIMIT (2 * MIB)
#define SENDERS 4
#define EACH 200
#define HELD_MAX (SENDERS * EACH)

static struct haul_message *held[HELD_MAX];
static unsigned held_count;
static size_t held_bytes;

static void open_sink(void)
{
	pair_open(text("inbound_memory=%zu " SLOW_TIMERS, LIMIT));
	ok(haul_subscribe(target.queue, METHOD_SINK));
}

static haul_peer new_session(void)
{
	haul_peer peer;

	ok(haul_connect(initiator.engine, target.address, &peer));
	applied(run(&initiator,
		    OP(LOOKUP, .peer = peer, .name = "pool", .ticket_out = &initiator.ticket)));
	return peer;
}

/* Each message starts with its place in its sender's order. */
static void flood(struct node *from, haul_peer peer, size_t size, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		submit(from,
		       OP(SEND, .peer = peer, .method = METHOD_SINK, .timeout_ms = HAUL_FOREVER,
			  .buf = buffer + i * sizeof(uint32_t), .len = size));
}

static void number_messages(void)
{
	for (uint32_t i = 0; i < EACH; i++)
		((uint32_t *)buffer)[i] = i;
}

/* Keeps whatever arrives, until nothing has come for a while. */
static void hold_all(void)
{
	for (struct haul_result result; reap_within(target.queue, &result, QUIET_MS);) {
		check(held_count < HELD_MAX);
		held[held_count++] = result.message;
		held_bytes += result.message->len;
	}
}

static void release_in_order(struct haul_message *message)
{
	static struct {
		haul_peer peer;
		uint32_t next;
	} senders[SENDERS], *sender;

	for (sender = senders; sender->peer && sender->peer != message->peer;)
		sender++;
	sender->peer = message->peer;
	check_int(*(uint32_t *)message->data, ==, sender->next++);
	ok(haul_release(message));
}

static void check_flood(size_t size, unsigned count)
{
	open_sink();
	number_messages();
	struct node *senders = node_view(&initiator, NULL);
	for (unsigned i = 0; i < SENDERS; i++)
		flood(senders, new_session(), size, count);
	eventually((hold_all(), held_count >= SENDERS));
	check_int(held_bytes, <=, LIMIT);

	/* A newcomer is served, and so is a higher class of a sender that has to wait. */
	struct node *others = node_view(&target, NULL);
	ok(haul_subscribe(others->queue, METHOD_ECHO));
	struct haul_op op = OP(SEND, .method = METHOD_ECHO, .buf = buffer, .len = size);
	applied(run(&initiator, op));
	ok(haul_release(next_of(others, HAUL_GOT_MESSAGE).message));
	op.credit_class = 1;
	applied(run(&initiator, op));
	ok(haul_release(next_of(others, HAUL_GOT_MESSAGE).message));

	for (unsigned i = 0; i < SENDERS * count; i++)
		release_in_order(i < held_count ? held[i] : next(&target).message);
	for (unsigned i = 0; i < SENDERS * count; i++)
		applied(next(senders));
	check(is_quiet(target.queue));
	view_close(others);
	view_close(senders);
}

TEST(short_messages_from_many_peers_wait_for_inbound_memory, ANYWHERE)
{
	check_flood(EAGER_MAX, EACH);
}

TEST(long_messages_from_many_peers_wait_for_inbound_memory, ANYWHERE)
{
	check_flood(64 * KIB, 20);
}

TEST(reconnecting_gets_a_sender_no_more_memory, NATIVE)
{
	open_sink();
	for (unsigned round = 0; round < SENDERS; round++) {
		struct node *sender = node_view(&initiator, NULL);
		const haul_peer peer = new_session();
		const unsigned before = held_count;

		flood(sender, peer, EAGER_MAX, EACH);
		eventually((hold_all(), held_count > before));
		ok(haul_peer_close(initiator.engine, peer));
		view_close(sender);
	}
	check_int(held_bytes, <=, LIMIT);
}

TEST(each_class_may_have_one_message_that_is_longer_than_inbound_memory, ANYWHERE)
{
	struct haul_op op = OP(SEND, .method = METHOD_SINK, .len = POOL);

	open_sink();
	op.buf = buffer;
	for (; op.credit_class < 2; op.credit_class++) {
		applied(run(&initiator, op));
		held[op.credit_class] = next_of(&target, HAUL_GOT_MESSAGE).message;
	}
	op.credit_class = 0;
	op.peer = new_session();
	submit(&initiator, op);
	check(is_quiet(target.queue));
	ok(haul_release(held[0]));
	check(next_of(&target, HAUL_GOT_MESSAGE).peer != target.peer);
	applied(next(&initiator));
}

/* Its first message is held, so the second is granted room only once the sender has stopped. */
static struct far *strand_a_sender(void)
{
	pair_open("inbound_memory=1M keepalive=50ms peer_timeout=500ms session_timeout=600s");
	ok(haul_subscribe(target.queue, METHOD_SINK));
	struct far *sender = far_sender(target.address);
	struct haul_message *first = next_of(&target, HAUL_GOT_MESSAGE).message;

	eventually(sender->page->ops == 2); /* the first, and the empty one */
	far_freeze(sender);
	ok(haul_release(first));
	return sender;
}

static void check_a_healthy_sender_is_served(void)
{
	submit(&initiator, OP(SEND, .method = METHOD_SINK, .timeout_ms = HAUL_FOREVER,
			      .buf = buffer, .len = MIB + 1));
	struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

	check_int(message->len, ==, MIB + 1);
	ok(haul_release(message));
	applied(next(&initiator));
}

TEST(a_dead_sender_gives_its_inbound_memory_back, STREAM | PROCESSES)
{
	far_kill(strand_a_sender());
	check_a_healthy_sender_is_served();
}

TEST(a_frozen_sender_gives_its_inbound_memory_back_and_loses_nothing, STREAM | PROCESSES)
{
	struct far *sender = strand_a_sender();

	check_a_healthy_sender_is_served();
	far_thaw(sender);
	for (size_t i = 0; i < 2; i++) {
		struct haul_message *message = next_of(&target, HAUL_GOT_MESSAGE).message;

		check_int(message->len, ==, i ? 0 : MIB);
		ok(haul_release(message));
	}
	eventually(sender->page->ops == 3);
}
