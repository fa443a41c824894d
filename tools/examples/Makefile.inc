noinst_PROGRAMS += tools/examples/hello tools/examples/chunk-server tools/examples/chunk-client \
	tools/examples/reactors

tools_examples_hello_LDADD = src/libhaul.la
tools_examples_chunk_server_SOURCES = tools/examples/chunk-server.c tools/examples/chunk.h
tools_examples_chunk_server_LDADD = src/libhaul.la
tools_examples_chunk_client_SOURCES = tools/examples/chunk-client.c tools/examples/chunk.h
tools_examples_chunk_client_LDADD = src/libhaul.la
tools_examples_reactors_LDADD = src/libhaul.la
