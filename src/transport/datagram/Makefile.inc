libhaul_sources += \
	src/transport/datagram/datagram.h \
	src/transport/datagram/header.h \
	src/transport/datagram/input.c \
	src/transport/datagram/mux.c \
	src/transport/datagram/output.c
