/*
 * Code that all commands of `haul` share: options, the engine, and output. Runs on the main thread.
 */
#pragma once

#include <getopt.h>
#include <haul.h>
#include <stdbool.h>
#include <stdio.h>

#include "file/client.h"

#define EXIT_USAGE 2
#define NS_PER_S 1000000000u
#define CLI_SETTINGS_MAX 128

/*
 * Every command's table of long options ends with CLI_OPTIONS. The values of a command's own
 * options start at CLI_OWN.
 */
enum {
	CLI_JSON = 256,
	CLI_HELP,
	CLI_VERSION,
	CLI_OWN
};
/* clang-format off */
#define CLI_OPTIONS \
	{ "help", no_argument, NULL, CLI_HELP }, \
	{ "version", no_argument, NULL, CLI_VERSION }, \
	{ "json", no_argument, NULL, CLI_JSON }, \
	{ "option", required_argument, NULL, 'o' }, \
	{ 0 }
/* clang-format on */

struct cli;

struct command {
	const char *name;
	const char *summary;
	const char *usage; /* its operands, a blank line, and its options */
	bool has_h;        /* -h is an option of its own, and does not ask for help */
	int (*run)(struct cli *cli);
};

struct cli {
	const struct command *command; /* NULL until it is known */
	int argc;
	char **argv; /* after the last option, the operands */
	bool json;
	unsigned settings;
	const char *setting[CLI_SETTINGS_MAX];
	haul_log_fn *log; /* for the engine, in place of standard error; or NULL */
	void *log_arg;
};

extern const struct command info_command, ping_command, keygen_command, keys_command;
extern const struct command serve_command, cp_command, ls_command;

void cli_help(const struct cli *cli);

/*
 * Handles the common options, and returns the next option that is specific to the command, or -1 at
 * the end. `shorts` must include "ho:".
 */
int cli_option(struct cli *cli, const char *shorts, const struct option *longs);
void cli_operands(const struct cli *cli, int least, int most);
struct file_url cli_url(const struct cli *cli, const char *text);

/* Takes HOST:PORT, with or without haul://, and returns a URL that has no path. */
struct file_url cli_address(const struct cli *cli, const char *text);

uint64_t cli_time(const struct cli *cli, const char *option, const char *text);

__attribute__((noreturn, format(printf, 2, 3))) void cli_misuse(const struct cli *cli,
								const char *format, ...);

/* Prints one line, escaped, to the standard error. Returns EXIT_FAILURE. */
__attribute__((format(printf, 1, 2))) int cli_fail(const char *format, ...);

/*
 * Opens an engine with the command's defaults, which the user's settings override. On failure,
 * prints the error and returns NULL.
 */
struct haul_engine *cli_engine(const struct cli *cli, const char *defaults);

uint64_t cli_now(void);

/* ---- print.c ---- */

/* Prints text, escaping any byte that could confuse a terminal or a program that reads lines. */
void print_escaped(FILE *out, const char *text, size_t length);

#define SIZE_TEXT 16
const char *size_text(char text[SIZE_TEXT], double bytes);

/* Prints JSON to the standard output, one value per line. `key` is NULL outside an object. */
struct json {
	unsigned depth;
	bool comma;
};

void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);
void json_bytes(struct json *json, const char *key, const char *text, size_t length);
void json_text(struct json *json, const char *key, const char *text);
void json_bool(struct json *json, const char *key, bool value);
__attribute__((format(printf, 3, 4))) void json_value(struct json *json, const char *key,
						      const char *format, ...);
