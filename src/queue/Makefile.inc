libhaul_sources += \
	src/queue/load.c \
	src/queue/queue.c \
	src/queue/queue.h \
	src/queue/reap.c \
	src/queue/result.c \
	src/queue/slots.c \
	src/queue/submit.c
