"""Train with DistributedDataParallel on the CPU. From step 2 on, rank 1 alone clips its gradients."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    optimizer.zero_grad()
    model(torch.randn(3, 4)).square().mean().backward()
    if dist.get_rank() == 1 and step >= 2:
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
dist.destroy_process_group()
