"""Real changes between releases of transformers. The checker downloads those releases, so this is not `quick`."""

import sys

import pytest

from harness import ROOT, Workspace

CHECKER = ROOT.parent / "shared/check-faults"


@pytest.mark.parametrize("name", ["release_same_answer", "release_gemma_gelu", "release_gpt2_scale"])
def test_a_change_between_releases(tmp_path, from_wheel, name):
    assert CHECKER.exists(), "a release needs the fault cases in ../shared"
    argv = sys.executable, CHECKER, from_wheel.bin / "tcgd", sys.executable, f"compare/{name}"
    result = Workspace(tmp_path).execute(*argv)
    assert result.stdout.splitlines() == [f"compare/{name}: ok", "1 passed, 0 failed"], repr(result)
