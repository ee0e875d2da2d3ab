"""A long training job in the background, for debuggers to join."""

import contextlib
import os
import signal
import sys

from harness import PRELUDE, TIMEOUT, wait_until

#: Runs its arguments with ptrace and process_vm_writev failing, as many containers do.
DENY_PTRACE = """
import ctypes, os, platform, struct, sys

calls = {"x86_64": (101, 311), "aarch64": (117, 271)}[platform.machine()]
rules = [(0x20, 0, 0, 0), (0x15, 2, 0, calls[0]), (0x15, 1, 0, calls[1]), (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, number = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, number(1), number(0), number(0), number(0)) == 0
assert prctl(22, number(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""
WITHOUT_PTRACE = sys.executable, "-c", DENY_PTRACE

#: `train.py [STEPS]` prints each loss exactly, until the file "finish" exists. While "hang" exists, it hangs in `nap`.
#: It has dropout, batch statistics, a scheduler, clipping, and a loss scaler that overflows every few steps.
LOOP = """
import time

original = nn.Module._call_impl


class Nap(nn.Module):
    def forward(self, x):
        time.sleep(0.001)
        while os.path.exists("hang"):
            time.sleep(0.01)
        return x * 1


model = nn.Sequential()
for name, layer in dict(
    fc=nn.Linear(8, 16), norm=nn.BatchNorm1d(16), nap=Nap(), drop=nn.Dropout(0.1), head=nn.Linear(16, 4)
).items():
    model.add_module(name, layer)
criterion = nn.MSELoss()
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18, growth_interval=2)
steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
step = 0
while step != steps and (steps or not os.path.exists("finish")):
    with torch.autocast("cpu", torch.float16):
        loss = criterion(model(torch.randn(4, 8)).float(), torch.randn(4, 4))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    print(step, loss.item().hex(), "bare" if nn.Module._call_impl is original else "hooked", flush=True)
    step += 1
"""

ROUTES = "exec", "import", "inject"


class Job:
    def __init__(self, work, process):
        self.work, self.process, self.pid = work, process, process.pid

    @property
    def lines(self):
        return [line.split() for line in (self.work / "losses").read_text().split("\n")[:-1]]

    def advance(self, steps=3):
        """Wait for some more steps."""
        goal = len(self.lines) + steps

        def reached():
            assert self.process.poll() is None, (self.work / "errors").read_text()
            return len(self.lines) >= goal

        wait_until(reached)

    def attach(self, *commands, **options):
        return self.work.repl("attach", self.pid, commands=commands, **options)

    def listed(self):
        """Its row in `tcgd ps`, or None."""
        return next((row for row in self.work.query("ps")["processes"] if row["pid"] == self.pid), None)

    def assert_unharmed(self):
        """End it, and hold its losses against those of a run that nobody has touched."""
        self.advance()
        (self.work / "finish").touch()
        assert self.process.wait(TIMEOUT) == 0
        assert "tcgd" not in (self.work / "errors").read_text()
        self.work.write(PRELUDE, LOOP)
        bare = self.work.python(len(self.lines)).stdout
        assert [line[:2] for line in self.lines] == [line.split()[:2] for line in bare.splitlines()]


@contextlib.contextmanager
def background(work, *argv, **options):
    """A process with its output in the files "losses" and "errors", which is killed at the end."""
    with open(work / "losses", "w") as stdout, open(work / "errors", "w") as stderr:
        process = work.start(*argv, stdout=stdout, stderr=stderr, **options)
    try:
        yield Job(work, process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def training(work, route):
    work.write("import tcgd" if route == "import" else "", PRELUDE, LOOP)
    with background(work, *(["tcgd", "exec", "--"] if route == "exec" else []), sys.executable, "train.py") as job:
        job.advance()
        yield job
