/* Keys, and what a listener does for those who have not proved one. */
#include <sys/socket.h>

#include "harness.h"

#define OLD_KEY "old 000102030405060708090a0b0c0d0e0f\n"
#define NEW_SECRET "f0e0d0c0b0a090807060504030201000f0e0d0c0b0a090807060504030201000"
#define NEW_KEY "new " NEW_SECRET "\n"
#define WRONG_NEW_KEY "new 11111111111111111111111111111111\n"

static const char *with_keys(const char *keys)
{
	return keys ? text("key_file=%s", temporary_file(keys)) : "";
}

static void check_accepted(const char *target_keys, const char *initiator_keys, const char *id)
{
	target_open(with_keys(target_keys));
	initiator_open(with_keys(initiator_keys), target.address);
	target.peer = next_event(&target, HAUL_GOT_PEER_UP).peer;
	round_trip(&initiator, 64 * KIB);
	check(!strcmp(peer_info(&initiator).key_id, id) && !strcmp(peer_info(&target).key_id, id));
}

static void check_rejected(const char *target_keys, const char *initiator_keys)
{
	target_open(with_keys(target_keys));
	node_open(&initiator, INITIATOR, with_keys(initiator_keys));
	ok(haul_connect(initiator.engine, target.address, &initiator.peer));
	not_applied(run(&initiator, OP(LOOKUP, .timeout_ms = HAUL_FOREVER, .name = "pool",
				       .ticket_out = &initiator.ticket)),
		    -EACCES);
	check(is_all(&initiator.ticket, TICKET_SIZE, 0));
	check_int(peer_info(&initiator).error, ==, -EACCES);
	check_text(peer_info(&initiator).reason, "key");
	check(is_quiet(target.events) && !peer_count(&target));
	check_int(counters(&target).wrs + counters(&initiator).wrs, ==, 0);
}

TEST(peers_prove_a_shared_key, ANYWHERE)
{
	check_accepted(NEW_KEY, NEW_KEY, "new");
}

TEST(keys_can_be_rotated_on_the_acceptor_first, TCP)
{
	check_accepted(NEW_KEY OLD_KEY, OLD_KEY, "old");
}

TEST(keys_can_be_rotated_on_the_dialler_first, TCP)
{
	check_accepted(OLD_KEY, NEW_KEY OLD_KEY, "old");
}

TEST(a_key_file_reads_the_same_however_it_was_saved, TCP)
{
	check_accepted(NEW_KEY, "\xef\xbb\xbf# a comment\r\n\r\n  new\t" NEW_SECRET " ", "new");
}

TEST(a_wrong_key_is_a_clear_error_on_both_sides, ANYWHERE)
{
	check_rejected(NEW_KEY, WRONG_NEW_KEY);
	eventually(node_logged(&target, "key"));
}

TEST(an_unknown_key_is_rejected, TCP)
{
	check_rejected(NEW_KEY, OLD_KEY);
	eventually(node_logged(&target, "key"));
}

TEST(a_dialler_with_no_key_is_rejected, TCP)
{
	check_rejected(NEW_KEY, NULL);
}

TEST(a_dialler_with_a_key_wants_proof_too, TCP)
{
	check_rejected(NULL, NEW_KEY);
}

TEST(a_bad_key_file_stops_the_engine_from_opening, TCP)
{
	static const char *const contents[] = { "", "short 0011\n", "odd " NEW_SECRET "0\n",
						NEW_KEY NEW_KEY, NEW_SECRET "\n" };
	struct haul_engine *engine = NULL;

	for (size_t i = 0; i < COUNT(contents); i++) {
		const char *path = temporary_file(contents[i]);
		struct haul_config *config = setting_config(TARGET, text("key_file=%s", path));

		check(haul_engine_open(config, &engine) < 0 && !engine);
		check_text(haul_last_error(), path);
		check(!strstr(haul_last_error(), "c0b0a090"));
		haul_config_free(config);
	}
}

TEST(a_listener_beyond_loopback_needs_a_key_or_a_waiver, TCP)
{
	node_open(&target, TARGET, "");
	refused(haul_listen(target.engine, "0.0.0.0:0"), -EACCES);
	check_text(haul_last_error(), "key_file");
	check_text(haul_last_error(), "auth=none");
	node_close(&target);

	/* Neither of these engines shares anything. */
	node_open(&target, TARGET, with_keys(NEW_KEY));
	ok(haul_listen(target.engine, "0.0.0.0:0"));
	node_close(&target);
	node_open(&target, TARGET, "auth=none");
	ok(haul_listen(target.engine, "0.0.0.0:0"));
}

static bool is_hung_up(int fd)
{
	char bytes[KIB];
	const ssize_t got = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);

	check(got <= 0 || !memmem(bytes, (size_t)got, "pool", 4));
	return !got || (got < 0 && errno != EAGAIN);
}

TEST(a_handshake_is_limited_in_time, TCP)
{
	target_open(SLOW_TIMERS " connect_timeout=100ms");
	const int64_t start = now_ms();
	const int fd = connected_socket(target.address);
	eventually(is_hung_up(fd));
	check_int(now_ms() - start, >=, 99);
	check_no_hang(start, 100);
}

TEST(a_handshake_is_limited_in_size, TCP)
{
	static uint8_t noise[64 * KIB];

	pair_open("connect_timeout=100s");
	for (uint64_t seed = 0; seed < 8; seed++) {
		const int fd = connected_socket(target.address);

		fill(noise, sizeof(noise), seed);
		send(fd, noise, sizeof(noise), MSG_NOSIGNAL | MSG_DONTWAIT);
		eventually(is_hung_up(fd));
		close(fd);
	}
	round_trip(&initiator, 64);
	check(is_quiet(target.events));
}

TEST(handshakes_are_limited_in_number, TCP)
{
	enum {
		LIMIT = 4,
		SILENT = 32
	};

	target_open(text("max_handshakes=%d connect_timeout=100s", LIMIT));
	const unsigned before = open_descriptors();
	int fds[SILENT];
	for (size_t i = 0; i < SILENT; i++)
		fds[i] = connected_socket(target.address);
	/* The oldest handshake makes room for each new one. */
	for (size_t i = 0; i < SILENT - LIMIT; i++)
		eventually(is_hung_up(fds[i]));
	for (size_t i = SILENT - LIMIT; i < SILENT; i++)
		check(!is_hung_up(fds[i]));
	eventually(open_descriptors() <= before + SILENT + LIMIT);
	for (size_t i = 0; i < SILENT; i++)
		close(fds[i]);
	initiator_open("", target.address);
	round_trip(&initiator, 64);
}
