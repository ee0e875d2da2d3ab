ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) $(JANSSON_CFLAGS) $(XXHASH_CFLAGS) $(SMARTCOLS_CFLAGS) $(ELF_CFLAGS) \
	$(ZLIB_CFLAGS) $(NETTLE_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=gnu11 -Wall -Wextra -pthread

# The sources are listed in the files.am that are included at the end.
bin_PROGRAMS =
check_LTLIBRARIES =
check_PROGRAMS =
noinst_LTLIBRARIES = libcore.la libprobe.la librepl.la

# What both the probed process and the debugger use.
libcore_la_SOURCES =
libcore_la_LIBADD = $(JANSSON_LIBS) $(XXHASH_LIBS) -lm -ldl

# The probed process's side.
libprobe_la_SOURCES =

# The debugger's side.
librepl_la_SOURCES =
librepl_la_LIBADD = libcore.la $(SMARTCOLS_LIBS) $(ELF_LIBS) $(ZLIB_LIBS) $(NETTLE_LIBS)

lib_LTLIBRARIES = libtcgd.la
libtcgd_la_SOURCES =
libtcgd_la_LIBADD = libprobe.la libcore.la -ldl
libtcgd_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/runtime/api/libtcgd.map -Wl,-z,nodelete
EXTRA_libtcgd_la_DEPENDENCIES = runtime/api/libtcgd.map

include_HEADERS = runtime/include/tcgd.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = tcgd.pc

privatedir = $(libdir)/tcgd
bootdir = $(privatedir)/boot

# tcgd.gdb says where the program is, and loads plugin.gdb.
install-data-hook: install-binPROGRAMS
	'$(DESTDIR)$(bindir)/tcgd' gdb --internal-generate "$$(realpath -m '$(bindir)')/tcgd" >'$(DESTDIR)$(privatedir)/tcgd.gdb'

uninstall-hook:
	rm -rf '$(DESTDIR)$(privatedir)/tcgd.gdb' '$(DESTDIR)$(bootdir)/__pycache__'

# Tests. Those that need Python are run by ./dev test.
TESTS = $(check_PROGRAMS)

EXTRA_PROGRAMS = bench-kernels
bench_kernels_SOURCES = tests/bench/kernels.c
bench_kernels_LDADD = libcore.la
CLEANFILES = $(EXTRA_PROGRAMS)

# For clang-tidy.
print-flags:
	@echo -std=gnu11 -I. -Iruntime/include $(AM_CPPFLAGS) -DPACKAGE_VERSION='""' -DPRIVATE_FOLDER_FROM_BIN='""' \
		-DBIN_FOLDER_FROM_LIB='""'

EXTRA_DIST = runtime/api/libtcgd.map LICENSE $(srcdir)/*.md dev pyproject.toml .clang-format .clang-tidy \
	docs tests/system tests/gpu tests/lint tests/bench tests/release tests/sweep tests/requirements.txt

include $(srcdir)/kernels/files.am
include $(srcdir)/runtime/files.am
include $(srcdir)/runtime/compare/files.am
include $(srcdir)/runtime/cuda/files.am
include $(srcdir)/runtime/probe/files.am
include $(srcdir)/runtime/api/files.am
include $(srcdir)/runtime/python/files.am
include $(srcdir)/repl/files.am
include $(srcdir)/packaging/files.am
include $(srcdir)/tests/faults/files.am
include $(srcdir)/tests/fuzz/files.am
include $(srcdir)/tests/sim/files.am
include $(srcdir)/tests/unit/files.am

# A folder in EXTRA_DIST comes with whatever was built in it.
dist-hook:
	find '$(distdir)' \( -name __pycache__ -o -name .deps -o -name .dirstamp -o -name '*.o' \) -prune -exec rm -rf {} +
