/* The `haul` command: finds the subcommand and runs it, on the main thread. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

#ifndef HAVE_URING
const struct command serve_command = {
	.name = "serve",
	.summary = "not built: needs liburing",
};
#endif

static const struct command *const commands[] = {
	&info_command,  &ping_command, &keygen_command, &keys_command,
	&serve_command, &cp_command,   &ls_command,     NULL,
};

void cli_help(const struct cli *cli)
{
	if (cli->command) {
		printf("haul %s: %s\n\nUsage: haul %s %s", cli->command->name,
		       cli->command->summary, cli->command->name, cli->command->usage);
	} else {
		puts("Usage: haul COMMAND [OPTION...] [OPERAND...]\n");
		for (const struct command *const *command = commands; *command; command++)
			printf("  %-8s %s\n", (*command)->name, (*command)->summary);
		putchar('\n');
	}
	printf("  -o, --option KEY=VALUE  set a configuration key; `haul keys` lists them\n"
	       "      --json              print JSON, one object per line\n"
	       "  %s --help              print this help\n"
	       "      --version           print the version\n\n"
	       "See haul(1).\n",
	       cli->command && cli->command->has_h ? "   " : "-h,");
}

static const struct command *find_command(const struct cli *cli)
{
	if (!cli->argc)
		cli_misuse(cli, "missing command");
	for (const struct command *const *command = commands; *command; command++)
		if (!strcmp((*command)->name, cli->argv[0]))
			return *command;
	cli_misuse(cli, "unknown command '%s'", cli->argv[0]);
}

int main(int argc, char **argv)
{
	static const struct option options[] = { CLI_OPTIONS };
	static char program[] = "haul"; /* getopt's errors start with it */
	struct cli cli = { .argc = argc, .argv = argv };

	setvbuf(stderr, NULL, _IOLBF, 0);
	argv[0] = program;
	cli_option(&cli, "+ho:", options);
	cli.command = find_command(&cli);
	if (!cli.command->run)
		return cli_fail("%s: %s", cli.command->name, cli.command->summary);
	cli.argv[0] = program;
	optind = 0;

	const int status = cli.command->run(&cli);

	if (fflush(stdout) || ferror(stdout))
		return cli_fail("cannot write the output: %s", strerror(errno));
	return status;
}
