"""The fault cases that are kept beside the repository, judged by their own checkers."""

import json
import shlex
import shutil
import sys

import pytest

from harness import CUDA, ON_DEVICE, ROOT

SHARED = ROOT.parent / "shared"
CASES, FAULTS = SHARED / "cases" / "expected.json", SHARED / "faults" / "expected.json"

if not (CASES.exists() and FAULTS.exists()):
    pytest.skip("../shared is missing, so its fault cases were not run", allow_module_level=True)


def python_of(work):
    """The checkers take one program for Python, with and without tcgd. Where there is a device, it is the default."""
    runner = ON_DEVICE[1:] if work.before else ()
    if not (work.forks or runner):
        return sys.executable
    probed, bare = (shlex.join(map(str, (*work.interpreter(probed), *runner))) for probed in (True, False))
    script = work.write(
        "#!/bin/sh", f'[ -z "$TCGD_DEBUGGER" ] || exec {probed} "$@"', f'exec {bare} "$@"', name="python"
    )
    script.chmod(0o755)
    return script


def check(work, checker, name, *options):
    result = work.execute(sys.executable, SHARED / checker, shutil.which("tcgd"), python_of(work), *options, name)
    assert result.status == 0, repr(result)
    assert result.stdout.splitlines() == [f"{name}: ok", "1 passed, 0 failed"]


@pytest.mark.parametrize("name", list(json.loads(CASES.read_text())))
def test_case(work, name):
    check(work, "check-cases", name)


@pytest.mark.fork_server
@pytest.mark.parametrize("name", list(json.loads(FAULTS.read_text())["honest"]))
def test_honest(work, name):
    check(work, "check-faults", f"honest/{name}", *(f"--sim={runner}" for runner in CUDA))


@pytest.mark.fork_server
@pytest.mark.parametrize("name", list(json.loads(FAULTS.read_text())["graph"]))
def test_graph(work, name):
    check(work, "check-faults", f"graph/{name}", *(f"--sim={runner}" for runner in CUDA))


@pytest.mark.simulator
@pytest.mark.fork_server
@pytest.mark.parametrize("name", [name for name in json.loads(CASES.read_text()) if not name.startswith("ddp_")])
def test_case_on_the_device(cuda, name):
    check(cuda, "check-cases", name)


@pytest.mark.simulator
@pytest.mark.fork_server
@pytest.mark.parametrize("name", list(json.loads(FAULTS.read_text())["honest"]))
def test_honest_on_the_device(cuda, name):
    check(cuda, "check-faults", f"honest/{name}")
