"""`py` and `pdb`, and `print` of what is alive at a stop."""

import sys

import pytest

import jobs
from harness import PRELUDE, TRAIN, wait_until
from terminal import Terminal

pytestmark = pytest.mark.fork_server

#: It stops at gate:out in step 2, whose input is x.
NAN = {"args": ["nan"], "options": ["--no-dump"]}


def printed(result):
    return [answer["output"].rstrip("\n") for answer in result.answers if "output" in answer]


def test_a_statement_runs_in_the_culprits_frame(work):
    work.write(TRAIN)
    statements = "type(self).__name__, x.shape, step", "k = 2; print('a  \"b\"')", "[k * n for n in x.shape]", "'\\x1b'"
    result = work.run("run", *(f"py --json {each}" for each in statements), "py print('\\x1b[2J')", **NAN)
    assert printed(result.expect("stopped")) == ["('Gate', torch.Size([3, 6]), 2)", 'a  "b"', "[6, 12]", "'\\x1b'"]
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("values.missing", "py: AttributeError: 'Tensor' object has no attribute 'missing'"),
        ("1 +", "py: SyntaxError: invalid syntax"),
        ("sys.exit(7)", "py: SystemExit: 7"),
        ("import tcgd; tcgd.command('continue')", "a program cannot give this command"),
        ("'x'" * 6000, "py: that is longer than 16383 bytes"),
    ],
    ids=["returned", "syntax", "exit", "nested", "long"],
)
def test_a_statement_that_fails_is_a_mistake(work, statement, message):
    work.write(TRAIN)
    assert message in work.run("run", f"py {statement}", **NAN).expect("error").stderr


def test_the_variables_of_a_forward_that_has_returned(work):
    work.write("values = 'a global'", TRAIN)
    commands = (
        "py --json values[1, :2].add_(1).tolist()",
        "pdb --json p values[1, 0].item()",
        "pdb up",
        "py --json values",
    )
    result = work.run("run", *commands, **NAN).expect("stopped")
    assert printed(result) == ["[19.0, 22.0]", "18.0", "'a global'"]

    work.write(
        TRAIN.replace(
            "        return x - x.detach()",
            "        self.calls = getattr(self, 'calls', 0) + 1\n        return self.calls",
        )
    )
    result = work.run("run", "py values", **NAN).expect("error")
    assert (
        "`values` went when `forward` returned, and that cannot be run again: its second run did not" in result.stderr
    )


def test_what_it_calls_is_not_probed_and_the_program_goes_on_as_before(work):
    work.write(TRAIN)
    backward = "py with torch.enable_grad(): torch.autograd.grad(model(x[:, :4] / 0).sum(), model.head.bias)"
    commands = "break nonfinite", "break gate:in if step == 1", "run"
    looks = "py model(x[:, :4] / 0)", backward, "pdb where", "print head.weight:param"
    plain, asked = (work.run(*commands, *each, "continue").expect("stopped") for each in ((), looks))
    assert asked.stdout == plain.stdout == work.python().stdout
    assert len(asked.stops) == 1 and asked.report["coverage"] == plain.report["coverage"]


def test_it_can_change_the_program_and_keeps_no_tensor(work):
    work.write(
        PRELUDE,
        """
        import gc, weakref

        gc.disable()
        model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
        reference = weakref.ref(x)
        model(x)
        del x
        print(model[0].bias.tolist(), reference())
        """,
    )
    result = work.run("break 0:out", "run", "py self.bias.fill_(input.sum())", "pdb list", "pdb p input", "continue")
    assert result.stdout == "[2.0, 2.0] None\n", repr(result)


def test_pdb_in_a_script_reads_standard_input(work):
    work.write(TRAIN)
    typed = "p x.shape\n\nnext\nup\np type(self).__name__;; p missing\nwhere\nquit\np 'not read'\n"
    result = work.run("run", "pdb", "py self is model", stdin=typed, **NAN).expect("stopped")
    lines = result.stderr.splitlines()
    assert {"-> def forward(self, x):", "torch.Size([3, 6])", "'Net'", "True"} <= set(lines), repr(result)
    assert "*** pdb only looks at a stop" in result.stderr and "*** NameError" in result.stderr
    assert "not read" not in result.stderr and "/tcgd/_" not in result.stderr


def test_at_an_exception_the_frame_has_its_variables(work):
    work.write(TRAIN.replace("return x - x.detach() + values", "return x @ values"))
    result = work.run("run", "py --json values.shape", "pdb up", "py --json x.shape", "print :in --json")
    assert printed(result.expect("program-failed")) == ["torch.Size([3, 6])", "torch.Size([3, 4])"]
    assert result.answers[-1]["shape"] == [3, 4]


def test_print_reaches_what_is_alive_and_a_dump_keeps_it(work):
    cache = "import types\ncache = types.SimpleNamespace(layers=[{'keys': torch.arange(3)}])\nmodel = Net()\n"
    work.write(TRAIN.replace("model = Net()\n", cache + "model.head.table = [torch.ones(2)]\n"))
    tensors = {
        ":in": "x",
        "head.weight:grad": "model.head.weight.grad",
        "embed.bias:state.momentum_buffer": "optimizer.state[model.embed.bias]['momentum_buffer']",
        "head.table:attr.0": "model.head.table[0]",
        "cache.layers.0.keys": "cache.layers[0]['keys']",
    }
    commands = (
        line for name, code in tensors.items() for line in (f"print {name} --json", f"py --json {code}.tolist()")
    )
    result = work.run("run", "pdb up", *commands, args=["nan"]).expect("stopped")
    values = [answer["values"] for answer in result.answers[::2]]
    assert values == [eval(text) for text in printed(result)] and len(values) == len(tensors)
    assert [work.query("print", "tcgd-stop-1.tcgd", name)["values"] for name in tensors] == values
    assert "were not kept" in work.run("run", "print embed:in", **NAN).expect("error").stderr

    touch = "py open('touched', 'w')"
    assert "runs nothing from a file" in work.tcgd("py", "tcgd-stop-1.tcgd", touch).expect("error").stderr
    for command in touch, "pdb":
        assert "this is a file" in work.repl("open", "tcgd-stop-1.tcgd", commands=[command]).expect("error").stderr
    assert not (work / "touched").exists()


def test_the_program_cannot_ask_for_it(work):
    work.write(TRAIN, "import tcgd\ntry:\n    tcgd.command('py 1')\nexcept tcgd.Error as error:\n    print(error)")
    assert "a program cannot give this command" in work.run().expect("clean").stdout


def test_at_the_prompt_and_beside_it(work):
    work.write(TRAIN)
    with Terminal(work, "run", "--", sys.executable, "train.py", "nan") as terminal:
        terminal.until()
        terminal.enter("py open('pid', 'w').write(str(os.getpid()))")
        onlooker = jobs.Job(work, type("Process", (), {"pid": int((work / "pid").read_text())}))
        assert "can only look" in onlooker.attach("py open('touched', 'w')").stderr
        assert "were not kept" in onlooker.attach("print head.weight:grad").stderr
        assert not (work / "touched").exists()

        terminal.child.send("py while open('looping', 'w'): pass\r")
        wait_until((work / "looping").exists)
        terminal.child.sendintr()
        assert "KeyboardInterrupt" in terminal.until()

        terminal.child.send("pdb\r")
        assert "def forward(self, x)" in terminal.until("(Pdb) ")
        terminal.child.send("p x.numel() + 1000\r")
        terminal.until("1018")
        terminal.until("(Pdb) ")
        assert "Stop 1" not in terminal.enter("continue") and "since gone on" not in terminal.enter("where")


def test_under_gdb(work, debugger):
    work.write(TRAIN)
    commands = "tcgd py --json x.shape, 'a  b'", "tcgd pdb", "tcgd py --json self is model", "tcgd print :in --json"
    result = work.gdb(
        "tcgd break nonfinite", "run", *commands, "tcgd quit", debugger=debugger, args=["nan"], stdin="up\np 6 * 7\n"
    )
    assert printed(result.expect("stopped")) == ["(torch.Size([3, 6]), 'a  b')", "True"] and "\n42\n" in result.stdout
    assert result.answers[-1]["shape"] == [3, 4] and "step 2 loss" not in result.stdout
