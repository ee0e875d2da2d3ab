"""tcgd-repl, driven on a pseudo-terminal and from scripts."""

import re
import signal
import sys

import pyte
import pytest

from harness import PRELUDE, TRAIN, assert_fields
from jobs import LOOP, training
from terminal import PROMPT, Terminal

UP = "\x1b[A"


@pytest.fixture(scope="module")
def at_stop(module_work):
    module_work.write(TRAIN)
    module_work.write("help", name="my rules.txt")
    with Terminal(module_work, "run", "--", sys.executable, "train.py", "nan") as terminal:
        terminal.opening = terminal.until()
        terminal.history = module_work / "state/tcgd/history"
        yield terminal


def test_a_stop_is_reported_in_colour(at_stop):
    assert "\x1b[1;31mStop 1, nonfinite: gate:out has 1 NaN" in at_stop.opening
    assert "Try: why" in at_stop.opening
    assert "\x1b[1;31mN\x1b[0m" in at_stop.enter("heatmap")


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ("heat\t", "heatmap "),
        ("break non\t", "break nonfinite "),
        ("info cov\t", "info coverage "),
        ("help wat\t", "help watch "),
        ("help set ev\t", "help set evidence "),
        ("hist --b\t", "hist --bins "),
        ("reference x --rel\t", "reference x --rel-l2 "),
        ("print gate:o\t", "print gate:out "),
        ("watch embed.wei\t", "watch embed.weight:"),
        ("stats --json head.bias:st\t", "stats --json head.bias:state.momentum_buffer "),
        ("source my\t", "source my\\ rules.txt "),
        ("check gate:out --expect tra\t", "check gate:out --expect train.py "),
        ("continue tra\t", "continue tra"),
    ],
)
def test_completion(at_stop, keys, line):
    at_stop.enter(keys + "\x01#")  # as a comment, it only goes into the history
    assert at_stop.history.read_text().splitlines()[-1] == "#" + line


def test_a_completed_file_name_is_read_back(at_stop):
    assert "break nonfinite" in at_stop.enter("source my\t")


def test_ctrl_c_drops_the_line_and_harms_nothing(at_stop):
    at_stop.child.send("contin")
    at_stop.until("contin")
    at_stop.child.sendintr()
    at_stop.until()
    assert "train.py" in (where := at_stop.enter("where")) and "since gone on" not in where


def test_a_mistake_costs_nothing(at_stop):
    assert "did you mean" in at_stop.enter("haetmap")
    assert '"verdict": "stopped"' in at_stop.enter("verdict --json")


def test_history_is_kept_between_runs(work):
    with Terminal(work) as first:
        first.until()
        first.enter("help trend")
        first.child.kill(signal.SIGKILL)
    with Terminal(work, NO_COLOR="1") as second:
        second.until()
        shown = second.enter(UP)
        assert "Draw how a statistic has moved" in shown and not re.search("\x1b\\[[0-9;]*m", shown)
        assert second.leave("\x04") == 0
    assert (work / "state/tcgd/history").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("bar", ["", "40%|####", "#" * 200], ids=["none", "short", "whole-row"])
def test_a_stop_starts_at_the_margin_whatever_a_progress_bar_has_left(work, bar):
    work.write(PRELUDE, f'print("training\\n{bar}", end="", flush=True)\nnn.Tanh()(torch.tensor([torch.nan]))\n')
    screen = pyte.Screen(200, 50)
    with Terminal(work, "run", "--", sys.executable, "train.py", NO_COLOR="1") as terminal:
        pyte.Stream(screen).feed(terminal.until())
    rows = [row.partition(",")[0].rstrip() for row in screen.display]
    assert rows[rows.index("training") + 1 : rows.index("Stop 1")] == ([bar] if bar else [])


def test_ctrl_c_interrupts_a_launched_program_and_not_the_debugger(work):
    work.write(PRELUDE, LOOP)
    with Terminal(work, "run", "--", "sh", "-c", 'exec "$0" train.py 2>errors', sys.executable) as terminal:
        for _ in range(3):
            terminal.until(" bare")
            terminal.child.sendintr()
            terminal.until("Paused at ")
            terminal.until()
            assert "train.py" in terminal.enter("where")
            terminal.child.send("continue\r")
        (work / "finish").touch()
        assert "tcgd: clean" in terminal.until()
        assert terminal.leave() == 0
    assert "KeyboardInterrupt" not in (work / "errors").read_text()


def test_an_attached_job_stops_while_the_prompt_is_up(work):
    with training(work, "exec") as job, Terminal(work, "attach", job.pid) as terminal:
        assert "goes on running" in terminal.until()
        terminal.child.send("watch head.bias:param\r")
        terminal.until("Stop 1, watch")
        terminal.until()
        terminal.enter("delete")
        terminal.child.send("continue\r")
        job.advance()
        terminal.child.sendintr()
        terminal.until("Paused at ")
        terminal.until()
        assert "goes on" in terminal.enter("detach")
        assert "goes on running" in terminal.enter(f"attach {job.pid}")
        terminal.child.sendintr()
        terminal.until("Paused at ")
        assert terminal.leave() == 0
        job.assert_unharmed()


def test_commands_come_from_options_files_and_a_pipe(work):
    work.write(TRAIN)
    work.write("watch gate:out if max > 30\nsource more.txt", name="rules.txt")
    work.write("run", name="more.txt")
    argv = "tcgd-repl", "-x", "rules.txt", "--json", "out.json", "run", "--", sys.executable, "train.py"
    result = work.execute(*argv, stdin="print [0, 1] --json\r\ncontinue\nprint [0, 1] --json").expect("stopped")
    assert [answer["values"] for answer in result.answers] == [2, 3]
    assert "\x1b" not in result.output and PROMPT not in result.output
    assert '"stopped"' in (work / "out.json").read_text()


def test_json_keeps_standard_output_for_answers(work):
    work.write(TRAIN.replace("print(", "str(").replace('"step", step, "loss", loss.item(), flush=True', ""))
    result = work.repl("run", "--", sys.executable, "train.py", "nan", commands=["run", "stats", "where"])
    assert len(result.stdout.splitlines()) == len(result.answers) == 3
    assert_fields(result.stop, probe="gate:out", step=2)
    assert "Stop 1" in result.stderr


def test_the_program_can_be_named_at_the_prompt(work):
    work.write(TRAIN)
    result = work.repl(commands=[f"run -- {sys.executable} train.py nan 1 --unknown"])
    assert result.stop["step"] == 1


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--bacth"], "unknown option '--bacth'"),
        (["attach"], "needs something to attach"),
        (["run", "--"], "needs something to run"),
        (["train.py"], "unexpected 'train.py'"),
        (["-ex"], "-ex needs a value"),
        (["open", "nothing.tcgd"], "No such file"),
        (["-x", "nothing.txt"], "nothing.txt: cannot read it"),
        (["--batch", "-ex", "run"], "there is no program to run"),
        (["-ex", "wacth x", "run", "--", "touch", "started"], "did you mean watch"),
    ],
)
def test_bad_usage(work, argv, message):
    result = work.execute("tcgd-repl", *argv).expect("error")
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not (work / "started").exists()


def test_only_the_repl_links_readline(work):
    def libraries(program):
        return work.execute("sh", "-c", f'ldd "$(command -v {program})"').stdout

    assert "readline" in libraries("tcgd-repl") and "readline" not in libraries("tcgd")
