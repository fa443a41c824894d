/*
 * The bytes that haul puts on the wire, written out field by field. Peers of other builds
 * depend on them, so a failure here calls for a new version or feature bit, not for new bytes.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/units.h"
#include "control/record.h"
#include "transport/datagram/header.h"
#include "transport/verbs/endpoint.h"
#include "unit.h"
#include "worker/message/bundle.h"

#define MAGIC "6861756c "
#define SIXTEEN "000102030405060708090a0b0c0d0e0f"
#define COUNTING                                                                                   \
	{                                                                                          \
		0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15                               \
	}
#define ZEROS "00000000000000000000000000000000"
#define ID UINT64_C(0x0102030405060708)
#define ID_HEX " 0807060504030201 "

#define IP                                                                                         \
	{                                                                                          \
		{                                                                                  \
			[10] = 0xff, 0xff, 192, 0, 2, 1                                            \
		}                                                                                  \
	}
#define IP_HEX " 00000000000000000000ffffc0000201 "
#define PORTS                                                                                      \
	{                                                                                          \
		1,                                                                                 \
		{                                                                                  \
			{                                                                          \
				.device = "nic", .number = 2, .slot = 3, .epoch = 4, .up = true,   \
				.ip = IP, .prefix = 126                                            \
			}                                                                          \
		}                                                                                  \
	}
#define PORTS_HEX " 01 1e00 0300 6e6963 02 03 04000000 01 00" IP_HEX "7e "

struct bytes {
	size_t length;
	uint8_t at[RECORD_HEADER + RECORD_MAX];
};

static struct bytes from_hex(const char *hex)
{
	struct bytes bytes = { 0 };

	for (; *(hex += strspn(hex, " ")); hex += 2) {
		require(hex_digit(hex[0]) >= 0 && hex_digit(hex[1]) >= 0);
		bytes.at[bytes.length++] = (uint8_t)(hex_digit(hex[0]) << 4 | hex_digit(hex[1]));
	}
	return bytes;
}

static void require_bytes(const void *bytes, size_t length, const char *hex)
{
	const struct bytes golden = from_hex(hex);

	ck_assert_uint_eq(length, golden.length);
	for (size_t i = 0; i < length; i++)
		ck_assert_msg(((const uint8_t *)bytes)[i] == golden.at[i], "byte %zu is %02x", i,
			      ((const uint8_t *)bytes)[i]);
}

static const struct {
	struct record record;
	const char *hex;
} records[] = {
	{ { .type = RECORD_HELLO,
	    .hello = { .oldest = 1,
		       .newest = 2,
		       .optional = 8,
		       .nonce = COUNTING,
		       .key_count = 2,
		       .key_ids = { "old", "new" } } },
	  MAGIC "01 00 3f00 0100 0200 0000000000000000 0800000000000000 " SIXTEEN ZEROS
		" 02 0300 6f6c64 0300 6e6577" },
	{ { .type = RECORD_PROOF, .proof = COUNTING }, MAGIC "02 00 2000 " SIXTEEN ZEROS },
	{ { .type = RECORD_INTRO,
	    .intro_ports = PORTS,
	    .intro = { .instance = ID,
		       .session = 2,
		       .only = 3,
		       .workers = 4,
		       .spread = 5,
		       .credits = 64,
		       .keepalive_ms = 1000,
		       .transports = 1 << HAUL_TRANSPORT_SHM | 1 << HAUL_TRANSPORT_TCP,
		       .host = { "boot", 6, 7 },
		       .place_count = 1,
		       .places = { { IP, 7471 } } } },
	  MAGIC "03 00 6c00" ID_HEX "0200000000000000 0300000000000000 0400 0500 4000 e8030000 "
		"0a000000 0400 626f6f74 0600000000000000 07000000" PORTS_HEX "01" IP_HEX "2f1d" },
	{ { .type = RECORD_FAREWELL, .farewell = { -EACCES, true, "no" } },
	  MAGIC "04 00 0600 03 01 0200 6e6f" },
	{ { .type = RECORD_JOIN, .lane = { .id = ID, .token = COUNTING } },
	  MAGIC "05 00 1800" ID_HEX SIXTEEN },
	{ { .type = RECORD_PING }, MAGIC "06 00 0000" },
	{ { .type = RECORD_PORTS, .ports = PORTS }, MAGIC "07 00 2100" PORTS_HEX },
	{ { .type = RECORD_LANE,
	    .lane = { .id = ID,
		      .token = COUNTING,
		      .transport = HAUL_TRANSPORT_VERBS,
		      .from_worker = 3,
		      .to_worker = 4,
		      .from_port = { 5, 6, 7 },
		      .to_port = { 8, 9, 10 },
		      .endpoint = { 2, { 0xee, 0xff } } } },
	  MAGIC "08 00 2d00" ID_HEX SIXTEEN
		" 02 0300 0400 05 06 07000000 08 09 0a000000 0200 eeff" },
	{ { .type = RECORD_LANE_MADE, .lane = { .id = ID, .endpoint = { 2, { 0xee, 0xff } } } },
	  MAGIC "09 00 0c00" ID_HEX "0200 eeff" },
	{ { .type = RECORD_LANE_ATTACHED, .lane.id = ID }, MAGIC "0a 00 0800" ID_HEX },
	{ { .type = RECORD_LANE_GONE, .lane = { .id = ID, .ask = true, .why = "no" } },
	  MAGIC "0b 00 0e00" ID_HEX "01 00 0200 6e6f" },
	{ { .type = RECORD_LANE, .lane = { .id = ID, .datagram = true } },
	  MAGIC "08 00 2d00" ID_HEX ZEROS
		" 00 0000 0000 00 00 00000000 00 00 00000000 0000 00 01" },
	{ { .type = RECORD_LANE_USE, .lane = { .id = ID, .ask = true, .idle = 5 } },
	  MAGIC "0d 00 1100" ID_HEX "01 0500000000000000" },
	{ { .type = RECORD_LANE_QUIET, .lane.id = ID }, MAGIC "0e 00 0800" ID_HEX },
};

/* With bytes after its last field, as a later version may send it. */
START_TEST(records_keep_their_bytes)
{
	struct bytes bytes = { 0 };
	struct record decoded;

	require_bytes(bytes.at, record_encode(bytes.at, &records[_i].record), records[_i].hex);
	put16(bytes.at + RECORD_HEADER - sizeof(uint16_t), (uint16_t)(record_length(bytes.at) + 3));
	succeeds(record_decode(&decoded, bytes.at));
	require_bytes(bytes.at, record_encode(bytes.at, &decoded), records[_i].hex);
}
END_TEST

START_TEST(errors_keep_their_codes)
{
	static const int errors[] = { 0,          EIO,       ESTALE,   EACCES,          ERANGE,
				      EOPNOTSUPP, ENOENT,    EINVAL,   ENOMEM,          ENOSYS,
				      ENOMSG,     ETIMEDOUT, EMSGSIZE, EBUSY,           ECANCELED,
				      ECONNRESET, ESHUTDOWN, EPROTO,   EPROTONOSUPPORT, EUSERS,
				      EFAULT };

	for (size_t code = 0; code < COUNT_OF(errors); code++) {
		ck_assert_uint_eq(wire_from_error(-errors[code]), code);
		ck_assert_int_eq(wire_to_error((uint8_t)code), -errors[code]);
	}
}
END_TEST

static const struct key key = { .id = "new", .secret = COUNTING, .length = 16 };

/* The digest is from Python's hmac module. */
START_TEST(a_proof_keeps_its_bytes)
{
	const struct bytes hello = from_hex(records[0].hex);
	uint8_t proof[PROOF_SIZE];

	succeeds(auth_prove(&key, "haul dialler", hello.at, hello.length, proof));
	require_bytes(proof, sizeof(proof),
		      "eeb1cbf4079fc4549d6a9012eb71e1b3d8b0cbb634f7ad71c20f898b9aa4472f");
}
END_TEST

static int dial_a_listener(struct haul_engine **engine)
{
	char path[] = "/tmp/haul-golden-XXXXXX";
	char text[HAUL_ADDRESS_MAX];
	struct haul_config *config;
	struct host_port where;
	struct address address;
	const int file = mkstemp(path);
	const int fd = socket(AF_INET, SOCK_STREAM, 0);

	require(dprintf(file, "new " SIXTEEN "\n") > 0 && !close(file));
	succeeds(haul_config_new(&config));
	succeeds(haul_config_parse(config, "workers=1 pin=no transports=tcp"));
	succeeds(haul_config_set(config, "key_file", path));
	const int error = haul_engine_open(config, engine);

	unlink(path);
	haul_config_free(config);
	succeeds(error);
	succeeds(haul_listen(*engine, "127.0.0.1:0"));
	succeeds(haul_engine_address(*engine, 0, text));
	succeeds(address_parse(text, &where));
	require(address_resolve(&where, false, &address, 1) == 1);
	succeeds(connect(fd, &address.any, address.length));
	return fd;
}

static size_t receive(int fd, uint8_t *bytes, const char *hex_header)
{
	require(recv(fd, bytes, RECORD_HEADER, MSG_WAITALL) == RECORD_HEADER);
	require_bytes(bytes, RECORD_HEADER, hex_header);
	const int length = record_length(bytes);

	require(recv(fd, bytes + RECORD_HEADER, (size_t)length, MSG_WAITALL) == length);
	return RECORD_HEADER + (size_t)length;
}

START_TEST(proofs_are_of_a_label_and_both_hellos)
{
	struct bytes hellos = from_hex(records[0].hex);
	struct bytes proof = from_hex(records[1].hex);
	uint8_t expected[PROOF_SIZE];
	struct haul_engine *engine;
	const int fd = dial_a_listener(&engine);

	require(write(fd, hellos.at, hellos.length) == (ssize_t)hellos.length);
	hellos.length += receive(fd, hellos.at + hellos.length, MAGIC "01 00 3a00");
	succeeds(auth_prove(&key, "haul dialler", hellos.at, hellos.length,
			    proof.at + RECORD_HEADER));
	require(write(fd, proof.at, proof.length) == (ssize_t)proof.length);
	receive(fd, proof.at, MAGIC "02 00 2000");
	succeeds(auth_prove(&key, "haul listener", hellos.at, hellos.length, expected));
	ck_assert_mem_eq(proof.at + RECORD_HEADER, expected, PROOF_SIZE);
	close(fd);
	haul_engine_close(engine);
}
END_TEST

#define NUMBERS_HEX                                                                                \
	" 07000000 08000000 09000000 01000000 02000000 03000000 04000000 05000000 06000000"
#define NONE_HEX " 0000000000000000 "

#define SUBJECT(method, timeout_ms) ((uint64_t)(timeout_ms) << 32 | (method))

static const struct {
	struct frame_header header;
	const char *hex;
} frames[] = {
	{ { .type = FRAME_ACK, .class = CLASS_NONE, .ack_error = 9 },
	  "00 00 06 00 3c00 09 00" NONE_HEX NONE_HEX NUMBERS_HEX },
	{ { .type = FRAME_VOID, .class = 1 },
	  "01 00 01 00 3c00 00 00" NONE_HEX NONE_HEX NUMBERS_HEX },
	{ { .type = FRAME_SEND, .class = 2, .subject = SUBJECT(5, HAUL_FOREVER) },
	  "02 00 02 00 3c00 00 00" NONE_HEX "05000000 ffffffff" NUMBERS_HEX },
	{ { .type = FRAME_CALL,
	    .flags = FRAME_LONG,
	    .class = 3,
	    .ticket_count = 2,
	    .call = ID,
	    .subject = SUBJECT(5, 1000) },
	  "03 01 03 02 3c00 00 00" ID_HEX "05000000 e8030000" NUMBERS_HEX },
	{ { .type = FRAME_NOTICE, .class = CLASS_NOTICE, .subject = 0xabcd },
	  "04 00 04 00 3c00 00 00" NONE_HEX "cdab0000 00000000" NUMBERS_HEX },
	{ { .type = FRAME_SERVICE, .class = CLASS_SERVICE, .call = ID, .subject = 1 },
	  "05 00 05 00 3c00 00 00" ID_HEX "01000000 00000000" NUMBERS_HEX },
	{ { .type = FRAME_REPLY, .class = CLASS_NONE, .error = 10, .subject = ID },
	  "06 00 06 00 3c00 00 0a" NONE_HEX ID_HEX NUMBERS_HEX },
	{ { .type = FRAME_PART, .class = CLASS_NONE, .call = ID, .subject = SUBJECT(4096, 8192) },
	  "07 00 06 00 3c00 00 00" ID_HEX "00100000 00200000" NUMBERS_HEX },
};

static struct bytes written; /* every bundle, one after the other */

static struct room golden_open_bundle(struct lane *lane, uint32_t least)
{
	(void)lane;
	return (struct room){ written.at + written.length, MAX(least, 1024) };
}

static void golden_close_bundle(struct lane *lane, uint32_t length)
{
	(void)lane;
	written.length += length;
}

/* Begins a bundle on a channel whose receipt is NUMBERS_HEX. */
static struct bundle golden_bundle(uint64_t features, uint8_t ack_error)
{
	static const struct transport_ops ops = { .open_bundle = golden_open_bundle,
						  .close_bundle = golden_close_bundle };
	static struct haul_worker worker;
	static struct rail_counters counters, totals;
	static struct lane io = { .ops = &ops, .counters = &counters, .totals = &totals };
	static struct worker_lane lane = { .io = &io,
					   .state = WORKER_LANE_LIVE,
					   .worker = &worker };
	static struct channel channel;

	channel = (struct channel){ .message_lane = &lane,
				    .features = features,
				    .out = { .acked = 9, .posted = 6 },
				    .in = { .ack = 8, .freed = { 1, 2, 3, 4, 5, 6 } } };
	channel.in.verdicts[8] = ack_error;
	list_init(&worker.unflushed);
	list_init(&lane.unflushed);
	list_init(&channel.in.delayed_ack);
	written = (struct bytes){ 0 };
	return (struct bundle){ .channel = &channel };
}

START_TEST(frames_keep_their_bytes)
{
	struct frame_header header = frames[_i].header;
	const uint32_t tickets = header.ticket_count * (uint32_t)sizeof(struct ticket);
	struct bundle bundle = golden_bundle(FEATURES_KNOWN, header.ack_error);
	struct receipt receipt;
	struct frame frame = { 0 };

	header.ack_error = 0;
	require(bundle_add(&bundle, &header, tickets) == written.at + FIRST_HEADER);
	bundle_close(&bundle);
	require_bytes(written.at, written.length - tickets, frames[_i].hex);
	require(frame_read_first(&frame, &receipt, written.at, (uint32_t)written.length));
	require(frame.payload == written.at + written.length && !frame.length &&
		frame_makes_sense(&frame));
	frame.header.size = 0;
	require(!memcmp(&frame.header, &frames[_i].header, sizeof(header)));
	require(!memcmp(&receipt, &(struct receipt){ 7, 8, 9, { 1, 2, 3, 4, 5, 6 } },
			sizeof(receipt)));
}
END_TEST

static void write_two_sends(uint64_t features)
{
	struct bundle bundle = golden_bundle(features, 0);

	memcpy(bundle_add(&bundle, &(struct frame_header){ .type = FRAME_SEND, .subject = 5 }, 1),
	       "a", 1);
	memcpy(bundle_add(&bundle, &(struct frame_header){ .type = FRAME_SEND, .subject = 6 }, 2),
	       "bc", 2);
	bundle_close(&bundle);
}

START_TEST(a_bundle_of_two_frames_keeps_its_bytes)
{
	struct receipt receipt;
	struct frame frame = { 0 };

	write_two_sends(FEATURE_BUNDLES);
	require_bytes(written.at, written.length,
		      "02 02 00 00 3d00 00 00" NONE_HEX "05000000 00000000" NUMBERS_HEX " 61"
		      "02 00 00 00 1a00 00 00" NONE_HEX "06000000 00000000 6263");
	require(frame_read_first(&frame, &receipt, written.at, (uint32_t)written.length));
	require(frame.length == 1 && frame_read_next(&frame, written.at + written.length));
	require(frame.length == 2 && !memcmp(frame.payload, "bc", 2));
}
END_TEST

START_TEST(a_peer_without_bundles_gets_each_frame_alone)
{
	write_two_sends(0);
	require_bytes(written.at, written.length,
		      "02 00 00 00 3c00 00 00" NONE_HEX "05000000 00000000" NUMBERS_HEX " 61"
		      "02 00 00 00 3c00 00 00" NONE_HEX "06000000 00000000" NUMBERS_HEX " 6263");
}
END_TEST

START_TEST(a_ticket_keeps_its_bytes)
{
	static const struct ticket ticket = {
		.version = TICKET_VERSION,
		.rights = HAUL_READ | HAUL_ATOMIC_NIC,
		.atomic_slot = 7,
		.key_mask = 0x81,
		.epoch = 2,
		.instance = ID,
		.share = 3,
		.address = 0x1000,
		.length = UINT64_C(1) << 32,
		.holder = 4,
		.keys = { [0] = 0x11223344, [7] = 5 },
		.map = 6,
	};
	struct haul_ticket bytes;
	struct ticket decoded;

	ticket_encode(&bytes, &ticket);
	require_bytes(&bytes, sizeof(bytes),
		      "01 09 07 81 02000000" ID_HEX
		      "0300000000000000 0010000000000000 0000000001000000 0400000000000000 "
		      "44332211" NONE_HEX NONE_HEX NONE_HEX "05000000 06000000 00000000" NONE_HEX);
	require(ticket_decode(&decoded, &bytes));
	ck_assert_mem_eq(&decoded, &ticket, sizeof(ticket));
}
END_TEST

START_TEST(a_datagram_and_its_endpoint_keep_their_bytes)
{
	struct datagram_header header = { .key = ID,
					  .number = 1,
					  .ack = 2,
					  .early = 6,
					  .stamp = 3,
					  .echo = 4,
					  .window = 5,
					  .flags = DATAGRAM_NUMBERED | DATAGRAM_HURRY };
	struct lane_end end = {
		.qp_num = 2,
		.qkey = 3,
		.key = ID,
		.lid = 4,
		.gid.raw = COUNTING,
		.needs_grh = true,
		.mtu = IBV_MTU_1024,
		.site = { .known = true, .traffic_class = 5, .service_level = 6, .pkey = 7 }
	};
	struct endpoint endpoint;

	datagram_header_swap(&header);
	require_bytes(&header, sizeof(header),
		      ID_HEX "01000000 02000000 06000000 03000000 04000000 05 05 0000");
	endpoint_encode_datagram(&end, &endpoint);
	require_bytes(endpoint.bytes, endpoint.length,
		      "02000000 03000000" ID_HEX "0400" SIXTEEN "00 01 03 01 05 06 0700");
}
END_TEST

void golden_tests(TCase *tests)
{
	tcase_add_loop_test(tests, records_keep_their_bytes, 0, COUNT_OF(records));
	tcase_add_test(tests, errors_keep_their_codes);
	tcase_add_test(tests, a_proof_keeps_its_bytes);
	tcase_add_test(tests, proofs_are_of_a_label_and_both_hellos);
	tcase_add_loop_test(tests, frames_keep_their_bytes, 0, COUNT_OF(frames));
	tcase_add_test(tests, a_bundle_of_two_frames_keeps_its_bytes);
	tcase_add_test(tests, a_peer_without_bundles_gets_each_frame_alone);
	tcase_add_test(tests, a_ticket_keeps_its_bytes);
	tcase_add_test(tests, a_datagram_and_its_endpoint_keep_their_bytes);
}
