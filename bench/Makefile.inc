bin_PROGRAMS += bench/haul-bench
bench_haul_bench_SOURCES = bench/main.c bench/util.h bench/protocol.h \
	bench/options.c bench/options.h bench/side.c bench/side.h \
	bench/pattern.c bench/pattern.h bench/histogram.c bench/histogram.h \
	bench/target.c bench/target.h bench/spans.c bench/spans.h \
	bench/client.c bench/client.h bench/trial.c bench/trial.h \
	bench/rounds.c bench/rounds.h bench/reverse.c bench/reverse.h \
	bench/stream.c bench/stream.h bench/ask.c bench/verify.c bench/buffer.c bench/buffer.h \
	bench/report.c bench/report.h bench/fields.c bench/plot.c bench/plot.h \
	bench/signals.c bench/signals.h bench/usage.c bench/usage.h
bench_haul_bench_LDADD = src/libhaul.la -lm

noinst_PROGRAMS += bench/micro
bench_micro_SOURCES = bench/micro.c bench/util.h
bench_micro_LDADD = src/libhaul.la

noinst_PROGRAMS += bench/cost
bench_cost_SOURCES = bench/cost.c bench/util.h
bench_cost_LDADD = src/libhaul.la

noinst_PROGRAMS += bench/blocks
bench_blocks_LDADD = src/libhaul.la

dist_noinst_SCRIPTS += bench/compare bench/python
EXTRA_DIST += bench/comparison/__init__.py bench/comparison/files.py bench/comparison/meters.py \
	bench/comparison/model.py bench/comparison/report.py bench/comparison/rig.py \
	bench/comparison/rows.py bench/comparison/costs.py bench/comparison/profile.py \
	bench/comparison/page.py bench/comparison/release.py
