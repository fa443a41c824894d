libhaul_sources += \
	src/session/engine_shared.h \
	src/session/follower.c \
	src/session/follower.h \
	src/session/handoff.h \
	src/session/history.c \
	src/session/history.h \
	src/session/inbound.c \
	src/session/inbound.h \
	src/session/queue_shared.c \
	src/session/queue_shared.h \
	src/session/remote_engine.c \
	src/session/remote_engine.h \
	src/session/session.c \
	src/session/session.h \
	src/session/subscriptions.c \
	src/session/subscriptions.h
