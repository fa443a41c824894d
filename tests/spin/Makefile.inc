# .ci/run runs these, and `make check` does not: they test the design, and need Spin.
dist_noinst_SCRIPTS += tests/spin/run
EXTRA_DIST += tests/spin/evict.pml tests/spin/fence.pml tests/spin/window.pml
