# The fuzzers need clang and a library that is built for them, which their runner sees to.
FUZZ_SHORT_SECONDS = 8
FUZZ_SOAK_SECONDS = 300

fuzz:
	$(top_srcdir)/tests/fuzz/run tests/fuzz/build $(FUZZ_SHORT_SECONDS) 1

soak-fuzz:
	$(top_srcdir)/tests/fuzz/run tests/fuzz/build $(FUZZ_SOAK_SECONDS) 0

clean-local:
	rm -rf tests/fuzz/build

# Whatever is in the folder is a fuzzer or belongs to one, so nothing is listed.
dist-hook:
	$(MKDIR_P) $(distdir)/tests/fuzz
	(cd $(top_srcdir)/tests/fuzz && tar --exclude=./build -cf - .) | \
		tar -C $(distdir)/tests/fuzz -xf -

PHONY_TARGETS += fuzz soak-fuzz
