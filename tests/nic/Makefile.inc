# The NIC model. -rpath makes libtool build a shared library, though it is never installed.
check_LTLIBRARIES += tests/nic/libnic.la
tests_nic_libnic_la_SOURCES = tests/nic/nic.h tests/nic/model.h tests/nic/cm.h \
	tests/nic/address.c tests/nic/datagram.c \
	tests/nic/cm.c tests/nic/cm_id.c tests/nic/control.c tests/nic/cq.c tests/nic/device.c \
	tests/nic/execute.c tests/nic/memory.c tests/nic/names.c tests/nic/post.c tests/nic/qp.c \
	tests/nic/recv.c tests/nic/sync.c tests/nic/wire.c
tests_nic_libnic_la_CPPFLAGS = $(AM_CPPFLAGS) $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS)
tests_nic_libnic_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default
tests_nic_libnic_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere -avoid-version

EXTRA_DIST += tests/nic/.clang-format

check_PROGRAMS += tests/nic/test-nic
TESTS += tests/nic/test-nic
tests_nic_test_nic_SOURCES = tests/nic/fixture.h tests/nic/fixture.c tests/nic/test_rules.c \
	tests/nic/test_faults.c tests/nic/test_cm.c tests/nic/test_datagrams.c
tests_nic_test_nic_CPPFLAGS = $(AM_CPPFLAGS) $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS) $(CHECK_CFLAGS)
tests_nic_test_nic_LDADD = tests/nic/libnic.la $(CHECK_LIBS)
