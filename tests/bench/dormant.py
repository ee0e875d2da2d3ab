"""What a dormant runtime adds to the training steps of training.py.

Two processes differ by more than this cost, so one process takes its steps in pairs: one with tcgd's wrappers in
PyTorch, and one with the originals put back. Run it under `tcgd exec`.
"""

import functools
import statistics

import torch

import figures
import training
from tcgd._base import _wrapping
from tcgd._state import _process
from tcgd._stop import _debugger

PAIRS = {"small-transformer": 1000, "resnet18": 12, "distilgpt2": 12}
TARGETS = {"resnet18": 1.01, "distilgpt2": 1.01}


def prepare(name):
    """A function that puts wrappers or originals in place, and times a step."""
    model, compute_loss = training.build(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step():
        loss = compute_loss()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def time_with(members):
        for member in members:
            setattr(*member)
        return figures.seconds(step)

    step()
    return time_with


def main():
    torch.set_num_threads(2)
    timers = {name: prepare(name) for name in PAIRS}
    assert _debugger.has_board() and not _process.wants, "the runtime is not dormant"
    dormant = [(owner(), name, wrapper()) for owner, name, wrapper in _wrapping._wrapped]
    _wrapping.unwrap_all()
    sides = {"dormant": dormant, "bare": [(owner, name, getattr(owner, name)) for owner, name, _ in dormant]}
    for name, timer in timers.items():
        times = figures.in_turn({side: functools.partial(timer, sides[side]) for side in sides}, PAIRS[name])
        print(f"{name}: {statistics.median(times['bare']) * 1000:.0f} ms bare, {PAIRS[name]} pairs")
        samples = figures.ratios(times["dormant"], times["bare"])
        figures.report(f"{name}, dormant", "the bare step", samples, target=TARGETS.get(name))


if __name__ == "__main__":
    main()
