"""Keep every step's output, until the GPU has no room for the next."""

import torch
from torch import nn


class Features(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.new_empty(len(x), 1 << 22)


model, x = Features(), torch.zeros(64).cuda()
kept = []
while True:
    kept.append(model(x))
