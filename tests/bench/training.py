"""What tcgd adds to a training step of distilgpt2 (batch 4x128, AdamW, 2 threads).

One process runs bare and one under each setting. They take single steps in turn, in a shuffled order, and each
figure is the median over the rounds of a step's time divided by that of the bare step of the same round. A second
bare process shows how far such a figure is from 1 by chance.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time

WARM_UP, ROUNDS = 2, 24
#: The words in front of the program, and the target.
SETTINGS = {
    "bare": ([], None),
    "bare again": ([], None),
    "break nonfinite": (["tcgd", "run", "-ex", "break nonfinite", "--"], 1.10),
    "record": (["tcgd", "run", "-ex", "record run.tcgd", "--"], 1.20),
}


def work():
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(2)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    batch = torch.randint(model.config.vocab_size, (4, 128))
    for _ in sys.stdin:
        start = time.perf_counter()
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(time.perf_counter() - start, loss.item().hex(), flush=True)


def step(worker):
    worker.stdin.write("\n")
    worker.stdin.flush()
    seconds, loss = worker.stdout.readline().split()
    return float(seconds), loss


def measure(workers):
    times = {name: [] for name in workers}
    order = random.Random(0)
    for _ in range(WARM_UP + ROUNDS):
        steps = {name: step(workers[name]) for name in order.sample(list(workers), len(workers))}
        if len({loss for _, loss in steps.values()}) != 1:
            sys.exit(f"the losses differ: {steps}")
        for name, (seconds, _) in steps.items():
            times[name].append(seconds)
    return {name: seconds[WARM_UP:] for name, seconds in times.items()}


def main():
    program = [sys.executable, os.path.abspath(__file__), "--work"]
    quiet = os.environ | {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        workers = {
            name: subprocess.Popen(before + program, cwd=folder, env=quiet, text=True, stdin=-1, stdout=-1)
            for name, (before, _) in SETTINGS.items()
        }
        times = measure(workers)
        for name, worker in workers.items():
            worker.communicate()
            if worker.returncode:
                sys.exit(f"{name} exited with {worker.returncode}")
    bare = times.pop("bare")
    print(f"distilgpt2 training step: {statistics.median(bare):.2f} s bare, {ROUNDS} rounds")
    for name, seconds in times.items():
        low, middle, high = statistics.quantiles(a / b for a, b in zip(seconds, bare, strict=True))
        target = f"; target {SETTINGS[name][1]:.2f}x or less" if SETTINGS[name][1] else ""
        whole = sum(seconds) / sum(bare)
        print(f"  {name:<16} {middle:.3f}x (quartiles {low:.3f} to {high:.3f}; all steps {whole:.3f}x{target})")


if __name__ == "__main__":
    work() if "--work" in sys.argv else main()
