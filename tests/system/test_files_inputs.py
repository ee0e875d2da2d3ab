"""No option writes over an input, even with --force."""

import os
import shlex
import shutil

import numpy as np
import pytest
from allocators import Allocator, frames

from harness import ROOT, files_of
from made_traces import steps, text


@pytest.fixture(scope="module")
def originals(module_work):
    work = module_work.subfolder("originals")
    for name, sample in {"run": "full", "dump": "stop", "graph": "graph", "memory": "memory"}.items():
        shutil.copytree(ROOT / f"tests/samples/{sample}-1.tcgd", work / f"{name}.tcgd")
    for name in "old.tcgd-tensor", "old.tcgd-memory":
        shutil.copytree(ROOT / "tests/samples" / name.replace("old", "legacy-1"), work / name)
    for name in "t.json", "traces/a.json":
        work.write(text(steps()), name=name)
    allocator = Allocator()
    allocator.alloc(100, frames("train.py:1:make"))
    (work / "out").mkdir()
    for name in "s.pickle", "out/report.json", "old.tcgd-memory/s.pickle":
        allocator.dump(work / name)
    for name in "a.npy", "b.npy", "old.tcgd-tensor/a.npy", "run.tcgd/rank-0/a.npy":
        np.save(work / name, np.ones(3))
    work.write("print('started')")
    work.write("break nonfinite", name="rules.txt")
    work.write("source rules.txt", name="outer.txt")
    work.tcgd("trace", "critical-path", "t.json", "--save", "path.json")
    return work.path


@pytest.fixture
def stocked(work, originals):
    shutil.copytree(originals, work.path, dirs_exist_ok=True)
    (work / "soft.json").symlink_to("t.json")
    (work / "here").symlink_to(".")
    os.link(work / "t.json", work / "hard.json")
    os.link(work / "graph.tcgd/rank-0/log", work / "hard.dot")
    return work


@pytest.mark.parametrize(
    "line",
    [
        "tcgd trace summary t.json --html t.json --force",
        "tcgd trace summary t.json --html here/out/../t.json --force",
        "tcgd trace summary soft.json --html t.json --force",
        "tcgd trace summary t.json --html hard.json --force",
        "tcgd trace summary traces --html traces/a.json --force",
        "tcgd trace diff t.json traces/a.json --html traces/a.json --force",
        "tcgd trace queue t.json --overlay t.json --force",
        "tcgd trace critical-path t.json --restore path.json --save path.json --force",
        "tcgd compare a.npy b.npy --csv b.npy --force",
        "tcgd compare run.tcgd run.tcgd --html run.tcgd/manifest.json --force",
        "tcgd report run.tcgd --csv run.tcgd/rank-0/log --force",
        "tcgd report old.tcgd-tensor --html old.tcgd-tensor/manifest.json --force",
        "tcgd export s.pickle s.pickle --force",
        "tcgd export old.tcgd-memory old.tcgd-memory --force",
        "tcgd export old.tcgd-memory/s.pickle old.tcgd-memory --force",
        "tcgd export old.tcgd-tensor/a.npy old.tcgd-tensor --force",
        "tcgd memory summary out/report.json --output out --force",
        "tcgd-memory timeline out/report.json --output out --overwrite",
        "tcgd dump dump.tcgd here/dump.tcgd --force",
        "tcgd graph show graph.tcgd --dot graph.tcgd/manifest.json --force",
        "tcgd graph show graph.tcgd --dot hard.dot --force",
        "tcgd-repl --batch open dump.tcgd -ex 'dump dump.tcgd --force'",
        "tcgd-repl --batch open s.pickle --json s.pickle",
        "tcgd run --json train.py -- python train.py",
        "tcgd run -x rules.txt --json rules.txt -- python train.py",
        "tcgd run -x outer.txt --json rules.txt -- python train.py",
        "tcgd run -ex 'reference run.tcgd' --json run.tcgd/manifest.json -- python train.py",
        "tcgd run -ex 'check :out --expect a.npy' --json a.npy -- python train.py",
        "tcgd run -ex 'reference run.tcgd/rank-0/a.npy --names =:out' -ex 'record run.tcgd --force' -- python train.py",
        "tcgd run -ex 'record run.tcgd --force' -ex 'reference run.tcgd/rank-0/a.npy --names =:out' -- python train.py",
    ],
)
def test_it_is_refused_and_nothing_changes(stocked, line):
    before = files_of(stocked.path)
    result = stocked.execute(*shlex.split(line))
    assert result.status == 2, repr(result)
    assert "input" in result.output
    assert "so it cannot be written" in result.output
    assert "started" not in result.stdout
    assert files_of(stocked.path) == before


@pytest.mark.parametrize(
    "line",
    [
        "tcgd trace summary traces --html traces/page.html --force",
        "tcgd report run.tcgd --html run.tcgd/page.html --force",
        "tcgd memory summary s.pickle --output . --force",
        "tcgd-repl --batch -ex 'report a.npy' -ex 'report b.npy --csv a.npy --force' -ex 'report b.npy'",
    ],
)
def test_what_is_no_input_is_replaced(stocked, line):
    first = stocked.execute(*shlex.split(line))
    np.save(stocked / "a.npy", np.ones(3))
    second = stocked.execute(*shlex.split(line))
    assert (first.status, second.status) == (0, 0), repr(second)
