libhaul_sources += \
	src/transport/stream/input.c \
	src/transport/stream/output.c \
	src/transport/stream/packet.h \
	src/transport/stream/stream.c \
	src/transport/stream/stream.h
