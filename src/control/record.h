/* The records of the control connection. Each wire_*() both encodes and decodes. Any thread. */
#pragma once

#include "control/auth.h"
#include "lane/transport.h"

#define PROTOCOL_VERSION 1
#define FEATURES_KNOWN 0 /* bits that this version understands */
#define RECORD_HEADER 8
#define RECORD_MAX 4096
#define NONCE_SIZE 32
#define ADDRESSES_MAX 16

/* A record of a type that is not known is passed over, once the handshake is done. */
enum record_type {
	RECORD_HELLO = 1, /* struct hello, from the dialler and then from the acceptor */
	RECORD_PROOF,
	RECORD_INTRO,
	RECORD_FAREWELL,
	RECORD_JOIN, /* opens a stream lane's socket, in place of a hello */
	RECORD_PING,
	RECORD_PORTS,
	RECORD_LANE, /* asks for a lane */
	RECORD_LANE_MADE,
	RECORD_LANE_ATTACHED,
	RECORD_LANE_GONE /* both asks for a fence and confirms one */
};

/* All that is said before the proofs. The acceptor's has the one version and key that it chose. */
struct hello {
	uint16_t oldest, newest;     /* versions */
	uint64_t required, optional; /* features */
	uint8_t nonce[NONCE_SIZE];
	uint8_t key_count;
	char key_ids[KEYS_MAX][KEY_ID_MAX];
};

/* Two engines can share memory if these are the same. */
struct host {
	char boot_id[40];
	uint64_t network; /* namespace */
	uint32_t user;
};

struct ports {
	uint8_t count;
	struct port all[PORTS_MAX];
};

struct place {
	struct ip ip;
	uint16_t port;
};

struct intro {
	uint64_t instance;
	uint64_t session; /* the dialler's to resume, or 0; the acceptor's, or 0 for no transport */
	uint64_t only;    /* the dialler's: no instance but this will do; or 0 */
	uint16_t workers, spread, credits;
	uint32_t keepalive_ms;
	uint32_t transports;
	struct host host;
	struct ports ports;
	uint8_t place_count; /* where else the acceptor listens */
	struct place places[ADDRESSES_MAX];
};

struct farewell {
	int error;
	bool final; /* the session is over, so do not dial again */
	char why[HAUL_TEXT_MAX];
};

struct port_name {
	uint8_t slot, number;
	uint32_t epoch;
};

/* The records about a lane. Each has the fields that its type needs. */
struct lane_record {
	uint64_t id;
	uint8_t token[TOKEN_SIZE]; /* LANE, JOIN */
	uint8_t transport;         /* LANE, as are the next four */
	uint16_t from_worker, to_worker;
	struct port_name from_port, to_port;
	struct endpoint endpoint; /* LANE, LANE_MADE */
	bool ask;                 /* LANE_GONE, as are the rest: say when your end is gone too */
	bool path;
	char why[HAUL_TEXT_MAX];
};

struct record {
	enum record_type type;
	union {
		struct hello hello;
		uint8_t proof[PROOF_SIZE];
		struct intro intro;
		struct farewell farewell;
		struct ports ports;
		struct lane_record lane;
	};
};

/* Writes a header and body, and returns their length. */
size_t record_encode(uint8_t bytes[RECORD_HEADER + RECORD_MAX], const struct record *record);

/* The length of the body that follows a header, or -EPROTO. */
int record_length(const uint8_t header[RECORD_HEADER]);

/* Takes a header and all of its body. Bytes beyond the fields that it knows are passed over. */
int record_decode(struct record *record, const uint8_t *bytes);
