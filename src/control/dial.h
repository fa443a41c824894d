/* How the side that called haul_connect() reaches its peer. On the control thread. */
#pragma once

#include "base/timer.h"
#include "control/conn.h"
#include "control/resolver.h"

struct control_peer;
struct handshake;

/* A dialler's attempts to connect. It is pausing, resolving, racing, or in a handshake. */
struct dial {
	struct host_port where;
	struct address found[ADDRESSES_MAX]; /* what `where` resolves to */
	int found_count;                     /* negative if it did not resolve */

	/* An index counts through found[], and then through the listener's places. */
	uint32_t first;    /* the index at which this round began */
	uint32_t at;       /* the index of the latest attempt */
	uint32_t untried;  /* a bit for each index that this round has yet to try */
	uint32_t failures; /* failed rounds and short-lived connections, in a row */

	bool answered;      /* an engine has sent a record in this round */
	uint64_t silent_at; /* its last round that was unanswered or left out; 0 if answered */

	struct timer timer; /* starts the next round, or during a race the next attempt */
	struct question question;
	uint32_t racing; /* a bit for each index that has a socket in `racers` */
	struct conn *racers[2 * ADDRESSES_MAX];
	struct handshake *handshake;
	size_t first_key; /* the index of the first key to offer. A HELLO holds only a few */

	/* What to report if this round fails. */
	int error;
	bool refused; /* the keys, versions or transports do not match */
	char cause[HAUL_TEXT_MAX];
};

/* Starts to connect. Rounds of attempts follow until the peer is up or closed. */
void dial_init(struct control_peer *peer, const struct host_port *where);

/*
 * Reconnects after the connection is lost. Call this before the peer leaves HAUL_PEER_UP. With
 * `elsewhere`, the address that was in use is tried last.
 */
void dial_again(struct control_peer *peer, bool elsewhere);

/* An engine has sent a record in the handshake. */
void dial_answered(struct control_peer *peer);

/* Moves on to the next address after a failed handshake. The reason is in error_text(). */
void dial_failed(struct control_peer *peer, int error, bool refused);

/* The listener has none of the keys so far. Ends the handshake, and tries that address again. */
void dial_offer_more_keys(struct control_peer *peer, size_t first_key);

/* Stops connecting, because the peer is closed. */
void dial_abandon(struct control_peer *peer);
