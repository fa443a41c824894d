/*
 * Encodes and decodes the control connection's records. Any thread.
 *
 * Each record_wire_*() function does both, according to the `struct wire` that it is given. So the
 * two directions cannot disagree.
 */
#include "control/record.h"

#include "base/error.h"

static const uint8_t magic[4] = { 'h', 'a', 'u', 'l' };

enum {
	AT_TYPE = 4,
	AT_RESERVED = 5,
	AT_LENGTH = 6
};

static void record_wire_count(struct wire *wire, uint8_t *count, unsigned most)
{
	wire_u8(wire, count);
	if (*count > most) {
		wire->bad = true;
		*count = 0;
	}
}

static void record_wire_hello(struct wire *wire, struct hello *hello)
{
	wire_u16(wire, &hello->oldest);
	wire_u16(wire, &hello->newest);
	wire_u64(wire, &hello->required);
	wire_u64(wire, &hello->optional);
	wire_bytes(wire, hello->nonce, sizeof(hello->nonce));
	record_wire_count(wire, &hello->key_count, HELLO_KEYS_MAX);
	for (size_t i = 0; i < hello->key_count; i++)
		wire_text(wire, hello->key_ids[i], KEY_ID_MAX);
}

static void record_wire_ports(struct wire *outer, struct ports *ports)
{
	record_wire_count(outer, &ports->count, PORTS_MAX);
	for (struct port *port = ports->all; port < ports->all + ports->count; port++) {
		struct wire wire = wire_begin(outer);

		wire_text(&wire, port->device, sizeof(port->device));
		wire_u8(&wire, &port->number);
		record_wire_count(&wire, &port->slot, DEVICES_MAX - 1);
		wire_u32(&wire, &port->epoch);
		wire_bool(&wire, &port->up);
		wire_bool(&wire, &port->infiniband);
		wire_bytes(&wire, &port->ip, sizeof(port->ip));
		wire_u8(&wire, &port->prefix);
		if (wire.decoding ? wire.at != wire.end : port->other_count)
			record_wire_count(&wire, &port->other_count, PORT_OTHERS_MAX);
		for (size_t i = 0; i < port->other_count; i++) {
			wire_bytes(&wire, &port->others[i].ip, sizeof(port->ip));
			wire_u8(&wire, &port->others[i].prefix);
		}
		wire_end(outer, &wire);
	}
}

static void record_wire_intro(struct wire *wire, struct record *record)
{
	struct intro *intro = &record->intro;

	wire_u64(wire, &intro->instance);
	wire_u64(wire, &intro->session);
	wire_u64(wire, &intro->only);
	wire_u16(wire, &intro->workers);
	wire_u16(wire, &intro->spread);
	wire_u16(wire, &intro->credits);
	wire_u32(wire, &intro->keepalive_ms);
	wire_u32(wire, &intro->transports);
	wire_text(wire, intro->host.boot_id, sizeof(intro->host.boot_id));
	wire_u64(wire, &intro->host.network);
	wire_u32(wire, &intro->host.user);
	record_wire_ports(wire, &record->intro_ports);
	if (wire->decoding)
		intro->has_ports = record->intro_ports.count;
	record_wire_count(wire, &intro->place_count, ADDRESSES_MAX);
	for (struct place *place = intro->places; place < intro->places + intro->place_count;
	     place++) {
		wire_bytes(wire, &place->ip, sizeof(place->ip));
		wire_u16(wire, &place->port);
	}
	if (wire->decoding ? wire->at != wire->end
			   : record->intro_interfaces.count || intro->has_terms) {
		struct wire interfaces = wire_begin(wire);

		if (interfaces.at != interfaces.end)
			record_wire_ports(&interfaces, &record->intro_interfaces);
		if (record->intro_interfaces.count)
			wire_u16(&interfaces, &intro->tcp_port);
		wire_end(wire, &interfaces);
	}
	if (wire->decoding)
		intro->has_terms = wire->end - wire->at > CLAIM_SIZE;
	if (intro->has_terms) {
		wire_bool(wire, &intro->encrypt);
		wire_bytes(wire, intro->claim, sizeof(intro->claim));
		if (wire->decoding ? wire->at != wire->end : intro->crowded)
			wire_bool(wire, &intro->crowded);
	}
	wire->bad |= !intro->instance || !intro->workers || !intro->credits;
}

static void record_wire_farewell(struct wire *wire, struct farewell *farewell)
{
	uint8_t code = wire_from_error(farewell->error);

	wire_u8(wire, &code);
	if (wire->decoding)
		farewell->error = code ? wire_to_error(code) : -EIO;
	wire_bool(wire, &farewell->final);
	wire_text(wire, farewell->why, sizeof(farewell->why));
}

static void record_wire_port_name(struct wire *wire, struct port_name *name)
{
	wire_u8(wire, &name->slot);
	wire_u8(wire, &name->number);
	wire_u32(wire, &name->epoch);
}

static void record_wire_endpoint(struct wire *wire, struct endpoint *endpoint)
{
	wire_u16(wire, &endpoint->length);
	if (endpoint->length > ENDPOINT_MAX)
		wire->bad = true;
	else
		wire_bytes(wire, endpoint->bytes, endpoint->length);
}

static void record_wire_lane(struct wire *wire, enum record_type type, struct lane_record *lane)
{
	wire_u64(wire, &lane->id);
	if (type == RECORD_LANE || type == RECORD_JOIN)
		wire_bytes(wire, lane->token, sizeof(lane->token));
	if (type == RECORD_LANE) {
		wire_u8(wire, &lane->transport);
		wire_u16(wire, &lane->from_worker);
		wire_u16(wire, &lane->to_worker);
		record_wire_port_name(wire, &lane->from_port);
		record_wire_port_name(wire, &lane->to_port);
	}
	if (type == RECORD_LANE || type == RECORD_LANE_MADE)
		record_wire_endpoint(wire, &lane->endpoint);
	if (type == RECORD_LANE &&
	    (wire->decoding ? wire->at != wire->end : lane->priority || lane->datagram))
		record_wire_count(wire, &lane->priority, PRIORITIES - 1);
	if (type == RECORD_LANE && (wire->decoding ? wire->at != wire->end : lane->datagram))
		wire_bool(wire, &lane->datagram);
	if (type == RECORD_LANE_GONE || type == RECORD_LANE_USE)
		wire_bool(wire, &lane->ask);
	if (type == RECORD_LANE_USE)
		wire_u64(wire, &lane->idle);
	if (type == RECORD_LANE_GONE) {
		wire_bool(wire, &lane->path);
		wire_text(wire, lane->why, sizeof(lane->why));
	}
}

static void record_wire_body(struct wire *wire, struct record *record)
{
	switch (record->type) {
	case RECORD_HELLO:
		record_wire_hello(wire, &record->hello);
		break;
	case RECORD_PROOF:
		wire_bytes(wire, record->proof, sizeof(record->proof));
		break;
	case RECORD_INTRO:
		record_wire_intro(wire, record);
		break;
	case RECORD_FAREWELL:
		record_wire_farewell(wire, &record->farewell);
		break;
	case RECORD_PORTS:
	case RECORD_INTERFACES:
		record_wire_ports(wire, &record->ports);
		break;
	case RECORD_JOIN:
	case RECORD_LANE:
	case RECORD_LANE_MADE:
	case RECORD_LANE_ATTACHED:
	case RECORD_LANE_GONE:
	case RECORD_LANE_USE:
	case RECORD_LANE_QUIET:
		record_wire_lane(wire, record->type, &record->lane);
		break;
	default:
		break;
	}
}

size_t record_encode(uint8_t bytes[RECORD_HEADER + RECORD_MAX], const struct record *record)
{
	struct wire wire = wire_encoder(bytes + RECORD_HEADER, RECORD_MAX);

	record_wire_body(&wire, (struct record *)record); /* an encoder only reads it */
	const size_t length = (size_t)(wire.at - bytes);

	memcpy(bytes, magic, sizeof(magic));
	bytes[AT_TYPE] = (uint8_t)record->type;
	bytes[AT_RESERVED] = 0;
	put16(bytes + AT_LENGTH, (uint16_t)(length - RECORD_HEADER));
	return length;
}

int record_length(const uint8_t header[RECORD_HEADER])
{
	const int length = get16(header + AT_LENGTH);

	if (memcmp(header, magic, sizeof(magic)) != 0)
		return fail(-EPROTO, "the other end does not speak haul's protocol");
	if (length > RECORD_MAX)
		return fail(-EPROTO, "a record of %d bytes is over the limit of %d", length,
			    RECORD_MAX);
	return length;
}

int record_decode(struct record *record, const uint8_t *bytes)
{
	struct wire wire = wire_decoder(bytes + RECORD_HEADER, get16(bytes + AT_LENGTH));

	memset(record, 0, sizeof(*record));
	record->type = bytes[AT_TYPE];
	record_wire_body(&wire, record);
	return wire.bad ? fail(-EPROTO, "a record of type %u is malformed", bytes[AT_TYPE]) : 0;
}
