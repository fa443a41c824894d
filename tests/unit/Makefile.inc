if HAVE_CHECK
check_PROGRAMS += tests/unit/unit
TESTS += tests/unit/unit

tests_unit_unit_SOURCES = \
	tests/tsan.c \
	tests/unit/abi.c \
	tests/unit/address.c \
	tests/unit/arena.c \
	tests/unit/config.c \
	tests/unit/exposed.c \
	tests/unit/fake_peer.c \
	tests/unit/fake_peer.h \
	tests/unit/features.c \
	tests/unit/fixture.c \
	tests/unit/fixture.h \
	tests/unit/golden.c \
	tests/unit/growth.c \
	tests/unit/inbound.c \
	tests/unit/index.c \
	tests/unit/keys.c \
	tests/unit/lane_states.c \
	tests/unit/ledger.c \
	tests/unit/log.c \
	tests/unit/mailbox.c \
	tests/unit/main.c \
	tests/unit/message_states.c \
	tests/unit/op_states.c \
	tests/unit/peer.c \
	tests/unit/process.c \
	tests/unit/quirks.c \
	tests/unit/rails.c \
	tests/unit/region.c \
	tests/unit/scheduling.c \
	tests/unit/share.c \
	tests/unit/timer.c \
	tests/unit/unit.h \
	tests/unit/wire.c
tests_unit_unit_CPPFLAGS = $(CHECKED_CPPFLAGS) $(CHECK_CFLAGS)
tests_unit_unit_LDADD = src/libhaul-internal.la $(CHECK_LIBS)
tests_unit_unit_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=clock_gettime,--wrap=subscriptions_deliver
endif
