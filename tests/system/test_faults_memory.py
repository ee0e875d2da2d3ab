"""Each allocation of the probed process, and of its debugger, fails in turn; and the board is scribbled on."""

import shutil

import pytest

from harness import ROOT, count_calls, files_of

ALL = 1 << 30
LENGTHS = pytest.mark.parametrize("length", [1, ALL], ids=["one", "all that follow"])


def starve(work, faulty, commands, length, **env):
    """Give the healthy run, and then one for each allocation. The program must never notice."""

    def run(**fault):
        shutil.rmtree(work / "new.tcgd", ignore_errors=True)
        options = ["--keep-going", "--no-dump"]
        return work.run(*commands, options=options, program=faulty("starved"), env={"STEPS": 2} | env | fault)

    healthy = run()
    assert healthy.report["errors"] == []
    yield healthy
    count = count_calls(healthy)
    assert count > 30
    for fault in range(0, count, 1 if length == 1 else 5):
        result = run(FAULT=fault, LENGTH=length)
        assert (result.stdout, result.report["program"]["exit_status"]) == (healthy.stdout, 0), (fault, result)
        if result.report["errors"]:
            assert result.report["verdict"] in ("error", "stopped")
            assert "memory" in result.report["errors"][0] and "damaged" not in result.stderr, (fault, result)
        else:
            assert result.report == healthy.report, (fault, result)
        yield result


@LENGTHS
def test_recording(work, faulty, length):
    runs = starve(work, faulty, ["record new.tcgd --full"], length)
    next(runs).expect("clean")
    whole = files_of(work / "new.tcgd")
    for result in runs:
        if result.report["verdict"] == "clean":
            assert files_of(work / "new.tcgd") == whole
        elif (work / "new.tcgd").exists():
            log = files_of(work / "new.tcgd").get("rank-0/log", b"")
            assert whole["rank-0/log"].startswith(log), "it ends early, and has no hole"
            assert work.query("verify", "new.tcgd")["complete"] == (log == whole["rank-0/log"])


@LENGTHS
def test_stopping(work, faulty, length):
    runs = starve(work, faulty, ["break nonfinite", "watch c[1] if max > 1000", "log a"], length, NAN_STEP=1)
    assert next(runs).stop["first_index"] == 5
    assert {result.report["verdict"] for result in runs} == {"stopped", "error"}


@LENGTHS
def test_comparing(work, faulty, length):
    work.run("record good.tcgd --full", program=faulty("plain")).expect("clean")
    runs = starve(work, faulty, ["reference good.tcgd"], length, DRIFT_STEP=1)
    assert next(runs).stop["first_index"] == 5
    for result in runs:
        assert result.report["verdict"] != "clean"
        assert [(stop["probe"], stop["step"]) for stop in result.stops] in ([], [("b:out", 1)])


@pytest.mark.parametrize("fill", [0, 1, 255, 1234])
def test_a_scribbled_board_harms_nobody_and_hides_no_nan(work, faulty, fill):
    env, options = {"NAN_STEP": 3}, ["--keep-going"]
    expected = work.execute(*faulty("plain"), env=env).stdout
    regions = work.execute(*faulty("scribbler")).stdout.splitlines()
    assert len(regions) > 30
    for region in regions:
        commands = "break nonfinite", "record new.tcgd --force"
        result = work.run(*commands, options=options, program=[*faulty("scribbler"), region, fill], env=env)
        assert (result.stdout, result.report["program"]["exit_status"]) == (expected, 0), (region, result)
        if result.stops:
            assert (result.stop["probe"], result.stop["step"]) == ("b:out", 3), (region, result)
        else:
            assert "damaged" in " ".join(result.expect("error").report["errors"]), (region, result)
        assert work.query("verify", "new.tcgd")["observations"] == 15, region


@pytest.fixture(scope="module")
def preload(module_work):
    source = ROOT / "tests/faults/preload.c"
    flags = "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}", f"-I{ROOT}/runtime/include"
    module_work.execute("cc", *flags, source, "-o", "preload.so").expect("clean")
    return {"LD_PRELOAD": module_work / "preload.so", "LC_ALL": "C"}


def spread_over(count):
    """A command repeats its allocations thousands of times."""
    assert count > 30
    return range(0, count, count // 150 + 1)


@pytest.mark.parametrize(
    "line",
    [
        "info stop samples/stop-1.tcgd --json",
        "heatmap samples/stop-1.tcgd",
        "compare samples/full-1.tcgd samples/legacy-1.tcgd-tensor --json",
        "memory timeline samples/memory-1.tcgd --lifetimes --json",
        "trace summary samples/trace-1.json",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_starved_command_gives_its_whole_answer_or_an_error(work, preload, line):
    (work / "samples").symlink_to(ROOT / "tests/samples")
    healthy = work.tcgd(*line.split(), env=preload)
    assert healthy.stdout and healthy.status != 2
    for fault in spread_over(count_calls(healthy)):
        result = work.tcgd(*line.split(), env=preload | {"FAULT": fault})
        if (result.status, result.stdout) != (healthy.status, healthy.stdout):
            assert result.status == 2 and "memory" in result.stderr, (fault, result)


def test_a_starved_debugger_neither_harms_the_program_nor_calls_it_clean(work, faulty, preload):
    env, options = {"NAN_STEP": 1, "STEPS": 3}, {"options": ["--keep-going", "--no-dump"], "program": faulty("plain")}
    healthy = work.run(env=env | preload, **options).expect("stopped")
    for fault in spread_over(count_calls(healthy)):
        result = work.run(env=env | preload | {"FAULT": fault}, **options)
        assert result.stdout in ("", healthy.stdout), (fault, result)
        if result.report != healthy.report:
            assert result.status in (1, 2) and "memory" in result.stderr, (fault, result)
