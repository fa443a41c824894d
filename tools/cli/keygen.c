/* `haul keygen`: writes a new key file. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"

#define KEY_BYTES 32
#define ID_BYTES 4
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static int random_hex(char *text, size_t bytes)
{
	uint8_t raw[KEY_BYTES];

	if (getentropy(raw, bytes))
		return -1;
	for (size_t i = 0; i < bytes; i++)
		snprintf(text + 2 * i, 3, "%02x", raw[i]);
	return 0;
}

/*
 * Returns an errno value. Never overwrites a file, because that file may be a cluster's only copy
 * of its key.
 */
static int write_key(const char *path, const char *id)
{
	char key[2 * KEY_BYTES + 1];

	if (random_hex(key, KEY_BYTES))
		return errno;

	const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

	if (fd < 0)
		return errno;

	const bool failed =
		dprintf(fd, "# A key for haul, as ID HEX. Keep it secret.\n%s %s\n", id, key) < 0 ||
		fsync(fd);
	const int error = failed ? errno : 0;

	close(fd);
	if (failed)
		unlink(path);
	return error;
}

static int run(struct cli *cli)
{
	static const struct option options[] = { { "id", required_argument, NULL, CLI_OWN },
						 CLI_OPTIONS };
	char random_id[2 * ID_BYTES + 1];
	const char *id = random_id;
	struct json json = { 0 };

	if (random_hex(random_id, ID_BYTES))
		return cli_fail("cannot get random bytes: %s", strerror(errno));
	while (cli_option(cli, "ho:", options) != -1)
		id = optarg;
	cli_operands(cli, 1, 1);
	if (!*id || strlen(id) >= HAUL_WORD_MAX || id[strspn(id, ID_CHARACTERS)])
		cli_misuse(cli, "--id takes 1 to %d letters, digits, '.', '_' or '-'",
			   HAUL_WORD_MAX - 1);

	const char *path = cli->argv[0];
	const int error = write_key(path, id);

	if (error)
		return cli_fail("cannot create '%s': %s", path, strerror(error));
	if (cli->json) {
		json_open(&json, NULL, '{');
		json_text(&json, "path", path);
		json_text(&json, "id", id);
		json_close(&json, '}');
	} else {
		printf("Wrote key %s. Copy the file to each host, and set key_file to its path.\n",
		       id);
	}
	return EXIT_SUCCESS;
}

const struct command keygen_command = {
	.name = "keygen",
	.summary = "write a key file that only its owner can read",
	.usage = "PATH\n\n"
		 "      --id ID             the key's id (default: random)\n",
	.run = run,
};
