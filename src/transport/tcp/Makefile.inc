libhaul_sources += \
	src/transport/tcp/tcp.c
