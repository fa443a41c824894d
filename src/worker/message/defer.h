/*
 * Back-pressure for a sender that has a credit, when the receiver has no memory. On the worker.
 *
 * The receiver *defers* the frame: it refuses it with -EBUSY, and drops every later frame of that
 * class that was sent before the sender had seen the refusal. The sender takes all of those back,
 * and sends them again in order. The receiver withholds their credits until it has room, so the
 * sender soon has to wait.
 */
#pragma once

#include "worker/message/frame.h"
#include "worker/path/channel.h"

#define DEFERRED (-EBUSY)

/* ---- The receiver ---- */

/* For the next frame. Returns its verdict, which is -ENOMEM if the peer lacks FEATURE_DEFER. */
int defer_frame(struct channel *channel, unsigned class);

/* While `deferring` is not 0: sets `dropping` for a bundle whose receipt has this `seen`. */
void defer_check_bundle(struct inbox *in, uint32_t seen);

/* For a frame whose class is `dropping`. */
void defer_drop(struct channel *channel, unsigned class);

/* Returns the withheld credits that there is room for. */
void defer_retry(struct timer *timer);

/* ---- The sender ---- */

/* The last frame that was acknowledged has been deferred. */
void defer_take_back(struct channel *channel);
