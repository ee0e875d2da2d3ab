"""Recording when the program is killed, the disk is full, or the folder may not be written."""

import random
import shutil
import signal

import pytest

from harness import TRAIN, UNPRIVILEGED, Workspace, assert_fields, count_calls, files_of

#: What the programs of tests/faults print after five healthy steps.
SUM = "sum 84780.0\n"
ALL = 1 << 30


@pytest.fixture(scope="module")
def whole(module_work, faulty):
    """The part that a run of 200 steps records, with values."""
    module_work.run("record whole.tcgd --full", program=faulty("plain"), env={"STEPS": 200}).expect("clean")
    return files_of(module_work / "whole.tcgd/rank-0")


def assert_holds(work, name, whole, steps):
    """The bundle opens, it has at least so many steps, and all that it has is the start of the whole recording."""
    verified = work.tcgd("verify", name, "--json")
    assert verified.answers, repr(verified)
    answer, part = verified.answers[0], files_of(work / name / "rank-0")
    assert answer["with_values"] == answer["observations"] >= 3 * steps
    log = part.get("log", b"")
    assert log[: len(whole["log"]) - 20] == whole["log"][:-20][: len(log)]
    return answer


def test_sigkill_at_200_random_moments(work, faulty, whole):
    chance, finished = random.Random(0), []
    for _ in range(200):
        env = {"NANOSECONDS": int(10 ** chance.uniform(4.5, 7))}
        result = work.run("record cut.tcgd --full --force", program=faulty("killed"), env=env)
        assert result.expect("program-failed").report["program"]["signal"] == signal.SIGKILL
        steps = len(result.stdout)
        answer = assert_holds(work, "cut.tcgd", whole, steps)
        assert not answer["complete"] and answer["observations"] <= 3 * (steps + 1)
        finished.append(steps)
    assert len(set(finished)) > 1
    assert len(list((work / "cut.tcgd").iterdir())) <= 2, "--force removes what a killed writer has left"


def test_sigkill_at_each_write(work, faulty, whole):
    """Chance seldom finds the moments between making a file and filling it."""
    command, env = "record cut.tcgd --full --force", {"WRITES": 1, "KILL": 1, "STEPS": 2}
    observations = []
    for fault in range(count_calls(work.run(command, program=faulty("starved"), env=env))):
        work.run(command, program=faulty("starved"), env=env | {"FAULT": fault}).expect("program-failed")
        observations.append(assert_holds(work, "cut.tcgd", whole, 0)["observations"])
    assert observations == sorted(observations) and set(observations) == set(range(7))


def test_the_finished_steps_of_a_killed_run_are_a_reference(work, faulty):
    env = {"WRITES": 1, "KILL": 1, "FAULT": 30}
    work.run("record cut.tcgd", program=faulty("starved"), env=env).expect("program-failed")
    work.run("reference cut.tcgd", program=faulty("plain"), env={"STEPS": 3}).expect("clean")
    assert work.run("reference cut.tcgd", program=faulty("plain"), env={"DRIFT_STEP": 2}).stop["step"] == 2
    assert (
        "after-reference" in work.run("reference cut.tcgd", program=faulty("plain")).expect("inconclusive").not_covered
    )


@pytest.mark.parametrize("length", [1, ALL], ids=["for a moment", "for good"])
def test_no_space_at_each_write(work, faulty, whole, length):
    command, env = "record cut.tcgd --full --force", {"WRITES": 1, "STEPS": 2, "LENGTH": length}
    healthy = work.run(command, program=faulty("starved"), env=env).expect("clean")
    for fault in range(count_calls(healthy)):
        result = work.run(command, program=faulty("starved"), env=env | {"FAULT": fault}).expect("error")
        assert (result.stdout, result.report["program"]["exit_status"]) == (healthy.stdout, 0)
        (error,) = result.report["errors"]
        assert "cut.tcgd" in error and error.endswith("No space left on device")
        assert not assert_holds(work, "cut.tcgd", whole, 0)["complete"]


def on_small_disk(work, options):
    """A workspace whose commands find a real file system of that size at disk/, and leave its files in kept/."""
    (work / "disk").mkdir(exist_ok=True)
    shutil.rmtree(work / "kept", ignore_errors=True)
    if work.execute("unshare", "-Urm", "mount", "-t", "tmpfs", "none", "disk").status:
        pytest.skip("this machine allows no private mount, so a full disk is tested only by failing each write")
    script = f'mount -t tmpfs -o {options} none disk && "$@"; status=$?; cp -a disk kept; exit $status'
    return Workspace(work.path, ("unshare", "-Urm", "sh", "-c", script, "sh"))


@pytest.mark.parametrize("options", ["size=4k", "size=8k", "size=40k", *(f"nr_inodes={n}" for n in range(2, 10))])
def test_a_disk_that_is_really_full(work, faulty, whole, options):
    result = on_small_disk(work, options).run("record disk/cut.tcgd --full", program=faulty("plain")).expect("error")
    assert result.stdout == SUM and "No space left on device" in result.report["errors"][0]
    if files_of(work / "kept"):
        assert not assert_holds(work, "kept/cut.tcgd", whole, 2 if options == "size=40k" else 0)["complete"]
    work.run("record kept/cut.tcgd --force", program=faulty("plain")).expect("clean")


def test_pytorch_trains_on_when_the_disk_is_full(work):
    work.write(TRAIN)
    result = on_small_disk(work, "size=160k").run("record disk/cut.tcgd --full", "break nonfinite", args=["nan", 4])
    assert_fields(result.stop, probe="gate:out", step=4)
    assert "No space left on device" in result.report["errors"][0]
    assert 1 <= work.query("info", "coverage", "kept/cut.tcgd")["steps"] < 5


def test_a_dump_that_does_not_fit_says_so_and_the_stop_is_still_reported(work, faulty):
    small = on_small_disk(work, "size=8k")
    result = small.run("run", "dump disk/stop.tcgd", program=faulty("plain"), env={"NAN_STEP": 2}).expect("error")
    assert "No space left on device" in result.report["errors"][0] and result.stops[0]["probe"] == "b:out"
    assert not work.query("verify", "kept/stop.tcgd")["complete"]


def test_a_report_that_does_not_fit_is_an_error(work, faulty):
    result = work.tcgd("run", "--json", "/dev/full", "--", *faulty("plain")).expect("error")
    assert result.stdout == SUM and "No space left on device" in result.stderr


@pytest.mark.parametrize(("limit", "text"), [(4096, "shared memory"), (12 << 20, "cut.tcgd/rank-0/log")])
def test_ulimit_f_sends_the_program_no_sigxfsz(work, faulty, limit, text):
    program, env = ["prlimit", f"--fsize={limit}", *faulty("plain")], {"STEPS": 10000}
    result = work.run("record cut.tcgd", program=program, env=env).expect("error")
    assert result.stdout == work.execute(*faulty("plain"), env=env).stdout
    assert text in result.report["errors"][0] and "File too large" in result.report["errors"][0]


def test_ulimit_f_does_not_kill_tcgd_either(work, faulty):
    work.run(program=faulty("plain"), env={"NAN_STEP": 4}).expect("stopped")
    limited = Workspace(work.path, ("prlimit", "--fsize=2000"))
    assert "File too large" in limited.tcgd("dump", "tcgd-stop-1.tcgd", "copy.tcgd").expect("error").stderr


@pytest.fixture
def locked(work):
    """A workspace whose own folder may not be written."""
    work.path.chmod(0o500)
    yield Workspace(work.path, UNPRIVILEGED)
    work.path.chmod(0o700)


def test_a_read_only_folder_is_refused_before_the_program_starts(locked, faulty):
    result = locked.run("record new.tcgd", program=faulty("plain")).expect("error")
    assert result.stdout == "" and "new.tcgd" in result.stderr and "Permission denied" in result.stderr


def test_a_stop_in_a_read_only_folder_is_reported_without_its_dump(locked, faulty):
    result = locked.run(program=faulty("plain"), env={"NAN_STEP": 2})
    assert result.stop["probe"] == "b:out" and "dump" not in result.report
    assert "not dumped" in result.report["errors"][0] and "Permission denied" in result.report["errors"][0]


@pytest.mark.parametrize(
    ("step", "change", "text"),
    [
        (0, "chmod 500 .", "Permission denied"),
        (2, "chmod 500 new.tcgd/rank-0/blobs", "Permission denied"),
        (2, "rm -r new.tcgd", "No such file"),
    ],
)
def test_a_folder_that_changes_during_the_run(work, faulty, step, change, text):
    program = [
        "sh",
        "-c",
        f'mkfifo go; exec 3<>go; "$0" <&3 | {{ read _; {change}; echo >&3; cat; }}',
        *faulty("plain"),
    ]
    result = Workspace(work.path, UNPRIVILEGED).run("record new.tcgd --full", program=program, env={"WAIT_STEP": step})
    work.execute("chmod", "-R", "u+w", ".")
    assert result.expect("error").stdout == SUM and text in result.report["errors"][0]
