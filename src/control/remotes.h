/*
 * The control thread's table of remote engines. It keeps one for each instance that has a session,
 * a lane or an unconfirmed fence.
 */
#pragma once

#include "control/control.h"

/*
 * Finds or adds a remote engine. Returns NULL if memory is short. The caller must give it a peer at
 * once, because only remotes_drop_if_unused() removes it.
 */
struct remote_engine *remotes_find_or_add(struct control *control, uint64_t instance);
void remotes_drop_if_unused(struct remote_engine *remote);

/* Sends a record over every session with the remote engine that is up. */
void remotes_send(struct remote_engine *remote, const struct record *record);
