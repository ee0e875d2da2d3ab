"""`./dev gpu-check`: the CUDA tests and the benchmark on a real GPU, in stages, the most telling first."""

import argparse
import contextlib
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HAS_CASES = (ROOT.parent / "shared/faults").is_dir()
#: With the time to end its last command, a stage stays under eight minutes.
STAGE_SECONDS, GRACE_SECONDS = 440, 20
NO_TESTS_SELECTED = 5


@dataclass
class Stage:
    summary: str
    #: pytest's node ids, below tests/system. A test belongs to the stage whose id for it is the longest.
    tests: tuple[str, ...] = ()
    commands: tuple[tuple[object, ...], ...] = ()


def make_stages(logs):
    names = ("test_graph", "test_case_on_the_device", "test_honest_and_cause_on_the_device") if HAS_CASES else ()
    cases = [f"test_cases.py::{name}" for name in names]
    stages = {
        "doctor": Stage(
            "the machine, the kernels' self-test, and their digests against the CPU's",
            ("test_cuda_kernels.py", "test_cuda_clean.py"),
            (("nvidia-smi",), ("cuda-gdb", "--version"), ("tcgd", "doctor", "--python", sys.executable)),
        ),
        "cases": Stage("the fault cases of ../shared, and several streams", (*cases, "test_cuda_streams.py")),
        "graphs": Stage(
            "real models, in graphs and compiled",
            ("test_cuda_hardware.py", "test_cuda_graphs.py", "test_cuda_joins.py", "test_cuda_serving.py"),
        ),
        "cost": Stage(
            "the benchmark",
            commands=((sys.executable, "tests/bench/run.py", "cuda", "--json", logs / "gpu-bench.json"),),
        ),
        "sanitizer": Stage(
            "compute-sanitizer, and stops inside a kernel",
            ("test_cuda_hardware.py::TestSanitizer", "test_cuda_graphs.py::test_stopping_inside_the_kernel"),
        ),
    }
    named = {test for stage in stages.values() for test in stage.tests}
    files = sorted(path.name for path in ROOT.glob("tests/system/test_cuda_*.py"))
    return stages | {"rest": Stage("all other CUDA tests", tuple(name for name in files if name not in named))}


def pytest_command(stage, stages, arguments):
    others = [test for each in stages.values() for test in each.tests if test not in stage.tests]
    taken = [test for test in others if test.partition("::")[0] in stage.tests]
    workers = ("-n", (len(os.sched_getaffinity(0)) + 1) // 2) if importlib.util.find_spec("xdist") else ()
    options = "-v", "-o", "addopts=-rsfE", "--continue-on-collection-errors", "--durations=10"
    return (
        *(sys.executable, "-m", "pytest", *options, *workers, *(("--dist", "loadgroup") if workers else ())),
        *(f"--deselect=tests/system/{test}" for test in taken),
        *(f"tests/system/{test}" for test in stage.tests),
        *arguments,
    )


def execute(command, log, deadline):
    """Give the exit status, or the reason why there is none."""
    if time.monotonic() >= deadline:
        return "no time was left"
    try:
        process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    except OSError as error:
        return error.strerror
    try:
        return process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return "it ran out of time"
    finally:
        # At an interrupt pytest prints the failures so far, and ends the tests' programs.
        for number in signal.SIGINT, signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE_SECONDS / 2)


def run_stage(commands, path, seconds):
    """Give the commands that have failed. Each runs, whatever became of those before it."""
    start, failures = time.monotonic(), []
    with open(path, "w", buffering=1) as log:
        if "TCGD_SIM" in os.environ:
            print("Simulated CUDA: this did not run on a GPU.", file=log)
        for words in commands:
            command = list(map(str, words))
            print("$", shlex.join(command), file=log)
            status, is_pytest = execute(command, log, start + seconds), "pytest" in command
            print(f"[{status}, after {time.monotonic() - start:.0f} s of the stage]\n", file=log)
            if status not in (0, NO_TESTS_SELECTED if is_pytest else 0):
                failures.append(f"{'pytest' if is_pytest else shlex.join(command)}: {status}")
    return failures


def main():
    listed = "\n".join(f"  {name:10} {stage.summary}" for name, stage in make_stages(ROOT).items())
    parser = argparse.ArgumentParser(
        prog="./dev gpu-check",
        description=f"Run these stages, or all. Arguments after -- go to pytest.\n\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE")
    parser.add_argument("--logs", type=Path, default=ROOT / "build", metavar="FOLDER", help="build, unless given")
    parser.add_argument("--seconds", type=int, default=STAGE_SECONDS, help=f"for each stage ({STAGE_SECONDS})")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end])
    stages, failed = make_stages(options.logs.resolve()), []
    if unknown := [name for name in options.stages if name not in stages]:
        parser.error(f"there is no stage '{unknown[0]}'; choose from {', '.join(stages)}")
    if not HAS_CASES:
        print("../shared is missing, so its fault cases are not run.")
    options.logs.mkdir(parents=True, exist_ok=True)
    os.environ |= {"TCGD_TEST_GPU": "1", "PYTHONUNBUFFERED": "1"}
    for name in options.stages or stages:
        stage, path = stages[name], options.logs / f"gpu-{name}.log"
        print(f"== {name}: {stage.summary}. Its log is {path}", flush=True)
        tests = [pytest_command(stage, stages, sys.argv[end + 1 :])] if stage.tests else []
        failures = run_stage([*stage.commands, *tests], path, options.seconds)
        for line in path.read_text(errors="replace").splitlines():
            if line.startswith(("FAILED ", "ERROR ", "SKIPPED ")) or (line.startswith("=") and " in " in line):
                print("  ", line.strip("= ")[:200])
        print(*(f"   failed: {failure}" for failure in failures) if failures else ["   passed"], sep="\n", flush=True)
        failed += [name] * bool(failures)
    if failed:
        sys.exit(f"These stages failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
