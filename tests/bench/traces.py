"""tcgd against HolisticTraceAnalysis: loading a trace, and its temporal and kernel breakdowns.

Usage: traces.py PYTHON-WITH-HTA [TRACE.json.gz]. The trace's steps are repeated to fill 50 MB and 500 MB.
"""

import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import figures

SEED = Path(__file__).resolve().parents[3] / "shared/traces/data/nccl_parser_config/nccl_data.json.gz"
ROUNDS = 3
#: Its imports are left out of its time.
HTA = """
import json, os, sys, time
from importlib.metadata import version
from hta.trace_analysis import TraceAnalysis

start, cpu = time.perf_counter(), sum(os.times()[:4])
analysis = TraceAnalysis(trace_dir=sys.argv[1])
temporal = analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
times = {"wall": time.perf_counter() - start, "cpu": sum(os.times()[:4]) - cpu}
times["compute"] = float(temporal["compute_time(us)"][0])
print(json.dumps({**times, "version": version("HolisticTraceAnalysis")}))
"""


def repeat(seed, path, size):
    """Write the seed's events again and again, with later times, steps and ids, until the file has the size."""
    trace = json.loads(gzip.decompress(seed.read_bytes()))
    events = trace.pop("traceEvents")
    spans = [event for event in events if "dur" in event]
    period = round(max(span["ts"] + span["dur"] for span in spans) - min(span["ts"] for span in spans)) + 1000
    with path.open("w") as file:
        file.write(json.dumps(trace, indent=1)[:-1] + ', "traceEvents": [\n')
        for turn in range(sys.maxsize):
            for event in events:
                event = event | {"ts": round(event["ts"] + turn * period, 3)}
                if step := re.fullmatch(r"ProfilerStep#(\d+)", event["name"]):
                    event["name"] = f"ProfilerStep#{int(step[1]) + 100 * turn}"
                if ids := {"correlation", "External id"} & event.get("args", {}).keys():
                    event["args"] = event["args"] | {key: event["args"][key] + turn * 1000000 for key in ids}
                file.write(json.dumps(event) + ",\n")
            if file.tell() >= size * 0.95:
                break
        file.write(json.dumps(events[-1]) + "]}\n")


def run(*argv):
    """A command's last line as JSON, and its time and peak memory. GNU time starts it, since a child of this process
    would inherit this one's peak."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        result = subprocess.run(["time", "-o", usage.name, "-f", "%U %S %M", *argv], capture_output=True, text=True)
        wall = time.perf_counter() - start
        if result.returncode:
            sys.exit(result.stderr)
        user, system, peak = map(float, usage.read().split())
    return json.loads(result.stdout.splitlines()[-1]), {"wall": wall, "cpu": user + system, "memory": peak / 1024}


def measure_tcgd(folder):
    """Two commands, so it loads the trace twice."""
    (answer, first), (_, second) = (
        run("tcgd", "trace", name, folder, "--hta", "--json") for name in ("temporal", "kernels")
    )
    totals = {key: first[key] + second[key] for key in ("wall", "cpu")}
    return totals | {"memory": max(first["memory"], second["memory"]), "compute": answer["ranks"][0]["compute_us"]}


def measure_hta(python, folder):
    answer, usage = run(python, "-c", HTA, folder)
    return usage | answer


def main(python, seed):
    if not seed.exists():
        print(f"There is no {seed}, so traces are not measured; give another trace.")
        return
    rounds = {50: [], 500: []}
    with tempfile.TemporaryDirectory() as top:
        paths = {size: Path(top, str(size), "trace.json") for size in rounds}
        for size, path in paths.items():
            path.parent.mkdir()
            repeat(seed, path, size * 10**6)
        for _ in range(ROUNDS):
            for size, path in paths.items():
                rounds[size].append((measure_tcgd(path.parent), measure_hta(python, path.parent)))
        megabytes = {size: path.stat().st_size / 1e6 for size, path in paths.items()}
    print(f"Medians of {ROUNDS} interleaved rounds, against HolisticTraceAnalysis {rounds[50][0][1]['version']}")
    print(f"{'MB':>5} {'measure':<12} {'tcgd':>8} {'HTA':>8} {'ratio':>7}")
    pace = {}
    for size, pairs in rounds.items():
        if any(ours["compute"] != theirs["compute"] for ours, theirs in pairs):
            sys.exit(f"The two disagree: {pairs[0]}")
        for key, unit in ("wall", "s"), ("cpu", "s"), ("memory", "MiB"):
            ours, theirs = (statistics.median(pair[side][key] for pair in pairs) for side in (0, 1))
            print(f"{megabytes[size]:5.0f} {f'{key}, {unit}':<12} {ours:8.2f} {theirs:8.2f} {theirs / ours:6.1f}x")
            samples = [pair[1][key] / pair[0][key] for pair in pairs]
            figures.keep(f"trace of {size} MB, HTA's {key}", "tcgd's", samples, "higher", 5 if key == "memory" else 10)
            pace[size, key] = ours / megabytes[size]
    growth = pace[500, "cpu"] / pace[50, "cpu"]
    print(f"tcgd's CPU time for each MB, large over small: {growth:.2f}; load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else SEED)
