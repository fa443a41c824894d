/* Dice, time, memory and verdicts. Any thread. */
#include <stdarg.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "sim.h"

/* SplitMix64, whose streams differ however close their seeds are. */
uint64_t dice_next(struct dice *dice)
{
	uint64_t value = dice->state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

uint32_t roll(struct dice *dice, uint32_t sides)
{
	return (uint32_t)(dice_next(dice) % sides);
}

bool one_in(struct dice *dice, uint32_t odds)
{
	return !roll(dice, odds);
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(unsigned milliseconds)
{
	usleep(milliseconds * 1000);
}

void *pages_new(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		die("cannot map %zu bytes: %s", size, strerror(errno));
	return pages;
}

void pages_free(void *pages, size_t size)
{
	munmap(pages, size);
}

static _Noreturn __attribute__((format(printf, 2, 0))) void end(const char *title,
								const char *format, va_list args)
{
	flockfile(stderr); /* for good, so that there is one verdict */
	fprintf(stderr, "FAIL: %s", title);
	vfprintf(stderr, format, args);
	fprintf(stderr, "\n  (seed %ju, profile %s, %s)\n", (uintmax_t)world.seed,
		world.profile ? world.profile : "none", world.options);
	_exit(EXIT_FAILURE);
}

void breach(unsigned promise, const char *format, ...)
{
	char title[32];
	va_list args;

	snprintf(title, sizeof(title), "promise %u: ", promise);
	va_start(args, format);
	end(title, format, args);
}

void die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	end("", format, args);
}
