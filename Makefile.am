# One non-recursive build. Each folder's Makefile.inc adds to the lists below, with paths from here.

ACLOCAL_AMFLAGS = -I build-aux/m4

# Only the library and its unit tests and fuzzers see src/. The builder's own flags come last.
# JEMALLOC_NO_DEMANGLE keeps the je_ names, which work whatever prefix jemalloc was built with.
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include
INTERNAL_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/src $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS) \
	$(URCU_CFLAGS) $(JEMALLOC_CFLAGS) $(OPENSSL_CFLAGS) $(XXHASH_CFLAGS) -DJEMALLOC_NO_DEMANGLE
# Packing two pointers into a vector register, to store them at once, costs more than it saves.
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden -fno-tree-slp-vectorize $(WARN_CFLAGS)
AM_LDFLAGS = -pthread
AM_TESTS_ENVIRONMENT = export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
	TSAN_OPTIONS="halt_on_error=1 suppressions='$(abs_top_srcdir)/tests/tsan.supp' $$TSAN_OPTIONS";
# A test's output goes to its log. It also reports what it skips on this descriptor, to be seen.
AM_TESTS_ENVIRONMENT += exec 9>&2; export TEST_CONSOLE_FD=9;

libhaul_sources = src/transport/transports.h
lib_LTLIBRARIES = src/libhaul.la
pkgconfig_DATA = haul.pc
bin_PROGRAMS =
noinst_PROGRAMS =
noinst_LTLIBRARIES =
noinst_HEADERS =
check_PROGRAMS =
check_LTLIBRARIES =
check_SCRIPTS =
dist_check_SCRIPTS =
dist_noinst_SCRIPTS = run tests/guest/run tests/guest/init
dist_doc_DATA = README.md
dist_man_MANS =
man_MANS =
EXTRA_PROGRAMS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
DISTCLEANFILES =
EXTRA_DIST = LICENSE .clang-format .clang-tidy src/libhaul.map src/libhaul.abi tests/tsan.supp \
	tests/.clang-tidy packaging
PHONY_TARGETS = soak

include src/base/Makefile.inc
include src/lane/Makefile.inc
include src/memory/Makefile.inc
include src/transport/verbs/Makefile.inc
include src/transport/datagram/Makefile.inc
include src/transport/stream/Makefile.inc
include src/transport/tcp/Makefile.inc
include src/transport/shm/Makefile.inc
include src/session/Makefile.inc
include src/worker/Makefile.inc
include src/queue/Makefile.inc
include src/control/Makefile.inc
include src/api/Makefile.inc
include tools/Makefile.inc
include tools/examples/Makefile.inc
include bindings/mooncake/Makefile.inc
include bindings/python/Makefile.inc
include bench/Makefile.inc
include docs/Makefile.inc
include tests/unit/Makefile.inc
include tests/nic/Makefile.inc
include tests/contract/Makefile.inc
include tests/bench/Makefile.inc
include tests/fault/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/guest/Makefile.inc
include tests/release/Makefile.inc
include tests/spin/Makefile.inc

libhaul_libs = $(IBVERBS_LIBS) $(RDMACM_LIBS) $(URCU_LIBS) $(OPENSSL_LIBS) $(XXHASH_LIBS)

if OWN_JEMALLOC
own_jemalloc = own-jemalloc/lib/libjemalloc_pic.a

$(own_jemalloc):
	$(MAKE) -s -C own-jemalloc MAKEOVERRIDES= lib/libjemalloc_pic.a

distclean-local:
	rm -rf own-jemalloc
endif

# It cannot be unloaded, because threads that have used it run its destructor when they exit.
libhaul_link_flags = $(AM_LDFLAGS) -Wl,-z,nodelete \
	-Wl,--version-script=$(top_srcdir)/src/libhaul.map \
	$(JEMALLOC_PRIVATE_LIBS)

# The library that is installed. It has no assertions.
src_libhaul_la_SOURCES = $(libhaul_sources)
src_libhaul_la_CPPFLAGS = $(INTERNAL_CPPFLAGS)
src_libhaul_la_LIBADD = $(libhaul_libs)
src_libhaul_la_DEPENDENCIES = src/libhaul.map $(own_jemalloc)
src_libhaul_la_LDFLAGS = $(libhaul_link_flags) -version-info $(LIBHAUL_VERSION_INFO)

# The same code with assertions, as an archive for the unit tests, fuzzers and simulation.
CHECKED_CPPFLAGS = $(INTERNAL_CPPFLAGS) -DHAUL_ASSERTIONS
check_LTLIBRARIES += src/libhaul-internal.la
src_libhaul_internal_la_SOURCES = $(libhaul_sources)
src_libhaul_internal_la_CPPFLAGS = $(CHECKED_CPPFLAGS)
src_libhaul_internal_la_LIBADD = $(libhaul_libs) $(JEMALLOC_LIBS)
src_libhaul_internal_la_DEPENDENCIES = $(own_jemalloc)

# The archive's objects as a shared library, for the contract suite. Linking the archive itself
# would pass on -ljemalloc. Without -rpath, libtool would not make it shared.
check_LTLIBRARIES += src/libhaul-checked.la
src_libhaul_checked_la_SOURCES =
src_libhaul_checked_la_LIBADD = $(src_libhaul_internal_la_OBJECTS) $(libhaul_libs)
src_libhaul_checked_la_DEPENDENCIES = $(src_libhaul_internal_la_OBJECTS) src/libhaul.map \
	$(own_jemalloc)
src_libhaul_checked_la_LDFLAGS = $(libhaul_link_flags) -avoid-version -rpath /nowhere

include_HEADERS = include/haul.h

soak: soak-faults soak-fuzz

.PHONY: $(PHONY_TARGETS)
