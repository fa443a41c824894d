/* The text that explains why an op failed. Any thread. */
#include "worker/core/reason.h"

#include "base/util.h"

const char *refusal_reason(int error)
{
	switch (error) {
	case -ESTALE:
		return "the ticket is stale: its share was revoked or has expired, its owner has "
		       "restarted, or it was granted to another session or is for other keys";
	case -EACCES:
		return "the share does not give the right that the op needs";
	case -ERANGE:
		return "the range is not within the share";
	case -EOPNOTSUPP:
		return "the share is device memory, which this transport cannot reach";
	case -ENOENT:
		return "the peer has exposed nothing under that name";
	case -ENOSYS:
		return "no queue of the peer has subscribed to that method, or to notices, for "
		       "this side's key";
	case -ESHUTDOWN:
		return "the peer is draining; try another, or try again later";
	case -EBADMSG:
		return "the checksums at the source and the destination differ: the bytes were "
		       "damaged on the way, or were changed during the op";
	case -ENOMSG:
		return "the peer released the call without a reply";
	case -EMSGSIZE:
		return "the message is longer than the peer's max_message or reply buffer";
	case -ENOMEM:
		return "the peer has no memory for the message, or has reached its inbound_memory";
	case -ETIMEDOUT:
	case -ECANCELED:
		return "the peer no longer waits for the message";
	case -EPERM:
		return "the buffer is not registered, and op_registration is off; use haul_alloc() "
		       "or haul_register()";
	case -EFAULT:
		return "the local buffer or the share is not accessible; if it is a mapped file, "
		       "its disk may be full";
	case -ECONNRESET:
		return "the device completed the atomic, but lost its result";
	default:
		return "the peer could not carry out the op";
	}
}

struct detail *detail_new(const char *text)
{
	const size_t size = strlen(text) + 1;
	struct detail *detail = malloc(sizeof(*detail) + size);

	if (detail)
		memcpy(detail->text, text, size);
	return detail;
}
