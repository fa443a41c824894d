/*
 * The protocol between haul-bench's client and its target. Numbers are little-endian.
 *
 * Each client has one span, which is a range of the target's memory that its ops use. It asks for a
 * new span for each op size. The target frees the last one when the client's session ends.
 */
#pragma once

#include <haul.h>

enum method {
	/* The work that is measured. */
	METHOD_SINK = 1, /* a message, which is dropped */
	METHOD_DIGEST,   /* a message, which is counted and digested */
	METHOD_ECHO,     /* a call, whose reply is its payload */
	METHOD_LEND,     /* a call with a loan, which is read into the span at a given offset */

	/* Calls with a struct request, which get a struct answer. */
	METHOD_ATTACH, /* length, rights, mappable: returns a ticket for a zeroed span */
	METHOD_FILL,   /* offset, length, key: writes the pattern to that range */
	METHOD_CHECK,  /* offset, length, key: fails unless that range has the pattern */
	METHOD_TALLY,  /* returns the count and digest of METHOD_DIGEST since the attach */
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
