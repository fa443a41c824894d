/* A TCP relay that stands for a network which can go wrong. A test has at most one. */
#pragma once

#include "harness.h"

/* Starts relaying to `address`, and returns the address to dial. */
const char *relay_start(const char *address);
void relay_stop(void);

/* Acts as a balancer: after each connection to `address`, so many go to another. */
void relay_divert(const char *other, unsigned count);

/* Keeps faults from the first connection, which is a session's control connection. */
void relay_spare_control(void);

/* Holds what is sent from now on, each way. What is held outlives its sender's connection. */
void relay_hold(void);
bool relay_holds_write(void); /* some connection holds 1 KiB or more */

/* Ends the hold for every connection, or only for those that hold no write. */
void relay_release(bool writes_too);

/* A black hole: nothing moves and nothing is reset, until it is lifted. */
void relay_drop(bool drop);

/* Closes every connection, losing what it holds, and each new one too until it is lifted. */
void relay_cut(bool cut);

/* Closes each connection soon after its dialler has sent this much. 0 lifts the limit. */
void relay_limit(size_t bytes);

/* Some bytes that are passing through. Connections are numbered from 0. */
struct passing {
	unsigned connection;
	bool from_dialler;
	size_t offset; /* in the stream */
	char *bytes;
	size_t length;
};

/* Has the relay's thread show all bytes to a function, which may change them. */
void relay_tamper(void (*tamper)(const struct passing *passing));

unsigned relay_connections(void); /* ever accepted */
bool relay_is_empty(void);

/* Whether every dialler has closed its end. */
bool relay_is_abandoned(void);
