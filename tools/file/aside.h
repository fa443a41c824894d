/*
 * A file that is written under a hidden name ("aside"), and renamed when it is complete. Any
 * thread.
 */
#pragma once

#include "file/protocol.h"

#define ASIDE_NAME_SIZE sizeof(".haul-0123456789abcdef.part")

struct aside {
	int dir; /* owned by the caller */
	int fd;
	bool published;
	char hidden[ASIDE_NAME_SIZE];
	char name[FILE_NAME_MAX];
};

bool aside_is_hidden_name(const char *name);

/*
 * Creates the hidden file. First removes the hidden file of any earlier copy to the same name, even
 * if that copy is still running.
 */
int aside_create(struct aside *aside, int dir, const char *name);

/* Keeps any process from replacing this file by an aside, until `fd` is closed. */
void aside_protect(int fd);

/* Removes a hidden file, unless a copy is still writing it. */
int aside_clear(int dir, const char *hidden);

/* Syncs the file and renames it. Syncing the directory is left to the caller. */
int aside_publish(struct aside *aside);

/* Removes the file unless it was published. */
void aside_close(struct aside *aside);

/* Makes or replaces a symbolic link in one step. It keeps a file that the link leads to. */
int aside_symlink(int dir, const char *name, const char *target);
