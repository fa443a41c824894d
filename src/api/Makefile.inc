libhaul_sources += \
	src/api/buffers.c \
	src/api/engine.c \
	src/api/engine.h \
	src/api/metrics.c \
	src/api/peers.c \
	src/api/queues.c
