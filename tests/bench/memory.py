"""A snapshot with a million events, analysed by tcgd and by torch-cudagraph-debug, in turn.

Usage: memory.py [EVENTS [ROUNDS]]. Both read the same bundle, since the peer's command line reads no pickle.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import figures

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))

from allocators import PEER, Allocator, frames

SCRIPT = Path(__file__).resolve()
LAYERS = 50
PEER_MAIN = [sys.executable, "-m", "torch_cudagraph_debug.memory_debug.cli"]


def make_snapshot(path, events):
    """A training loop with 200 stacks of 8 frames, which keeps one more block in each step."""
    torch = "/opt/venv/lib/python3.11/site-packages/torch/nn/modules"
    inner = frames(f"{torch}/linear.py:134:forward")
    calls = frames(f"{torch}/module.py:1787:_call_impl", f"{torch}/module.py:1776:_wrapped_call_impl")
    outer = frames("train.py:42:train_step", "train.py:90:<module>")
    stacks = [inner + calls + frames(f"model.py:{line}:forward") + calls + outer for line in range(4 * LAYERS)]
    allocator = Allocator()
    while len(allocator.traces[0]) < events:
        for layer in range(LAYERS):
            blocks = [allocator.alloc(4096 << i, stacks[4 * layer + i], stream=layer % 2) for i in range(4)]
            for block in blocks:
                allocator.free(block, stacks[4 * layer])
        allocator.alloc(1 << 20, outer, pool=(0, len(allocator.traces[0]) // 100_000 + 1))
    allocator.dump(path)


def measure(argv):
    """CPU seconds and peak resident MiB."""
    environment = {**os.environ, "PYTHONPATH": str(PEER)}
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    assert status == 0, argv
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(events=1_000_000, rounds=1):
    if not PEER.is_dir():
        sys.exit("torch-cudagraph-debug is not in build/peer")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # In a process of its own, since a child's peak memory begins at its parent's.
        subprocess.run([sys.executable, SCRIPT, "--make", str(events)], check=True)
        subprocess.run(["tcgd", "export", "s.pickle", "s.tcgd-memory"], check=True, stdout=subprocess.DEVNULL)
        start = measure([*PEER_MAIN, "--help"])
        print(
            f"{events:,} events. Starting the peer takes {start[0]:.1f} s and {start[1]:.0f} MiB, which are left out."
        )
        print("| Analysis | Program | CPU s | MiB | Faster | Of its memory |\n|---|---|---|---|---|---|")
        points = ["--reference-point", "start", "--candidate-point", "s"]
        for name, theirs, ours in (
            ("lifetimes", ["allocation-lifetimes"], ["lifetimes"]),
            ("events", ["compare-points", *points, "--events"], ["compare", "--events"]),
        ):
            programs = {
                "peer": [*PEER_MAIN, *theirs, "s.tcgd-memory"],
                "tcgd-memory": ["tcgd-memory", *theirs, "s.tcgd-memory"],
                "tcgd, on the pickle": ["tcgd", "memory", *ours, "s.pickle"],
            }
            costs = {program: [] for program in programs}
            for _ in range(rounds):
                for program, argv in programs.items():
                    replace = "--force" if argv[0] == "tcgd" else "--overwrite"
                    costs[program].append(measure([*argv, "--output", program, replace]))
            key = "cohorts" if name == "lifetimes" else "events"
            answers = [json.loads(Path(program, "report.json").read_text())[key] for program in programs]
            assert answers[0] and answers[0] == answers[1] == answers[2], "the reports differ"
            peer = [cost - idle for cost, idle in zip(min(costs["peer"]), start, strict=True)]
            for program in programs:
                seconds, memory = peer if program == "peer" else min(costs[program])
                ratios = f"{peer[0] / seconds:.1f}x | {memory / peer[1]:.1%}"
                if program != "peer":
                    figures.keep(f"memory {name}, {program}", "the peer's speed", [peer[0] / seconds], "higher", 10)
                    figures.keep(f"memory {name}, {program}, peak", "the peer's", [memory / peer[1]], target=1 / 3)
                print(f"| {name} | {program} | {seconds:.2f} | {memory:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--make"]:
        make_snapshot(Path("s.pickle"), int(sys.argv[2]))
    else:
        main(*map(int, sys.argv[1:]))
