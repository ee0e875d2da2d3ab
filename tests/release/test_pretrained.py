"""The fault case that downloads a model, with the wheel's tcgd."""

import subprocess
import sys

from harness import ROOT

CHECKER, CASE = ROOT.parent / "shared" / "check-faults", "compare/bfloat16_pretrained"


def test_a_fault_in_a_pretrained_model_stands_out_from_bfloat16(from_wheel):
    assert CHECKER.exists(), "a release needs the fault cases in ../shared"
    argv = sys.executable, CHECKER, from_wheel.bin / "tcgd", sys.executable, CASE
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{CASE}: ok", "1 passed, 0 failed"], done.stderr
