# The haul command and the nbdkit plugin, on the public API only.

TOOLS_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/tools $(XXHASH_CFLAGS) $(URING_CFLAGS) \
	$(MICROHTTPD_CFLAGS)

bin_PROGRAMS += tools/haul
dist_man_MANS += docs/man/haul.1
dist_doc_DATA += docs/file-protocol.md
tools_haul_CPPFLAGS = $(TOOLS_CPPFLAGS)
tools_haul_LDADD = src/libhaul.la
tools_haul_SOURCES = tools/cli/main.c tools/cli/cli.c tools/cli/cli.h tools/cli/print.c \
	tools/cli/info.c tools/cli/ping.c tools/cli/keygen.c tools/cli/keys.c

noinst_LTLIBRARIES += tools/libfileclient.la
tools_libfileclient_la_CPPFLAGS = $(TOOLS_CPPFLAGS)
tools_libfileclient_la_LIBADD = $(XXHASH_LIBS)
tools_libfileclient_la_SOURCES = tools/file/protocol.c tools/file/protocol.h \
	tools/file/client.c tools/file/client.h

tools_haul_LDADD += tools/libfileclient.la
tools_haul_SOURCES += tools/cli/ls.c tools/cli/cp.c \
	tools/cli/operands.c tools/cli/operands.h tools/cli/single.c tools/cli/single.h \
	tools/cli/copy.c tools/cli/copy.h tools/cli/batches.c tools/cli/chunks.c \
	tools/cli/job.c tools/cli/job.h tools/cli/progress.c tools/cli/progress.h \
	tools/file/store.c tools/file/store.h tools/file/aside.c tools/file/aside.h \
	tools/file/attr.c tools/file/attr.h \
	tools/file/handle.c tools/file/holes.c tools/file/list.c tools/file/put.c \
	tools/file/transfer.c tools/file/transfer.h tools/file/pool.c tools/file/pool.h \
	tools/file/wait.c tools/file/wait.h

if HAVE_URING
tools_haul_LDADD += $(URING_LIBS) $(MICROHTTPD_LIBS)
tools_haul_SOURCES += tools/cli/serve.c tools/file/server.c tools/file/server.h tools/file/core.c \
	tools/cli/journal.c tools/cli/journal.h tools/cli/metrics.c tools/cli/metrics.h \
	tools/file/sweep.c tools/file/sweep.h
endif

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = tools/completion/haul tools/completion/haul-bench

if HAVE_NBDKIT
nbdkitplugin_LTLIBRARIES = tools/nbdkit-haul-plugin.la
dist_man_MANS += docs/man/nbdkit-haul-plugin.1
tools_nbdkit_haul_plugin_la_SOURCES = tools/nbdkit/plugin.c tools/nbdkit/link.c tools/nbdkit/link.h
tools_nbdkit_haul_plugin_la_CPPFLAGS = $(TOOLS_CPPFLAGS) $(NBDKIT_CFLAGS)
tools_nbdkit_haul_plugin_la_LIBADD = tools/libfileclient.la src/libhaul.la
# It stays loaded, because jemalloc and liburcu leave thread destructors behind.
tools_nbdkit_haul_plugin_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -shared \
	-Wl,-z,nodelete
endif

include tests/tools/Makefile.inc
