/*
 * What a client and the target say to each other. Numbers are little-endian.
 *
 * A client has one span at the target. It asks for a new one for each size, and the last goes when
 * the client does.
 */
#pragma once

#include <haul.h>

enum method {
	/* The work that is measured. */
	METHOD_SINK = 1, /* a message, which is dropped */
	METHOD_DIGEST,   /* a message, which is counted and digested */
	METHOD_ECHO,     /* a call, whose reply is its payload */
	METHOD_LEND,     /* a call with an offset and a loan, which is read to there in the span */

	/* Calls with a struct request, which get a struct answer. */
	METHOD_ATTACH, /* length, rights, mappable: gives a ticket for a zeroed span */
	METHOD_FILL,   /* offset, length, key: puts the pattern there */
	METHOD_CHECK,  /* offset, length, key: fails unless the pattern is there */
	METHOD_TALLY,  /* gives the messages and digest of METHOD_DIGEST since the attach */
	METHOD_END
};

struct request {
	uint64_t offset, length, key;
	uint32_t rights, mappable;
};

struct answer {
	struct haul_ticket ticket;
	uint64_t messages;
	uint64_t digest;           /* the sum of each message's pattern_digest() */
	char error[HAUL_TEXT_MAX]; /* empty on success */
};
