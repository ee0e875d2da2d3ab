"""`tcgd-tensor` against the real torch-cudagraph-debug on 1 GiB bundles, and the size of a recording of distilgpt2.

The tools take turns on the same files, which are in the page cache. Each figure is the median of the rounds.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import figures

HERE = Path(__file__).resolve()
ROOT = HERE.parents[2]
ROUNDS = 3
TENSORS, ELEMENTS = 64, 1 << 22
PEER = [sys.executable, "-m", "torch_cudagraph_debug.tensor_debug.cli"]


def make_bundles():
    """In `noisy`, each float32 element is off by about one part in a million; `same` is a copy."""
    import numpy as np

    sys.path.insert(0, str(ROOT / "tests/system"))
    from tensor_bundles import Seen, write_legacy

    def tensors(noise):
        for number in range(TENSORS):
            random = np.random.default_rng(number)
            values = random.standard_normal(ELEMENTS, np.float32)
            yield Seen(f"layer{number}", values * (1 + noise * random.standard_normal(ELEMENTS, np.float32)))

    for name, noise in ("base", 0), ("noisy", 1e-6), ("same", 0):
        write_legacy(Path(name), {"step": tensors(noise)})


def train():
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    batch = torch.randint(model.config.vocab_size, (4, 128))
    model(batch, labels=batch).loss.backward()
    optimizer.step()


def measure(argv, folder):
    """Seconds on the clock and on the CPU, and the peak of resident memory in MiB."""
    variables = os.environ | {"PYTHONPATH": str(ROOT / "build/peer/src"), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    start = time.perf_counter()
    process = subprocess.Popen(argv, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{argv} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare_tools(folder):
    measure([sys.executable, HERE, "make_bundles"], folder)
    for candidate in "noisy", "same":
        tools = {
            "torch-cudagraph-debug": [*PEER, "compare-runs", "base", candidate],
            "tcgd-tensor": ["tcgd-tensor", "compare-runs", "base", candidate],
            "tcgd compare": ["tcgd", "compare", "base", candidate, "--rtol", "1e-5", "--atol", "1e-8"],
        }
        sides = {name: functools.partial(measure, argv, folder) for name, argv in tools.items()}
        found = {name: list(zip(*runs, strict=True)) for name, runs in figures.in_turn(sides, ROUNDS, 0).items()}
        for name, columns in found.items():
            clock, cpu, memory = map(statistics.median, columns)
            print(f"{name}, {candidate}: {clock:.2f} s, {cpu:.2f} s of CPU, {memory:.0f} MiB")
        for column, (unit, target) in enumerate([("speed", 10), ("speed in CPU time", None)]):
            ratios = figures.ratios(found["torch-cudagraph-debug"][column], found["tcgd-tensor"][column])
            figures.report(f"tcgd-tensor, 1 GiB {candidate}: {unit}", "torch-cudagraph-debug", ratios, "higher", target)


def compare_sizes(folder):
    sizes = []
    for name, option in ("digests.tcgd", ""), ("full.tcgd", "--full"):
        measure(["tcgd", "run", "-ex", f"record {name} {option}", "--", sys.executable, HERE, "train"], folder)
        sizes.append(sum(file.stat().st_size for file in Path(folder, name).rglob("*") if file.is_file()))
    print(f"a step of distilgpt2: {sizes[0]} bytes, and {sizes[1]} in full")
    figures.report("size of a full recording of distilgpt2", "a default one", [sizes[1] / sizes[0]], "higher", 1000)


def main():
    for part in compare_tools, compare_sizes:
        with tempfile.TemporaryDirectory() as folder:
            part(folder)


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "main"]()
