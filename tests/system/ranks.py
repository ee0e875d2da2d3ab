"""Distributed jobs on gloo over loopback. Their ranks are forked, so that one import of PyTorch serves many."""

from harness import PRELUDE

#: `job(SIZE, FUNCTION)` forks the ranks, and each runs `FUNCTION(rank)`.
#: `train(model, rank, fault)` makes six steps on the rank's own data, and calls `fault(step)` before each update.
JOB = (
    PRELUDE
    + """
import datetime
import tempfile
import time

import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def net(name, *middle):
    '''Its probes are NAME.0.weight:param and so on.'''
    torch.manual_seed(0)
    model = nn.Sequential()
    model.add_module(name, nn.Sequential(nn.Linear(4, 6), *middle, nn.Linear(6, 2)))
    return model


def train(model, rank, fault=lambda step: None, optimizer=None, steps=6):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = torch.Generator().manual_seed(rank)
    for step in range(steps):
        optimizer.zero_grad()
        model(torch.randn(3, 4, generator=data)).square().mean().backward()
        fault(step)
        optimizer.step()


def nudge(parameter):
    '''Change one element a little.'''
    values = parameter.data
    getattr(values, "_local_tensor", values).view(-1)[0] += 1e-6


def average(model):
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)


def job(size, function, store=None):
    def run(rank, path):
        own = store(rank, path) if store else dist.FileStore(path, size)
        dist.init_process_group("gloo", store=own, rank=rank, world_size=size)
        function(rank)
        dist.barrier()
        sys.stdout.flush()
        os._exit(0)

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{folder}/store",), nprocs=size, start_method="fork")
"""
)
