/* Makes a lane's rings and hands them over its socket. On the control thread. */
#include "transport/shm/handover.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

/* One byte, which carries one descriptor. */
struct envelope {
	struct msghdr message;
	struct iovec part;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope)
{
	*envelope = (struct envelope){
		.message = { .msg_iov = &envelope->part,
			     .msg_iovlen = 1,
			     .msg_control = envelope->control,
			     .msg_controllen = CMSG_LEN(sizeof(int)) },
		.part = { &envelope->byte, 1 },
	};
}

int handover_check_peer(int socket, pid_t *pid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return fail_errno("cannot tell which user the peer is");
	if (peer.uid != geteuid())
		return fail(-EACCES,
			    "shared memory needs the same user: the peer is %u, this is %u",
			    peer.uid, geteuid());
	*pid = peer.pid;
	return 0;
}

off_t sealed_size(int fd)
{
	const int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	return seals >= 0 && seals & F_SEAL_SHRINK && fstat(fd, &file) == 0 ? file.st_size : -1;
}

static int rings_map(int memfd, struct rings **rings)
{
	void *memory = mmap(NULL, sizeof(**rings), PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

	if (memory == MAP_FAILED)
		return fail_errno("cannot map a lane's rings");
	(void)madvise(memory, sizeof(**rings), MADV_DONTFORK);
	*rings = memory;
	return 0;
}

void rings_unmap(struct rings *rings)
{
	if (rings)
		munmap(rings, sizeof(*rings));
}

static int handover_seal_and_send(int socket, int memfd)
{
	struct envelope envelope;

	if (ftruncate(memfd, sizeof(struct rings)) ||
	    fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return fail_errno("cannot size and seal a lane's rings");
	envelope_init(&envelope);
	struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	rights->cmsg_len = CMSG_LEN(sizeof(memfd));
	memcpy(CMSG_DATA(rights), &memfd, sizeof(memfd));
	if (sendmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		return fail_errno("cannot send a lane's rings to the peer");
	return 0;
}

int handover_send(int socket, struct rings **rings)
{
	const int memfd = memfd_create("haul-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (memfd < 0)
		return fail_errno("cannot create a memfd for a lane's rings");
	int error = handover_seal_and_send(socket, memfd);

	if (!error)
		error = rings_map(memfd, rings);
	close(memfd);
	return error;
}

static int handover_receive_descriptor(int socket)
{
	struct envelope envelope;
	int fd;

	envelope_init(&envelope);
	const ssize_t got = recvmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (got < 0)
		return errno == EAGAIN ? -EAGAIN : fail_errno("cannot receive a lane's rings");
	if (got == 0)
		return fail(-ECONNRESET, "the peer closed the lane before it sent the rings");
	const struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

	if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS &&
	    rights->cmsg_len == CMSG_LEN(sizeof(fd))) {
		memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
		return fd;
	}
	if (!(envelope.message.msg_flags & MSG_CTRUNC))
		return fail(-EPROTO, "the peer sent no descriptor for the lane's rings");
	errno = EMFILE; /* the kernel drops one that it has no number for, and does not say why */
	return fail_errno("cannot receive a lane's rings");
}

int handover_receive(int socket, struct rings **rings)
{
	const int memfd = handover_receive_descriptor(socket);

	if (memfd < 0)
		return memfd;
	const int error =
		sealed_size(memfd) == (off_t)sizeof(**rings)
			? rings_map(memfd, rings)
			: fail(-EPROTO, "the peer's rings are not a sealed memfd of %zu bytes",
			       sizeof(**rings));
	close(memfd);
	return error;
}
