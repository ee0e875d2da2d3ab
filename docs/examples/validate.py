"""In the third batch every label is ignored, so its loss is NaN."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 3)
total = 0.0
with torch.no_grad():
    for batch in range(4):
        labels = torch.full((8,), -100 if batch == 2 else 1)
        loss = nn.functional.cross_entropy(model(torch.randn(8, 4)), labels)
        total += loss.item()
print("validation loss", total / 4)
