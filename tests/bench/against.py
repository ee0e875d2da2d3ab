"""What `break divergence --against` adds to a training step. Usage: against.py [MODEL]...

Its second runs are in child processes, so this takes CPU time, with theirs and with one thread. The settings take
single steps in turn with a bare process, as in training.py.
"""

import os
import statistics
import sys
import tempfile

import figures
import training

#: The steps, after those of the warm-up.
MODELS = {"distilgpt2": 3, "resnet18": 3, "small-transformer": 20}


def main(models):
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            options = {"cwd": folder, "env": os.environ | training.QUIET | {training.BY_CPU_TIME: "1"}}
            times = training.measure(model, training.AGAINST, MODELS[model], options)
        print(f"{model}: {statistics.median(times['bare']) * 1000:.0f} ms bare, {MODELS[model]} steps")
        for setting in training.AGAINST:
            figures.report(f"{model}, {setting}", "the bare step", figures.ratios(times[setting], times["bare"]))


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
