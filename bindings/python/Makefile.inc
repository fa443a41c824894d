# `./run wheel` builds the Python package, which make only distributes.

dist_noinst_SCRIPTS += bindings/python/build-wheel
EXTRA_DIST += bindings/python/core bindings/python/examples bindings/python/haul tests/python
