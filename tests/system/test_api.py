"""`import tcgd`: explicit probes, steps, commands and checks in a program."""

import sys

import pytest

from harness import PRELUDE, assert_fields
from scenarios import Scenarios

scenarios = Scenarios("import pytest\nimport tcgd")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "break nonfinite", "log *:out", "log *:grad_out")


@scenarios.add("""
    x = torch.ones(2, 3).t()
    for step in range(3):
        for _ in range(2):
            assert tcgd.probe("x", x) is x
        assert tcgd.probe("captured", x, when="capture") is x
        assert tcgd.step() == step + 1
""")
def test_probes_count_calls_within_steps(outcome):
    assert outcome.probes == ["x:out"]
    assert outcome.moments("x:out") == [(step, call) for step in range(3) for call in range(2)]


@scenarios.add("""
    assert [tcgd.step("a"), tcgd.step("a"), tcgd.step("a")] == [1, 2, 3]
    tcgd.add_requester("b")
    assert [tcgd.step("a"), tcgd.step("b")] == [4, 4]
    tcgd.step("a")
    tcgd.add_requester("b")
    assert tcgd.step("b") == 5
    assert tcgd.remove_requester("a") and not tcgd.remove_requester("a")
    tcgd.probe("x", torch.ones(1))
""")
def test_requesters(outcome):
    assert outcome.moments("x:out") == [(5, 0)]


@scenarios.add("""
    attn = Block(lambda m, x: tcgd.probe("scores", spoil(x, 5, step == 2)).nan_to_num())
    train(chain(fc=nn.Linear(4, 4), attn=attn))
""")
def test_a_probe_inside_a_module_blames_that(outcome):
    assert_fields(outcome.stop, probe="scores:out", culprit="attn", step=2, first_index=5)


@scenarios.add("""
    w = torch.zeros(3, requires_grad=True)
    handle = tcgd.watch_grad("w", w)
    (w * 2).sum().backward()
    (w * 3).sum().backward()
    handle.remove()
    w.sqrt().nan_to_num().sum().backward()
    tcgd.watch_grad("frozen", torch.ones(1)).remove()
    with pytest.raises(ValueError, match="does not require"):
        tcgd.watch_grad("frozen", torch.ones(1), strict=True)
""")
def test_watch_grad_until_it_is_removed(outcome):
    outcome.assert_healthy()
    assert [(line.call, line.stats[:6]) for line in outcome.log if line.probe == "w:grad_out"] == [
        (0, "min 2,"),
        (1, "min 3,"),
    ]


@scenarios.add("""
    one = torch.ones(1)
    for name, tensor, kind in [("", one, ValueError), ("a:b", one, ValueError), ("x", [1], TypeError)]:
        with pytest.raises(kind):
            tcgd.probe(name, tensor)
    with pytest.raises(ValueError, match="when"):
        tcgd.probe("x", torch.ones(1), when="never")
    for command in "continue", "quit", "detach", "attach 1":
        with pytest.raises(tcgd.Error, match="cannot give this command"):
            tcgd.command(command)
    with pytest.raises(tcgd.Error, match="column"):
        tcgd.command("watch x if l2 >")
    tcgd.probe("x", torch.ones(1))
    assert "break nonfinite" in tcgd.command("info rules")
""")
def test_bad_arguments_raise_and_cost_the_run_nothing(outcome, scenario_run):
    outcome.assert_healthy()
    assert not scenario_run.report["errors"]


#: It sets its own rules, and prints what it learns.
SELF_CHECKING = """
import json

import numpy as np
import tcgd

os.mkdir("inner")
os.chdir("inner")
np.save("expected.npy", np.arange(4, dtype="float32"))
print(tcgd.command("check x:out --expect expected.npy"), end="")
statuses = []
for step in range(4):
    x = torch.arange(4.0)
    x[2] += step in (1, 2)
    tcgd.probe("x", x)
    statuses.append(tcgd.check_status())
    tcgd.step()
assert statuses[0] and statuses[0] == tcgd.CheckStatus(True) and statuses[1] == statuses[2] == statuses[3]
status = statuses[3]
print(bool(status), status.probe, status.step, status.call, status.first_index)
print(status.message)
print(json.loads(tcgd.command("print --json"))["values"])
tcgd.command("dump failure.tcgd")
print(tcgd.load("failure.tcgd")["stop 1"]["x"].numpy())
"""


@pytest.mark.parametrize("front", ["alone", "run", "gdb"])
def test_a_program_gives_its_own_commands(work, front):
    work.write(PRELUDE, SELF_CHECKING)
    if front == "alone":
        result = work.python()
    else:
        result = (work.run() if front == "run" else work.gdb("tcgd run", "tcgd quit")).expect("stopped")
    assert ": check x:out --expect expected.npy\n" in result.stdout and "False x:out 1 0 2\n" in result.stdout
    assert '"value": 3.0, "expected": 2.0}\n[0.0, 1.0, 3.0, 3.0]\n[0. 1. 3. 3.]\n' in result.stdout
    assert result.output.count("Stop 1, check: x:out fails") == 1


def test_with_no_debugger_a_stop_is_reported_and_the_program_goes_on(work):
    work.write(
        PRELUDE,
        """
        import json

        import tcgd

        tcgd.command("break nonfinite")
        for step in range(3):
            nn.Identity()(torch.ones(2) / (step == 0))
        print(len(json.loads(tcgd.command("verdict --json"))["stops"]))
        tcgd.command("detach")
        try:
            os.wait()
        except ChildProcessError:
            print("no children")
        """,
    )
    result = work.python()
    assert result.stdout == "1\nno children\n" and "Identity:in has 2 +Inf (step 1" in result.stderr


def test_importing_it_does_not_import_torch(work):
    code = "import sys, tcgd; tcgd.load, tcgd.compare, tcgd.Error; print({'torch', 'numpy'} & sys.modules.keys())"
    assert work.execute(sys.executable, "-c", code).stdout == "set()\n"


def test_an_optimizer_made_before_the_import_counts_steps(work):
    work.write(
        PRELUDE,
        """
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        import tcgd

        tcgd.command("log weight:param")
        for _ in range(2):
            (model(torch.ones(2)) + model(torch.ones(2))).sum().backward()
            optimizer.step()
            scheduler.step()
        print(tcgd.step())
        """,
    )
    result = work.python()
    assert result.stdout == "3\n" and "Warning" not in result.stderr
