/*
 * Messages whose frames are assembled: from several segments, or with a checksum after the payload.
 *
 * Segments that do not all fit in the frame make a long message. The first few, such as a header,
 * still go in the frame. The sender lends each of the others, and the receiver reads them in turn.
 */
#pragma once

#include "worker/message/outgoing.h"

/* On the queue's thread, for a message that is loaded. A second call does nothing. */
void gather_add_checksum(struct op *op);

/* On the queue's thread, after that: gives segments to a message that has no payload yet. */
void gather_add_segments(struct op *op, const struct loan *segments, uint32_t count);

/* On the worker: writes what follows the frame's tickets. */
void gather_write(const struct op *op, uint8_t *to);
