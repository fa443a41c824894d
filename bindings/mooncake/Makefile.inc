# Mooncake's C interface, on the public API only.

if WITH_MOONCAKE
lib_LTLIBRARIES += bindings/mooncake/libhaul-mooncake.la
bindings_mooncake_libhaul_mooncake_la_SOURCES = bindings/mooncake/layer.h \
	bindings/mooncake/batch.c bindings/mooncake/buffers.c bindings/mooncake/engine.c \
	bindings/mooncake/job.c bindings/mooncake/ranges.c bindings/mooncake/segments.c \
	bindings/mooncake/serve.c
bindings_mooncake_libhaul_mooncake_la_LIBADD = src/libhaul.la
bindings_mooncake_libhaul_mooncake_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0

mooncakedir = $(includedir)/haul-mooncake
mooncake_HEADERS = bindings/mooncake/transfer_engine_c.h
pkgconfig_DATA += bindings/mooncake/haul-mooncake.pc

if HAVE_CHECK
check_PROGRAMS += tests/mooncake/layer
TESTS += tests/mooncake/layer
tests_mooncake_layer_SOURCES = tests/mooncake/layer.c tests/tsan.c
tests_mooncake_layer_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/bindings/mooncake $(CHECK_CFLAGS)
tests_mooncake_layer_LDADD = tests/nic/libnic.la bindings/mooncake/libhaul-mooncake.la $(CHECK_LIBS)
tests_mooncake_layer_LDFLAGS = $(AM_LDFLAGS) -no-install
endif
endif
