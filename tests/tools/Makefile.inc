# Tests of the haul command and the nbdkit plugin. tests/guest/suite runs `guest`.

EXTRA_DIST += tests/tools/lib.sh
dist_noinst_SCRIPTS += tests/tools/guest tests/tools/soak
dist_check_SCRIPTS += tests/tools/command tests/tools/copy tests/tools/confine tests/tools/crash \
	tests/tools/serve tests/tools/nbd

if HAVE_URING
TESTS += tests/tools/command tests/tools/copy tests/tools/confine tests/tools/crash

check_PROGRAMS += tests/tools/protocol
tests_tools_protocol_CPPFLAGS = $(TOOLS_CPPFLAGS)
tests_tools_protocol_LDADD = tools/libfileclient.la src/libhaul.la
tests_tools_protocol_LDFLAGS = $(AM_LDFLAGS) -no-install

if HAVE_MICROHTTPD
TESTS += tests/tools/serve
endif

if HAVE_NBDKIT
TESTS += tests/tools/nbd
endif
endif

PHONY_TARGETS += soak-tools
soak-tools: tools/haul
	$(AM_TESTS_ENVIRONMENT) $(top_srcdir)/tests/tools/soak
