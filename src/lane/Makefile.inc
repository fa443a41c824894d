libhaul_sources += \
	src/lane/device.h \
	src/lane/lane.h \
	src/lane/ledger.h \
	src/lane/transport.h
