"""What a dormant runtime adds to the training step of a small transformer, where the hooks weigh most.

Two processes differ by more than this cost, so one process takes its steps in pairs: one with tcgd's wrappers in
PyTorch, and one with the originals put back. Run it under `tcgd exec`.
"""

import random
import statistics
import time

import torch
from torch import nn

import figures
from tcgd import _guest, _process

PAIRS = 1000


def put(members):
    for owner, name, member in members:
        setattr(owner, name, member)


def main():
    torch.set_num_threads(2)
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 128), nn.TransformerEncoder(layer, 4), nn.Linear(128, 1000))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(1000, (4, 32))

    def step():
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return time.perf_counter() - start

    step()
    assert _process.has_board() and not _process.wants, "the runtime is not dormant"
    dormant = [(owner(), name, wrapper()) for owner, name, wrapper in _guest._wrapped]
    _guest.unwrap_all()
    sides = {"dormant": dormant, "bare": [(owner, name, getattr(owner, name)) for owner, name, _ in dormant]}
    times, order = {name: [] for name in sides}, random.Random(0)
    for _ in range(PAIRS):
        for name in order.sample(list(sides), 2):
            put(sides[name])
            times[name].append(step())
    print(f"{statistics.median(times['bare']) * 1000:.0f} ms bare, {PAIRS} pairs")
    figures.report(
        "transformer, dormant", "the bare step", figures.ratios(times["dormant"], times["bare"]), target=1.01
    )


if __name__ == "__main__":
    main()
