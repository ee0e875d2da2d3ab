"""A cache goes bad before the fourth replay of a CUDA graph, and the graph's output never shows it.

Its modules only copy, which keeps the graph small enough to list.
"""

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
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = model(x)
for replay in range(1, 7):
    if replay == 4:
        model.lookup.cache[2, 3:4].copy_(torch.tensor([float("nan")]))
    graph.replay()
    print(f"replay {replay}: {y.tolist()}", flush=True)
