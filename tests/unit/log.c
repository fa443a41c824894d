/* The log: levels, escapes and the rate limit. */
#include "base/clock.h"
#include "fixture.h"

static struct log book;
static char last[HAUL_TEXT_MAX];
static unsigned lines;

static void record(void *arg, enum haul_log_level level, const char *line)
{
	require(arg == &book && level <= HAUL_LOG_WARNING);
	text_format(last, sizeof(last), "%s", line);
	lines++;
}

static void open_log(void)
{
	const struct config config = { .log = record,
				       .log_arg = &book,
				       .log_level = HAUL_LOG_WARNING };

	lines = 0;
	log_init(&book, &config);
}

START_TEST(lines_are_filtered_and_escaped)
{
	open_log();
	log_line(&book, HAUL_LOG_INFO, "unwanted");
	log_line(&book, HAUL_LOG_WARNING, "peer %s", "a\n\033b");
	log_fini(&book);
	ck_assert_uint_eq(lines, 1);
	ck_assert_str_eq(last, "peer a\\x0a\\x1bb");
}
END_TEST

/* The window is moved by hand, so that the machine's speed does not matter. */
static void flood(unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		book.window_start = clock_now();
		log_line(&book, HAUL_LOG_ERROR, "flood");
	}
}

START_TEST(dropped_lines_are_counted)
{
	open_log();
	flood(130);
	ck_assert_uint_eq(lines, 100);
	book.window_start -= SECOND;
	log_line(&book, HAUL_LOG_ERROR, "later");
	ck_assert_uint_eq(lines, 102);
	flood(106);
	log_fini(&book);
	require(strstr(last, "7 log lines were dropped") == last);
}
END_TEST

void log_tests(TCase *tests)
{
	tcase_add_test(tests, lines_are_filtered_and_escaped);
	tcase_add_test(tests, dropped_lines_are_counted);
}
