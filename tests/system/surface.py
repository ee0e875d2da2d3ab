"""The lists of public names, which hold the product to docs/compatibility.md.

A name that a release has had is never just deleted from its list. Its line gets ` # ` and the start of a row in one of
CHANGELOG.md's tables of upgrade steps, and the name itself must then be gone.
"""

import re

from harness import ROOT

UPGRADE_TABLE = re.compile(r"^\| If you \| Then \|\n.*\n((?:\|.*\n)+)", re.MULTILINE)


def split(lines, changelog=ROOT / "CHANGELOG.md"):
    """The lines that are promised, and those that an upgrade step has taken back."""
    steps = "".join(UPGRADE_TABLE.findall(changelog.read_text())).splitlines()
    promised, removed = set(), set()
    for name, marked, step in (line.partition(" # ") for line in lines):
        has_step = step and any(row.startswith(f"| {step}") for row in steps)
        assert has_step or not marked, f"{changelog.name} has no upgrade step for {name}"
        (removed if marked else promised).add(name)
    return promised, removed


def assert_kept(found, promised, removed):
    assert promised, "nothing is listed"
    lost, left = sorted(promised - found), sorted(removed & found)
    assert not lost, "\n".join(["Keep these, or give an upgrade step as surface.py says:", *lost])
    assert not left, "\n".join(["These have an upgrade step, so keep no code for them:", *left])
