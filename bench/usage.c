/* What haul-bench tells its user, apart from figures: its help, and its errors. Any thread. */
#include "usage.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char usage_text[] =
	"Usage: haul-bench [OPTION]...                run a client and a target in one process\n"
	"       haul-bench --listen ADDR [OPTION]...  run only a target, until it is stopped\n"
	"       haul-bench ADDR [OPTION]...           run only a client, against ADDR\n"
	"ADDR is HOST:PORT or haul://HOST:PORT.\n"
	"\n"
	"Workload:\n"
	"  --op OP             write (default), read, send, call (an echo), cas, faa, or\n"
	"                      lend (a call that lends --size bytes for the target to read)\n"
	"  --size BYTES,...    the op sizes, such as 4K,1M, or 4K-1M for each doubling\n"
	"                      (default: 64 B to 4 MiB); atomics are always 8 bytes\n"
	"  --span BYTES        how much memory each thread cycles through, on each side\n"
	"                      and for each peer (default: size times depth, in all)\n"
	"  --scatter           read or write the span in a scattered order\n"
	"  --memory KIND       keep the client's data in haul's arena (default), in its own\n"
	"                      registered memory, or in plain unregistered memory:\n"
	"                      arena, own or plain\n"
	"  --peers N           open N sessions to the target, and use them in turn\n"
	"  --segments N        split each read or write into N segments\n"
	"  --visible           complete a write only when the target's CPU can read it\n"
	"  --depth N           keep N ops in flight for each thread\n"
	"                      (default: 2 to 128, depending on the size)\n"
	"  --batch N           submit N ops at a time (default: depth / 4, at most 32)\n"
	"  --rate N            offer N ops a second, and time each from when it was due\n"
	"  --bidirectional     have the target run the same ops against the client\n"
	"  --seconds S         run each size for S seconds (default: 1)\n"
	"  --count N           stop after N ops in total, in place of --seconds\n"
	"  --warmup S          run for S seconds before measuring\n"
	"  --deadline MS       give each op MS milliseconds (default: the engine's timeout)\n"
	"  --verify            check every byte against a pattern that changes with each op\n"
	"  --mappable          ask the target for memory that clients on its host can map\n"
	"  --home cpu|nic      execute atomics on the target's CPU (default) or its NIC\n"
	"  --beside BYTES      keep one write of this size in flight in the background\n"
	"  --priority P        give the ops this priority: high, normal (default) or low\n"
	"  --beside-priority P\n"
	"                      the same for the write of --beside\n"
	"  --limit BYTES       limit each thread's queue to BYTES a second\n"
	"  --checksum          have haul check each op's bytes with HAUL_CHECKSUM\n"
	"  --idle N            open N more sessions before measuring, and leave them idle\n"
	"\n"
	"Output:\n"
	"  --interval S        also report every S seconds. Ctrl-C reports, and stops\n"
	"  --json              print one JSON object for each report\n"
	"  --csv               print a header, and one line for each report\n"
	"  --plot FILE.svg     draw the rate and the latency against the size\n"
	"\n"
	"Client and target:\n"
	"  --transport NAME    auto (default), shm, verbs or tcp\n"
	"  --threads N         submit ops from N threads (default: --workers, or 1)\n"
	"  --workers N         give the engine N workers (default: --threads)\n"
	"  --reactor           let each thread drive its own worker; no worker threads\n"
	"  --cpus LIST         run the threads and workers on these CPUs, such as 0,2-3\n"
	"  -o KEY=VALUE        set a configuration key, such as devices=mlx5_0 or auth=none\n"
	"\n"
	"Only with --listen:\n"
	"  --clients N         start N clients together, and report their total\n"
	"\n"
	"Only for a target in the same process:\n"
	"  --target-cpus LIST  run the target on these CPUs (default: not the client's)\n"
	"  -O KEY=VALUE        set a key for the target only; overrides -o\n"
	"\n"
	"Exit status: 0 for success, 1 if a connection or transfer failed, 2 for bad usage.\n";

static PRINTF(1, 0) void vcomplain(const char *format, va_list args)
{
	flockfile(stderr);
	fputs("haul-bench: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	funlockfile(stderr);
}

void complain(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vcomplain(format, args);
	va_end(args);
}

void exit_with_hint(void)
{
	fputs("Try 'haul-bench --help'.\n", stderr);
	exit(EXIT_USAGE);
}

void refuse(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vcomplain(format, args);
	va_end(args);
	exit_with_hint();
}
