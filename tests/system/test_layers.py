"""tests/lint/layers.py passes a small tree that keeps to its tables, and fails on each planted violation."""

import os
import sys

import pytest

from harness import ROOT

TABLES = """
| Folder | Its job | May use |
|---|---|---|
| `runtime/base/` | | nothing |
| `runtime/board/` | | base |
| `runtime/probe/` | | the above |
| `runtime/python/` | | nothing |
| `repl/report/` | | `runtime/base/` |
| `repl/commands/` | | the above in `repl/` |

| Folder | Its job | May use |
|---|---|---|
| `runtime/probe/state/` | | nothing |
| `runtime/probe/rules/`, `runtime/probe/ranks/` | | state |

| Folder | Its job | May use |
|---|---|---|
| `runtime/python/tcgd/low/` | | nothing |
| `runtime/python/tcgd/high/` | | the above |
"""
PACKAGE = "runtime/python/tcgd"


def calling(name, *others):
    """C source that defines one function, and calls others without including anything."""
    return "".join(f"void {other}(void);" for other in others) + f"void {name}(void) {{ {'(); '.join([*others, ''])}}}"


def ring(count):
    return {f"runtime/base/f{n}.c": calling(f"f{n}", f"f{(n + 1) % count}") for n in range(count)}


TREE = {
    "docs/architecture.md": TABLES,
    "runtime/base/text.h": "",
    "runtime/base/text.c": calling("text"),
    "runtime/board/board.h": '#include <stdio.h>\n#include "runtime/base/text.h"',
    "runtime/board/board.c": calling("board", "text"),
    "runtime/probe/state/lock.c": calling("lock", "board"),
    "runtime/probe/rules/rule.c": calling("rule", "lock", "rank"),
    "runtime/probe/ranks/rank.c": calling("rank"),
    "repl/report/tensor/table.c": calling("table", "text"),
    "repl/commands/print.c": calling("print", "table"),
    f"{PACKAGE}/__init__.py": "from tcgd.high import hooks",
    f"{PACKAGE}/low/names.py": "import os",
    f"{PACKAGE}/high/hooks.py": "from tcgd.low import names",
    f"{PACKAGE}/high/stops.py": "",
}


def check(work):
    return work.execute(sys.executable, ROOT / "tests/lint/layers.py", "objects")


def plant(work, files):
    for name, text in (TREE | files).items():
        work.write(text, name=name)
    script = 'for f; do mkdir -p "objects/${f%/*}" && cc -I. -c "$f" -o "objects/${f%.c}.o" || exit; done'
    work.execute("sh", "-c", script, "sh", *(name for name in TREE | files if name.endswith(".c"))).expect("clean")
    return check(work)


def test_a_tree_that_keeps_to_its_tables_passes_until_its_objects_are_stale(work):
    assert plant(work, ring(5)).expect("clean").output == ""
    os.utime(work / "objects/runtime/base/text.o", (0, 0))
    assert "runtime/base/text.c: objects has no object file of it that is up to date" in check(work).stderr


@pytest.mark.parametrize(
    ("user", "text", "used"),
    [
        ("runtime/base/new.h", '#include "runtime/board/board.h"', "runtime/board/board.h (#include)"),
        ("runtime/base/new.cuh", ' #  include "../board/board.h"', "runtime/board/board.h (#include)"),
        ("runtime/base/new.c", calling("new", "board"), "runtime/board/board.c (board)"),
        ("repl/report/tensor/new.c", calling("new", "board"), "runtime/board/board.c (board)"),
        ("repl/commands/new.c", calling("new", "text"), "runtime/base/text.c (text)"),
        ("runtime/probe/state/new.c", calling("new", "rank"), "runtime/probe/ranks/rank.c (rank)"),
        ("runtime/probe/state/new.c", calling("new", "table"), "repl/report/tensor/table.c (table)"),
        (f"{PACKAGE}/low/new.py", "import tcgd.high.stops", f"{PACKAGE}/high/stops.py"),
        (f"{PACKAGE}/low/new.py", "def late():\n    from tcgd.high.stops import stop", f"{PACKAGE}/high/stops.py"),
        (f"{PACKAGE}/low/new.py", "from ..high import stops", f"{PACKAGE}/high/stops.py"),
        (f"{PACKAGE}/low/new.py", "importlib.import_module('tcgd.high.stops')", f"{PACKAGE}/high/stops.py"),
        (f"{PACKAGE}/low/new.py", "from tcgd import probe", f"{PACKAGE}/__init__.py"),
    ],
)
def test_a_forbidden_use_fails(work, user, text, used):
    result = plant(work, {user: text})
    (line,) = result.stderr.splitlines()
    assert result.status == 1 and line.startswith(f"{user} uses {used}") and line.endswith("does not allow")


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (ring(6), "A circle of 6 files has more than 5:\n    runtime/base/f0.c uses runtime/base/f1.c (f1)"),
        ({"runtime/probe/ranks/rank.c": calling("rank", "rule")}, "A circle of 2 files crosses a folder"),
        ({f"{PACKAGE}/low/m{n}.py": f"from . import m{(n + 1) % 6}" for n in range(6)}, "A circle of 6 files has more"),
        ({"runtime/other/new.h": ""}, "runtime/other/new.h: no row of docs/architecture.md has its folder"),
        ({"docs/architecture.md": TABLES + "| `repl/gone/` | | nothing |\n"}, "there is no folder repl/gone"),
        ({"docs/architecture.md": TABLES.replace("| state |", "| stat |")}, "'stat' names 0 folders"),
        ({"docs/architecture.md": TABLES.replace("May use", "Uses")}, "there is no table of folders"),
        (
            {
                "docs/architecture.md": TABLES.replace("base/` | | nothing", "base/` | | board"),
                "runtime/base/new.c": calling("new", "board"),
            },
            "runtime/base/new.c uses runtime/board/board.c",
        ),
    ],
)
def test_a_circle_or_a_wrong_table_fails(work, files, complaint):
    result = plant(work, files)
    assert result.status == 1 and complaint in result.stderr, result
