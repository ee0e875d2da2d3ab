"""tcgd.h, found through pkg-config, from C and C++."""

import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, assert_fields

PREFIX = Path(shutil.which("tcgd") or "").parents[1]


def build(work, compiler, source):
    script = f'{compiler} -Wall -Wextra -Werror -pedantic -g "$0" $(pkg-config --cflags --libs tcgd) -o program'
    result = work.execute("sh", "-c", script, source, env={"PKG_CONFIG_PATH": PREFIX / "lib/pkgconfig"})
    assert result.status == 0, result.stderr
    return ["./program"]


@pytest.fixture(scope="module")
def solver(module_work):
    return build(module_work, "cc -std=c99", ROOT / "docs/examples/solver.c")


def test_the_example_under_gdb(module_work, solver, debugger):
    commands = "tcgd watch heat:out if absmax > 1", "run", "tcgd info stop --json", "tcgd trend --json", "tcgd why"
    result = module_work.gdb(*commands, "tcgd quit", debugger=debugger, program=solver).expect("stopped")
    stop, trend = result.answers
    values = [point["value"] for point in trend["trends"][0]["points"]]
    assert_fields(stop, probe="heat:out", step=len(values) - 1, culprit="<script>")
    assert max(values[:-1]) <= 1 < values[-1] and "only a PyTorch module can be run again" in result.stdout


def test_the_example_alone_and_in_scripts(module_work, solver):
    bare = module_work.execute(*solver)
    assert (bare.status, bare.stderr) == (0, "")
    assert_fields(module_work.run(program=solver).stop, reason="nonfinite", probe="heat:out")
    assert module_work.run("record heat.tcgd", program=solver).expect("stopped").stdout == bare.stdout
    again = module_work.run("reference heat.tcgd", program=solver)
    assert [stop["rule"] for stop in again.stops] == [0] and again.report["coverage"]["steps"] == 1000


@pytest.mark.parametrize("under_tcgd", [False, True])
def test_every_function(work, under_tcgd):
    program = build(work, "c++ -std=c++11", ROOT / "tests/system/api.cc")
    result = work.run("set seed 0", "log none", program=program) if under_tcgd else work.execute(*program)
    assert result.stdout == "ok\n" and "Stop 1, check: x:out fails rule" in result.stderr


def test_the_library_exports_just_what_the_header_declares(work):
    declared = set(re.findall(r"^\w[\w *]*?\b(tcgd_\w+)\(", (PREFIX / "include/tcgd.h").read_text(), re.MULTILINE))
    symbols = work.execute("nm", "-D", "--defined-only", PREFIX / "lib/libtcgd.so").stdout
    assert set(re.findall(r"(\w+)@@TCGD_0", symbols)) == declared
    assert all(name in (ROOT / "tests/system/api.cc").read_text() for name in declared)
