"""What pairing by value costs with 10,000 probes in a step, against pairing by name and against a tenth of them."""

import functools
import sys
import tempfile

import figures

ROUNDS, STEPS = 5, 5
#: `-c PROGRAM MODULES PREFIX SCALE` prints its loop's CPU seconds. A SCALE just above 1 changes all tensors' bits.
PROGRAM = f"""
import sys, time
import torch
from torch import nn


class Turn(nn.Module):
    def forward(self, x):
        return x.roll(1) * self.signs


modules, prefix, scale = int(sys.argv[1]), sys.argv[2], float(sys.argv[3])
torch.set_num_threads(1)
torch.manual_seed(0)
model, x = nn.Sequential(), torch.randn(16, 16) * scale
for index in range(modules):
    model.add_module(prefix + str(index), layer := Turn())
    layer.signs = torch.randn(16, 16).sign()
model(x)
start = time.process_time()
for step in range({STEPS}):
    model(x)
print(time.process_time() - start)
"""


def run(folder, command, *arguments):
    return float(
        figures.run_quietly("tcgd", "run", "-ex", command, "--", sys.executable, "-c", PROGRAM, *arguments, cwd=folder)
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        for modules in 500, 5000:
            run(folder, f"record {modules}.tcgd", modules, "layer", 1)
        sides = {
            (modules, prefix): functools.partial(
                run, folder, f"reference {modules}.tcgd --rounding", modules, prefix, 1.000001
            )
            for modules, prefix in ((500, "block"), (5000, "block"), (5000, "layer"))
        }
        times = figures.in_turn(sides, ROUNDS, warm_up=0)
    many = times[5000, "block"]
    figures.report(
        "ten times the probes paired by value", "the time", figures.ratios(many, times[500, "block"]), target=12
    )
    figures.report(
        "pairing 10,000 probes a step by value", "by name", figures.ratios(many, times[5000, "layer"]), target=2
    )


if __name__ == "__main__":
    main()
