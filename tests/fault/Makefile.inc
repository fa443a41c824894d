# The simulation sees only haul.h. It links the library's objects, so that --wrap reaches their calls.
check_PROGRAMS += tests/fault/sim tests/fault/sim-guest
TESTS += tests/fault/sim
sim_sources = tests/fault/sim.h tests/fault/actor.c tests/fault/buffers.c \
	tests/fault/check.c tests/fault/client.c tests/fault/faults.c tests/fault/letters.c \
	tests/fault/main.c tests/fault/node.c tests/fault/peers.c tests/fault/relay.c \
	tests/fault/round.c tests/fault/server.c tests/fault/support.c tests/fault/wrap.c
tests_fault_sim_SOURCES = $(sim_sources) tests/fault/model.c
tests_fault_sim_CPPFLAGS = $(AM_CPPFLAGS) $(IBVERBS_CFLAGS)
tests_fault_sim_LDADD = tests/nic/libnic.la src/libhaul-internal.la
tests_fault_sim_LDFLAGS = $(AM_LDFLAGS) -no-install \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc \
	-Wl,--wrap=clock_gettime,--wrap=connect,--wrap=pthread_create,--wrap=ibv_reg_mr_iova2

tests_fault_sim_guest_SOURCES = $(sim_sources) tests/fault/guest.c
tests_fault_sim_guest_CPPFLAGS = $(tests_fault_sim_CPPFLAGS)
tests_fault_sim_guest_LDADD = src/libhaul-internal.la
tests_fault_sim_guest_LDFLAGS = $(tests_fault_sim_LDFLAGS)

dist_noinst_SCRIPTS += tests/fault/mutants

# Seed 0 picks one. The short soak is for builds that are slow, such as TSan's.
SOAK_SEED = 0

soak-faults: tests/fault/sim$(EXEEXT)
	$(AM_TESTS_ENVIRONMENT) tests/fault/sim --seed $(SOAK_SEED) --ops 10000000 --faults 10000

soak-faults-short: tests/fault/sim$(EXEEXT)
	$(AM_TESTS_ENVIRONMENT) tests/fault/sim --seed $(SOAK_SEED) --faults 2000

# For a build without sanitizers, which would speak before the checker did.
check-mutants: tests/fault/sim$(EXEEXT)
	COMPILE='$(CC) $(CHECKED_CPPFLAGS) $(CPPFLAGS) -std=gnu11 $(CFLAGS)' \
	LINK='$(LIBTOOL) --quiet --tag=CC --mode=link $(CC) $(CFLAGS) $(tests_fault_sim_LDFLAGS) $(LDFLAGS) $(tests_fault_sim_OBJECTS)' \
	LIBRARIES='$(tests_fault_sim_LDADD) $(LIBS)' $(top_srcdir)/tests/fault/mutants

PHONY_TARGETS += soak-faults soak-faults-short check-mutants
