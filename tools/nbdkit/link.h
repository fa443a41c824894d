/*
 * The plugin's link to the server: its settings, its engine, and a pool of clients that nbdkit's
 * threads share. A function that nbdkit calls returns 0 or -1.
 */
#pragma once

#define NBDKIT_API_VERSION 2

#pragma GCC visibility push(default)
#include <nbdkit-plugin.h>
#pragma GCC visibility pop

#include "file/client.h"

/* They do not change once nbdkit serves. */
extern struct link_settings {
	struct file_url url;
	bool direct;
} link_settings;

/* nbdkit calls these, in this order. */
int link_configure(const char *key, const char *value);
int link_check_settings(void);
int link_rehearse(void);
int link_start(void);
void link_stop(void);

/* Waits if all clients are busy. Returns NULL after an error. */
struct file_client *link_take(void);

/* Returns a client to the pool, and reports its last call if `error` says that it failed. */
int link_return(struct file_client *client, int error);

/* The random id that the server took when it started. */
uint64_t link_instance(void);
