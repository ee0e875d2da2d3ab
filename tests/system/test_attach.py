"""Joining a running job by each route, and leaving it as it was."""

import os
import platform
import re
import signal
import subprocess
import sys

import pytest

from harness import GDB_OPTIONS, PRELUDE, ROOT, TIMEOUT, TRAIN, as_options, assert_fields, wait_until
from jobs import LOOP, ROUTES, WITHOUT_PTRACE, background, training

IDLE = "import time\nprint(flush=True)\nwhile True: time.sleep(0.01)"


@pytest.mark.parametrize("route", ROUTES)
def test_fifty_cycles_leave_the_losses_bit_identical(work, route):
    with training(work, route) as job:
        steps = []
        for _ in range(50):
            result = job.attach("break nonfinite", "watch head.weight:param", "continue", "stats", "detach")
            assert_fields(result.stop, reason="watch", probe="head.weight:param", number=1)
            assert len(result.stops) == 1
            names = [row["probe"] for row in result.answers[0]["stats"]]
            assert names[0] == "head.weight:param" and "head.bias:param" in names
            steps.append(result.stop["step"])
        assert steps == sorted(set(steps))
        job.assert_unharmed()


@pytest.fixture(scope="module")
def job(module_work):
    with training(module_work, "exec") as job:
        yield job


def test_ps_lists_a_dormant_job_with_its_step(job):
    before = len(job.lines)
    row = wait_until(lambda: (row := job.listed())["state"] == "dormant" and row)
    assert_fields(row, rank=0, debugger=None)
    assert before <= row["step"] <= len(job.lines) + 1
    assert row["command"].endswith("train.py")
    assert "dormant" in job.work.tcgd("ps").stdout


def test_steps_are_the_loops_own_although_nobody_was_watching(job):
    result = job.attach("break head:out", "continue", "where")
    assert result.answers[0]["stack"][-1]["function"] == "<module>"
    assert [module["path"] for module in result.answers[0]["modules"]] == ["head", ""]
    result = job.attach("break <script>:out", "continue", "print")
    job.advance()
    assert float.fromhex(job.lines[result.stop["step"]][1]) == result.answers[0]["values"]


def test_looking_needs_no_rule_and_no_stop(job):
    result = job.attach("stats head:out", "trend head:out", "where", "info probes").expect("clean")
    stats, trend, where, probes = result.answers[:4]
    assert_fields(stats["stats"][0], dtype="float16", shape=[4, 4], nan=0)
    assert len(trend["trends"][0]["points"]) >= 2
    assert where["stack"] is None and where["last_probe"]["probe"]
    assert {probe["probe"].split(":")[0].split(".")[0] for probe in probes["probes"]} == {
        *("", "fc", "norm", "nap", "drop", "head", "MSELoss", "AdamW", "<script>")
    }


def test_it_needs_no_ptrace(job):
    assert job.attach("break head:out", "continue", before=WITHOUT_PTRACE).stop["probe"] == "head:out"


def test_continue_with_no_rule_adds_one_and_scaled_overflows_are_no_stop(job):
    for _ in range(10):
        result = job.attach("break nonfinite", "step", "step", "step", "step", "verdict").expect("clean")
        assert result.report["coverage"]["steps"] >= 4
    with held(job, "continue") as controller:
        rules = wait_until(lambda: job.attach("info rules").answers[0]["rules"])
        assert [rule["rule"] for rule in rules] == ["break nonfinite"]
        controller.kill()


def test_a_recording_starts_and_ends_with_whole_steps(job):
    job.attach("record 'live run.tcgd'", "step", "step", "step", "step", "detach").expect("clean")
    job.advance()
    import tcgd

    points = list(tcgd.load(job.work / "live run.tcgd"))
    assert len(points) >= 2
    assert len({tuple(item.name for item in point if ":state" not in item.name) for point in points}) == 1


def held(job, *commands):
    """A REPL that stays attached until it is killed, or its input is closed."""
    argv = "tcgd-repl", "attach", job.pid, *as_options(commands)
    controller = job.work.start(*argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    wait_until(lambda: job.listed()["debugger"] == controller.pid)
    return controller


def test_one_controller_and_others_may_look(job):
    with held(job, "break head:out", "continue") as controller:
        row = wait_until(lambda: (row := job.listed())["state"] == "stopped" and row)
        onlooker = job.attach("print", "where", "info rules", "why")
        assert f"Process {controller.pid} controls it" in onlooker.stderr
        assert len(onlooker.answers[0]["values"]) == 4
        assert onlooker.answers[2]["rules"][0]["rule"] == "break head:out"
        for command in "continue", "watch fc:out", "delete", "set step 99999999":
            assert "can only look" in job.attach(command).expect("error").stderr
        assert job.listed() == row
    job.advance()


def test_the_job_goes_on_when_the_repl_is_killed_at_a_stop(job):
    with held(job, "break head:out", "continue") as controller:
        wait_until(lambda: job.listed()["state"] == "stopped")
        controller.kill()
    job.advance()
    assert_fields(job.listed(), state="dormant", debugger=None)
    assert_fields(job.attach("break fc:out", "continue").stop, probe="fc:out", rule=1)


def test_a_hung_job_shows_its_last_probe(job):
    with held(job, "break nonfinite"):
        job.advance()
        (job.work / "hang").touch()
        try:
            last = wait_until(
                lambda: (last := job.attach("where").answers[0]["last_probe"])["age_seconds"] > 0.5 and last
            )
        except BaseException:
            (job.work / "hang").unlink()
            raise
    try:
        assert_fields(last, probe="nap:in", phase="forward")
        result = job.attach("interrupt")
        assert "has reached no probe" in result.stderr and "last probe reached was nap:in" in result.stderr
    finally:
        (job.work / "hang").unlink()
    job.advance()


def test_gdb_joins_with_the_same_commands(job):
    commands = f"attach {job.pid}", "break head:out", "continue", "why --json", "print --json", "detach", "quit"
    result = job.work.gdb(*(f"tcgd {command}" for command in commands)).expect("stopped")
    assert result.answers[0]["origin"]["op"]["name"] == "aten.addmm.default"
    assert result.answers[1]["shape"] == [4, 4]
    job.advance()


def test_gdbs_own_attach_finds_the_runtime(job):
    plugin = job.work.tcgd("gdb", "--script").stdout.strip()
    commands = "tcgd break head:out", "continue", "tcgd info stop --json", "tcgd detach", "tcgd quit"
    result = job.work.execute("gdb", "-nx", *GDB_OPTIONS, "-p", job.pid, "-x", plugin, *as_options(commands))
    assert result.expect("stopped").answers[0]["probe"] == "head:out"
    job.advance()


def test_detach_takes_injected_hooks_out(work):
    with training(work, "inject") as job:
        assert job.listed() is None and job.lines[-1][2] == "bare"
        denied = job.attach(before=WITHOUT_PTRACE).expect("error")
        assert "ptrace is denied" in denied.stderr and "tcgd exec" in denied.stderr
        result = job.attach("break nonfinite", "step", "step", "step", "step", "info probes", "detach").expect("clean")
        assert "counting only steps that had tcgd in them" in result.stderr
        outside = [row["probe"] for row in result.answers[0]["probes"] if row["probe"].startswith(("AdamW", "Linear"))]
        assert outside == ["AdamW.param_groups.0.lr:attr"]
        assert "hooked" in [line[2] for line in job.lines]
        job.advance()
        assert job.listed() is None and job.lines[-1][2] == "bare"
        job.assert_unharmed()


def test_rules_wait_for_a_program_that_has_not_yet_used_pytorch(work):
    work.write("import os, time\nprint(flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)", name="wait.py")
    work.write(PRELUDE, "import time\nwhile True:\n    nn.Identity()(torch.ones(2) / 0)\n    time.sleep(0.01)")
    script = '"$0" wait.py; "$0" train.py; true'
    with background(work, "tcgd", "exec", "--", "sh", "-c", script, sys.executable) as job:
        job.advance(1 - len(job.lines))
        assert_fields(job.listed(), state="starting", step=None)
        argv = "tcgd-repl", "attach", job.pid, "--batch", "-ex", "continue"
        with work.start(*argv, stdout=subprocess.PIPE, text=True) as repl:
            assert "Attached" in repl.stdout.readline()
            (work / "go").touch()
            assert "Identity:in has 2 +Inf" in repl.stdout.read()
        assert repl.returncode == 1


def test_python_3_14_is_entered_without_gdb(work):
    python = ROOT / "build/python/bin/python"
    if not python.exists():
        pytest.skip("there is no Python 3.14 in build/python, so sys.remote_exec is not tested")
    tools = os.path.dirname(work.execute("sh", "-c", "command -v tcgd-repl").stdout)
    with background(work, python, "-c", IDLE) as job:
        job.advance(1 - len(job.lines))
        assert "ptrace is denied" in job.attach(before=WITHOUT_PTRACE).stderr
        assert "It has not yet used PyTorch" in job.attach(env={"PATH": tools}).stderr
        assert job.listed()["state"] == "starting"


def test_a_python_that_tcgd_exec_did_not_reach_is_injected(work):
    work.write(PRELUDE, LOOP)
    with background(work, "tcgd", "exec", "--", sys.executable, "-I", "train.py") as job:
        job.advance()
        assert job.listed() is None
        assert job.attach("break head:out", "continue").stop["probe"] == "head:out"


def test_a_compiled_job_is_not_compiled_again_and_says_what_it_hides(work):
    compiled = 'model = torch.compile(model[:2], backend="eager")\ntorch._dynamo.config.error_on_recompile = True\n'
    work.write(PRELUDE, LOOP.replace("criterion =", compiled + "criterion =").replace("randn(4, 4)", "randn(4, 16)"))
    with background(work, "tcgd", "exec", "--", "sh", "-c", '"$0" train.py; true', sys.executable) as job:
        job.advance()
        assert job.listed()["state"] == "launcher"
        result = job.attach("watch fc:out", "break :out", "continue")
        assert "fc is inside code that was compiled without probes" in result.stderr
        assert result.stop["probe"] == ":out" and sorted(result.not_covered["compiled"]["names"]) == ["fc", "norm"]
        job.advance()


def test_the_ranks_of_a_plain_launcher_are_injected(work):
    work.write(PRELUDE, LOOP)
    script = 'RANK=1 "$0" train.py >other & RANK=0 "$0" train.py; true'
    with background(work, "sh", "-c", script, sys.executable) as job:
        job.advance()
        wait_until((work / "other").read_text)
        result = job.attach(
            "break head:out if rank == 1", "continue", "delete", "break head:out if rank == 0", "continue"
        )
        assert [stop["rank"] for stop in sorted(result.stops, key=lambda stop: stop["number"])] == [1, 0]


def test_why_after_a_signal_that_came_during_the_stop(work):
    with training(work, "exec") as job:
        argv = "tcgd-repl", "attach", job.pid, "-ex", "break head:out", "-ex", "continue"
        with work.start(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as repl:
            wait_until(lambda: job.listed()["state"] == "stopped")
            job.process.send_signal(signal.SIGINT)
            assert "a signal's handler raised" in repl.communicate("why\n", TIMEOUT)[0]
        job.process.wait(TIMEOUT)
        assert "KeyboardInterrupt" in (work / "errors").read_text()


def test_a_traced_process_is_explained(work):
    with background(work, sys.executable, "-c", "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)\n" + IDLE) as job:
        job.advance(1 - len(job.lines))
        assert "is tracing it" in job.attach().expect("error").stderr


def test_a_launcher_that_has_not_yet_started_its_program_is_waited_for(work):
    """The loader holds `tcgd exec` for as long as it reads the pipe."""
    work.write(PRELUDE, LOOP)
    os.mkfifo(work / "gate")
    argv = "env", "LD_PRELOAD=./gate", "tcgd", "exec", "--", sys.executable, "train.py"
    with background(work, *argv) as job:
        with open(work / "gate", "w"):
            (work / "gate").unlink()
            commands = as_options(["break head:out", "continue", "quit"])
            repl = work.start("tcgd-repl", "attach", job.pid, *commands, stdout=subprocess.PIPE, text=True)
            assert repl.stdout.readline().startswith("Attached to process")
        assert re.search(r"^Stop 1, .*head:out", repl.communicate(timeout=TIMEOUT)[0], re.MULTILINE)


@pytest.mark.parametrize("launcher", ["", "tcgd exec --"])
def test_a_job_can_be_joined_as_soon_as_the_shell_has_forked(work, launcher):
    work.write(PRELUDE, LOOP)
    with background(work, "sh", "-c", f'sleep 0.2; exec {launcher} "$0" train.py', sys.executable) as job:
        assert job.attach("break head:out", "continue").stop["probe"] == "head:out"
        job.assert_unharmed()


def test_what_cannot_be_joined(work):
    with background(work, "sleep", "1000") as job:
        assert "not Python" in job.attach().expect("error").stderr
        job.process.send_signal(signal.SIGKILL)
        job.process.wait()
        assert f"there is no process {job.pid}" in job.attach().expect("error").stderr
    assert "must be a whole number" in work.repl("attach", "train.py").expect("error").stderr


@pytest.mark.skipif(
    os.geteuid() != 0 or platform.system() != "Linux", reason="only root can start another user's process"
)
def test_another_users_process_is_refused(work):
    with subprocess.Popen(["sleep", "1000"], user=65534, cwd="/") as process:
        try:
            assert "belongs to another user" in work.repl("attach", process.pid).expect("error").stderr
        finally:
            process.kill()


def test_exec_passes_on_the_programs_status_and_output(work):
    work.write(TRAIN, "sys.exit(7)")
    result = work.tcgd("exec", "--", sys.executable, "train.py", "nan")
    assert (result.status, result.stderr) == (7, "") and result.stdout.endswith("done\n")
    assert "cannot run" in work.tcgd("exec", "--", "no-such-program").expect("error").stderr
    assert "usage" in work.tcgd("exec").expect("error").stderr


def test_a_launched_program_outlives_detach(work):
    work.write(TRAIN)
    program = "sh", "-c", 'exec "$0" train.py nan > printed', sys.executable  # it prints while the report does
    result = work.repl("run", "--", *program, commands=["run", "detach"])
    assert result.stop["probe"] == "gate:out" and (work / "printed").read_text().endswith("done\n")
    result = work.run("run", "detach", args=["nan"])
    assert len(result.stops) == 1 and result.report["program"]["exit_status"] == 0
