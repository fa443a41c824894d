libhaul_sources += \
	src/queue/cancel.c \
	src/queue/fields.c \
	src/queue/fields.h \
	src/queue/lease.c \
	src/queue/lease.h \
	src/queue/load.c \
	src/queue/load.h \
	src/queue/queue.c \
	src/queue/queue.h \
	src/queue/reap.c \
	src/queue/result.c \
	src/queue/room.c \
	src/queue/room.h \
	src/queue/slots.c \
	src/queue/submit.c
