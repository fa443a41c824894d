libhaul_sources += \
	src/worker/core/op.c \
	src/worker/core/op.h \
	src/worker/core/worker.h \
	src/worker/grant/grant.c \
	src/worker/grant/grant.h \
	src/worker/loop.c \
	src/worker/message/frame.c \
	src/worker/message/frame.h \
	src/worker/message/inbox.c \
	src/worker/message/message.c \
	src/worker/message/message.h \
	src/worker/message/outbox.c \
	src/worker/message/rendezvous.c \
	src/worker/message/service.c \
	src/worker/message/service.h \
	src/worker/path/channel.c \
	src/worker/path/lane.c \
	src/worker/path/lane.h \
	src/worker/path/peer.c \
	src/worker/path/peer.h \
	src/worker/rma/detour.c \
	src/worker/rma/plain.c \
	src/worker/rma/plain.h \
	src/worker/rma/slices.c \
	src/worker/rma/transfer.c \
	src/worker/rma/transfer.h
