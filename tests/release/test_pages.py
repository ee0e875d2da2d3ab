"""The manual's lines for installing, as they are written, and the demo on the wheel."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import ROOT
from installations import BASE_PYTHON, DIST, Machine

BLOCK = re.compile(r"^```sh run-by=tests/release/test_pages.py\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(machine, checkout, wheel, version, page):
    machine.do("git", "clone", "-q", checkout, "tcgd")
    shutil.copytree(DIST, machine / "tcgd/build/dist")
    machine.do(BASE_PYTHON, "-m", "venv", "env")
    start = ". env/bin/activate; cd tcgd" + '; sudo() { PATH=$PATH:/usr/sbin:/sbin "$@"; }' * (os.geteuid() == 0)
    printed = machine.shell("\n".join([start, *BLOCK.findall(page.read_text()), "tcgd --version"]))
    assert printed.endswith(f"tcgd {version}\n")


def test_the_demo(tmp_path, from_wheel):
    """Its last step probes a CUDA graph, with the NVRTC that PyTorch brings: on a GPU, or else on the simulator."""
    machine = Machine(tmp_path, from_wheel.bin, Path(sys.executable).parent)
    models = os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")
    printed = machine.do(ROOT / "docs/examples/demo.sh", env={"HF_HOME": models})
    assert printed.count("That is the layer and step of the planted fault.") == 3
