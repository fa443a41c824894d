/* The arithmetic of atomic ops, whether a NIC or the peer's CPU performs them. Any thread. */
#pragma once

#include "worker/core/op.h"

static inline bool op_is_atomic(const struct op *op)
{
	return op->kind == HAUL_OP_CAS || op->kind == HAUL_OP_FAA;
}

/* The value that an atomic op of this kind leaves in place of `old`. */
static inline uint64_t atomic_apply(unsigned kind, const struct atomic_args *args, uint64_t old)
{
	const uint64_t mask = args->operand_mask;

	if (kind == HAUL_OP_FAA) /* the top bit of each field is added without its carry */
		return ((old & ~mask) + (args->operand & ~mask)) ^ ((old ^ args->operand) & mask);
	if ((old ^ args->compare) & args->compare_mask)
		return old;
	return (old & ~mask) | (args->operand & mask);
}
