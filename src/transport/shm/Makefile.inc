libhaul_sources += \
	src/transport/shm/copy.c \
	src/transport/shm/copy.h \
	src/transport/shm/handover.c \
	src/transport/shm/handover.h \
	src/transport/shm/mapping.c \
	src/transport/shm/mapping.h \
	src/transport/shm/ring.c \
	src/transport/shm/ring.h \
	src/transport/shm/shm.c
