/* Reloading keys, and exposures and methods that are limited to some of them. */
#include <sys/stat.h>

#include "harness.h"

#define RED "red 000102030405060708090a0b0c0d0e0f\n"
#define NEW_RED "red 11111111111111111111111111111111\n"
#define BLUE "blue f0e0d0c0b0a090807060504030201000\n"

static const char *const only_red[] = { "green", "red", NULL };

static struct node blue;

static const char *with_keys(const char *path)
{
	return text("key_file=%s max_redial_wait=20ms", path);
}

static void rewrite(const char *path, const char *content)
{
	FILE *file = fopen(path, "we");

	check(file && fputs(content, file) >= 0 && !fclose(file));
}

/* The initiator has the red key. Returns the target's key file. */
static const char *open_red_and_blue(void)
{
	const char *path = temporary_file(RED BLUE);

	target_open(with_keys(path));
	initiator_open(with_keys(temporary_file(RED)), target.address);
	node_open(&blue, INITIATOR, with_keys(temporary_file(BLUE)));
	node_join(&blue, target.address);
	next_event(&blue, HAUL_GOT_PEER_UP);
	return path;
}

TEST(only_its_keys_can_look_up_an_exposure, ANYWHERE)
{
	struct haul_share *share;
	struct haul_ticket ticket;

	open_red_and_blue();
	ok(haul_expose_to(target.engine, "red", pool, KIB, HAUL_READ | HAUL_WRITE | HAUL_ATOMIC,
			  only_red, &share));
	not_applied(run(&blue, OP(LOOKUP, .name = "red", .ticket_out = &ticket)), -ENOENT);
	applied(run(&initiator, OP(LOOKUP, .name = "red", .ticket_out = &initiator.ticket)));
	round_trip(&initiator, KIB);

	/* Whatever the owner's CPU does, it refuses even to a peer that has the ticket. */
	blue.ticket = initiator.ticket;
	not_applied(run(&blue, OP(FAA, .operand = 1)), -ESTALE);
	failed(run(&blue, OP(READ, .flags = HAUL_CHECKSUM)), -ESTALE);
	if (setting_has(STREAM)) {
		not_applied(run(&blue, OP(READ, .buf = buffer, .len = 8)), -ESTALE);
		not_applied(run(&blue, OP(WRITE, .buf = buffer, .len = 8)), -ESTALE);
	}
	ok(haul_unexpose(share));
	blue.ticket = expose(&target, "red", pool, KIB, HAUL_ATOMIC);
	applied(run(&blue, OP(FAA, .operand = 1)));
}

TEST(only_its_keys_reach_a_subscription, ANYWHERE)
{
	open_red_and_blue();
	ok(haul_subscribe_with(target.queue, METHOD_ECHO, 0, only_red));
	for (size_t length = 0; length <= 64 * KIB; length += 64 * KIB)
		not_applied(
			run(&blue, OP(CALL, .method = METHOD_ECHO, .buf = buffer, .len = length)),
			-ENOSYS);
	struct node *others = node_view(&target, NULL);

	ok(haul_subscribe(others->queue, METHOD_ECHO));
	submit(&blue, OP(CALL, .method = METHOD_ECHO));
	submit(&initiator, OP(CALL, .method = METHOD_ECHO));
	echo_once(others);
	applied(next(&blue));
	check(is_quiet(initiator.queue));
	echo_once(&target);
	applied(next(&initiator));
	view_close(others);
}

TEST(a_limit_by_key_needs_keys_and_sound_ids, TCP)
{
	struct haul_share *share;

	target_open("");
	refused(haul_expose_to(target.engine, "a", pool, 8, HAUL_READ, only_red, &share), -EINVAL);
	refused(haul_subscribe_with(target.queue, METHOD_ECHO, 0, only_red), -EINVAL);
	refused(haul_reload_keys(target.engine, 0), -EINVAL);
	check_text(haul_last_error(), "key_file");
	node_open(&blue, TARGET, with_keys(temporary_file(BLUE)));
	refused(haul_expose_to(blue.engine, "a", pool, 8, HAUL_READ, NULL, &share), -EINVAL);
	refused(haul_expose_to(blue.engine, "a", pool, 8, HAUL_READ, (const char *[]){ "", NULL },
			       &share),
		-EINVAL);
	refused(haul_subscribe_with(blue.queue, HAUL_TOPIC_PEERS, 0, only_red), -EINVAL);
	refused(haul_reload_keys(blue.engine, 2), -EINVAL);
}

TEST(removing_a_key_can_end_its_sessions, ANYWHERE)
{
	const char *path = open_red_and_blue();

	rewrite(path, "a mistake");
	refused(haul_reload_keys(target.engine, HAUL_END_SESSIONS), -EINVAL);
	rewrite(path, RED);
	ok(haul_reload_keys(target.engine, 0));
	applied(run(&blue, OP(FAA, .operand = 1)));
	ok(haul_reload_keys(target.engine, HAUL_END_SESSIONS));
	check_text(next_event(&blue, HAUL_GOT_PEER_DOWN).reason, "key was removed");
	not_applied(run(&blue, OP(FAA, .operand = 1)), -EACCES);
	round_trip(&initiator, KIB);
	check(is_quiet(initiator.events));

	/* Blue may return, and a new secret under an old id is a removal too. */
	rewrite(path, NEW_RED BLUE);
	ok(haul_reload_keys(target.engine, HAUL_END_SESSIONS));
	next_event(&blue, HAUL_GOT_PEER_RESTARTED);
	next_event(&initiator, HAUL_GOT_PEER_DOWN);
	not_applied(run(&initiator, OP(FAA, .operand = 1)), -EACCES);
}

TEST(a_dialler_that_changes_its_key_gets_a_new_session, ANYWHERE)
{
	const char *path = temporary_file(RED);

	target_open(with_keys(temporary_file(RED BLUE)));
	initiator_open(with_keys(path), target.address);
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	rewrite(path, BLUE);
	ok(haul_reload_keys(initiator.engine, HAUL_END_SESSIONS));
	await_event(&initiator, HAUL_GOT_PEER_RESTARTED);
	check(!strcmp(peer_info(&initiator).key_id, "blue") &&
	      !strcmp(peer_info(&target).key_id, "red"));
	applied(run(&target, OP(EVICT)));
	await_event(&initiator, HAUL_GOT_PEER_CLOSED);
}

TEST(either_end_may_have_thousands_of_keys, TCP)
{
	static char many[3000 * sizeof("tenant-3000 " RED)];
	char *end = many;

	for (unsigned i = 0; i < 3000; i++)
		end += sprintf(end, "tenant-%u %032x\n", i, i);
	sprintf(end, RED);
	target_open(with_keys(temporary_file(many)));
	initiator_open(with_keys(temporary_file(RED)), target.address);
	node_open(&blue, INITIATOR, with_keys(temporary_file(RED)));
	node_listen(&blue);
	ok(haul_connect(target.engine, blue.address, &target.peer));
	next_event(&blue, HAUL_GOT_PEER_UP);
}

TEST(a_key_file_that_others_can_read_gives_a_warning, TCP)
{
	const char *path = temporary_file(RED);

	target_open(with_keys(path));
	check(!target.warnings && !chmod(path, 0644));
	ok(haul_reload_keys(target.engine, 0));
	check(node_logged(&target, "other users can read"));
}
