/* How the side that called haul_connect() reaches its peer. On the control thread. */
#pragma once

#include "base/job.h"
#include "base/timer.h"
#include "control/record.h"

struct control_peer;
struct handshake;

/* What only the side that called haul_connect() has. */
struct dial {
	struct host_port where;
	struct address found[ADDRESSES_MAX]; /* what `where` resolves to */
	int found_count;                     /* or an error, in `cause` */
	uint32_t first, tried, at; /* of found[] and then the acceptor's places, in this round */
	uint32_t failures;         /* rounds, and connections that did not last */
	struct timer timer;
	struct handshake *handshake;
	bool resolving;
	struct job resolve;
	int error; /* the round's first */
	bool refused;
	char cause[HAUL_TEXT_MAX];
};

/* Starts to dial. Rounds of attempts follow until the peer is up or closed. */
void dial_init(struct control_peer *peer, const struct host_port *where);

/*
 * Dials again, because the connection is lost. Call this before the peer leaves HAUL_PEER_UP. With
 * `elsewhere`, the address that was in use is tried last.
 */
void dial_again(struct control_peer *peer, bool elsewhere);

/* Moves on to the next address after a failed handshake. The reason is in error_text(). */
void dial_failed(struct control_peer *peer, int error, bool refused);

/* Stops dialling. If `resolving` stays set, the peer's timer expires when the resolver is done. */
void dial_abandon(struct control_peer *peer);
