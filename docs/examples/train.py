"""Train a small text classifier. One sentence in the eighth batch is all padding, and its mean is 0 / 0."""

# mypy: allow-untyped-calls, no-warn-return-any
import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fix", action="store_true", help="give an empty sentence a mean of 0")
parser.add_argument("--bf16", action="store_true", help="from step 2 on, round the sentences' sums to bfloat16")
parser.add_argument("--compile", action="store_true", help="use torch.compile")
parser.add_argument("--steps", type=int, default=10)
args = parser.parse_args()


class MeanPool(nn.Module):
    def forward(self, x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        total, count = (x * keep.unsqueeze(-1)).sum(1), keep.sum(1, keepdim=True)
        if args.fix:
            count = count.clamp(min=1)
        if args.bf16 and step >= 2:
            total = total.bfloat16().float()
        return total / count


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.pool, self.head = nn.Embedding(100, 24), MeanPool(), nn.Linear(24, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.pool(self.embed(tokens), tokens != 0))


torch.manual_seed(0)
model = Classifier()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
if args.compile:
    model.compile(backend="aot_eager")
for step in range(args.steps):
    tokens, labels = torch.randint(1, 100, (8, 10)), torch.randint(2, (8,))
    if step == 7:
        tokens[5] = 0
    loss = nn.functional.cross_entropy(model(tokens), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
