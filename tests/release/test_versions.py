"""The one wheel, on the oldest and the newest Python and PyTorch."""

import json
import shutil
import subprocess

import pytest

from harness import ROOT
from installations import Machine

SHARED = ROOT.parent / "shared"
VERSIONS = {"oldest": ("3.10", "2.4.0"), "newest": ("3.14", "2.16.0")}

#: Dropout's masks differ between versions of PyTorch, and so does the first element at which two of them differ.
FIRST_OF_DROPOUT = """
    import runpy, sys, torch

    def keep(module, _, output):
        if isinstance(module, torch.nn.Dropout) and module.p:
            outputs.append(output.clone())

    outputs = []
    torch.nn.modules.module.register_module_forward_hook(keep)
    runpy.run_path(sys.argv[1])
    print((outputs[0] != outputs[1]).flatten().nonzero()[0].item())
"""


def environment(python, torch):
    """The Python of an environment that is kept in build/, since it takes gigabytes."""
    base, folder = ROOT / f"build/python{python}", ROOT / f"build/torch-{torch}"
    if not (folder / "complete").exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        assert conda, f"it takes micromamba, mamba or conda to install Python {python}"
        if not (base / "bin/python").exists():
            channel = "--override-channels", "-c", "conda-forge"
            subprocess.run([conda, "create", "-qy", "-p", base, *channel, f"python={python}"], check=True)
        subprocess.run([base / "bin/python", "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "--retries=10", f"torch=={torch}", "numpy"], check=True)
        (folder / "complete").touch()
    return folder / "bin/python"


@pytest.mark.parametrize("age", VERSIONS)
def test_the_fault_cases(tmp_path, from_wheel, age):
    assert (SHARED / "check-cases").exists(), "a release needs the fault cases in ../shared"
    machine, python = Machine(tmp_path, from_wheel.bin), environment(*VERSIONS[age])
    ask = "import sys, torch; print('%d.%d' % sys.version_info[:2], torch.__version__.split('+')[0])"
    assert tuple(machine.do(python, "-c", ask).split()) == VERSIONS[age]

    cases = shutil.copytree(SHARED / "cases", machine / "cases", copy_function=shutil.copyfile)
    expected = json.loads((cases / "expected.json").read_text())
    first = machine.do(python, machine.write(FIRST_OF_DROPOUT), cases / "checkpoint_recompute.py", env={"FAULT": 1})
    expected["checkpoint_recompute"]["first_index"] = int(first.split()[-1])
    (cases / "expected.json").write_text(json.dumps(expected))
    printed = machine.do(python, SHARED / "check-cases", "tcgd", python, "--cases", cases)
    assert expected and printed.endswith(f"\n{len(expected)} passed, 0 failed\n")


@pytest.mark.quick
def test_the_docs_and_the_metadata_name_these_versions():
    page = (ROOT / "docs/install.md").read_text()
    for python, torch in VERSIONS.values():
        assert f"| {python} | {torch} |" in page
    assert f'requires-python = ">={VERSIONS["oldest"][0]}"' in (ROOT / "pyproject.toml").read_text()
