dnl The two ways to get jemalloc. Each sets JEMALLOC_PRIVATE_LIBS, for linking a shared library, and
dnl dlopen_summary. libtool hands a library's -l flags on to every program that links it, and
dnl -ljemalloc there would replace the program's malloc. It does not look inside -Wl.

dnl After pkg-config has found it.
AC_DEFUN([HAUL_SYSTEM_JEMALLOC], [
	for flag in $JEMALLOC_LIBS; do
		AS_CASE([$flag], [-l*], [flag="-Wl,$flag"])
		JEMALLOC_PRIVATE_LIBS="$JEMALLOC_PRIVATE_LIBS $flag"
	done
	AC_SUBST([JEMALLOC_STATIC_LIBS], [$JEMALLOC_LIBS])

	AC_CACHE_CHECK([whether a plugin that links this jemalloc can be loaded], [haul_cv_dlopen], [
		jemalloc_so=$($PKG_CONFIG --variable=libdir jemalloc)/libjemalloc.so
		saved_LIBS=$LIBS
		LIBS="$LIBS -ldl"
		AC_RUN_IFELSE([AC_LANG_PROGRAM([[
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
]], [[_exit(!dlopen("$jemalloc_so", RTLD_NOW) && strstr(dlerror(), "TLS"));]])],
			      [haul_cv_dlopen=yes], [haul_cv_dlopen=no], [haul_cv_dlopen=unknown])
		LIBS=$saved_LIBS
	])
	AS_CASE([$haul_cv_dlopen],
		[yes], [dlopen_summary="works"],
		[no], [dlopen_summary="fails with this jemalloc: use --with-jemalloc=SOURCE"],
		[dlopen_summary="not tried in a cross build; it may need --with-jemalloc=SOURCE"])
])

dnl Configures a copy of the source in own-jemalloc/, which make then builds. Its names have a prefix,
dnl so it is not the program's malloc, and it takes no static thread-local storage.
AC_DEFUN([HAUL_OWN_JEMALLOC], [
	AS_IF([test "$enable_static" = yes],
	      [AC_MSG_ERROR([--with-jemalloc is for the shared library: leave out --enable-static])])
	AS_IF([test -e "$with_jemalloc"], [],
	      [AC_MSG_ERROR([--with-jemalloc needs jemalloc's source, and $with_jemalloc does not exist])])
	AC_MSG_NOTICE([configuring jemalloc in own-jemalloc/])
	rm -rf own-jemalloc && mkdir own-jemalloc
	AS_IF([test -d "$with_jemalloc"], [cp -R "$with_jemalloc"/. own-jemalloc],
	      [tar -C own-jemalloc --strip-components=1 --no-same-owner -xf "$with_jemalloc"])
	AS_IF([test -e own-jemalloc/include/jemalloc/jemalloc.sh], [chmod -R u+w own-jemalloc],
	      [AC_MSG_ERROR([$with_jemalloc is not a tarball or directory of jemalloc's source])])

	dnl jemalloc aborts on a kernel whose pages are larger than its own.
	AS_CASE([$host_cpu], [aarch64|powerpc64*], [jemalloc_page=--with-lg-page=16], [jemalloc_page=])
	AS_IF([(cd own-jemalloc && { test -e configure || autoconf; } &&
		./configure --build="$build" --host="$host" $jemalloc_page --disable-cxx \
			--disable-initial-exec-tls --with-jemalloc-prefix=haul_je_ \
			--with-private-namespace=haul_ --with-install-suffix= CC="$CC" \
			CFLAGS="$CFLAGS" CPPFLAGS="$CPPFLAGS" LDFLAGS="$LDFLAGS" &&
		make clean) >&AS_MESSAGE_LOG_FD 2>&1], [],
	      [AC_MSG_FAILURE([jemalloc's configure has failed])])

	JEMALLOC_CFLAGS='-isystem own-jemalloc/include'
	JEMALLOC_LIBS="-L$PWD/own-jemalloc/lib -ljemalloc_pic -lm"
	JEMALLOC_PRIVATE_LIBS="-Wl,$PWD/own-jemalloc/lib/libjemalloc_pic.a -Wl,-lm"
	dlopen_summary="works, with a private jemalloc"
])
