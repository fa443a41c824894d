/* Has the kernel touch fragile memory. Any thread. */
#include "memory/fragile.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "memory/mapping.h"

/* A sandbox may refuse the system call itself, and then only the CPU can copy. */
static bool fragile_finish_copy(ssize_t copied, void *to, const void *from, size_t length)
{
	if (copied >= 0 || errno == EFAULT || errno == ENOMEM)
		return copied == (ssize_t)length;
	memcpy(to, from, length);
	return true;
}

/* The fragile side is the "local" one, because the kernel has to pin the pages of the other. */
bool copy_to_fragile(void *to, const void *from, size_t length)
{
	const struct iovec local = { to, length };
	const struct iovec remote = { (void *)from, length };

	return fragile_finish_copy(process_vm_readv(gettid(), &local, 1, &remote, 1, 0), to, from,
				   length);
}

bool copy_from_fragile(void *to, const void *from, size_t length)
{
	const struct iovec local = { (void *)from, length };
	const struct iovec remote = { to, length };

	return fragile_finish_copy(process_vm_writev(gettid(), &local, 1, &remote, 1, 0), to, from,
				   length);
}

bool fragile_prepare_source(const void *from, size_t length)
{
	const size_t before = (uintptr_t)from % page_size();

	return !madvise((char *)from - before, before + length, MADV_POPULATE_READ) ||
	       errno != EFAULT;
}

/* The kernel does no 64-bit atomic for a process, but this one atomically adds 0 to 32 bits. */
bool fragile_prepare_word(void *word)
{
	return syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
		       FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}
