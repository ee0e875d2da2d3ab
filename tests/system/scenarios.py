"""Many small programs for the price of one `import torch`.

Each scenario runs in a process of its own, forked from a parent that has called no module, and has its own RANK. So it
has its own names, steps, stops and part of a bundle.
"""

import re
import textwrap
from dataclasses import dataclass

from harness import ON_DEVICE, PRELUDE

#: What every scenario can use.
TOOLS = """
import copy
import dataclasses
import threading
from collections import namedtuple

import torch._dynamo  # the first optimizer would import it, in every child
from torch.utils.checkpoint import checkpoint

NAN, INF = float("nan"), float("inf")
FAULT = "FAULT" in os.environ
step = 0


class Block(nn.Module):
    '''A module from a function of the module and its arguments, with the given members.'''

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def chain(**children):
    model = nn.Sequential()
    for name, child in children.items():
        model.add_module(name, child)
    return model


def spoil(x, index, when=True, by=NAN):
    '''x, with `by` added to one element.'''
    change = torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    change.view(-1)[index] = by if when else 0
    return x + change


class SpoilGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, index, when=True, by=NAN):
        context.fault = index, when, by
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return spoil(gradient, *context.fault), None, None, None


spoil_gradient = SpoilGradient.apply


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.01, **options)


def train(model, optimizer=None, steps=4, loss=lambda y: y.square().mean(), batch=lambda: torch.randn(3, 4)):
    global step
    optimizer = optimizer or sgd(model)
    for step in range(steps):
        optimizer.zero_grad()
        loss(model(batch())).backward()
        optimizer.step()
"""

DRIVER = """
import atexit
import traceback


def run_scenarios(names):
    for rank, name in enumerate(names):
        if child := os.fork():
            print(name, "exits", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        os.environ["RANK"] = str(rank)
        try:
            exec(COMMON_IN_CHILD, globals())
            with open(name + ".py") as file, open(name + ".out", "w") as sys.stdout:
                exec(compile(file.read(), os.path.abspath(file.name), "exec"), globals())
            atexit._run_exitfuncs()
        except BaseException:
            with open(name + ".out", "a") as file:
                traceback.print_exc(file=file)
            os._exit(1)
        os._exit(0)


run_scenarios(sys.argv[1:])
"""

LOG_LINE = re.compile(r"^(?:rank (\d+) )?step (\d+) call (\d+) (\S+) (\w+\[.*?\]): (.*)$", re.MULTILINE)
STOP_TEXT = re.compile(r"^Stop \d+, .* \((?:rank (\d+), )?step .*\n(?:  .*\n)*", re.MULTILINE)


@dataclass
class Logged:
    rank: int
    step: int
    call: int
    probe: str
    tensor: str
    stats: str


def parse_log(text):
    """The lines that `log` printed."""
    return [Logged(int(rank or 0), int(step), int(call), *rest) for rank, step, call, *rest in LOG_LINE.findall(text)]


@dataclass
class Outcome:
    """What tcgd said of one scenario, and what the scenario printed."""

    stops: list
    text: str
    log: list
    stdout: str

    @property
    def stop(self):
        assert self.stops, "there was no stop"
        return self.stops[0]

    @property
    def probes(self):
        """The names in the log, in order of appearance."""
        return list(dict.fromkeys(line.probe for line in self.log))

    def moments(self, probe):
        """The step and call of each time that a probe was logged."""
        return [(line.step, line.call) for line in self.log if line.probe == probe]

    def assert_healthy(self):
        assert not self.stops, self.text
        assert self.log, "nothing was probed"


class Scenarios:
    """The scenarios of one file. `@scenarios.add(SOURCE)` gives one to a test, and `common` comes before each."""

    def __init__(self, common=""):
        self.common = common
        self.sources = {}

    def add(self, source):
        def decorate(test):
            self.sources[test.__name__] = textwrap.dedent(source)
            return test

        return decorate

    def keep(self, tests):
        """Drop the scenarios of tests that will not run, unless a test without a scenario looks at the whole run."""
        names = {test.function.__name__ for test in tests if "scenario_run" in test.fixturenames}
        if names and names <= self.sources.keys():
            self.sources = {name: source for name, source in self.sources.items() if name in names}

    def write(self, work, on_device=False):
        # A process that has used a device cannot fork one that does.
        in_parent, in_child = ("", textwrap.dedent(self.common)) if on_device else (self.common, "")
        work.write(PRELUDE, TOOLS, in_parent, f"COMMON_IN_CHILD = {in_child!r}", DRIVER)
        for name, source in self.sources.items():
            work.write(source, name=f"{name}.py")

    def run(self, work, *commands, env=None, on_device=False):
        """Run them all, each past its first stop of each rule. `on_device` makes CUDA their default device."""
        self.write(work, on_device)
        program = (*ON_DEVICE, "train.py") if on_device else None
        options = ["--keep-going", "--no-dump"]
        result = work.run(*commands, args=self.sources, options=options, program=program, env=env)
        assert result.report and result.stdout, repr(result)
        return result

    def run_bare(self, work):
        """What each prints without tcgd."""
        self.write(work)
        work.python(*self.sources)
        return {name: (work / f"{name}.out").read_text() for name in self.sources}

    def outcome(self, work, result, name):
        rank = list(self.sources).index(name)
        stdout = (work / f"{name}.out").read_text()
        if f"{name} exits 0" not in result.stdout.splitlines():
            raise AssertionError(f"the scenario failed:\n{stdout}")
        errors = [error for error in result.report["errors"] if not re.match(rf"rank-(?!{rank}\b)", error)]
        assert not errors, "\n".join(errors)
        return Outcome(
            [stop for stop in result.stops if stop["rank"] == rank],
            "".join(match[0] for match in STOP_TEXT.finditer(result.stderr) if int(match[1] or 0) == rank),
            [line for line in parse_log(result.stderr) if line.rank == rank],
            stdout,
        )
