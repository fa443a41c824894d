/* The arithmetic of atomic ops, whether a NIC or the peer's CPU performs them. Any thread. */
#pragma once

#include "worker/core/op.h"

static inline bool op_is_atomic(const struct op *op)
{
	return op->kind == HAUL_OP_CAS || op->kind == HAUL_OP_FAA;
}

/* Without HAUL_MASKED, an op gets the masks that make it a plain one. */
static inline struct atomic_args atomic_args_of(const struct op *op, struct atomic_args given)
{
	if (!(op->flags & HAUL_MASKED)) {
		given.compare_mask = UINT64_MAX;
		given.operand_mask = op->kind == HAUL_OP_CAS ? UINT64_MAX : 0;
	}
	return given;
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

/* The same for a number of several words, of which the first is the least significant. */
static inline void atomic_apply_wide(unsigned kind, const struct atomic_args *args, uint64_t *words,
				     size_t count)
{
	bool carry = false;

	for (size_t i = 0; i < count && kind == HAUL_OP_CAS; i++)
		if ((words[i] ^ args[i].compare) & args[i].compare_mask)
			return;
	for (size_t i = 0; i < count; i++) {
		const uint64_t mask = args[i].operand_mask;
		uint64_t sum;

		if (kind == HAUL_OP_CAS) {
			words[i] = atomic_apply(kind, &args[i], words[i]);
			continue;
		}
		const bool over =
			__builtin_add_overflow(words[i] & ~mask, args[i].operand & ~mask, &sum);

		carry = __builtin_add_overflow(sum, carry, &sum) || over;
		words[i] = sum ^ ((words[i] ^ args[i].operand) & mask);
	}
}
