"""What bytecode tells of a variable after a call, in this Python and in the newest."""

import sys

import pytest

from harness import ROOT

NEWEST = ROOT / "build/python/bin/python"
#: The code after `call()`, and whether it is sure to read the elements of `kept`.
CASES = {
    "b = call(); print(kept, b)": True,
    "a, b = call(), 0; print(b + kept)": True,
    "kept = call(); print(kept)": False,
    "b = call(); other = kept; print(kept.shape, kept is b, b is kept)": False,
    "b = call()\nif flag:\n print(kept)": False,
    "b = call()\nif flag:\n print(kept)\nelse:\n kept.tolist()": True,
    "b = call()\nif not flag:\n raise ValueError\nprint(kept)": True,
    "b = call()\nfor _ in range(flag):\n print(b)\nprint(kept)": True,
    "b = call()\nfor _ in range(flag):\n kept = b\nprint(kept)": False,
    "b = call()\ndel kept": False,
}
if sys.version_info >= (3, 11):
    CASES["for _ in range(1):\n b = call()\n if kept is not None and print(kept):\n  break\n kept = b"] = True

PROGRAM = """
import runpy, sys, textwrap

liveness = runpy.run_path(sys.argv[1])


def call():
    frame = sys._getframe(1)
    answers.append(liveness["surely_reads"](frame.f_code, frame.f_lasti, "kept"))
    assert not liveness["discards_result"](frame.f_code, frame.f_lasti)
    raise StopIteration


for source in sys.argv[2:]:
    answers = []
    for whole in source, f"def f(kept, flag):\\n{textwrap.indent(source, ' ')}\\nf(0, 0)":
        try:
            exec(whole, {"call": call})
        except StopIteration:
            pass
    print(*answers)
"""


@pytest.mark.parametrize("python", [sys.executable, NEWEST], ids=["this", "newest"])
def test_a_read_is_sure_only_if_every_way_has_one(work, python):
    if python == NEWEST and not NEWEST.exists():
        pytest.skip("the newest Python is not installed")
    result = work.execute(python, "-I", work.write(PROGRAM), ROOT / "runtime/python/tcgd/_source/_liveness.py", *CASES)
    assert result.status == 0, repr(result)
    assert dict(zip(CASES, result.stdout.splitlines(), strict=True)) == {k: f"{v} {v}" for k, v in CASES.items()}
