"""A small model, and a port of it in the style of a serving engine: other names, flat tokens, and fused projections."""

# mypy: allow-untyped-calls, no-warn-return-any
import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", action="store_true", help="run the port, which gates with the wrong half")
parser.add_argument("--fix", action="store_true", help="gate with the right one")
args = parser.parse_args()


class Original(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.down = nn.Embedding(100, 16), nn.Linear(32, 16)
        self.gate, self.up = nn.Linear(16, 32, bias=False), nn.Linear(16, 32, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        return x + self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class Mlp(nn.Module):
    def __init__(self, source: Original) -> None:
        super().__init__()
        self.w13, self.w2 = nn.Linear(16, 64, bias=False), source.down
        self.w13.weight.data = torch.cat([source.gate.weight.data, source.up.weight.data])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = self.w13(x).chunk(2, -1)[:: 1 if args.fix else -1]
        return x + self.w2(nn.functional.silu(gate) * up)


torch.manual_seed(0)
original, tokens = Original(), torch.randint(100, (2, 5))
with torch.no_grad():
    if args.port:
        nn.Sequential(original.embed, Mlp(original))(tokens.flatten())
    else:
        original(tokens)
