# The manual. tools/Makefile.inc lists the tools' own pages.

function_pages = \
	docs/man/haul_alloc.3 \
	docs/man/haul_config_new.3 \
	docs/man/haul_connect.3 \
	docs/man/haul_engine_counters.3 \
	docs/man/haul_engine_open.3 \
	docs/man/haul_expose.3 \
	docs/man/haul_last_error.3 \
	docs/man/haul_listen.3 \
	docs/man/haul_peer_describe.3 \
	docs/man/haul_queue_open.3 \
	docs/man/haul_reap.3 \
	docs/man/haul_register.3 \
	docs/man/haul_reload_keys.3 \
	docs/man/haul_submit.3 \
	docs/man/haul_subscribe.3 \
	docs/man/haul_worker_poll.3

dist_man_MANS += docs/man/haul.7 docs/man/haul-bindings.7 docs/man/haul-bench.1 \
	$(function_pages)
dist_doc_DATA += docs/architecture.md docs/configuration.md docs/developing.md docs/embedding.md \
	docs/failure.md docs/performance.md docs/performance.svg docs/real-nics.md \
	docs/security.md docs/troubleshooting.md docs/wire-format.md
dist_noinst_SCRIPTS += docs/links

# Related functions share a page, and each of the others is installed as a link to it.
list_man_links = cd $(top_srcdir) && docs/links $(function_pages)

install-man-links:
	$(MKDIR_P) '$(DESTDIR)$(man3dir)'
	($(list_man_links)) | while read -r link page; do \
		echo ".so man3/$$page" >'$(DESTDIR)$(man3dir)'/$$link && \
		chmod 644 '$(DESTDIR)$(man3dir)'/$$link || exit; \
	done

uninstall-man-links:
	($(list_man_links)) | while read -r link page; do rm -f '$(DESTDIR)$(man3dir)'/$$link; done

install-data-local: install-man-links
uninstall-local: uninstall-man-links

check_PROGRAMS += docs/keys
docs_keys_LDADD = src/libhaul.la
dist_check_SCRIPTS += docs/check
TESTS += docs/check
AM_TESTS_ENVIRONMENT += export CC='$(CC)';

# Rewrites the table of keys in the source tree.
docs-keys: docs/keys
	{ sed '/^| key |/,$$d' $(top_srcdir)/docs/configuration.md && docs/keys; } >docs/keys.md
	mv docs/keys.md $(top_srcdir)/docs/configuration.md

PHONY_TARGETS += install-man-links uninstall-man-links docs-keys
