"""Figures: ratios to a baseline from the same run, printed and, for `--json`, collected."""

import json
import os
import random
import statistics
import subprocess
import time

#: Names the file to which each benchmark's process appends its figures, one to a line.
VARIABLE = "TCGD_BENCH_FIGURES"


def figure(name, baseline, samples, better="lower", target=None):
    """The median of paired ratios. With no samples, the figure could not be measured."""
    samples = list(samples)
    ratio = statistics.median(samples) if samples else None
    quartiles = statistics.quantiles(samples, method="inclusive")[::2] if len(samples) > 1 else None
    made = {"name": name, "baseline": baseline, "better": better, "ratio": ratio, "quartiles": quartiles}
    return made | {"target": target, "trials": len(samples), "samples": samples}


def keep(*arguments, **options):
    made = figure(*arguments, **options)
    if VARIABLE in os.environ:
        with open(os.environ[VARIABLE], "a") as file:
            print(json.dumps(made), file=file)
    return made


def report(*arguments, **options):
    made = keep(*arguments, **options)
    ratio, target = made["ratio"], made["target"]
    line = f"{made['name']:<58} " + ("not measured" if ratio is None else f"{ratio:7.3f}x {made['baseline']}")
    line += " ({:.3f} to {:.3f})".format(*made["quartiles"]) if made["quartiles"] else ""
    if target is not None and ratio is not None:
        met = ratio <= target if made["better"] == "lower" else ratio >= target
        line += f"; target {target:.3g}x{'' if met else ', MISSED'}"
    print(line, flush=True)


def in_turn(sides, rounds, warm_up=1):
    """Call each side once in a round, in a shuffled order. By side, what it has given."""
    results, order = {name: [] for name in sides}, random.Random(0)
    for _ in range(warm_up + rounds):
        for name in order.sample(list(sides), len(sides)):
            results[name].append(sides[name]())
    return {name: given[warm_up:] for name, given in results.items()}


def ratios(ours, theirs):
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def run_quietly(*argv, **options):
    """Run a command that must succeed, and give what it has printed."""
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    if result.returncode:
        raise SystemExit(f"{argv} exited with {result.returncode}:\n{result.stderr}")
    return result.stdout
