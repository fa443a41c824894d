libhaul_sources += \
	src/peer/auth.c \
	src/peer/auth.h \
	src/peer/conn.c \
	src/peer/conn.h \
	src/peer/control.c \
	src/peer/control.h \
	src/peer/dial.c \
	src/peer/fence.c \
	src/peer/handshake.c \
	src/peer/keyfile.c \
	src/peer/line.c \
	src/peer/listener.c \
	src/peer/pairing.c \
	src/peer/pairing.h \
	src/peer/peer.c \
	src/peer/peer.h \
	src/peer/rail.c \
	src/peer/record.c \
	src/peer/record.h
