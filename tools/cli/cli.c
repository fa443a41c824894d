/* Parses the common options, prints errors and opens the engine. Runs on the main thread. */
#include "cli/cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEY_MAX 64

__attribute__((format(printf, 1, 0))) static void complain(const char *format, va_list args)
{
	char *text;

	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	flockfile(stderr);
	fputs("haul: ", stderr);
	print_escaped(stderr, text ? text : format, strlen(text ? text : format));
	fputc('\n', stderr);
	funlockfile(stderr);
	free(text);
}

int cli_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
	return EXIT_FAILURE;
}

void cli_misuse(const struct cli *cli, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	complain(format, args);
	va_end(args);
	fprintf(stderr, "Try 'haul %s%s--help'.\n", cli->command ? cli->command->name : "",
		cli->command ? " " : "");
	exit(EXIT_USAGE);
}

static int apply(struct haul_config *config, const char *setting)
{
	const int length = (int)strcspn(setting, "=");
	char key[KEY_MAX];

	snprintf(key, sizeof(key), "%.*s", length, setting);
	return haul_config_set(config, key, setting + length + 1);
}

static void add_setting(struct cli *cli, const char *setting)
{
	struct haul_config *scratch;

	if (!strchr(setting, '='))
		cli_misuse(cli, "-o takes KEY=VALUE, not '%s'; `haul keys` lists the keys",
			   setting);
	if (cli->settings == CLI_SETTINGS_MAX)
		cli_misuse(cli, "more than %d settings", CLI_SETTINGS_MAX);
	if (haul_config_new(&scratch))
		exit(cli_fail("%s", haul_last_error()));

	const int error = apply(scratch, setting);

	haul_config_free(scratch);
	if (error)
		cli_misuse(cli, "%s", haul_last_error());
	cli->setting[cli->settings++] = setting;
}

int cli_option(struct cli *cli, const char *shorts, const struct option *longs)
{
	for (;;) {
		const int option = getopt_long(cli->argc, cli->argv, shorts, longs, NULL);

		if (option == 'h' && cli->command && cli->command->has_h)
			return option;
		switch (option) {
		case 'h':
		case CLI_HELP:
			cli_help(cli);
			exit(EXIT_SUCCESS);
		case CLI_VERSION:
			printf("haul %s\n", haul_version());
			exit(EXIT_SUCCESS);
		case CLI_JSON:
			cli->json = true;
			break;
		case 'o':
			add_setting(cli, optarg);
			break;
		case '?':
			cli_misuse(cli, "bad usage");
		case -1:
			cli->argc -= optind;
			cli->argv += optind;
			return -1;
		default:
			return option;
		}
	}
}

void cli_operands(const struct cli *cli, int least, int most)
{
	if (cli->argc < least)
		cli_misuse(cli, "missing operand: haul %s %.*s", cli->command->name,
			   (int)strcspn(cli->command->usage, "\n"), cli->command->usage);
	if (cli->argc > most)
		cli_misuse(cli, "extra operand '%s'", cli->argv[most]);
}

struct file_url cli_url(const struct cli *cli, const char *text)
{
	struct file_url url;

	if (file_url_parse(text, &url))
		cli_misuse(cli, "'%s' is not of the form haul://HOST:PORT/PATH", text);
	return url;
}

struct file_url cli_address(const struct cli *cli, const char *text)
{
	struct file_url url;

	if (file_url_parse(text, &url) || strcmp(url.path, ".") != 0)
		cli_misuse(cli, "'%s' is not of the form HOST:PORT or haul://HOST:PORT", text);
	return url;
}

uint64_t cli_time(const struct cli *cli, const char *option, const char *text)
{
	uint64_t nanoseconds;

	if (haul_time_parse(text, &nanoseconds))
		cli_misuse(cli, "%s: %s", option, haul_last_error());
	return nanoseconds;
}

static void log_line(void *unused, enum haul_log_level level, const char *line)
{
	static const char *const names[] = { "error", "warning", "info", "debug" };

	(void)unused;
	cli_fail("%s: %s", level <= HAUL_LOG_DEBUG ? names[level] : "log", line);
}

struct haul_engine *cli_engine(const struct cli *cli, const char *defaults)
{
	struct haul_config *config = NULL;
	struct haul_engine *engine = NULL;
	int error = haul_config_new(&config);

	if (!error) {
		haul_config_set_log(config, cli->log ? cli->log : log_line, cli->log_arg);
		error = haul_config_parse(config, defaults);
	}
	for (unsigned i = 0; i < cli->settings && !error; i++)
		error = apply(config, cli->setting[i]);
	if (error || haul_engine_open(config, &engine))
		cli_fail("%s", haul_last_error());
	if (config)
		haul_config_free(config);
	return engine;
}

uint64_t cli_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}
