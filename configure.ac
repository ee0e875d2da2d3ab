AC_INIT([tcgd], [0.1.0])
AC_CONFIG_SRCDIR([repl/frontends/tcgd.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall])
AM_SILENT_RULES([yes])
AM_MAINTAINER_MODE([enable])

AC_CANONICAL_HOST
AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([tcgd runs on Linux alone])])
AS_CASE(["$prefix$exec_prefix$libdir"], [*' '*],
	[AC_MSG_ERROR([libtool cannot install under a path with a blank: install elsewhere, and then move the folder])])
AC_CHECK_PROGS([ANY_CC], [gcc cc clang])
AS_IF([test -z "$CC$ANY_CC"], [AC_MSG_ERROR([missing: a C compiler. On Debian and Ubuntu: apt-get install build-essential])])
AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([missing: pkg-config. On Debian and Ubuntu: apt-get install pkgconf])])

dnl All that is missing is named at once.
missing= packages=
AC_DEFUN([TCGD_LACKS], [missing="${missing:+$missing, }$1" packages="$packages $2"])
dnl TCGD_REQUIRE(VARIABLE, MODULE, DEBIAN-PACKAGE)
AC_DEFUN([TCGD_REQUIRE], [PKG_CHECK_MODULES([$1], [$2], [], [TCGD_LACKS([$2], [$3])])])
TCGD_REQUIRE([JANSSON], [jansson >= 2.14], [libjansson-dev])
TCGD_REQUIRE([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
TCGD_REQUIRE([SMARTCOLS], [smartcols], [libsmartcols-dev])
TCGD_REQUIRE([ELF], [libelf], [libelf-dev])
TCGD_REQUIRE([ZLIB], [zlib], [zlib1g-dev])
TCGD_REQUIRE([NETTLE], [nettle], [nettle-dev])
TCGD_REQUIRE([READLINE], [readline], [libreadline-dev])
AC_CHECK_HEADER([uthash.h], [], [TCGD_LACKS([uthash], [uthash-dev])])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([missing: $missing. On Debian and Ubuntu: apt-get install$packages])])
PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

dnl The programs find their private files relative to themselves, so an installation can be moved.
relative() (
	test "$prefix" != NONE || prefix=$ac_default_prefix
	test "$exec_prefix" != NONE || exec_prefix=$prefix
	eval "eval \"realpath -m -s --relative-to=\\\"$1\\\" \\\"$2\\\"\""
)
AC_DEFINE_UNQUOTED([PRIVATE_FOLDER_FROM_BIN], ["$(relative "$bindir" "$libdir/tcgd")"],
	[The private folder, from the programs' one.])
AC_DEFINE_UNQUOTED([BIN_FOLDER_FROM_LIB], ["$(relative "$libdir" "$bindir")"], [The programs' folder, from the library's.])

AC_CONFIG_FILES([Makefile tcgd.pc:runtime/include/tcgd.pc.in])
AC_OUTPUT
