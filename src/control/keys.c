/*
 * Reads key files, in whichever encoding an editor saved them. Any thread.
 *
 * No error message quotes the file, not even a key's id. If a line had its two fields swapped, the
 * id would be the secret.
 */
#include "control/keys.h"

#include <fcntl.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/openssl.h"
#include "base/units.h"

#define SECRET_MIN 16
#define FOREIGN '\x7f' /* replaces a character that is allowed only in a comment */

enum {
	DOS_END_OF_FILE = 0x1a,
	NO_BREAK_SPACE = 0xa0,
	ZERO_WIDTH_SPACE = 0x200b,
	BYTE_ORDER_MARK = 0xfeff
};

struct reader {
	const uint8_t *at, *end;
	size_t width; /* of a code unit: 1 for UTF-8 and its like, 2 for UTF-16, 4 for UTF-32 */
	bool big_endian;
};

/* Detects the encoding from the byte order mark, or else from the zeros in the first character. */
static struct reader keys_reader_open(const uint8_t *bytes, size_t size)
{
	struct reader reader = { .at = bytes, .end = bytes + size, .width = 1 };

	if (size < 2)
		return reader;
	reader.big_endian = !bytes[0] || !memcmp(bytes, "\xfe\xff", 2);
	if (reader.big_endian || !bytes[1] || !memcmp(bytes, "\xff\xfe", 2))
		reader.width = 2;
	if (reader.width == 2 && size >= 4 && !memcmp(bytes + (reader.big_endian ? 0 : 2), "\0", 2))
		reader.width = 4;
	return reader;
}

static bool keys_skip(struct reader *reader, const char *sequence)
{
	const size_t length = strlen(sequence);

	if ((size_t)(reader->end - reader->at) < length ||
	    memcmp(reader->at, sequence, length) != 0)
		return false;
	reader->at += length;
	return true;
}

/* In UTF-8, this decodes only the invisible characters that editors and web pages tend to add. */
static uint32_t keys_next_character(struct reader *reader)
{
	uint32_t code = 0;

	if (reader->width == 1 && keys_skip(reader, "\xef\xbb\xbf"))
		return BYTE_ORDER_MARK;
	if (reader->width == 1 && keys_skip(reader, "\xe2\x80\x8b"))
		return ZERO_WIDTH_SPACE;
	if (reader->width == 1 && keys_skip(reader, "\xc2\xa0"))
		return NO_BREAK_SPACE;
	for (size_t i = 0; i < reader->width; i++)
		code = code << 8 | reader->at[reader->big_endian ? i : reader->width - 1 - i];
	reader->at += reader->width;
	return code;
}

/* Converts to printable ASCII, with ' ' for every blank and '\n' for every line ending. */
static void keys_normalise(struct reader *reader, char *text)
{
	for (uint32_t code, last = 0; reader->at < reader->end; last = code) {
		code = keys_next_character(reader);
		if (code == BYTE_ORDER_MARK || code == ZERO_WIDTH_SPACE ||
		    (code == '\n' && last == '\r'))
			continue;
		if (code == '\r' || code == '\n')
			*text++ = '\n';
		else if (code == '\t' || code == '\f' || code == NO_BREAK_SPACE ||
			 code == DOS_END_OF_FILE)
			*text++ = ' ';
		else
			*text++ = (char)(code >= ' ' && code <= '~' ? code : FOREIGN);
	}
	*text = '\0';
}

static int keys_read_secret(struct key *key, const char *hex)
{
	const size_t digits = strlen(hex);

	if (strspn(hex, DIGITS "abcdefABCDEF") != digits)
		return fail(-EINVAL, "the secret has a character that is not a hex digit");
	if (digits % 2 || digits / 2 < SECRET_MIN || digits / 2 > SECRET_MAX)
		return fail(-EINVAL,
			    "the secret has %zu hex digits, and needs an even number from %d to %d",
			    digits, 2 * SECRET_MIN, 2 * SECRET_MAX);
	key->length = digits / 2;
	for (size_t i = 0; i < key->length; i++)
		key->secret[i] = (uint8_t)(hex_digit(hex[2 * i]) * 16 + hex_digit(hex[2 * i + 1]));
	return 0;
}

static int keys_compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

static int keys_read_line(struct keys *keys, char *line)
{
	char *rest;
	const char *id = strtok_r(strsep(&line, "#"), " ", &rest);

	if (!id)
		return 0;
	const char *hex = strtok_r(NULL, " ", &rest);

	if (!hex || strtok_r(NULL, " ", &rest))
		return fail(-EINVAL, "a key is two words, \"ID HEX\", and a comment starts with #");
	if (strlen(id) >= KEY_ID_MAX || strchr(id, FOREIGN))
		return fail(-EINVAL, "an id is at most %d printable ASCII characters",
			    KEY_ID_MAX - 1);
	if (keys_find(keys, id))
		return fail(-EINVAL, "an earlier key has the same id");
	if (keys->count == KEYS_MAX)
		return fail(-EINVAL, "a file holds at most %d keys", KEYS_MAX);
	struct key *key = &keys->all[keys->count++];

	memcpy(key->id, id, strlen(id) + 1);
	if (!tsearch(key, &keys->by_id, keys_compare))
		return fail(-ENOMEM, "no memory for the key");
	return keys_read_secret(key, hex);
}

static int keys_read_lines(struct keys *keys, char *text, const char *path)
{
	for (unsigned line = 1; text; line++) {
		const int error = keys_read_line(keys, strsep(&text, "\n"));

		if (error)
			return fail(error, "key file %s, line %u: %s", path, line, error_text());
	}
	if (!keys->count)
		return fail(-EINVAL, "key file %s has no keys; `haul keygen PATH` makes one", path);
	return 0;
}

int keys_parse(struct keys *keys, const void *bytes, size_t size, const char *path)
{
	struct reader reader = keys_reader_open(bytes, size);

	keys_wipe(keys);
	if (size > KEY_FILE_MAX)
		return fail(-EFBIG, "key file %s is larger than %ju MiB", path,
			    (uintmax_t)(KEY_FILE_MAX / MIB));
	if (size % reader.width)
		return fail(-EINVAL, "key file %s is not text, or ends within a character", path);
	char *text = malloc(size + 1);

	/* Each key takes at least so many digits, but for one that is found to be bad. */
	keys->all = calloc(MIN(size / (2 * (size_t)SECRET_MIN) + 1, KEYS_MAX), sizeof(*keys->all));
	if (!text || !keys->all) {
		free(text);
		keys_wipe(keys);
		return fail(-ENOMEM, "no memory to read key file %s", path);
	}
	keys_normalise(&reader, text);
	const int error = keys_read_lines(keys, text, path);

	explicit_bzero(text, size + 1);
	free(text);
	if (error)
		keys_wipe(keys);
	return error;
}

/* This avoids stdio, which would leave a copy of the secrets in a freed buffer. */
static ssize_t keys_read_file(const char *path, uint8_t *bytes, size_t room, struct log *log)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;
	size_t size = 0;
	ssize_t got;

	if (fd < 0)
		return fail_errno("cannot open key file %s", path);
	if (!fstat(fd, &status) && S_ISREG(status.st_mode) && status.st_mode & (S_IRGRP | S_IROTH))
		log_line(log, HAUL_LOG_WARNING,
			 "other users can read key file %s (mode %04o); run `chmod 600` on it",
			 path, status.st_mode & ALLPERMS);
	while ((got = TEMP_FAILURE_RETRY(read(fd, bytes + size, room - size))) > 0)
		size += (size_t)got;
	got = got < 0 ? fail_errno("cannot read key file %s", path) : (ssize_t)size;
	close(fd);
	return got;
}

int keys_load(struct keys *keys, const char *path, struct log *log)
{
	const size_t room = KEY_FILE_MAX + 1; /* to notice a file that is too large */
	uint8_t *bytes = mmap(NULL, room, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (bytes == MAP_FAILED)
		return fail(-ENOMEM, "no memory to read key file %s", path);
	const ssize_t size = keys_read_file(path, bytes, room, log);
	const int error = size < 0 ? (int)size : keys_parse(keys, bytes, (size_t)size, path);

	munmap(bytes, room); /* so the process keeps no copy */
	return error;
}

const struct key *keys_find(const struct keys *keys, const char *id)
{
	const struct key *const *found = tfind(id, &keys->by_id, keys_compare);

	return found ? *found : NULL;
}

bool keys_include(const struct keys *keys, const struct key *key)
{
	const struct key *own = keys_find(keys, key->id);

	return own && own->length == key->length &&
	       secrets_equal(own->secret, key->secret, key->length);
}

static void keys_wipe_one(void *key)
{
	explicit_bzero(key, sizeof(struct key));
}

void keys_wipe(struct keys *keys)
{
	tdestroy(keys->by_id, keys_wipe_one);
	free(keys->all);
	*keys = (struct keys){ 0 };
}
