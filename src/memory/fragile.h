/*
 * Memory is fragile if touching it may raise a signal. Any mapping of a file is: its disk may be
 * full or broken, or the file may be cut short, at any time. So the kernel touches such memory for
 * us, and reports an error where the CPU would fault. Any thread.
 */
#pragma once

#include "base/util.h"

/* These return false if the fragile side faults. Some of the bytes may have been copied by then. */
bool copy_to_fragile(void *to, const void *from, size_t length);
bool copy_from_fragile(void *to, const void *from, size_t length);

/* Brings in a range's pages. From Linux 5.14, returns false if reading it would fault. */
bool fragile_prepare_source(const void *from, size_t length);

/* Gives an aligned word a writable page, without changing the word. Returns false if it cannot. */
bool fragile_prepare_word(void *word);
