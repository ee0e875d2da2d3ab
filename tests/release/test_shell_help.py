"""The manual pages in man, and completion in an interactive bash."""

import json
import os
from subprocess import PIPE

import pexpect
import pytest

from harness import TIMEOUT
from installations import PROGRAMS, Machine

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def user(tmp_path_factory, from_wheel):
    return Machine(tmp_path_factory.mktemp("user"), from_wheel.bin)


def plain(text):
    return " ".join(text.replace("`", "").split())


def page(user, program):
    result = user.execute("man", "--warnings=w", program, env={"MANWIDTH": 1000})
    assert (result.status, result.stderr) == (0, "")
    return plain(result.stdout.replace("\nDESCRIPTION\n", "\n"))


@pytest.mark.parametrize("command", [*PROGRAMS, "tcgd run", "tcgd exec", "tcgd gdb"])
def test_a_page_has_all_of_the_help(user, command):
    program, *words = command.split()
    assert plain(user.do(program, *words, "--help").removeprefix("Usage:")) in page(user, program)
    assert f'"{program} - ' in user.shell('lexgrog "$(man -w "$1")"', program)


def test_the_main_page_has_all_of_the_table(user):
    text = page(user, "tcgd")
    for command in json.loads(user.do("tcgd", "help", "--json"))["commands"]:
        options = (f"{option['name']} {option['value'] or ''} {option['help']}" for option in command["options"])
        head = f"{command['name']} {command['usage']} {command['summary']}. {command['details'] or ''}"
        assert plain(" ".join([head, *options, "Example:", command["example"]])) in text


@pytest.fixture(scope="module")
def bash(user):
    user.write("", name="some file.tcgd")
    user.write("", name="train.py")
    env = {name: str(value) for name, value in (os.environ | user.env | {"TERM": "dumb"}).items() if value is not None}
    with pexpect.spawn("bash --norc", cwd=user.path, env=env | {"PS1": "ready> "}, encoding="utf-8") as shell:
        shell.timeout = TIMEOUT
        shell.sendline('. "$(dirname "$(command -v tcgd)")/../share/bash-completion/completions/tcgd"')
        shell.sendline(r"""show() { echo "<""<$READLINE_LINE>>"; READLINE_LINE=; }; bind -x '"\C-t": show'""")
        shell.sendline("echo bound$?")
        shell.expect(r"bound0\s+ready> ")
        yield shell


def tab(bash, typed):
    bash.send(typed + "\t\x14")
    bash.expect(r"<<(.*)>>(?s:.*)ready> ")
    return bash.match[1]


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("tcgd heat", "tcgd heatmap "),
        ("tcgd ru", "tcgd run "),
        ("tcgd conti", "tcgd conti"),
        ("tcgd trace crit", "tcgd trace critical-path "),
        ("tcgd memory summary x --fail", "tcgd memory summary x --fail-if "),
        ("tcgd heatmap so", r"tcgd heatmap some\ file.tcgd "),
        ("tcgd heatmap x --di", "tcgd heatmap x --diff "),
        ("tcgd compare a b --noi", "tcgd compare a b --noise "),
        ("tcgd help break nonf", "tcgd help break nonfinite "),
        ("tcgd run --keep", "tcgd run --keep-going "),
        ("tcgd run -ex conti", "tcgd run -ex continue "),
        ("tcgd run -ex 'break nonf", "tcgd run -ex 'break nonfinite' "),
        ("tcgd run -- realpat", "tcgd run -- realpath "),
        ("tcgd run -- python tra", "tcgd run -- python train.py "),
        ("tcgd run -- python --keep", "tcgd run -- python --keep"),
        ("tcgd exec --ho", "tcgd exec --hold "),
        ("tcgd gdb --in", "tcgd gdb --install "),
        ("tcgd-repl --batch att", "tcgd-repl --batch attach "),
        ("tcgd-repl --ba", "tcgd-repl --batch "),
        ("tcgd-repl open so", r"tcgd-repl open some\ file.tcgd "),
        ("tcgd-tensor gr", "tcgd-tensor group-summary "),
        ("tcgd-tensor compare-runs a b --prom", "tcgd-tensor compare-runs a b --promote-dtypes "),
        ("tcgd-memory alloc", "tcgd-memory allocation-lifetimes "),
    ],
)
def test_tab(bash, typed, completed):
    assert tab(bash, typed) == completed


def test_tab_offers_a_program_to_attach_to(user, bash, from_wheel):
    wait = "import sys, tcgd; print(flush=True); sys.stdin.read()"
    with user.start(from_wheel.python, "-c", wait, stdin=PIPE, stdout=PIPE) as program:
        program.stdout.readline()
        assert tab(bash, f"tcgd-repl attach {program.pid}") == f"tcgd-repl attach {program.pid} "
