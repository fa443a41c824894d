AC_PREREQ([2.69])
AC_INIT([haul], [0.2.0])
AC_CONFIG_SRCDIR([include/haul.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux/m4])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects nostdinc tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl libtool's CURRENT:REVISION:AGE. A release that adds functions raises CURRENT and AGE, and puts
dnl them in a new node of src/libhaul.map. Any other release raises REVISION.
AC_SUBST([LIBHAUL_VERSION_INFO], [1:0:1])

dnl The builder's own ARFLAGS win. The default's "u" makes a deterministic ar warn.
: ${ARFLAGS=cr} ${AR_FLAGS=cr}
AC_SUBST([ARFLAGS])
AC_PROG_CC
AC_SYS_LARGEFILE
LT_INIT([disable-static])

AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([haul needs Linux, not $host_os])])
AS_IF([test "$enable_shared" = no],
      [AC_MSG_ERROR([the tools need the shared library, which keeps jemalloc to itself.
Use --enable-static to build a static library as well.])])

dnl ---- Warnings ----

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])],
	      [], [enable_werror=no])

WARN_CFLAGS="-Wall -Wextra -Wshadow -Wundef -Wformat=2 -Wvla -Wpointer-arith -Wwrite-strings"
WARN_CFLAGS="$WARN_CFLAGS -Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition"
WARN_CFLAGS="$WARN_CFLAGS -Wimplicit-fallthrough -Werror=implicit-function-declaration"
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

dnl ---- What libhaul needs ----

m4_include([packaging/jemalloc.m4])

m4_ifndef([PKG_PROG_PKG_CONFIG],
	  [m4_fatal([pkg.m4 is missing: install pkgconf, and run autoreconf again])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing: install pkgconf])])
PKG_INSTALLDIR

dnl HAUL_REQUIRE(PREFIX, MODULE, DEBIAN-PACKAGE, FEDORA-PACKAGE)
AC_DEFUN([HAUL_REQUIRE], [
	PKG_CHECK_MODULES([$1], [$2], [],
			  [missing_debs="$missing_debs $3" missing_rpms="$missing_rpms $4"])
])

AC_ARG_WITH([jemalloc],
	    [AS_HELP_STRING([--with-jemalloc=SOURCE],
			    [build jemalloc from this tarball or directory, and link it privately,
			     so that libhaul can be loaded by dlopen()])],
	    [], [with_jemalloc=yes])
AM_CONDITIONAL([OWN_JEMALLOC], [test "$with_jemalloc" != yes])

missing_debs= missing_rpms=
HAUL_REQUIRE([IBVERBS], [libibverbs >= 1.13], [libibverbs-dev], [libibverbs-devel])
HAUL_REQUIRE([RDMACM], [librdmacm >= 1.3], [librdmacm-dev], [librdmacm-devel])
HAUL_REQUIRE([URCU], [liburcu-bp >= 0.11], [liburcu-dev], [userspace-rcu-devel])
AS_IF([test "$with_jemalloc" = yes],
      [HAUL_REQUIRE([JEMALLOC], [jemalloc >= 5.2.1], [libjemalloc-dev], [jemalloc-devel])])
HAUL_REQUIRE([OPENSSL], [libssl >= 3.0 libcrypto >= 3.0], [libssl-dev], [openssl-devel])
HAUL_REQUIRE([XXHASH], [libxxhash >= 0.8], [libxxhash-dev], [xxhash-devel])
AS_IF([test -n "$missing_debs"], [AC_MSG_ERROR([libraries are missing or too old. Install them:
  Debian, Ubuntu:  apt-get install$missing_debs
  Fedora, RHEL:    dnf install$missing_rpms])])

dnl wfcqueue is in liburcu-common, which has no pkg-config file.
URCU_LIBS="$URCU_LIBS -lurcu-common"

AS_IF([test "$with_jemalloc" = yes], [HAUL_SYSTEM_JEMALLOC], [HAUL_OWN_JEMALLOC])
AC_SUBST([JEMALLOC_PRIVATE_LIBS])

dnl ---- What only the tools and tests need ----

dnl HAUL_OPTIONAL(PREFIX, OPTION, MODULE, DEBIAN-PACKAGE, FEDORA-PACKAGE, PURPOSE)
AC_DEFUN([HAUL_OPTIONAL], [
	AC_ARG_WITH([$2], [AS_HELP_STRING([--without-$2], [do without $6])], [], [with_$2=auto])
	have_$2="no (--without-$2)"
	AS_IF([test "$with_$2" != no],
	      [PKG_CHECK_MODULES([$1], [$3], [have_$2=yes],
				 [have_$2="no: install $4 (Debian) or $5 (Fedora)"])])
	AS_IF([test "$with_$2" = yes && test "$have_$2" != yes],
	      [AC_MSG_ERROR([--with-$2 needs $4 (Debian) or $5 (Fedora)])])
	AS_IF([test "$have_$2" = yes], [AC_DEFINE([HAVE_$1], [1])])
	AM_CONDITIONAL([HAVE_$1], [test "$have_$2" = yes])
])

HAUL_OPTIONAL([CHECK], [check], [check], [check], [check-devel], [the test suites])
HAUL_OPTIONAL([URING], [liburing], [liburing], [liburing-dev], [liburing-devel], [haul serve])
HAUL_OPTIONAL([MICROHTTPD], [libmicrohttpd], [libmicrohttpd >= 0.9.71], [libmicrohttpd-dev],
	      [libmicrohttpd-devel], [haul serve --metrics])
HAUL_OPTIONAL([NBDKIT], [nbdkit], [nbdkit], [nbdkit-plugin-dev], [nbdkit-devel],
	      [the nbdkit plugin])

AC_ARG_WITH([nbdkitplugindir],
	    [AS_HELP_STRING([--with-nbdkitplugindir=DIR],
			    [where the nbdkit plugin goes @<:@LIBDIR/nbdkit/plugins@:>@])],
	    [], [with_nbdkitplugindir='${libdir}/nbdkit/plugins'])
AC_SUBST([nbdkitplugindir], [$with_nbdkitplugindir])

AC_ARG_ENABLE([mooncake],
	      [AS_HELP_STRING([--disable-mooncake], [do without libhaul-mooncake])],
	      [], [enable_mooncake=yes])
AM_CONDITIONAL([WITH_MOONCAKE], [test "$enable_mooncake" = yes])

AC_CONFIG_FILES([Makefile haul.pc bindings/mooncake/haul-mooncake.pc])
AC_OUTPUT

cat <<SUMMARY

haul $PACKAGE_VERSION
  prefix                       $prefix
  compiler                     $CC $CFLAGS
  warnings are errors          $enable_werror
  test suites (Check)          $have_check
  file tools (liburing)        $have_liburing
  metrics (libmicrohttpd)      $have_libmicrohttpd
  nbdkit plugin                $have_nbdkit
  Mooncake's C interface       $enable_mooncake
  libhaul in a plugin (dlopen) $dlopen_summary

SUMMARY
