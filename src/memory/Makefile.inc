libhaul_sources += \
	src/memory/arena.c \
	src/memory/arena.h \
	src/memory/cache.c \
	src/memory/cache.h \
	src/memory/chunk.c \
	src/memory/chunk.h \
	src/memory/exposed.c \
	src/memory/exposed.h \
	src/memory/exposure.c \
	src/memory/extents.c \
	src/memory/internal.h \
	src/memory/mapping.c \
	src/memory/mapping.h \
	src/memory/memory.c \
	src/memory/memory.h \
	src/memory/pages.c \
	src/memory/region.c \
	src/memory/region.h \
	src/memory/registrations.c \
	src/memory/share.c \
	src/memory/share.h \
	src/memory/tree.c \
	src/memory/tree.h
