"""Train a few residual blocks: in another dtype, with a slip in one of them, or on from a checkpoint."""

# mypy: allow-untyped-calls, no-warn-return-any
import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--slip", action="store_true", help="give the third block a slope that is 20%% too steep")
parser.add_argument("--resume", action="store_true", help="go on from step 2, and forget the schedule")
args = parser.parse_args()


class Block(nn.Module):
    def __init__(self, slope: float) -> None:
        super().__init__()
        self.up, self.down, self.slope = nn.Linear(32, 64), nn.Linear(64, 32), slope

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down((self.up(x) * self.slope).tanh())


torch.manual_seed(0)
dtype = getattr(torch, args.dtype)
model = nn.Sequential(*(Block(1.2 if args.slip and i == 2 else 1) for i in range(4))).to(dtype)
batches = torch.randn(4, 2, 16, 32).to(dtype)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
if args.resume:
    saved = torch.load("blocks.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
for step in range(2 if args.resume else 0, 4):
    inputs, targets = batches[step]
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    schedule.step()
    if step == 1 and dtype == torch.float32:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "blocks.pt")
