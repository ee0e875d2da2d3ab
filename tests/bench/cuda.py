"""What probes cost on a GPU. Run it under `tcgd exec`. Each figure is a median, against a baseline in the same run."""

import os
import statistics
import tempfile
import time

import torch
from torch import nn

import tcgd

GIB = 1 << 30
BLOCKS = 250


def timed(function, repeats):
    """Seconds per call, with the device's queue kept full."""
    function()
    samples = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) / repeats)
    return statistics.median(samples)


def capture(function, probes=True):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    if not probes:
        os.environ["TCGD_NO_GRAPH_PROBES"] = "1"
    with torch.cuda.graph(graph, stream=stream):
        function()
    os.environ.pop("TCGD_NO_GRAPH_PROBES", None)
    return graph


class Transformer(nn.Module):
    """The size of GPT-2 small."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(768, 12, 3072, dropout=0, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)

    def forward(self, x):
        return self.blocks(x)


def training_step():
    model, x = Transformer().cuda(), torch.randn(16, 1024, 768, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, capturable=True, fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()

    return step


def arm(rule, folder):
    tcgd.command("delete")
    tcgd.command("break nonfinite" if rule == "nonfinite" else f"record {folder}/run.tcgd")
    tcgd.step("bench")


def main(folder):
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    chain, x = nn.Sequential(*(nn.Tanh() for _ in range(BLOCKS))), torch.randn(32, 128, device="cuda")
    step = training_step()
    works = {"chain": (lambda: chain(x), 50), "step": (step, 8)}
    graphs = {name: (capture(work, False), capture(work), repeats) for name, (work, repeats) in works.items()}
    memory, spare = torch.randn(GIB // 4, device="cuda"), torch.empty(GIB // 4, device="cuda")
    half = memory.bfloat16().repeat(2)
    tensors = {"float32": memory, "bfloat16": half, "float32, transposed": memory.view(1 << 14, -1).t()}
    scans = {name: capture(lambda tensor=tensor: tcgd.probe("scan", tensor)) for name, tensor in tensors.items()}

    copy = timed(lambda: spare.copy_(memory), 20)
    bare = {name: timed(plain.replay, repeats) for name, (plain, _, repeats) in graphs.items()}
    eager = timed(step, 8)
    print(f"A copy of 1 GiB: {copy * 1e3:.3f} ms. A replay of {BLOCKS} small kernels: {bare['chain'] * 1e6:.0f} us.")
    print(f"A training step: {bare['step'] * 1e3:.1f} ms as a graph, {eager * 1e3:.1f} ms eager.")
    for rule in "idle", "nonfinite", "record":
        if rule != "idle":
            arm(rule, folder)
        costs = {name: timed(probed.replay, repeats) for name, (_, probed, repeats) in graphs.items()}
        per_probe = (costs["chain"] - bare["chain"]) / (2 * BLOCKS + 2)
        line = f"{rule:10} {per_probe * 1e6:5.2f} us per probe; step {costs['step'] / bare['step']:.3f}x as a graph"
        print(line + (f", {timed(step, 8) / eager:.3f}x eager" if rule != "idle" else ""))
        for name, graph in scans.items() if rule != "idle" else ():
            tcgd.command("set statistics off")
            took = timed(graph.replay, 20)
            tcgd.command("set statistics 4")
            print(f"  {name:20} {GIB / took / 1e9:5.0f} GB/s, {copy / took / 2:.2f}x the bandwidth of a copy")
    print(tcgd.command("verdict"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
