contract_harness = \
	tests/contract/harness.h \
	tests/contract/main.c \
	tests/contract/setting.c \
	tests/contract/check.c \
	tests/contract/support.c \
	tests/contract/node.c \
	tests/contract/ops.c \
	tests/contract/crowd.h \
	tests/contract/crowd.c \
	tests/contract/far.h \
	tests/contract/far.c \
	tests/contract/relay.h \
	tests/contract/relay.c \
	tests/tsan.c

contract_tests = \
	tests/contract/access.c \
	tests/contract/atomics.c \
	tests/contract/auth.c \
	tests/contract/blame.c \
	tests/contract/calls.c \
	tests/contract/checksums.c \
	tests/contract/config.c \
	tests/contract/counters.c \
	tests/contract/datagrams.c \
	tests/contract/deadlines.c \
	tests/contract/deaths.c \
	tests/contract/draining.c \
	tests/contract/endings.c \
	tests/contract/gather.c \
	tests/contract/grants.c \
	tests/contract/inbound.c \
	tests/contract/links.c \
	tests/contract/memory.c \
	tests/contract/messages.c \
	tests/contract/neighbours.c \
	tests/contract/networks.c \
	tests/contract/ordering.c \
	tests/contract/peers.c \
	tests/contract/priorities.c \
	tests/contract/process.c \
	tests/contract/queues.c \
	tests/contract/quota.c \
	tests/contract/rails.c \
	tests/contract/reactor.c \
	tests/contract/scale.c \
	tests/contract/shortage.c \
	tests/contract/tenants.c \
	tests/contract/tls.c \
	tests/contract/transfer.c \
	tests/contract/wide_atomics.c

contract_model_tests = \
	tests/contract/model.h \
	tests/contract/model_crowds.c \
	tests/contract/model_datagrams.c \
	tests/contract/model_devices.c \
	tests/contract/model_faults.c \
	tests/contract/model_hosts.c \
	tests/contract/model_loans.c \
	tests/contract/model_memory.c

# Each of these is a line of shell, so that every setting has its own log and verdict.
contract_full = tests/contract/on-tcp tests/contract/on-shm tests/contract/on-mlx5
contract_brief = tests/contract/on-tcp+reactor tests/contract/on-rxe+direct \
	tests/contract/on-irdma tests/contract/on-bnxt_re tests/contract/on-ib \
	tests/contract/on-mlx5+plain+reactor tests/contract/on-mlx5+datagrams
# For the command line: some of the above.
CONTRACT_SETTINGS = $(contract_full) $(contract_brief)

$(contract_full) $(contract_brief): Makefile
	$(AM_V_GEN)$(MKDIR_P) tests/contract && \
	case ' $(contract_brief) ' in *' $@ '*) how=--brief ;; *) how= ;; esac && \
	printf '#!/bin/sh\nexec "$$top_srcdir/tests/contract/run" %s %s $$CONTRACT_FLAGS\n' \
		"$$(echo $@ | sed 's/.*on-//')" "$$how" >$@ && chmod +x $@

CLEANFILES += $(contract_full) $(contract_brief)
dist_check_SCRIPTS += tests/contract/run
EXTRA_DIST += tests/contract/script.sh tests/skip.sh
dist_check_SCRIPTS += tests/contract/bench tests/contract/examples
TESTS += tests/contract/bench tests/contract/examples

if HAVE_CHECK
check_PROGRAMS += tests/contract/contract tests/contract/contract-model
check_SCRIPTS += $(contract_full) $(contract_brief)
TESTS += $(CONTRACT_SETTINGS)

tests_contract_contract_SOURCES = $(contract_harness) $(contract_tests) \
	tests/contract/fabric_host.c
tests_contract_contract_LDADD = src/libhaul-checked.la $(CHECK_LIBS) \
	$(OPENSSL_LIBS) $(XXHASH_LIBS)
tests_contract_contract_LDFLAGS = $(AM_LDFLAGS) -no-install

tests_contract_contract_model_SOURCES = $(contract_harness) $(contract_tests) \
	tests/contract/fabric_model.c $(contract_model_tests)
tests_contract_contract_model_LDADD = tests/nic/libnic.la src/libhaul-checked.la $(CHECK_LIBS) \
	$(OPENSSL_LIBS) $(XXHASH_LIBS)
tests_contract_contract_model_LDFLAGS = $(AM_LDFLAGS) -no-install
endif
