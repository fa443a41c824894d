# .ci/run runs these, and `make check` does not: they need the git history.
dist_noinst_SCRIPTS += tests/release/build tests/release/run tests/release/suite
EXTRA_DIST += tests/release/releases tests/release/corrected tests/release/ops.h \
	tests/release/ops.c tests/release/client.c tests/release/server.c
