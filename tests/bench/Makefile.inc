check_LTLIBRARIES += tests/bench/libspoil.la
tests_bench_libspoil_la_SOURCES = tests/bench/spoil.c
tests_bench_libspoil_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere -avoid-version

dist_check_SCRIPTS += tests/bench/verify
TESTS += tests/bench/verify
