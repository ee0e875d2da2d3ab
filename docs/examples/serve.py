"""Answer six requests from a cache, through a CUDA graph unless --eager is given.

Before the fourth, the cache is replaced by a new tensor, and the graph goes on reading the old one. The modules only
copy, so the answers are exact.
"""

import sys

import torch
from torch import nn


class Lookup(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cache = torch.arange(24.0).view(4, 6).cuda()

    def forward(self, _: torch.Tensor) -> torch.Tensor:
        return self.cache.clone()


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.lookup = Lookup()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = self.lookup(x)
        return rows[0].clone()


model, x = Model(), torch.zeros(6).cuda()
graph = None if "--eager" in sys.argv else torch.cuda.CUDAGraph()
if graph:
    for _ in range(3):
        model(x)
    with torch.cuda.graph(graph):
        y = model(x)
for request in range(1, 7):
    x.copy_(torch.full((6,), float(request)))
    if request == 4:
        model.lookup.cache = (torch.arange(24.0).view(4, 6) + 0.5).cuda()
    if graph:
        graph.replay()
    else:
        y = model(x)
    answer = y.tolist()
