/* `haul serve --log`: prints a line for each write and each refusal. Any thread. */
#pragma once

#include "file/server.h"

server_log_fn journal_call;
