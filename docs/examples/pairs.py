"""Pull pairs of points together. In step 3 a pair is equal, and the square root has no gradient at 0."""

# mypy: allow-untyped-calls, no-warn-return-any
import torch
from torch import nn


class Distance(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a - b).square().sum(1).sqrt()


class Twins(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode, self.distance = nn.Linear(4, 4), Distance()

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return self.distance(self.encode(a), self.encode(b))


torch.manual_seed(0)
model = Twins()
for step in range(5):
    a, b = torch.randn(2, 6, 4)
    if step == 3:
        b[2] = a[2]
    model.zero_grad()
    model(a, b).mean().backward()
