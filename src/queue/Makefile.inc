libhaul_sources += \
	src/queue/load.c \
	src/queue/queue.c \
	src/queue/queue.h \
	src/queue/submit.c
