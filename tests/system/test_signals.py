"""A signal reaches a launched program once, whether it is sent to its group, to every process or to tcgd alone."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PRELUDE, TIMEOUT
from terminal import Terminal

pytestmark = pytest.mark.stock_python

SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM
FRONTS = {"run": ("tcgd", "run", "--"), "repl": ("tcgd-repl", "--batch", "run", "--")}

#: Prints the number of each signal, and ends when none has come for a second after the first.
COUNTER = f"""
    import signal

    wanted = {list(map(int, SIGNALS))}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    info = signal.sigwaitinfo(wanted)
    while info:
        print("signal", info.si_signo, flush=True)
        info = signal.sigtimedwait(wanted, 1)
"""


@contextlib.contextmanager
def started(work, *argv):
    with work.start(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def received(work, argv, send):
    work.write(COUNTER)
    with started(work, *argv, sys.executable, "train.py") as process:
        assert "ready\n" in process.stdout
        send(process.pid)
        lines = process.communicate(timeout=TIMEOUT)[0].splitlines()
        assert process.returncode == 3
    return sorted(int(line.split()[1]) for line in lines if line.startswith("signal"))


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def kill_parents_first(pid, number):
    for member in family(pid):
        os.kill(member, number)


def kill_children_first(pid, number):
    for member in reversed(family(pid)):
        os.kill(member, number)


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("sender", [os.killpg, os.kill, kill_parents_first, kill_children_first])
def test_each_signal_arrives_once(work, front, sender):
    def send(pid):
        for number in SIGNALS:
            sender(pid, number)

    assert received(work, FRONTS[front], send) == sorted(SIGNALS)


@pytest.mark.parametrize("sender", [os.killpg, kill_parents_first])
def test_a_program_that_has_left_the_group_still_gets_it_once(work, sender):
    leave = sys.executable, "-c", "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])"
    assert received(work, (*FRONTS["run"], *leave), lambda pid: sender(pid, signal.SIGUSR1)) == [signal.SIGUSR1]


def test_only_tcgd_itself_answers_to_its_name(work):
    def send(pid):
        names = [Path(f"/proc/{child}", name).read_text() for child in family(pid)[1:] for name in ("comm", "cmdline")]
        assert not [name for name in names if name.startswith("tcgd")]
        os.kill(pid, signal.SIGTERM)

    assert received(work, FRONTS["run"], send) == [signal.SIGTERM]


def test_ctrl_c_on_a_terminal_reaches_the_program_of_tcgd_run_once(work):
    work.write(COUNTER)
    with Terminal(work, "run", "--", sys.executable, "train.py", program="tcgd") as terminal:
        terminal.until("ready")
        assert terminal.leave("\x03") == 3
        assert terminal.child.before.count("signal 2") == 1


def test_sigterm_at_the_prompt_lets_a_stopped_program_handle_it(work):
    work.write(
        PRELUDE,
        """
        import signal, time

        signal.signal(signal.SIGTERM, lambda *_: (print("saved"), sys.exit(0)))
        nn.Tanh()(torch.tensor([torch.nan]))
        time.sleep(1000)
        """,
    )
    with started(work, "tcgd-repl", "run", "--", sys.executable, "train.py") as process:
        process.stdin.write("info rules\n")
        process.stdin.flush()
        assert any("break nonfinite" in line and "Rule 1:" not in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(TIMEOUT) == 1
        assert process.stdout.read().count("saved") == 1
