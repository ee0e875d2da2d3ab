"""`reference --rounding`: how often it stops a healthy pair, and the smallest fault that it finds, in each dtype.

Usage: rounding.py [healthy|faults] [SETTING]...
The reference is float32. A fault counts as found if every seed stops with the right culprit. Nothing is timed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = Path(__file__).with_name("rounding_runs.py")
SEEDS, FAULT_SEEDS = range(10), range(5)
MODELS = "llama", "generation", "convolution", "encoder"
CULPRITS = {"attention": "model.layers.2.self_attn", "scale": "model.layers.2.mlp.act_fn"}
SIZES = {
    "float32": (3e-5, 1e-4, 3e-4, 1e-3),
    "float16": (0.01, 0.02, 0.05, 0.1, 0.2, 0.5),
    "bfloat16": (0.05, 0.1, 0.2, 0.5, 1, 2),
    "autocast": (),
}
RECORDINGS = {"digests": "", "values": " --full"}


def run(command, setting, runs, env):
    """The report of one `tcgd run`, in which each of `runs` is a rank."""
    options = "--keep-going", "--no-dump", "--json", "report.json", "-ex", command
    argv = "tcgd", "run", *options, "--", sys.executable, RUNS, setting, *runs
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True)
    report = json.loads(Path("report.json").read_text())
    if report["errors"] or report["program"]["exit_status"]:
        sys.exit(done.stderr)
    return report


def first_stops(report):
    return {stop["rank"]: stop for stop in reversed(report["stops"])}


def healthy(settings):
    """It gives the number of runs that were stopped."""
    runs, stopped, recorded = [f"{model}:{seed}" for model in MODELS for seed in SEEDS], 0, set()
    for setting in settings:
        # Adam's second moment underflows in float16, which is a fault.
        optimizer = "SGD" if setting == "float16" else "AdamW"
        for kind, option in RECORDINGS.items():
            if (bundle := f"{kind}-{optimizer}.tcgd") not in recorded:
                recorded.add(bundle)
                run(f"record {bundle}{option}", "reference", runs, {"OPTIMIZER": optimizer})
            report = run(f"reference {bundle} --rounding", setting, runs, {"OPTIMIZER": optimizer})
            stops, flips = first_stops(report), sum("near tie" in note for note in report["notes"])
            undecided = sum(
                gap["count"] for gap in report["coverage"]["not_covered"] if gap["reason"] == "needs-values"
            )
            print(
                f"{setting}, {kind}: {len(stops)} of {len(runs)} healthy runs stopped; {flips} tokens flipped; "
                f"{undecided} of {report['coverage']['observations']} tensors undecided",
                flush=True,
            )
            for rank, stop in sorted(stops.items()):
                distances = {key: value for key, value in stop["reference"].items() if "rel_l2" in key}
                print(f"  {runs[rank]}: {stop['probe']} in step {stop['step']}, {distances}")
            stopped += len(stops)
    return stopped


def faults(settings):
    for setting in filter(SIZES.get, settings):
        cases = [(fault, size, seed) for fault in CULPRITS for size in SIZES[setting] for seed in FAULT_SEEDS]
        for kind, option in RECORDINGS.items():
            run(f"record good.tcgd --force{option}", "reference", [f"llama:{seed}" for _, _, seed in cases], {})
            runs = [f"llama:{seed}:{fault}:{size}" for fault, size, seed in cases]
            stops = first_stops(run("reference good.tcgd --rounding", setting, runs, {}))
            missed = [
                case for rank, case in enumerate(cases) if stops.get(rank, {}).get("culprit") != CULPRITS[case[0]]
            ]
            for fault in CULPRITS:
                largest = max((size for other, size, _ in missed if other == fault), default=0)
                found = next((f"{size:.3%}" for size in SIZES[setting] if size > largest), "none of those tried")
                print(f"{setting}, {kind}: the smallest {fault} fault found is {found}", flush=True)


def main():
    parts = [word for word in sys.argv[1:] if word not in SIZES] or ["healthy", "faults"]
    settings = [word for word in sys.argv[1:] if word in SIZES] or list(SIZES)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        stopped = healthy(settings) if "healthy" in parts else 0
        if "faults" in parts:
            faults(settings)
    if stopped:
        sys.exit(f"{stopped} healthy runs were stopped")


if __name__ == "__main__":
    main()
