/* Services are calls that the peer's worker answers itself, with no application. On the worker. */
#pragma once

#include "worker/message/message.h"

/* Sends the request that an op's fields describe. */
void service_call(struct op *op, enum service service);
void service_answered(struct op *op, const uint8_t *answer, uint32_t length);

/* Carries out a request, answers it and releases it. */
void service_serve(struct message *request);
