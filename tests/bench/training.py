"""What tcgd and its peers add to a training step, with AdamW and 2 threads. Usage: training.py [MODEL]...

One process runs bare and one under each setting. They take single steps in turn, in a shuffled order. tcgd adds
statistics in every fourth step, so a sample is the time of four steps over that of the same four bare steps. A second
bare process shows how far the median is from 1 by chance.

tcgd sees every module's inputs, outputs and their gradients, and every parameter, gradient, optimizer state and
buffer. The `isfinite` hooks see modules' outputs alone, `detect_anomaly` the results of backward's nodes alone, and
DebugMode takes a norm of every operation's result. torch-cudagraph-debug takes only CUDA tensors.
"""

import contextlib
import functools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import figures

WARM_UP = 2
CYCLE = 4
#: The steps under tcgd and under its peers; the targets for `break nonfinite`, and for those that take full digests.
MODELS = {
    "distilgpt2": (32, 3, 1.06, 1.12),
    "resnet18": (20, 3, 1.06, 1.12),
    "small-transformer": (400, 50, 1.25, None),
}
PEERS = "isfinite hooks", "detect_anomaly", "DebugMode"
COMMANDS = {
    "break nonfinite": ["break nonfinite"],
    "record": ["record run.tcgd"],
    "break divergence": ["reference reference.tcgd", "break divergence"],
}
#: For against.py, which also sets the variable that has a worker count CPU time.
AGAINST = {f"--against {kind}": [f"break divergence --against {kind}"] for kind in ("eager", "float64", "rerun")}
BY_CPU_TIME = "TCGD_BENCH_CPU_TIME"
QUIET = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def build(name):
    """A model, and a function that gives its loss on a fixed batch."""
    import torch
    from torch import nn

    if name == "distilgpt2":
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        batch = torch.randint(model.config.vocab_size, (4, 128))
        return model, lambda: model(batch, labels=batch).loss
    if name == "resnet18":
        from torchvision.models import resnet18

        model, images, labels = resnet18(), torch.randn(16, 3, 224, 224), torch.randint(1000, (16,))
        return model, lambda: nn.functional.cross_entropy(model(images), labels)
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 64), nn.TransformerEncoder(layer, 4), nn.Linear(64, 1000))
    tokens = torch.randint(1000, (4, 32))
    return model, lambda: nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


def check_output(module, inputs, output):
    for tensor in output if isinstance(output, tuple) else (output,):
        assert not hasattr(tensor, "isfinite") or tensor.isfinite().all()


def cpu_time():
    """With that of the children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def work(name, setting):
    import torch

    clock, threads = (cpu_time, 1) if BY_CPU_TIME in os.environ else (time.perf_counter, 2)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model, compute_loss = build(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    for module in model.modules() if setting == "isfinite hooks" else ():
        module.register_forward_hook(check_output)
    for _ in sys.stdin:
        start = clock()
        with contextlib.ExitStack() as stack:
            if setting == "detect_anomaly":
                stack.enter_context(torch.autograd.set_detect_anomaly(True))
            if setting == "DebugMode":
                from torch.utils._debug_mode import DebugMode

                stack.enter_context(DebugMode())
                stack.enter_context(DebugMode.log_tensor_hashes())
            loss = compute_loss()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(clock() - start, loss.item().hex(), flush=True)


def step(worker):
    worker.stdin.write("\n")
    worker.stdin.flush()
    seconds, loss = worker.stdout.readline().split()
    return float(seconds), loss


def command_for(model, setting, commands):
    front = ["tcgd", "run", *(word for command in commands for word in ("-ex", command)), "--"] if commands else []
    return [*front, sys.executable, os.path.abspath(__file__), "--work", model, setting]


def measure(model, settings, rounds, options):
    """By setting, the steps' times. A bare process runs beside them, and tcgd may change none of its losses."""
    workers = {
        setting: subprocess.Popen(
            command_for(model, setting, (COMMANDS | AGAINST).get(setting)), text=True, stdin=-1, stdout=-1, **options
        )
        for setting in ("bare", *settings)
    }
    steps = figures.in_turn(
        {name: functools.partial(step, worker) for name, worker in workers.items()}, rounds, WARM_UP
    )
    for setting, worker in workers.items():
        worker.communicate()
        if worker.returncode:
            sys.exit(f"{setting} exited with {worker.returncode}")
        is_same = [loss for _, loss in steps[setting]] == [loss for _, loss in steps["bare"]]
        if setting in COMMANDS | AGAINST and not is_same:
            sys.exit(f"the losses differ under {setting}")
    return {setting: [seconds for seconds, _ in taken] for setting, taken in steps.items()}


def cycles(times, length):
    return [sum(times[start : start + length]) for start in range(0, len(times), length)]


def main(models):
    for model in models:
        rounds, peer_rounds, scan_target, digest_target = MODELS[model]
        targets = {"break nonfinite": scan_target, "record": digest_target, "break divergence": digest_target}
        with tempfile.TemporaryDirectory() as folder:
            options = {"cwd": folder, "env": os.environ | QUIET}
            recording = command_for(model, "record", ["record reference.tcgd"])
            figures.run_quietly(*recording, input="\n" * (WARM_UP + rounds), **options)
            groups = (("bare again", *COMMANDS), rounds, CYCLE), (PEERS, peer_rounds, 1)
            for settings, count, length in groups:
                times = measure(model, settings, count, options)
                print(f"{model}: {statistics.median(times['bare']) * 1000:.0f} ms bare, {count} steps")
                for setting in settings:
                    samples = figures.ratios(cycles(times[setting], length), cycles(times["bare"], length))
                    figures.report(f"{model}, {setting}", "the bare step", samples, target=targets.get(setting))


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main(sys.argv[1:] or MODELS)
