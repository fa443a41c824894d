/* The text that explains why an op failed. Any thread. */
#pragma once

/* A reason that is not static. The queue frees it at the reap after the one that returned it. */
struct detail {
	struct detail *next;
	char text[];
};

/* Returns NULL if memory is short. */
struct detail *detail_new(const char *text);

/* The reason for an error that the peer gave, or that a check made on its behalf gave. */
const char *refusal_reason(int error);
