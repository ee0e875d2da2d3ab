"""What probes cost on a GPU. Run it under `tcgd exec`. Each figure is a median, against a baseline in the same run."""

import os
import statistics
import tempfile
import time

import torch
from torch import nn

import figures
import tcgd

GIB = 1 << 30
BLOCKS = 250


def timed(function, repeats):
    """Samples of the seconds per call, with the device's queue kept full."""
    function()
    samples = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) / repeats)
    return samples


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
    for name, samples in {"copy of 1 GiB": copy, **bare, "eager step": eager}.items():
        print(f"bare {name}: {statistics.median(samples) * 1e3:.3f} ms")
    for rule in "idle", "nonfinite", "record":
        if rule != "idle":
            arm(rule, folder)
        costs = {name: timed(probed.replay, repeats) for name, (_, probed, repeats) in graphs.items()}
        per_probe = (statistics.median(costs["chain"]) - statistics.median(bare["chain"])) / (2 * BLOCKS + 2)
        print(f"{rule}: {per_probe * 1e6:.2f} us per probe")
        for name, title in ("chain", "replay of small kernels"), ("step", "training step as a graph"):
            figures.report(f"{title}, {rule}", "the bare replay", figures.ratios(costs[name], bare[name]))
        if rule == "idle":
            continue
        figures.report(f"eager training step, {rule}", "the dormant step", figures.ratios(timed(step, 8), eager))
        tcgd.command("set statistics off")
        for name, graph in scans.items():
            # A copy reads each byte and writes it, so it moves twice as many.
            samples = [ratio / 2 for ratio in figures.ratios(copy, timed(graph.replay, 20))]
            figures.report(f"digest of 1 GiB, {rule}, {name}", "the bandwidth of a copy", samples, "higher")
        tcgd.command("set statistics 4")
    print(tcgd.command("verdict"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
