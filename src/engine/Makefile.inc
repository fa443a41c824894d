libhaul_sources += \
	src/engine/buffers.c \
	src/engine/engine.c \
	src/engine/engine.h \
	src/engine/metrics.c \
	src/engine/peers.c \
	src/engine/queues.c
