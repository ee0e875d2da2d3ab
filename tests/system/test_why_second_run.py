"""Each kind of run that `why` proposes names the operation, and for the other kinds of stop it proposes none."""

import shlex

import pytest

from harness import PRELUDE
from scenarios import TOOLS

pytestmark = pytest.mark.fork_server

COMMON = """
DEVICE, FAULT = sys.argv[1], "FAULT" in os.environ
fc, x = nn.Linear(4, 4).to(DEVICE), torch.ones(3, 4, device=DEVICE)
zero = torch.ones((), device=DEVICE)


def repeat(work):
    '''In a graph, if the program is told so. `zero` is 0 the third time, if there is a fault.'''
    if "graph" in sys.argv:
        work()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            work()
        work = graph.replay
    for number in range(3):
        zero.fill_(number != 2 or not FAULT)
        work()
        x.tolist()


def fit(model, loss=torch.sum, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0)
    repeat(lambda: (optimizer.zero_grad(set_to_none=False), loss(model(x)).backward(), optimizer.step()))


class Root(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)  # custom
    backward = staticmethod(lambda context, gradient: gradient / zero)


class Shrink(torch.optim.SGD):
    def step(self):
        fc.bias.data.div_(zero)  # update
"""
#: The line of the operation ends in a comment with the program's name.
PROGRAMS = {
    "forward": "fit(chain(fc=fc, bad=Block(lambda m, x: x / zero)))  # forward",
    "input": "repeat(lambda: fc(x / zero))  # input",
    "backward": "fit(chain(fc=fc, bad=Block(lambda m, x: (x.abs() * zero).sqrt())))  # backward",
    "loss": "fit(fc, loss=lambda y: (y.abs() * zero).sqrt().sum())  # loss",
    "weight": "fit(Block(lambda m, x: x * (m.w * zero).sqrt(), w=nn.Parameter(x[0].clone())))  # weight",
    "update": "fit(fc, optimizer=Shrink(fc.parameters()))",
    "custom": "fit(chain(fc=fc, bad=Block(lambda m, x: Root.apply(x))))",
    "reentrant": "bad = Block(lambda m, x: (x.abs() * zero).sqrt())  # reentrant\n"
    "fit(chain(fc=fc, outer=Block(lambda m, x: checkpoint(m.bad, x, use_reentrant=True), bad=bad)))",
    "compiled": "fit(torch.compile(chain(fc=fc, bad=Block(lambda m, x: x / zero)), backend='aot_eager'))",
}


def propose(work, name, *rules, args=("cpu",)):
    """From a dump, where nothing can be run again."""
    work.write(PRELUDE, TOOLS, COMMON, PROGRAMS[name])
    program = shlex.join(map(str, (*work.interpreter(), "train.py", *args)))
    work.repl(commands=[*rules, f"run -- {program}", "dump bug.tcgd"], env={"FAULT": 1})
    return [command.replace("PROGRAM", program) for command in work.query("why", "bug.tcgd")["commands"]]


def assert_names(work, command, name):
    result = work.execute("sh", "-c", command, env={"FAULT": 1}).expect("stopped")
    lines = result.output.splitlines()
    words = "first bad value was made by", "The operation is"
    code = next((lines[n + 1] for n, line in enumerate(lines) if any(each in line for each in words)), "")
    assert code.endswith(f"# {name}"), result.output
    assert ("again" in result.output or "alike" in result.output) == ("-ex why" in command), result.output


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "compiled"])
def test_on_the_cpu(work, name):
    assert_names(work, *propose(work, name), name)


@pytest.mark.parametrize("how", ["eager", "graph"])
@pytest.mark.parametrize("name", ["forward", "input", "backward", "loss", "weight", "update"])
def test_on_a_device(cuda, name, how):
    assert_names(cuda, *propose(cuda, name, args=["cuda", how]), name)


def test_at_a_watchpoint_it_asks_why(work):
    (command,) = propose(work, "forward", "watch bad:out if absmax > 1e6 || inf > 0")
    assert "probe --ops" not in command
    assert_names(work, command, "forward")


@pytest.mark.parametrize(
    ("name", "rule"),
    [("compiled", "break nonfinite"), ("forward", "break bad:out"), ("forward", "break nonfinite bad:out[0]")],
)
def test_none_is_proposed_that_would_not_answer(work, name, rule):
    assert propose(work, name, rule) == []


DRIFTS = {
    "forward": "fit(chain(fc=fc, bad=Block(lambda m, x: x * zero)))  # forward",
    "update": "Shrink.step = lambda _: fc.bias.data.mul_(1 - FAULT)  # update\n" + PROGRAMS["update"],
    "backward": "Root.backward = staticmethod(lambda context, gradient: gradient * zero)\n" + PROGRAMS["custom"],
}


@pytest.mark.parametrize(
    ("name", "how", "line"),
    [
        ("forward", "noise", "forward"),
        ("forward", "graph", "forward"),
        ("backward", "", "custom"),
        ("update", "", "update"),
    ],
)
def test_at_a_divergence(request, name, how, line):
    work = request.getfixturevalue("cuda" if how == "graph" else "work")
    work.write(PRELUDE, TOOLS, COMMON, DRIFTS[name])
    args = ["cuda" if how == "graph" else "cpu", how]
    for bundle in ["good.tcgd"] + ["noise.tcgd"] * (how == "noise"):
        work.run(f"record {bundle}", args=args).expect("clean")
    reference = "reference good.tcgd" + " --noise noise.tcgd" * (how == "noise")
    *recordings, last = work.run(reference, "run", "why --json", args=args, env={"FAULT": 1}).answers[0]["commands"]
    for command in recordings:
        work.execute("sh", "-c", command).expect("clean")
    assert_names(work, last, line)
