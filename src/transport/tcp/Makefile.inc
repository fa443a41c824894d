libhaul_sources += \
	src/transport/tcp/tcp.c \
	src/transport/tcp/yield.c \
	src/transport/tcp/yield.h
