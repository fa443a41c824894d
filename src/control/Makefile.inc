libhaul_sources += \
	src/control/auth.c \
	src/control/auth.h \
	src/control/conn.c \
	src/control/conn.h \
	src/control/control.c \
	src/control/control.h \
	src/control/dial.c \
	src/control/fence.c \
	src/control/handshake.c \
	src/control/keys.c \
	src/control/lane.c \
	src/control/listener.c \
	src/control/pairing.c \
	src/control/pairing.h \
	src/control/peer.c \
	src/control/peer.h \
	src/control/rail.c \
	src/control/record.c \
	src/control/record.h
