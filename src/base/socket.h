/* What the control thread and the TCP transport both do to their sockets. Any thread. */
#pragma once

#include "base/config.h"

/* Gives a TCP socket its priority's traffic class, and its place in the host's own queues. */
void socket_mark(int fd, const struct config *config, enum priority priority);
