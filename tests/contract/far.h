/*
 * A peer that can be frozen and killed. It is a child process, except on the model, which lives in
 * one process: there it is a reactor that is frozen by not polling it, and killed by closing it.
 */
#pragma once

#include "harness.h"

enum far_role {
	FAR_SERVER,
	FAR_CLIENT,
	FAR_CROWD,
	FAR_SENDER
};

/* Memory that the test and the peer both see. */
struct far_page {
	_Alignas(4096) uint8_t pool[POOL]; /* a server exposes this as "pool" */
	char address[HAUL_ADDRESS_MAX];
	char options[256];
	enum far_role role;
	unsigned sessions; /* of a crowd */
	uint64_t offset;   /* in the pool, of the range that a client has to itself */
	_Atomic bool ready, stop, freeze, stalled;
	_Atomic bool late_done; /* a METHOD_LATE_ call has tried its loan, and got late_status */
	_Atomic int late_status;
	_Atomic uint64_t ops, errors; /* of a client */
	_Atomic bool closed;          /* the other side has ended a client's session */
	_Atomic bool fork;
	_Atomic pid_t child;
};

struct far {
	struct far_page *page;
	pid_t pid;
	pthread_t thread;
	bool alive;
};

/*
 * A server of every enum method, at `address` or for NULL at a new one. Returns once it listens.
 * On shm it also has a mappable exposure, named "mapped".
 */
struct far *far_serve(const char *address, const char *options);

/* A client that writes, reads and sends to METHOD_SINK without pause, counting in `ops`. */
struct far *far_client(const char *address, const char *options);

/* One engine with many sessions, each of which sends once to METHOD_SINK. */
struct far *far_crowd(const char *address, unsigned sessions);

/* Sends 1 MiB twice and then an empty message, all to METHOD_SINK, counting in `ops`. */
struct far *far_sender(const char *address);

/* With PROCESSES. The peer forks a child, which holds its descriptors until the test ends. */
void far_fork(struct far *far);

/* Forks such a child of the calling process. */
pid_t fork_idler(void);

void far_freeze(struct far *far);
void far_thaw(struct far *far);
void far_kill(struct far *far); /* its page stays readable */
void fars_kill(void);

/* What the child process runs. */
int far_main(void);
