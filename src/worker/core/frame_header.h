/* The part of a frame that is its own, and the same each time that it is sent. Any thread. */
#pragma once

#include <stdint.h>

/* Laid out as on the wire, where it is little-endian. worker/message/frame.h explains the rest. */
struct frame_header {
	uint8_t type;  /* enum frame_type */
	uint8_t flags; /* enum frame_flags */
	uint8_t class;
	uint8_t ticket_count;
	uint16_t size;     /* of the frame, or else of its header: see FRAME_SIZED */
	uint8_t ack_error; /* in the first of a bundle: why frame `ack` was refused */
	uint8_t error;     /* in a reply */
	uint64_t call;     /* the id that a reply must quote; 0 if none is wanted */
	/* In a reply, the id that it answers. Otherwise the milliseconds left, above the method. */
	uint64_t subject;
};
