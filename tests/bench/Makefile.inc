check_LTLIBRARIES += tests/bench/libspoil.la tests/bench/libtrace.la
tests_bench_libspoil_la_SOURCES = tests/bench/spoil.c
tests_bench_libspoil_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere -avoid-version
tests_bench_libtrace_la_SOURCES = tests/bench/trace.c
tests_bench_libtrace_la_LDFLAGS = $(tests_bench_libspoil_la_LDFLAGS)

dist_check_SCRIPTS += tests/bench/verify tests/bench/patterns tests/bench/reports tests/bench/compare
TESTS += tests/bench/verify tests/bench/patterns tests/bench/reports tests/bench/compare
