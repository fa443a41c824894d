noinst_PROGRAMS += tools/examples/hello tools/examples/store tools/examples/reactors

tools_examples_hello_LDADD = src/libhaul.la
tools_examples_store_LDADD = src/libhaul.la
tools_examples_reactors_LDADD = src/libhaul.la
