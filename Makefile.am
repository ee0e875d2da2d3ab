ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) $(JANSSON_CFLAGS) $(XXHASH_CFLAGS) $(SMARTCOLS_CFLAGS) $(ELF_CFLAGS) \
	$(ZLIB_CFLAGS) $(YAJL_CFLAGS) $(NETTLE_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=gnu11 -Wall -Wextra -pthread

noinst_LTLIBRARIES = libcore.la libprobe.la librepl.la

# What both the probed process and the debugger use.
libcore_la_LIBADD = $(JANSSON_LIBS) $(XXHASH_LIBS) -lm -ldl
libcore_la_SOURCES = \
	kernels/avx2.c kernels/avx2.h kernels/avx2_compare.c kernels/avx2_digest.c kernels/avx2_element.h \
	kernels/avx2_fingerprint.h kernels/avx2_sketch.c kernels/avx2_sketch.h kernels/avx2_tally.c \
	kernels/avx2_transpose.c kernels/avx2_values.c kernels/compare.c kernels/cond.h kernels/digest.c \
	kernels/digest.h kernels/dtype.c kernels/element.h kernels/fingerprint.h kernels/fpenv.c kernels/fpenv.h \
	kernels/isa.c kernels/isa.h kernels/kernels.h kernels/layout.c kernels/layout.h kernels/nonfinite.c \
	kernels/nonfinite.h kernels/numeric.h kernels/packer.c kernels/packer.h kernels/partial.h kernels/portable.c \
	kernels/reduce.c kernels/reduce.h kernels/rule.h kernels/sample.h kernels/sketch.h kernels/slice.h \
	kernels/splitmix.h kernels/types.h kernels/view.c kernels/view.h kernels/workers.c kernels/workers.h \
	runtime/base/base.c runtime/base/base.h runtime/base/error.c runtime/base/error.h runtime/base/hash.h \
	runtime/base/io.c runtime/base/io.h runtime/base/json.c runtime/base/json.h runtime/base/names.c \
	runtime/base/names.h runtime/base/text.c runtime/base/text.h runtime/board/board.c runtime/board/board.h \
	runtime/board/debugger_side.c runtime/board/layout.h runtime/board/link.c runtime/board/link.h \
	runtime/board/runtime_side.c runtime/bundle/blob.c runtime/bundle/bundle.h runtime/bundle/encoding.c \
	runtime/bundle/folder.c runtime/bundle/format.h runtime/bundle/reader.c runtime/bundle/values.c \
	runtime/bundle/divergence.c runtime/bundle/divergence.h runtime/bundle/writer.c \
	runtime/cuda/driver.c runtime/cuda/driver.h

# The probed process's side.
libprobe_la_SOURCES = \
	runtime/probe/api.c runtime/probe/api.h runtime/probe/attendance.c runtime/probe/checks.c \
	runtime/probe/clock.c runtime/probe/command.c runtime/probe/config.c runtime/probe/culprit.c \
	runtime/probe/evidence.c runtime/probe/expect.c \
	runtime/probe/hit.c runtime/probe/hit.h runtime/probe/hooks.h runtime/probe/inquiry.c runtime/probe/observe.c \
	runtime/probe/origin.c runtime/probe/point.c runtime/probe/points.c runtime/probe/recorder.c \
	runtime/probe/recording.c runtime/probe/reference.c runtime/probe/reference.h runtime/probe/runtime.c \
	runtime/probe/runtime.h runtime/probe/scaler.c runtime/probe/slices.c runtime/probe/steps.c \
	runtime/probe/steps.h runtime/probe/stop.c runtime/probe/stream.c runtime/probe/stream.h \
	runtime/probe/tables.c runtime/probe/align.c runtime/probe/align.h runtime/probe/fetch.c runtime/probe/graphs.c \
	runtime/probe/graphs.h runtime/probe/hazards.c runtime/probe/journal.c runtime/probe/journal.h \
	runtime/probe/orders.c runtime/probe/passes.c runtime/probe/passes.h runtime/probe/replay.c \
	runtime/probe/scout.c runtime/probe/script.c

lib_LTLIBRARIES = libtcgd.la
libtcgd_la_SOURCES =
libtcgd_la_LIBADD = libprobe.la libcore.la -ldl
libtcgd_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/runtime/probe/libtcgd.map -Wl,-z,nodelete
EXTRA_libtcgd_la_DEPENDENCIES = runtime/probe/libtcgd.map

include_HEADERS = runtime/include/tcgd.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = tcgd.pc

privatedir = $(libdir)/tcgd
bootdir = $(privatedir)/boot
hooksdir = $(privatedir)/tcgd
dist_boot_DATA = runtime/python/boot/sitecustomize.py runtime/python/boot/tcgd_inject.py
dist_hooks_DATA = \
	runtime/python/tcgd/__init__.py runtime/python/tcgd/_api.py runtime/python/tcgd/_calls.py \
	runtime/python/tcgd/_compile.py runtime/python/tcgd/_compiled.py runtime/python/tcgd/_explicit.py \
	runtime/python/tcgd/_gradients.py runtime/python/tcgd/_graph.py runtime/python/tcgd/_guest.py \
	runtime/python/tcgd/_install.py runtime/python/tcgd/_library.py runtime/python/tcgd/_modules.py \
	runtime/python/tcgd/_native.py runtime/python/tcgd/_ops.py runtime/python/tcgd/_optimizers.py \
	runtime/python/tcgd/_parameters.py runtime/python/tcgd/_points.py runtime/python/tcgd/_process.py \
	runtime/python/tcgd/_recorder.py runtime/python/tcgd/_scalers.py runtime/python/tcgd/_sites.py \
	runtime/python/tcgd/_start.py runtime/python/tcgd/_stops.py runtime/python/tcgd/_tensors.py \
	runtime/python/tcgd/_trail.py runtime/python/tcgd/_why.py runtime/python/tcgd/py.typed \
	runtime/python/tcgd/_captures.py runtime/python/tcgd/_evidence.py runtime/python/tcgd/_hazards.py \
	runtime/python/tcgd/_journal.py runtime/python/tcgd/_places.py runtime/python/tcgd/_replays.py \
	runtime/python/tcgd/_scratch.py

# The debugger's side.
librepl_la_LIBADD = libcore.la $(SMARTCOLS_LIBS) $(ELF_LIBS) $(ZLIB_LIBS) $(YAJL_LIBS) $(NETTLE_LIBS)
librepl_la_SOURCES = \
	repl/target/core.c repl/target/dump.c repl/target/inject.c repl/target/job.c repl/target/job.h \
	repl/target/live.c repl/target/process.c repl/target/process.h repl/target/run.c repl/target/run.h \
	repl/target/snapshot.c repl/target/snapshot.h repl/target/stop.c repl/target/stop.h repl/target/stored.c \
	repl/target/system.c repl/target/system.h repl/formats/npy.c repl/formats/safetensors.c repl/formats/tensors.c \
	repl/formats/tensors.h repl/analysis/tensor/coverage.c repl/analysis/tensor/histogram.c \
	repl/analysis/tensor/pictures.h repl/analysis/tensor/places.c repl/analysis/tensor/trend.c \
	repl/analysis/tensor/values.c repl/analysis/tensor/values.h repl/analysis/tensor/verdict.c \
	repl/analysis/tensor/verdict.h repl/report/blame.c repl/report/format.c repl/report/format.h \
	repl/report/origin.c repl/report/output.c repl/report/output.h repl/report/pictures.c repl/report/report.h \
	repl/report/stack.c repl/report/stop.c repl/report/table.c repl/report/table.h repl/report/values.c \
	repl/report/verdict.c repl/commands/arguments.c repl/commands/attach.c repl/commands/bundles.c \
	repl/commands/command.h repl/commands/cond.c repl/commands/control.c repl/commands/draw.c \
	repl/commands/events.c repl/commands/execute.c repl/commands/expect.c repl/commands/handlers.h \
	repl/commands/help.c repl/commands/info.c repl/commands/look.c repl/commands/parse.c repl/commands/rules.c \
	repl/commands/session.c repl/commands/session.h repl/commands/settings.c repl/commands/table.c \
	repl/commands/why.c repl/driver.c repl/driver.h repl/report_file.c repl/usage.c repl/fronts.h

bin_PROGRAMS = tcgd tcgd-repl
tcgd_LDADD = librepl.la
tcgd_SOURCES = repl/tcgd.c repl/script.c repl/shell.c repl/dormant.c \
	repl/gdb/gdb.h repl/gdb/context.c repl/gdb/front.c repl/gdb/keeper.c repl/gdb/plugin.c

# readline is under the GPL, so nothing else links it.
tcgd_repl_LDADD = librepl.la $(READLINE_LIBS)
tcgd_repl_SOURCES = repl/tcgd_repl.c repl/prompt.c repl/completion.c repl/prompt.h

dist_private_DATA = gdbplugin/plugin.gdb

install-data-hook: install-binPROGRAMS
	'$(DESTDIR)$(bindir)/tcgd' gdb --internal-generate "$$(realpath -m '$(bindir)')/tcgd" >'$(DESTDIR)$(privatedir)/tcgd.gdb'

uninstall-hook:
	rm -rf '$(DESTDIR)$(privatedir)/tcgd.gdb' '$(DESTDIR)$(bootdir)/__pycache__' '$(DESTDIR)$(hooksdir)/__pycache__'

# Tests. Those that need Python are run by ./dev test.
if HAVE_CHECK
check_LTLIBRARIES = tests/unit/libsupport.la
check_PROGRAMS = \
	tests/unit/test_base tests/unit/test_board tests/unit/test_bundle tests/unit/test_cond \
	tests/unit/test_divergence tests/unit/test_dump tests/unit/test_kernels_compare tests/unit/test_kernels_digest \
	tests/unit/test_kernels_fingerprint tests/unit/test_kernels_guest tests/unit/test_kernels_sketch \
	tests/unit/test_kernels_view tests/unit/test_parse tests/unit/test_rule tests/unit/test_slice \
	tests/unit/test_steps tests/unit/test_stream tests/unit/test_tensor_view
TESTS = $(check_PROGRAMS)
else
check-local:
	@echo 'Check is missing; on Debian, install check' >&2; false
endif
tests_unit_libsupport_la_SOURCES = \
	tests/unit/kernels_reference.c tests/unit/kernels_reference.h tests/unit/kernels_support.c \
	tests/unit/kernels_support.h tests/unit/support.c tests/unit/support.h
tests_unit_libsupport_la_LIBADD = libprobe.la librepl.la $(CHECK_LIBS)
LDADD = tests/unit/libsupport.la

EXTRA_PROGRAMS = bench-kernels
bench_kernels_SOURCES = tests/bench/kernels.c
bench_kernels_LDADD = libcore.la
CLEANFILES = $(EXTRA_PROGRAMS)

# For clang-tidy.
print-flags:
	@echo -std=gnu11 -I. -Iruntime/include $(AM_CPPFLAGS) -DPACKAGE_VERSION='""' -DPRIVATE_FOLDER_FROM_BIN='""' \
		-DBIN_FOLDER_FROM_LIB='""'

EXTRA_DIST = runtime/probe/libtcgd.map LICENSE README.md CONTRIBUTING.md dev pyproject.toml .clang-format .clang-tidy \
	docs tests/system tests/gpu tests/bench tests/requirements.txt

include $(srcdir)/runtime/cuda/files.am
include $(srcdir)/repl/analysis/graph/files.am
include $(srcdir)/repl/analysis/history/files.am
include $(srcdir)/repl/analysis/ranks/files.am
include $(srcdir)/repl/analysis/memory/files.am
include $(srcdir)/repl/analysis/tensor/files.am
include $(srcdir)/repl/analysis/trace/files.am
include $(srcdir)/tests/sim/files.am

dist-hook:
	find '$(distdir)' -name __pycache__ -prune -exec rm -rf {} +
