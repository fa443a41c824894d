/* What is particular to each kind of op. Any thread. */
#pragma once

#include "worker/core/op.h"

/* By kind. Row 0 is for an op whose kind is unknown, which the queue has rejected. */
extern const struct op_kind op_kinds[OP_KINDS];
