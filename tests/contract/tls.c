/* TLS, as seen by a relay that records, changes and forwards. */
#include <sys/mman.h>

#include "relay.h"

#define KEY "k 000102030405060708090a0b0c0d0e0f\n"
#define SECRET_TEXT "attack at dawn, "
#define RECORD_HEADER 8
#define AT_FEATURES (RECORD_HEADER + 12) /* in a HELLO: the optional ones */
#define FEATURE_TLS 10
#define FEATURE_CHECKSUMS 8

static const char *keyed(const char *more)
{
	return text("key_file=%s max_redial_wait=20ms %s", temporary_file(KEY), more);
}

static enum haul_security security_of(const struct node *node)
{
	enum haul_security security;

	ok(haul_peer_security(node->engine, node->peer, &security));
	return security;
}

/* ---- Recording ---- */

static _Atomic unsigned later_records, secrets_seen;
static _Atomic size_t bytes_seen;

/* Every record in the clear starts with "haul", a small type and a zero. */
static void record(const struct passing *passing)
{
	bytes_seen += passing->length;
	secrets_seen += !!memmem(passing->bytes, passing->length, SECRET_TEXT, strlen(SECRET_TEXT));
	for (size_t i = !passing->offset; i + RECORD_HEADER <= passing->length; i++)
		later_records += !memcmp(passing->bytes + i, "haul", 4) && !passing->bytes[i + 5];
}

static void move_secrets(const char *target_options, const char *initiator_options)
{
	relay_tamper(record);
	target_open(keyed(target_options));
	initiator_open(keyed(initiator_options), relay_start(target.address));
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	ok(haul_subscribe(target.queue, METHOD_ECHO));
	for (size_t at = 0; at < MIB; at += strlen(SECRET_TEXT))
		memcpy(buffer + at, SECRET_TEXT, sizeof(SECRET_TEXT));
	applied(run(&initiator, OP(WRITE, .buf = buffer, .len = MIB)));
	applied(run(&initiator,
		    OP(READ, .flags = HAUL_PRIORITY_LOW, .buf = buffer + MIB, .len = MIB)));
	check(!memcmp(buffer, buffer + MIB, MIB));
	submit(&initiator, OP(CALL, .method = METHOD_ECHO, .buf = buffer, .len = KIB,
			      .reply_buf = buffer + MIB, .reply_len = KIB));
	echo_once(&target);
	applied(next(&initiator));
	check(bytes_seen > 2 * MIB && !later_records);
	check_int(security_of(&initiator), ==, security_of(&target));
}

TEST(a_key_hides_the_control_connection_but_not_the_data, TCP)
{
	move_secrets("", "");
	check(secrets_seen && security_of(&initiator) == HAUL_SECURITY_TLS);
}

TEST(a_listener_can_have_the_data_encrypted, TCP)
{
	move_secrets("encrypt=yes", "");
	check(!secrets_seen && security_of(&initiator) == HAUL_SECURITY_ENCRYPTED);
}

TEST(a_dialler_can_have_the_data_encrypted, TCP)
{
	move_secrets("", "encrypt=yes");
	check(!secrets_seen && security_of(&initiator) == HAUL_SECURITY_ENCRYPTED);
}

/* ---- Changing ---- */

static unsigned feature_to_hide;

static void hide_feature(const struct passing *passing)
{
	const size_t at = AT_FEATURES + feature_to_hide / 8;

	if (!passing->offset && passing->length > at)
		passing->bytes[at] = (char)(passing->bytes[at] & ~(1 << feature_to_hide % 8));
}

static void check_hiding_fails(unsigned feature)
{
	feature_to_hide = feature;
	relay_tamper(hide_feature);
	target_open(keyed(""));
	node_open(&initiator, INITIATOR, keyed(""));
	ok(haul_connect(initiator.engine, relay_start(target.address), &initiator.peer));
	check_text(not_applied(run(&initiator, OP(FENCE)), -EACCES).reason,
		   "authentication failed");
	check(is_quiet(target.events));
	relay_tamper(NULL);
	await_event(&initiator, HAUL_GOT_PEER_UP);
	check_int(security_of(&initiator), ==, HAUL_SECURITY_TLS);
}

TEST(a_relay_cannot_force_the_old_handshake, TCP)
{
	check_hiding_fails(FEATURE_TLS);
}

TEST(a_relay_cannot_turn_off_another_feature, TCP)
{
	check_hiding_fails(FEATURE_CHECKSUMS);
}

static void change_control(const struct passing *passing)
{
	if (passing->connection || !passing->length)
		return;
	passing->bytes[passing->length - 1] ^= 1;
	relay_tamper(NULL);
}

TEST(a_changed_control_record_breaks_only_the_connection, TCP)
{
	pair_open_via(keyed("keepalive=20ms"), relay_start);
	relay_tamper(change_control);
	next_event(&initiator, HAUL_GOT_PEER_DOWN);
	next_event(&initiator, HAUL_GOT_PEER_UP);
	eventually(node_logged(&target, "TLS failed") || node_logged(&initiator, "TLS failed"));
	round_trip(&initiator, KIB);
}

static void change_data(const struct passing *passing)
{
	if (passing->length < 8 * KIB)
		return;
	passing->bytes[passing->length / 2] ^= 1;
	relay_tamper(NULL);
}

TEST(changed_data_never_lands_and_is_sent_again, TCP)
{
	pair_open_via(keyed("encrypt=yes"), relay_start);
	relay_tamper(change_data);
	round_trip(&initiator, MIB);
	check_int(counters(&initiator).replays, >, 0);
}

/* ---- With encrypt=yes ---- */

/* That is more than the number of records after which a lane changes its key. */
TEST(an_encrypted_lane_outlasts_its_first_keys, TCP | LONG)
{
	pair_open(keyed("encrypt=yes"));
	run_many(&initiator, OP(READ, .buf = buffer, .len = 4100), 70000, 128);
	verified_sweep(&initiator, 64 * KIB, NULL);
	check_int(lanes_lost(&initiator), ==, 0);
}

TEST(a_fault_in_a_file_fails_one_encrypted_op, TCP)
{
	const int fd = memfd_create("file", MFD_CLOEXEC);

	pair_open(keyed("encrypt=yes"));
	check(!ftruncate(fd, MIB));
	uint8_t *file = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	const struct haul_ticket ticket =
		expose(&target, "file", file, MIB, HAUL_READ | HAUL_WRITE);

	check(!ftruncate(fd, 64 * KIB));
	failed(run(&initiator, OP(READ, .ticket = &ticket, .buf = buffer, .len = MIB)), -EFAULT);
	failed(run(&initiator, OP(WRITE, .ticket = &ticket, .buf = buffer, .len = MIB)), -EFAULT);
	applied(run(&initiator, OP(WRITE, .flags = HAUL_CHECKSUM, .ticket = &ticket, .buf = buffer,
				   .len = 64 * KIB)));
	close(fd);
}

TEST(encryption_refuses_verbs_and_says_so, VERBS)
{
	target_open(keyed("transports=verbs,tcp encrypt=yes"));
	initiator_open(keyed("transports=verbs,tcp"), target.address);
	check_int(peer_info(&initiator).transport, ==, HAUL_TRANSPORT_TCP);
	check_text(explanation(&initiator, HAUL_TRANSPORT_VERBS), "encrypt=yes");
	node_close(&initiator);
	node_open(&initiator, INITIATOR, keyed(""));
	ok(haul_connect(initiator.engine, target.address, &initiator.peer));
	check_text(not_applied(run(&initiator, OP(FENCE)), -EPROTONOSUPPORT).reason, "encrypt=yes");
}

TEST(encryption_needs_a_key_and_a_transport, TCP)
{
	const char *const bad[] = { "encrypt=yes", "auth=tls", keyed("encrypt=yes auth=none"),
				    keyed("encrypt=yes transports=verbs") };
	struct haul_config *configs[COUNT(bad)];
	struct haul_engine *engine;

	for (size_t i = 0; i < COUNT(bad); i++)
		configs[i] = setting_config(TARGET, bad[i]);
	for (size_t i = 0; i < COUNT(bad); i++) {
		refused(haul_engine_open(configs[i], &engine), -EINVAL);
		haul_config_free(configs[i]);
	}
}

/* Far more than the listener lets wait, so that it drops some, and those dial again. */
TEST(a_crowd_of_handshakes_all_get_through, TCP | LONG)
{
	const unsigned crowd = 300;
	haul_peer peer;

	target_open(keyed("max_handshakes=32"));
	node_open(&initiator, INITIATOR, keyed("max_redial_wait=200ms"));
	for (unsigned i = 0; i < crowd; i++)
		ok(haul_connect(initiator.engine, target.address, &peer));
	for (unsigned i = 0; i < crowd; i++)
		await_event(&initiator, HAUL_GOT_PEER_UP);
}
