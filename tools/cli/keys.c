/* `haul keys`: lists the configuration keys. */
#include <stdlib.h>

#include "cli/cli.h"

static int run(struct cli *cli)
{
	static const struct option options[] = { CLI_OPTIONS };
	struct haul_config_key key;
	struct json json = { 0 };

	cli_option(cli, "ho:", options);
	cli_operands(cli, 0, 0);
	for (unsigned i = 0; !haul_config_describe(i, &key, sizeof(key)); i++) {
		if (!cli->json) {
			printf("%s=%s\n    %s\n    Allowed: %s\n", key.name, key.initial, key.help,
			       key.allowed);
			continue;
		}
		json_open(&json, NULL, '{');
		json_text(&json, "name", key.name);
		json_text(&json, "default", key.initial);
		json_text(&json, "allowed", key.allowed);
		json_text(&json, "help", key.help);
		json_close(&json, '}');
	}
	return EXIT_SUCCESS;
}

const struct command keys_command = {
	.name = "keys",
	.summary = "list the configuration keys, with their defaults",
	.usage = "\n\n",
	.run = run,
};
