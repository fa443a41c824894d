/* Small things that every file of the benchmarks may need. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */
#include <time.h>
#include <unistd.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define NS_PER_US 1000ULL
#define NS_PER_MS 1000000ULL
#define NS_PER_S 1000000000ULL
#define PAGE 4096

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(string, first) __attribute__((format(printf, string, first)))

/* For a number that one thread writes and others read. They cost what a plain access does. */
#define PUBLISH(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)
#define OBSERVE(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/* The time that all threads of this process have run, in the kernel too. */
static inline uint64_t cpu_ns(void)
{
	return clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static inline struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

/* The most that either side takes for spans: half of the host's memory. */
static inline uint64_t memory_limit(void)
{
	return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / 2;
}
