"""Signals, forks, threads and closed descriptors in the program, and the death of its debugger."""

import contextlib
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest

from harness import GDB_OPTIONS, ROOT, TIMEOUT, as_options, assert_fields, columns, files_of, wait_until

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
NAN = {"NAN_STEP": 3, "WAIT_STEP": 2}


@pytest.fixture(scope="module")
def with_nan(module_work, faulty):
    """What the program prints by itself."""
    return module_work.execute(*faulty("plain"), env={"NAN_STEP": 3}).stdout


def test_a_busy_timer_changes_nothing(work, faulty):
    env = {"STEPS": 300}
    expected = work.run("record calm.tcgd --full", program=faulty("plain"), env=env).expect("clean").stdout
    commands = "record busy.tcgd --full", "reference calm.tcgd", "break divergence"
    assert work.run(*commands, program=faulty("signalled"), env=env).expect("clean").stdout == expected
    assert files_of(work / "busy.tcgd") == files_of(work / "calm.tcgd")
    result = work.run("run", "print --json", "continue", "continue", program=faulty("signalled"), env={"NAN_STEP": 3})
    assert columns(result.expect("stopped").stops, "probe", "step") == [("b:out", 3), ("b:out", 4)]
    assert (result.report["errors"], result.report["program"]["exit_status"]) == ([], 0)


def test_a_handler_may_exit_in_the_middle_of_a_probe(work, faulty):
    for _ in range(10):
        result = work.run("record cut.tcgd --force", program=[*faulty("signalled"), "exit"], env={"STEPS": 1 << 30})
        assert result.expect("clean").report["coverage"]["steps"] >= 2
        assert work.query("verify", "cut.tcgd")["observations"] >= 6


def test_a_handler_may_fork_in_the_middle_of_a_probe(work, faulty):
    result = work.run("record all.tcgd", program=[*faulty("signalled"), "fork"], env={"STEPS": 200})
    assert result.expect("clean").report["coverage"]["observations"] == 600
    assert_fields(work.query("verify", "all.tcgd"), observations=600, complete=True)


def test_forked_children_have_their_own_parts_and_stops(work, faulty):
    expected = work.run("record alone.tcgd", program=faulty("plain")).stdout
    assert work.run("record all.tcgd", program=faulty("forked")).expect("clean").stdout == expected
    assert files_of(work / "all.tcgd/rank-0") == files_of(work / "alone.tcgd/rank-0")
    parts = columns(work.query("report", "all.tcgd")["ranks"], "part", "observations", "complete")
    assert parts == [("rank-0", 15, True), ("rank-0.0.1", 9, True)]
    result = work.run("reference all.tcgd", options=["--keep-going"], program=faulty("forked"), env={"CHILD_NAN": 1})
    assert (columns(result.stops, "probe", "step"), result.stdout) == ([("b:out", 4)], expected)


def test_a_forked_child_spoils_neither_a_recorder_nor_a_reader(work, faulty):
    work.execute(*faulty("forked"), "recorder").expect("clean")
    assert_fields(work.query("verify", "points.tcgd"), observations=401, complete=True)


def test_a_program_that_closes_every_descriptor_is_not_called_clean(work, faulty):
    env = {"CLOSE_STEP": 2, "WAIT_STEP": 2}
    with work.start(
        "tcgd", "run", "--json", "report.json", "--", *faulty("plain"), env=env, text=True, **PIPES
    ) as tcgd:
        pid = int(tcgd.stdout.readline().split()[1])
        wait_until(lambda: not boards_of(tcgd.pid))
        assert Path(f"/proc/{pid}").exists()
        stdout, stderr = tcgd.communicate("\n", timeout=TIMEOUT)
    assert (tcgd.returncode, stdout) == (2, "sum 84780.0\n") and "closed the descriptor" in stderr


def test_threads_under_thread_sanitizer(work):
    """The whole runtime is compiled again for this, unoptimised, which is quick."""
    folders = "kernels", *(f"runtime/{name}" for name in ("base", "board", "bundle", "cuda", "compare", "probe", "api"))
    sources = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.c"))]
    sources.append(work.write(work.execute("sh", ROOT / "kernels/embed.sh", ROOT).stdout, name="no_kernels.c"))
    libraries = work.execute("pkg-config", "--cflags", "--libs", "jansson", "libxxhash").stdout.split()
    flags = "-fsanitize=thread", "-g1", "-w", "-D_GNU_SOURCE", '-DPACKAGE_VERSION=""', '-DBIN_FOLDER_FROM_LIB=""'
    includes = f"-I{ROOT}", f"-I{ROOT}/runtime/include"
    built = work.execute("cc", *flags, *includes, ROOT / "tests/faults/threads.c", *sources, *libraries, "-lm", "-ldl")
    assert built.status == 0, built.stderr
    # Older sanitizers cannot start where addresses are randomised with many bits.
    fixed = ["setarch", "-R"] if work.execute("setarch", "-R", "true").status == 0 else []
    commands = "record all.tcgd", "break nonfinite", "run", "continue", "info counters --json"
    result = work.run(*commands, program=[*fixed, "./a.out"])
    assert "ThreadSanitizer" not in result.stderr and result.stdout == "done\n", repr(result)
    assert columns(result.stops, "probe") == [("thread3:out",)] and result.report["errors"] == []
    counts = dict(columns(result.answers[0]["counters"], "probe", "observations"))
    assert counts.pop("cancelled:out") >= 9
    assert counts == {f"thread{i}:out": 50 for i in range(8)} | {"shared:out": 400, "last:out": 1}
    recorded = work.query("verify", "all.tcgd")
    assert_fields(recorded, observations=result.report["coverage"]["observations"], complete=True)
    assert_fields(work.query("verify", "threads.tcgd"), with_values=8, complete=True)


def boards_of(pid):
    boards = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            boards += [path] if os.readlink(path).startswith("/memfd:tcgd ") else []
    return boards


def await_stop(pid):
    (board,) = boards_of(pid)
    wait_until(lambda: b'"reason":"nonfinite"' in board.read_bytes())


@contextlib.contextmanager
def started(work, *argv, env=None):
    """A process of which nothing is left afterwards."""
    with work.start(*argv, env=env, text=True, **PIPES) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(stream, text):
    return next(line for line in stream if text in line)


def type_line(process, line=""):
    process.stdin.write(line + "\n")
    process.stdin.flush()


@pytest.mark.parametrize("reader", ["listens", "has gone"])
@pytest.mark.parametrize("front", [("tcgd", "run", "--"), ("tcgd-repl", "--batch", "-ex", "run", "run", "--")])
def test_the_launcher_is_killed_at_a_stop(work, faulty, with_nan, front, reader):
    """Once the reader of standard error has gone too, the runtime's last word must not raise SIGPIPE."""
    argv = *front[:2], "-ex", "record all.tcgd", "-ex", "break nonfinite", *front[2:], *faulty("plain")
    with started(work, *argv, env=NAN) as debugger:
        pid = int(read_until(debugger.stdout, "waiting").split()[1])
        debugger.send_signal(signal.SIGSTOP)
        type_line(debugger)
        await_stop(pid)
        if reader == "has gone":
            debugger.stderr.close()
        debugger.kill()
        assert debugger.stdout.read() == with_nan
        if reader == "listens":
            assert "nonfinite at b:out in step 3; the debugger has gone" in debugger.stderr.read()
    assert_fields(work.query("verify", "all.tcgd"), observations=15, complete=True)


@contextlib.contextmanager
def gdb_on_a_job(work, faulty, *commands):
    """A program that waits before step 2, and a gdb that has attached to it and been given the commands."""
    plugin = work.tcgd("gdb", "--script").stdout.strip()
    options = [option for option in GDB_OPTIONS if option != "-batch"]
    with started(work, "tcgd", "exec", "--", *faulty("plain"), env=NAN) as program:
        read_until(program.stdout, "waiting")
        commands = as_options(["tcgd break nonfinite", "echo attached\\n", *commands])
        with started(work, "gdb", "-nx", *options, "-p", program.pid, "-x", plugin, *commands) as gdb:
            read_until(gdb.stdout, "attached")
            yield program, gdb


def test_gdb_is_killed_at_a_stop(work, faulty, with_nan):
    with gdb_on_a_job(work, faulty, "continue", "echo held\\n") as (program, gdb):
        type_line(program)
        assert "b:out" in read_until(gdb.stdout, "Stop 1")
        read_until(gdb.stdout, "held")
        assert not select.select([program.stdout], [], [], 0)[0]
        gdb.kill()
        assert (program.stdout.read(), program.wait(TIMEOUT)) == (with_nan, 0)


def test_the_breakpoint_that_a_killed_gdb_leaves_behind_is_harmless(work, faulty, with_nan):
    with gdb_on_a_job(work, faulty, "continue") as (program, gdb):
        wait_until(lambda: "State:\tS" in Path(f"/proc/{program.pid}/status").read_text())
        gdb.kill()
        # Its keeper has the other end too, and lets go of the program before it leaves.
        gdb.stdout.read()
        commands = as_options(["break nonfinite", "continue", "detach"])
        with started(work, "tcgd-repl", "--batch", *commands, "attach", program.pid) as repl:
            (board,) = boards_of(program.pid)
            wait_until(
                lambda: f"tcgd-{repl.pid}-".encode() in board.read_bytes() and b"break nonf" in board.read_bytes()
            )
            type_line(program)
            assert "Stop 1, nonfinite: b:out" in repl.stdout.read()
        assert (program.stdout.read(), program.wait(TIMEOUT)) == (with_nan, 0)
