"""The fault cases that are kept beside the repository, judged by their own checker."""

import json
import shutil
import sys

import pytest

from harness import ROOT

CHECKER = ROOT.parent / "shared" / "check-cases"
EXPECTED = CHECKER.parent / "cases" / "expected.json"

if not (CHECKER.exists() and EXPECTED.exists()):
    pytest.skip("../shared/check-cases is missing, so its fault cases were not run", allow_module_level=True)


@pytest.mark.parametrize("name", list(json.loads(EXPECTED.read_text())))
def test_case(work, name):
    result = work.execute(sys.executable, CHECKER, shutil.which("tcgd"), sys.executable, name)
    assert result.status == 0, repr(result)
    assert result.stdout.splitlines() == [f"{name}: ok", "1 passed, 0 failed"]
