"""What tcgd costs at the start, on a large board, and with ten times the steps, probes or ranks."""

import functools
import subprocess
import sys
import tempfile

import figures

ROUNDS = 5
#: `-c PROGRAM STEPS MODULES RANKS` prints the seconds that its loops took, and how far its memory grew after a tenth.
PROGRAM = """
import atexit, os, resource, sys, time
import torch
from torch import nn

steps, modules, ranks = map(int, sys.argv[1:4])
torch.set_num_threads(1)
torch.set_grad_enabled(False)
model, x = nn.Sequential(*(nn.Identity() for _ in range(modules))), torch.ones(4, 4)
resident = lambda: int(open("/proc/self/statm").read().split()[1])


def loop():
    for step in range(steps):
        model(x)
        if step == steps // 10:
            early = resident()
    return resident() / early


start, growth = time.perf_counter(), 1
for rank in range(ranks):
    if ranks == 1:
        growth = loop()
    elif not (child := os.fork()):
        os.environ["RANK"] = str(rank)
        loop()
        atexit._run_exitfuncs()
        os._exit(0)
    else:
        os.waitpid(child, 0)
print(time.perf_counter() - start, growth, flush=True)
if sys.argv[4:]:
    sys.stdin.read()
"""


def run(folder, *sizes):
    commands = "-ex", "break nonfinite", "-ex", "record run.tcgd --force"
    printed = figures.run_quietly("tcgd", "run", *commands, "--", sys.executable, "-c", PROGRAM, *sizes, cwd=folder)
    return [float(word) for word in printed.split()]


def timer(*argv):
    return functools.partial(figures.seconds, figures.run_quietly, *argv)


def start_up():
    program = sys.executable, "-c", "import torch; torch.nn.Identity()(torch.ones(1))"
    times = figures.in_turn({"bare": timer(*program), "tcgd": timer("tcgd", "run", "--", *program)}, 11)
    added = [ratio - 1 for ratio in figures.ratios(times["tcgd"], times["bare"])]
    figures.report("added start-up time", "import torch", added, target=0.1)


def large_board():
    argv = "tcgd", "exec", "--", sys.executable, "-c", f"import tcgd; tcgd.command('break nonfinite'){PROGRAM}"
    with subprocess.Popen([*argv, "5", "5000", "1", "wait"], stdin=-1, stdout=-1, stderr=-3) as job:
        job.stdout.readline()
        sides = {
            "gdb": timer("gdb", "--version"),
            "tcgd": timer("tcgd-repl", "--batch", "-ex", "info probes Sequential.4999:*", "attach", job.pid),
        }
        times = figures.in_turn(sides, 11)
    samples = figures.ratios(times["tcgd"], times["gdb"])
    figures.report("attach, and a command on 10,000 probes", "gdb --version", samples, target=1)


def ten_times(folder):
    for what, small, large in (
        ("steps", (10_000, 1, 1), (100_000, 1, 1)),
        ("probes", (20, 500, 1), (20, 5000, 1)),
        ("ranks", (500, 5, 4), (500, 5, 40)),
    ):
        sides = {sizes: functools.partial(run, folder, *sizes) for sizes in (small, large)}
        results = figures.in_turn(sides, ROUNDS, warm_up=0)
        samples = [more[0] / less[0] for more, less in zip(results[large], results[small], strict=True)]
        figures.report(f"ten times the {what}", "the time", samples, target=11)
        if what == "steps":
            growth = [result[1] for result in results[large]]
            figures.report("resident memory at step 100,000", "that at step 10,000", growth, target=1.01)


def main():
    start_up()
    large_board()
    with tempfile.TemporaryDirectory() as folder:
        ten_times(folder)


if __name__ == "__main__":
    main()
