libhaul_sources += \
	src/transport/verbs/adapter.c \
	src/transport/verbs/bringup.c \
	src/transport/verbs/cm.c \
	src/transport/verbs/complete.c \
	src/transport/verbs/direct.c \
	src/transport/verbs/endpoint.c \
	src/transport/verbs/hotplug.c \
	src/transport/verbs/lane.c \
	src/transport/verbs/limits.c \
	src/transport/verbs/port.c \
	src/transport/verbs/post.c \
	src/transport/verbs/qp.c \
	src/transport/verbs/rdma_core.c \
	src/transport/verbs/registration.c \
	src/transport/verbs/transport.c \
	src/transport/verbs/verbs.h \
	src/transport/verbs/window.c \
	src/transport/verbs/worker_device.c
