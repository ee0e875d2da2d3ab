"""Running programs under tcgd and gdb as a user would. The tools come from the PATH."""

import atexit
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
#: Whether the CUDA tests run on hardware, as `./dev gpu-check` asks, or over the simulator.
ON_GPU = "TCGD_TEST_GPU" in os.environ
#: Seconds. It only guards against a hang, which on a GPU must not take all the time of a stage.
TIMEOUT = 300 if ON_GPU else 600
CUDA = () if ON_GPU else (ROOT / "tests/sim/run",)
#: In place of `python`, this runs a script that was written for the CPU on the device.
ON_DEVICE = sys.executable, ROOT / "tests/sim/on_device.py"
STATUS = {"clean": 0, "stopped": 1, "error": 2, "inconclusive": 3, "program-failed": 4}
GDB_OPTIONS = ("-q", "-batch", "-readnever", "-iex", "set auto-load off", "-iex", "set print thread-events off")
GDB_OPTIONS += "-iex", "set demangle-style none"  # gdb would take seconds over the names in PyTorch's libraries
DTYPES = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)), "complex64", "complex128"]
DTYPES += ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
#: In front of a command, this makes the modes of files hold for root too.
UNPRIVILEGED = () if os.geteuid() else ("setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all")

#: The start of most programs. Each line that they print is one write, so a debugger's output cannot land inside it.
PRELUDE = """\
import os
import sys

import torch
from torch import nn
sys.stdout.reconfigure(line_buffering=True, write_through=False)
torch.manual_seed(0)
"""

#: `train.py [FAULT [STEP]]` trains embed -> gate -> head for five steps, printing "step N loss X" and then "done".
#: In step N, gate:out is float32[3, 6] and holds (0, 1, ..., 17) * (N + 1), whatever the weights.
#: From STEP (2) on, FAULT changes its element [1, 2], index 8: "nan", "huge" (1e6) or "drift" (0.1% more).
TRAIN = (
    PRELUDE
    + """
fault = sys.argv[1] if len(sys.argv) > 1 else None
fault_step = int(sys.argv[2]) if len(sys.argv) > 2 else 2


class Gate(nn.Module):
    def forward(self, x):
        values = torch.arange(18.0).view(3, 6) * (step + 1)
        if fault and step >= fault_step:
            values[1, 2] = {"nan": float("nan"), "huge": 1e6, "drift": values[1, 2] * 1.001}[fault]
        return x - x.detach() + values


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(4, 6)
        self.gate = Gate()
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.gate(self.embed(x)))


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, momentum=0.9)
for step in range(5):
    loss = model(torch.randn(3, 4)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("step", step, "loss", loss.item(), flush=True)
print("done")
"""
)


@dataclass(repr=False)
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None = None

    def __repr__(self):
        return f"status {self.status}\n--- stdout\n{self.stdout}--- stderr\n{self.stderr}"

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def answers(self):
        """What the commands with --json printed, in order."""
        return [json.loads(line) for line in self.output.splitlines() if line.startswith('{"')]

    @property
    def stops(self):
        return self.report["stops"]

    @property
    def stop(self):
        """The first stop of a run that must have had one."""
        return self.expect("stopped").stops[0]

    @property
    def not_covered(self):
        """The report's gaps in coverage, by reason."""
        return {gap["reason"]: gap for gap in self.report["coverage"]["not_covered"]}

    def expect(self, verdict):
        """Insist on a verdict, both as the exit status and in the report if there is one."""
        assert self.status == STATUS[verdict], repr(self)
        assert self.report is None or self.report["verdict"] == verdict, repr(self)
        return self


def assert_fields(record, **expected):
    __tracebackhide__ = True
    assert {key: record.get(key, "<absent>") for key in expected} == expected


def columns(records, *keys):
    """Some fields of each record, as a list of tuples."""
    return [tuple(record[key] for key in keys) for record in records]


def wait_until(condition):
    """Poll until the condition gives something true, and give that."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def files_of(folder):
    """The contents of each file, by its path inside the folder."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def count_calls(result):
    """How many allocations or writes a program with tests/faults/starving.h has made."""
    return int(next(line for line in result.stderr.splitlines() if line.endswith(" calls")).split()[0])


def as_options(commands):
    return [word for command in commands for word in ("-ex", command)]


@functools.cache
def fork_server(before, probed):
    """Start a server, which ends with this process. Give the command that stands in for `python`."""
    folder = tempfile.TemporaryDirectory()
    address, source = Path(folder.name, "socket"), Path(__file__).with_name("fork_server.py")
    # The program gets a __main__ with nothing in it, and one frame below its own.
    code = f"exec(__import__('runpy').run_path({str(source)!r})['serve']({str(address)!r}))"
    argv = *(("tcgd", "run", "--") if probed else ()), sys.executable, "-c", code
    with open(address.with_name("errors"), "w+") as errors:
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        server = Workspace(folder.name, before).start(*argv, stderr=errors, **pipes)
        assert server.stdout.readline() == b"ready\n", Path(errors.name).read_text()
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return sys.executable, "-I", "-S", source, address


class Workspace:
    """A folder to run things in. `work / name` is a path in it. In `env`, None removes a variable."""

    def __init__(self, path, before=(), forks=False):
        self.path = path
        #: What comes in front of each command.
        self.before = before
        #: Whether `python` and `run` get train.py from fork_server.py.
        self.forks = forks

    def __truediv__(self, name):
        return self.path / name

    def subfolder(self, name):
        (self / name).mkdir()
        return Workspace(self / name, self.before, self.forks)

    def write(self, *parts, name="train.py"):
        """Write a file from parts, each dedented by itself."""
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(textwrap.dedent, parts)))
        return path

    def start(self, *argv, env=None, **streams):
        """Start a process in a session of its own. The caller must see that it ends."""
        # The profiler logs in pieces, which could land inside one of tcgd's lines.
        variables = {**os.environ, "OMP_NUM_THREADS": "1", "KINETO_LOG_LEVEL": "5", "PYTHONUNBUFFERED": "1"}
        variables |= env or {}
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        return subprocess.Popen(
            list(map(str, (*self.before, *argv))), cwd=self.path, env=variables, start_new_session=True, **streams
        )

    def execute(self, *argv, env=None, stdin=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(*argv, env=env, text=True, errors="replace", **pipes) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=TIMEOUT)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        assert "tcgd-sim:" not in stderr or any(name.startswith("TCGD_SIM_") for name in env or ()), stderr
        return Result(process.returncode, stdout, stderr)

    def interpreter(self, probed=True):
        """The command that goes in front of a script."""
        return fork_server(self.before, probed) if self.forks else (sys.executable,)

    def python(self, *args, env=None):
        """Run train.py without tcgd. It must succeed."""
        result = self.execute(*self.interpreter(probed=False), "train.py", *args, env=env)
        assert result.status == 0, repr(result)
        return result

    def tcgd(self, *args, env=None):
        return self.execute("tcgd", *args, env=env)

    def query(self, *args):
        """The answer of `tcgd ARGS --json`."""
        result = self.tcgd(*args, "--json")
        assert result.answers, repr(result)
        return result.answers[0]

    def run(self, *commands, args=(), options=(), program=None, env=None, stdin=""):
        """`tcgd run OPTIONS -ex COMMAND... -- python train.py ARGS`, or `-- PROGRAM ARGS`, with its report."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            argv = ["tcgd", "run", "--json", report, *options, *as_options(commands), "--"]
            result = self.execute(*argv, *(program or (*self.interpreter(), "train.py")), *args, env=env, stdin=stdin)
            if report.exists() and (text := report.read_text()):
                result.report = json.loads(text)
        return result

    def repl(self, *argv, commands=(), before=(), env=None):
        """`tcgd-repl --batch --json -ex COMMAND... ARGV`. The report is its last answer."""
        result = self.execute(*before, "tcgd-repl", "--batch", "--json", *as_options(commands), *argv, env=env)
        result.report = next((answer for answer in reversed(result.answers) if "verdict" in answer), None)
        return result

    def gdb(self, *commands, debugger="gdb", args=(), program=None, env=None, stdin=""):
        """Run gdb commands in batch on `python train.py ARGS`. The report is that of the last `tcgd verdict --json`."""
        plugin = self.tcgd("gdb", "--script", env=env)
        assert plugin.status == 0, repr(plugin)
        argv = [debugger, "-nx", *GDB_OPTIONS, "-x", plugin.stdout.rstrip("\n"), *as_options(commands), "--args"]
        result = self.execute(*argv, *(program or (sys.executable, "train.py")), *args, env=env, stdin=stdin)
        result.report = next((answer for answer in reversed(result.answers) if "verdict" in answer), None)
        return result
