/* The file protocol's messages, which docs/file-protocol.md specifies. Any thread. */
#pragma once

#include <haul.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define FILE_VERSION 1
#define FILE_CHUNK (1u << 20)   /* the most bytes that a call lends */
#define FILE_BLOCK 4096u        /* the unit of direct I/O, and of holes */
#define FILE_SMALL (256u << 10) /* the largest file that travels in a batch */
#define FILE_BATCH_ENTRIES 256u /* the most entries in a batch */
#define FILE_PATH_MAX 4096u     /* bytes in a path or a link's target, with the NUL */
#define FILE_NAME_MAX 256u      /* bytes in a name, with the NUL */
#define FILE_REQUEST_MAX 8192u  /* bytes in a request of any version */
#define FILE_REPLY_MAX 4096u    /* bytes in a reply of any version */
#define FILE_END UINT64_MAX     /* as `next`: nothing follows */

enum file_method {
	FILE_METHOD_FIRST = 0x68660000,
	FILE_STAT = FILE_METHOD_FIRST,
	FILE_LIST,
	FILE_PUT,
	FILE_SEAL,
	FILE_OPEN,
	FILE_CREATE,
	FILE_READ,
	FILE_WRITE,
	FILE_SYNC,
	FILE_COMMIT,
	FILE_CLOSE,
	FILE_GATHER,
	FILE_ZERO,
	FILE_EXTENTS,
	FILE_METHOD_END
};

/* What a server has beyond the first release. Each reply says. */
enum file_features {
	FILE_HAS_GATHER = 1 << 0,
	FILE_HAS_UPDATE = 1 << 1,    /* the flag */
	FILE_HAS_UNCHANGED = 1 << 2, /* the flag */
	FILE_HAS_HOLES = 1 << 3,     /* ZERO and EXTENTS */
	FILE_FEATURES = FILE_HAS_GATHER | FILE_HAS_UPDATE | FILE_HAS_UNCHANGED | FILE_HAS_HOLES
};

enum file_flags {
	FILE_FOLLOW = 1 << 0,     /* STAT, GATHER: describe what a symbolic link leads to */
	FILE_CONTENT = 1 << 1,    /* LIST, GATHER: include the bytes of small files */
	FILE_ATTRS = 1 << 2,      /* SEAL: set the mode and times first */
	FILE_WRITABLE = 1 << 3,   /* OPEN: for writing in place, too */
	FILE_ALIGNED = 1 << 4,    /* OPEN, CREATE: transfers will be of whole blocks */
	FILE_SKIP_HOLES = 1 << 5, /* READ: send nothing for a range that is all hole */
	FILE_DURABLE = 1 << 6,    /* WRITE, ZERO: reply once the change is on disk */
	FILE_UPDATE = 1 << 7,     /* LIST, GATHER: give the modes that copies would get. PUT: give
				     -EALREADY for an entry that is up to date */
	FILE_UNCHANGED = 1 << 8,  /* CLOSE: give -ESTALE if the file has changed since OPEN */
	FILE_PUNCH = 1 << 9       /* ZERO: make a hole */
};

struct file_rule {
	uint64_t flags; /* the flags that the method accepts */
	uint32_t loan;  /* the server's right to the lent buffer; 0 if none is lent */
	bool path;      /* it names a path, not a handle */
	bool changes;   /* a read-only server refuses it */
};

/*
 * The next four structs hold only 64-bit words, in wire order. Add new words only at the very end
 * of a message.
 */

struct file_attr {
	uint64_t id; /* identifies the file on its host, whichever program reports it */
	uint64_t mode;
	uint64_t size;
	uint64_t sparse;
	uint64_t atime_s, atime_ns, mtime_s, mtime_ns;
};

struct file_request {
	uint64_t flags, handle, offset, length, hash;
	struct file_attr attr;
};

struct file_reply {
	uint64_t status, handle, next, length, hash;
	struct file_attr attr;
	uint64_t features;
};

struct file_entry_head {
	uint64_t status;
	uint64_t whole; /* the content is all there: a small file's bytes, or a link's target */
	struct file_attr attr;
	uint64_t leads_to; /* the id of the file that a link leads to, or 0 */
};

/* One entry of a batch. Its pointers point into the batch. */
struct file_entry {
	struct file_entry_head head;
	const char *name;
	const uint8_t *content;
	size_t length;
};

/* A request and its answer, on either side. */
struct file_call {
	enum file_method method;
	struct file_request request;
	const char *path;
	size_t paths_size; /* GATHER: `path` is the first of several, which take so many bytes */
	uint8_t *buf;      /* request.length bytes of it are lent */
	struct file_reply reply;
	size_t count; /* of statuses: PUT gives one for each entry */
	uint8_t statuses[FILE_BATCH_ENTRIES];
};

#define FILE_PREFIX 8u /* bytes before the words of a message or entry */
#define FILE_REPLY_SIZE (FILE_PREFIX + sizeof(struct file_reply) + FILE_BATCH_ENTRIES)
#define FILE_PATHS_MAX (FILE_REQUEST_MAX - FILE_PREFIX - sizeof(struct file_request))

const struct file_rule *file_rule(enum file_method method);

/*
 * In memory, errors are negative errno values. On the wire they are statuses, because errno values
 * differ between hosts.
 */
uint8_t file_status(int error);
int file_error(uint64_t status);
const char *file_strerror(int error);

uint64_t file_hash(const void *data, size_t length, uint64_t seed);

/* Encoders return the length. A decoded path points into the message. */
size_t file_request_encode(const struct file_call *call, uint8_t wire[FILE_REQUEST_MAX]);
int file_request_decode(struct file_call *call, const uint8_t *wire, size_t length);
size_t file_reply_encode(const struct file_call *call, uint8_t wire[FILE_REPLY_SIZE]);
int file_reply_decode(struct file_call *call, const uint8_t *wire, size_t length);

/* Whether `name` is valid as the name of one entry in a directory. */
bool file_name_valid(const char *name);

/* Stores the last name of a path. If that is not valid, stores "-" and returns false. */
bool file_last_name(const char *path, char name[FILE_NAME_MAX]);

/* The permissions that a copy gets. */
uint32_t file_copied_mode(const struct file_attr *source);

/* Whether `copy` has the type, size, modification time and mode that a copy of `source` gets. */
bool file_up_to_date(const struct file_attr *source, const struct file_attr *copy);

/* Returns where an entry's content belongs, so that a file can be read straight into the batch. */
uint8_t *file_entry_content(uint8_t *wire, const char *name);
size_t file_entry_encode(const struct file_entry *entry, uint8_t *wire);

struct file_batch {
	const uint8_t *wire;
	size_t left;
	size_t taken;
};

/* Returns 1 with the next entry, 0 at the end, or an error. */
int file_batch_next(struct file_batch *batch, struct file_entry *entry);
