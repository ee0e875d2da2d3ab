"""The CPU's kernels: against plain reads of the same memory, and against torch.testing.assert_close.

Usage: digests.py BENCH-KERNELS
"""

import json
import sys

import torch

import figures
import tcgd

ELEMENTS = 1 << 25


def point_of(tensor):
    with tcgd.Recorder() as recorder, recorder.point("point") as point:
        recorder.observe("tensor", tensor)
    return point


def compare_with_pytorch(dtype):
    """Both hold each element to rtol and atol. The tensors differ in their bits, so no fingerprint settles it."""
    expected = torch.randn(ELEMENTS).to(dtype)
    actual = expected * (1 + torch.finfo(dtype).eps)
    tolerances, points = {"rtol": 0.05, "atol": 1e-5}, (point_of(actual), point_of(expected))
    assert tcgd.compare(*points, **tolerances) and not tcgd.compare(*points)
    sides = {
        "tcgd": lambda: figures.seconds(tcgd.compare, *points, **tolerances),
        "torch": lambda: figures.seconds(torch.testing.assert_close, actual, expected, **tolerances),
    }
    times = figures.in_turn(sides, 7)
    name = f"comparison, {str(dtype).removeprefix('torch.')}"
    figures.report(name, "the speed of assert_close", figures.ratios(times["torch"], times["tcgd"]), "higher", 40)


def main():
    for row in json.loads(figures.run_quietly(sys.argv[1])):
        print(f"{row['speed']:5.1f} GB/s", end="  ")
        figures.report(row["name"], row["baseline"], row["samples"], "higher", row["target"])
    torch.set_num_threads(1)
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        compare_with_pytorch(dtype)


if __name__ == "__main__":
    main()
