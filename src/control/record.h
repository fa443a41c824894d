/* The records of the control connection. docs/wire-format.md has their layout. Any thread. */
#pragma once

#include "control/auth.h"
#include "lane/transport.h"
#include "session/history.h"

#define PROTOCOL_VERSION 1
#define RECORD_HEADER 8
#define RECORD_MAX 4096
#define NONCE_SIZE 32
#define HELLO_KEYS_MAX 16

/* After the handshake, a record of an unknown type is ignored. */
enum record_type {
	RECORD_HELLO = 1, /* from the dialler, and then from the listener */
	RECORD_PROOF,
	RECORD_INTRO,
	RECORD_FAREWELL,
	RECORD_JOIN, /* opens a stream lane's socket, in place of a hello */
	RECORD_PING,
	RECORD_PORTS,
	RECORD_LANE, /* asks for a lane */
	RECORD_LANE_MADE,
	RECORD_LANE_ATTACHED,
	RECORD_LANE_GONE,  /* both asks for a fence and confirms one */
	RECORD_INTERFACES, /* as RECORD_PORTS */
	RECORD_LANE_USE,   /* both asks when a lane was last used, and answers */
	RECORD_LANE_QUIET  /* this end will post no more, and all that it posted is done */
};

/* Sent before authentication. The listener's HELLO has only the version and key that it chose. */
struct hello {
	uint16_t oldest, newest;     /* versions */
	uint64_t required, optional; /* features */
	uint8_t nonce[NONCE_SIZE];
	uint8_t key_count;
	char key_ids[HELLO_KEYS_MAX][KEY_ID_MAX];
};

/* Two engines can share memory if these are the same. */
struct host {
	char boot_id[40];
	uint64_t network; /* namespace */
	uint32_t user;
};

static inline bool hosts_share_a_network(const struct host *a, const struct host *b)
{
	return *a->boot_id && !strcmp(a->boot_id, b->boot_id) && a->network == b->network;
}

struct ports {
	uint8_t count;
	struct port all[PORTS_MAX];
};

struct place {
	struct ip ip;
	uint16_t port;
};

/* What each end says about itself, once the other end is authenticated. */
struct intro {
	uint64_t instance;
	uint64_t session; /* the wire id; 0 for "new" (dialler) or "no transport" (listener) */
	uint64_t only;    /* from the dialler: the instance that the listener must be, or 0 */
	uint16_t workers, spread, credits;
	uint32_t keepalive_ms;
	uint32_t transports;
	struct host host;
	bool has_ports;      /* decoding sets this */
	uint8_t place_count; /* from the listener: the addresses at which it listens */
	struct place places[ADDRESSES_MAX];
	/* With FEATURE_INTERFACES, and only from an end that has some. */
	uint16_t tcp_port; /* from the listener: where it listens on its interfaces */
	/* Only with FEATURE_TLS, and then `has_terms` is set. */
	bool has_terms;
	bool encrypt;
	uint8_t claim[CLAIM_SIZE]; /* from the dialler: see struct claim */
	bool crowded; /* it wants datagrams. Only with FEATURE_DATAGRAMS, and after the terms */
};

struct farewell {
	int error;
	bool final; /* the session is over, so do not reconnect */
	char why[HAUL_TEXT_MAX];
};

/* Identifies a port. The epoch tells a device from an earlier one in the same slot. */
struct port_name {
	uint8_t slot, number;
	uint32_t epoch;
};

/* The records about a lane. Each has the fields that its type needs. */
struct lane_record {
	uint64_t id;
	uint8_t token[TOKEN_SIZE]; /* LANE, JOIN */
	uint8_t transport;         /* LANE, like the next six fields */
	uint8_t priority;
	bool datagram;
	uint16_t from_worker, to_worker;
	struct port_name from_port, to_port;
	struct endpoint endpoint; /* LANE, LANE_MADE */
	bool ask;  /* LANE_USE, LANE_GONE: it wants an answer. The second is then a fence */
	bool path; /* LANE_GONE: the rail caused the failure */
	char why[HAUL_TEXT_MAX]; /* LANE_GONE */
	uint64_t idle;           /* LANE_USE: the time since the last post, or NEVER */
};

struct record {
	enum record_type type;
	union {
		struct hello hello;
		uint8_t proof[PROOF_SIZE];
		struct {
			struct intro intro;
			struct ports intro_ports, intro_interfaces;
		};
		struct farewell farewell;
		struct ports ports;
		struct lane_record lane;
	};
};

/* Writes a header and body, and returns their length. */
size_t record_encode(uint8_t bytes[RECORD_HEADER + RECORD_MAX], const struct record *record);

/* Returns the length of the body that follows a header, or -EPROTO. */
int record_length(const uint8_t header[RECORD_HEADER]);

/* Decodes a header and its whole body. Bytes after the known fields are ignored. */
int record_decode(struct record *record, const uint8_t *bytes);
