"""The plugin in real gdb and cuda-gdb. Starting PyTorch under them is slow, so one session serves many tests."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import GDB_OPTIONS, TRAIN, as_options, assert_fields, columns

NO_TORCH = sys.executable, "-c"


@pytest.fixture(scope="module")
def folder(module_work, debugger):
    work = module_work.subfolder(debugger)
    work.write(TRAIN)
    return work


@pytest.fixture(scope="module")
def session(folder, debugger):
    """Watchpoints and control in a first run; then a second run, with the same rules."""
    return folder.gdb(
        "tcgd watch gate:out if max > 30 && step < 2",
        "run",
        "tcgd info stop --json",
        "tcgd print [1, 1:4] --json",
        "tcgd next",
        "tcgd info stop --json",
        "tcgd step",
        "tcgd info stop --json",
        "tcgd watch head:in if absmax > 1e4",
        "continue",
        "tcgd info stop --json",
        "tcgd dump 'my bug.tcgd'",
        "tcgd disable 2",
        "tcgd continue",
        "tcgd verdict --json",
        "echo second run\\n",
        "tcgd enable 2",
        "delete",
        "tcgd info rules",
        "set args train.py huge 0",
        "run",
        "continue",
        "tcgd verdict --json",
        "tcgd quit",
        debugger=debugger,
        args=["huge", 3],
    )


class TestSession:
    def test_a_watchpoint_set_before_run(self, session):
        assert_fields(session.answers[0], reason="watch", probe="gate:out", step=1, rule=1)
        assert session.answers[1]["values"] == [14, 16, 18]

    def test_next_and_step(self, session):
        assert columns(session.answers[2:4], "probe", "step") == [("head:in", 1), (":in", 2)]

    def test_a_watchpoint_set_at_a_stop(self, session):
        assert_fields(session.answers[4], reason="watch", probe="head:in", step=3, rule=2)

    def test_each_stop_is_reported_once_with_what_to_try(self, session):
        first_run = session.stdout.partition("second run")[0]
        headlines = [line.partition(" meets")[0] for line in first_run.splitlines() if line.startswith("Stop")]
        assert headlines == ["Stop 1, watch: gate:out", "Stop 2, watch: head:in"]
        assert first_run.count("Try: tcgd why") == 2

    def test_the_program_is_held_at_a_stop_and_then_runs_to_its_end(self, session):
        marks = ["step 0 loss", "Stop 1", "Paused at head:in", "step 1 loss", "Stop 2", "step 3 loss", "done"]
        assert sorted(marks, key=session.stdout.index) == marks
        assert_fields(session.answers[5], verdict="stopped", program={"exit_status": 0, "signal": None})

    def test_a_dump(self, session, folder):
        assert folder.query("info", "stop", "my bug.tcgd") == session.answers[4]
        assert folder.query("print", "my bug.tcgd", "[1, 2]")["values"] == 1e6

    def test_rules_survive_a_second_run_and_gdbs_delete(self, session):
        assert columns(session.stops, "rule", "probe", "step") == [(1, "gate:out", 0), (2, "head:in", 0)]

    def test_a_stop_exits_with_1(self, session):
        session.expect("stopped")


@pytest.fixture(scope="module")
def recorded(folder, debugger):
    return folder.gdb("tcgd record good.tcgd --full", "run", "tcgd verdict --json", "tcgd quit", debugger=debugger)


def test_a_clean_run_exits_with_0(recorded):
    assert recorded.expect("clean").report["coverage"]["steps"] == 5


def test_a_divergence(folder, debugger, recorded):
    commands = "tcgd reference good.tcgd", "tcgd break divergence", "run", "tcgd verdict --json", "tcgd quit"
    result = folder.gdb(*commands, debugger=debugger, args=["drift"])
    assert_fields(result.stop, reason="divergence", culprit="gate", step=2, first_index=8)
    assert "first at [1, 2]: 24.024, was 24" in result.stdout


@pytest.mark.parametrize("command", ["wach x", "watch x if absmx > 1", "reference missing.tcgd", "break divergence"])
def test_a_mistake_exits_with_2_before_the_program_starts(work, debugger, command):
    result = work.gdb(
        f"tcgd {command}", "run", "tcgd quit", debugger=debugger, program=NO_TORCH, args=["open('ran', 'w')"]
    )
    result.expect("error")
    assert not (work / "ran").exists()
    assert any(line.startswith("tcgd: ") for line in result.stderr.splitlines()), repr(result)


@pytest.mark.parametrize(
    ("code", "verdict"),
    [("pass", "inconclusive"), ("exit(7)", "program-failed"), ("__import__('os').abort()", "program-failed")],
)
def test_the_status_of_a_program_that_probes_nothing(work, debugger, code, verdict):
    work.write(code)
    work.gdb("tcgd break nonfinite", "run", "tcgd verdict --json", "tcgd quit", debugger=debugger).expect(verdict)


def test_a_run_before_any_command_is_not_clean(work, debugger):
    work.write("pass")
    work.gdb("run", "tcgd quit", debugger=debugger).expect("inconclusive")


def test_a_script_file_gives_the_status(work, debugger):
    plugin = work.tcgd("gdb", "--script").stdout
    work.write(f"source {plugin}source {plugin}tcgd break nonfinite\nrun\ntcgd quit", name="script.gdb")
    work.write("exit(7)")
    argv = debugger, "-nx", *GDB_OPTIONS, "-x", "script.gdb", "-ex", "quit 2", "--args", sys.executable, "train.py"
    work.execute(*argv).expect("program-failed")


def test_hostile_text_reaches_no_shell(work, debugger):
    patterns = [
        "$(touch${IFS}mark)",
        "`touch${IFS}mark`",
        "a;touch${IFS}mark",
        "a|tee${IFS}mark",
        "a>mark",
        "a&&b",
        "$HOME",
        "$arg0$argc",
        "%s%n",
        "a#b",
        "a\\nb",
        "a=b",
        "größe.*",
        "'a; touch mark; b'",
        "\"a' | touch mark '\"",
    ]
    rules = [f"watch {pattern} if max > 1 || min < -1" for pattern in patterns]
    work.write("import os; print([name for name in os.environ if name.startswith('TCGD_ARG')])")
    commands = *(f"tcgd {rule}" for rule in rules), "tcgd record '$(touch mark)'", "run", "tcgd info rules --json"
    result = work.gdb(*commands, debugger=debugger)
    assert [row["rule"] for row in result.answers[0]["rules"]] == rules
    assert "[]" in result.stdout.splitlines()
    assert os.listdir(work.path) == ["train.py"]


def test_the_environment_of_the_program_is_kept(work, debugger):
    work.write("import helper, sys; print(sys.argv[1:])")
    work.write("print('helper found')", name="lib/helper.py")
    commands = "tcgd break nonfinite", f"set environment PYTHONPATH={work / 'lib'}", "run"
    result = work.gdb(*commands, debugger=debugger, args=["a b", "$HOME"])
    assert "helper found\n['a b', '$HOME']\n" in result.stdout


def test_help_in_gdb(work, debugger):
    result = work.gdb("help tcgd watch", "tcgd help check", "complete tcgd wa", debugger=debugger)
    assert "tcgd watch PATTERN" in result.stdout
    assert "tcgd check PATTERN" in result.stdout
    assert result.stdout.endswith("tcgd watch\n")


@pytest.fixture
def home(work):
    (work / "home").mkdir()
    return {"HOME": work / "home", "XDG_CONFIG_HOME": None, "XDG_DATA_HOME": None}


@pytest.mark.parametrize("template", [".{}init", ".config/gdb/{}init"])
def test_install_edits_the_init_file_in_use_once(work, debugger, home, template):
    own = "echo my own line\\n"
    init = work.write(own, name="home/" + template.format(debugger))
    assert work.tcgd("gdb", "--install", env=home).status == 0
    once = init.read_text()
    assert work.tcgd("gdb", "--install", env=home).status == 0
    assert init.read_text() == once
    result = work.execute(debugger, *GDB_OPTIONS, "-ex", "tcgd break step 3", env=home)
    assert result.stdout.splitlines() == ["my own line", "Rule 1: break step 3"]


def test_a_relocated_installation(work, home):
    prefix, moved = Path(shutil.which("tcgd")).resolve().parents[1], work / "it's moved"
    for pattern in "bin/tcgd*", "lib*/libtcgd*", "lib*/tcgd", "share/tcgd":
        for path in prefix.glob(pattern):
            target = moved / path.relative_to(prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copytree(path, target) if path.is_dir() else shutil.copy(path, target, follow_symlinks=False)
    assert work.execute(moved / "bin/tcgd", "gdb", "--install", env=home).status == 0
    work.write("""
        import torch

        torch.nn.Tanh()(torch.ones(1))
        print(open("/proc/self/maps").read(), flush=True)
        torch.nn.Tanh()(torch.tensor([float("nan")]))
    """)
    commands = as_options(["tcgd break nonfinite", "run", "show exec-wrapper", "tcgd quit"])
    result = work.execute("gdb", *GDB_OPTIONS, *commands, "--args", sys.executable, "train.py", env=home)
    result.expect("stopped")
    mentions = [line for line in result.stdout.splitlines() if "libtcgd" in line or "bin/tcgd" in line]
    assert len(mentions) > 1
    assert all(str(moved) in line.replace("'\\''", "'") for line in mentions)
