"""Stops inside replays as a user meets them: an unedited script, under `tcgd run`, under cuda-gdb and attached."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import devices
from harness import ON_GPU, PRELUDE, assert_fields, columns, wait_until
from jobs import background

pytestmark = pytest.mark.fork_server

AT_THE_FAULT = {"probe": "gate:out", "graph": 1, "replay": 4, "step": 6, "call": 0, "phase": "forward"}
ROW = [24, 28, None, 36, 40, 44]


@pytest.fixture(scope="module")
def serve(module_cuda):
    module_cuda.write(PRELUDE, devices.TOOLS, devices.SERVE)
    return module_cuda


@pytest.fixture(scope="module")
def recording(serve):
    serve.run("record eager.tcgd --full", args=["eager"]).expect("clean")
    return "eager.tcgd"


@pytest.fixture(scope="module", params=["run", "cuda-gdb"])
def drive(request, serve):
    """Execute commands in either front. `run` is among them."""
    if request.param == "run":
        return lambda *commands, args: serve.run(*commands, args=args, options=["--no-dump"])
    if not shutil.which("cuda-gdb"):
        pytest.skip("cuda-gdb is not on the PATH")

    def in_gdb(*commands, args):
        commands = [command if command == "run" else f"tcgd {command}" for command in commands]
        return serve.gdb(*commands, "tcgd verdict --json", "tcgd quit", debugger="cuda-gdb", args=args)

    return in_gdb


def row_with(value):
    return [value if number is None else number for number in ROW]


def test_a_nan_in_memory_that_the_graph_reuses(drive):
    result = drive("break nonfinite", "run", "print [1] --json", args=["nan"])
    assert_fields(result.stop, reason="nonfinite", culprit="gate", first_index=8, bad_count=1, **AT_THE_FAULT)
    assert result.stop["culprit_certain"] and "graph 1 replay 4" in result.output
    assert result.answers[0]["values"] == row_with("nan")
    assert "self.source(self.embed(x))" in result.stop["stack"][0]["code"]


def test_a_watchpoint_set_after_capture(drive):
    result = drive("break step 4", "run", "watch *:out if max > 1e5", "continue", "print [1] --json", args=["huge"])
    assert columns(result.stops, "reason", "replay") == [("step", 2), ("watch", 4)]
    assert_fields(result.stops[1], **AT_THE_FAULT)
    assert result.answers[0]["values"] == row_with(1e6)


def test_a_divergence_from_the_eager_recording(drive, recording):
    result = drive(f"reference {recording}", "break divergence", "run", "print [1] --json", args=["drift"])
    assert_fields(result.stop, reason="divergence", culprit="gate", first_index=8, bad_count=1, **AT_THE_FAULT)
    assert_fields(result.stop["reference"], step=3, value=32, estimated=False)
    assert result.answers[0]["values"] == row_with(32.25)


def test_a_rebound_input(drive):
    result = drive("break graph", "run", args=["rebound"])
    assert_fields(result.stop, reason="graph", probe=":in", graph=1, replay=4)
    assert "x = ramp(-number).cuda()" in result.stop["hazard"]["stacks"]["freed"][0]["code"]
    assert "run 3" in result.stdout and "run 4" not in result.stdout


def test_the_healthy_script_is_clean_and_has_the_same_outputs_and_memory(drive, serve, recording):
    result = drive(f"reference {recording}", "break divergence", "break nonfinite", "break graph", "run", args=[])
    result.expect("clean")
    lines = [line for line in result.stdout.splitlines() if line.startswith(("run ", "memory "))]
    assert lines == serve.python().stdout.splitlines()
    assert result.report["pairings"] == [{"rank": 0, "step": 3, "reference_step": 0, "count": 6}]
    assert result.not_covered["warm-up"]["count"] == 3 * 12


def test_a_rebound_input_diverges(serve, recording):
    result = serve.run(f"reference {recording}", args=["rebound"], options=["--no-dump"])
    assert_fields(result.stop, reason="divergence", replay=4, culprit_certain=False)
    assert "The graph uses the memory of :in, which was freed at train.py" in result.stderr


def test_sync_stops_before_the_program_goes_past_the_replay(serve):
    result = serve.run("set sync on", "run", "print gate.weight:param", args=["nan"], options=["--no-dump"])
    assert_fields(result.stop, **AT_THE_FAULT)
    assert "run 3" in result.stdout and "run 4" not in result.stdout and "has gone on since" not in result.stderr
    assert "later than the stop's" in result.stderr


def test_going_from_probe_to_probe_inside_a_replay(serve):
    moves = "break step 4", "run", "next", "next", "next", "next", "print [1] --json", "step", "print [1] --json"
    result = serve.run(*moves, options=["--no-dump"])
    assert columns(result.answers[:2], "probe") == [("gate:out",), (":in",)]
    assert [answer["values"][0] for answer in result.answers[:2]] == [12, -18]


def test_why_proposes_a_run_that_names_the_operation(serve):
    result = serve.run("run", "stats", "why --json", args=["nan"], options=["--no-dump"])
    assert re.search(r"gate.weight:param +parameter, later +-", result.stderr)
    again = serve.execute("sh", "-c", *result.answers[0]["commands"])
    assert "nonfinite: gate:op.0.clone has 1 NaN" in again.stderr and "replay 4" in again.stderr


def test_sync_keeps_an_eager_modules_inputs(serve):
    result = serve.run("set sync on", "run", "print gate:in[1] --json", args=["eager", "nan"], options=["--no-dump"])
    assert "late" not in result.stop and result.answers[0]["values"][0] == -24


def test_a_graph_without_probes_is_never_clean(serve):
    result = serve.run(args=["nan"], options=["--no-graph-probes"]).expect("inconclusive")
    assert result.not_covered["bare-graph"]["count"] == 6


def test_a_rule_that_no_node_serves_says_so(serve):
    result = serve.run("ignore gate:out", "break step 4", "run", "delete", "watch gate:out if max > 1e5", "continue")
    assert result.not_covered["no-node"]["names"] == ["gate:out"]
    assert any("has no node for them" in doubt for doubt in result.report["doubts"])


def test_stopping_inside_the_kernel(serve):
    if not shutil.which("cuda-gdb"):
        pytest.skip("cuda-gdb is not on the PATH")
    commands = "tcgd break nonfinite --on-device", "run", "bt 3", "continue", "tcgd verdict --json", "tcgd quit"
    result = serve.gdb(*commands, debugger="cuda-gdb", args=["nan"])
    assert "#0" in result.stdout and "tcgd_device_stop_hook" in result.stdout.partition("#0")[2].splitlines()[0]
    assert not ON_GPU or "tcgd_probe_kernel" in result.stdout
    assert_fields(result.stop, **AT_THE_FAULT)
    assert "needs cuda-gdb" in serve.run("break nonfinite --on-device").expect("error").stderr


@pytest.mark.skipif(not shutil.which("cuda-gdb"), reason="cuda-gdb is not on the PATH")
def test_the_breakpoint_inside_the_kernel_is_found_in_the_cubin(cuda):
    cuda.write(PRELUDE, "nn.Identity()(torch.ones(1).cuda())")
    cuda.run().expect("clean")
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tcgd")
    cubin = max((path for path in cache.iterdir() if re.search(r"-sm_\d+$", path.name)), key=os.path.getmtime)
    commands = "tcgd break nonfinite --on-device", "tcgd quit"
    result = cuda.gdb(*commands, debugger="cuda-gdb", program=[cubin])
    assert re.search(r"Breakpoint \d+ at 0x", result.stdout), repr(result)


QUEUED = """
torch.set_grad_enabled(False)
model, x = Net(), torch.zeros(3, 6).cuda()
graph, y = capture(model, x)
batches = [ramp(number, NAN if number in (3, 8) else None).cuda() for number in range(1, 11)]
if "TCGD_SIM" not in os.environ:
    torch.cuda._sleep(2_000_000_000)
for batch in batches:
    model.gate.values.copy_(batch)
    graph.replay()
print("queued", flush=True)
torch.cuda.synchronize()
"""


def test_ten_queued_replays_with_two_hits(cuda):
    cuda.write(PRELUDE, devices.TOOLS, QUEUED)
    result = cuda.run("run", "print [1] --json", "continue", "print [1] --json", "continue")
    assert columns(result.stops, "probe", "replay", "first_index") == [("gate:out", 3, 8), ("gate:out", 8, 8)]
    assert [answer["values"][0] for answer in result.answers] == [18, 48]


LOOP = """
import time

torch.set_grad_enabled(False)
model, x = Net(), torch.zeros(3, 6).cuda()
graph, y = capture(model, x)
number = 0
while not os.path.exists("finish"):
    number += 1
    model.gate.values.copy_(ramp(1, 1000 * number))
    model.mix.values.copy_(ramp(number))
    graph.replay()
    assert torch.equal(y.cpu(), ramp(number))
    print(number, flush=True)
    time.sleep(0.01)
"""


def finish(work, job):
    job.advance()
    (work / "finish").touch()
    assert job.process.wait() == 0, (work / "errors").read_text()
    assert "tcgd" not in (work / "errors").read_text()


def test_attaching_after_capture(cuda, work):
    cuda.write(PRELUDE, devices.TOOLS, LOOP)
    with background(cuda, "tcgd", "exec", "--", sys.executable, "train.py") as job:
        job.advance()
        for _ in range(2):
            goal = len(job.lines) + 200
            commands = f"watch gate:out if max >= {1000 * goal}", "continue", "print [1, 2] --json"
            result = work.repl("attach", job.pid, commands=commands)
            assert_fields(result.stop, probe="gate:out", graph=1)
            assert result.stop["replay"] >= goal and result.answers[0]["values"] == 1000 * result.stop["replay"]
        finish(cuda, job)


@pytest.mark.simulator  # a machine with a GPU need not have gdb, or allow ptrace
def test_a_graph_from_before_the_injection_is_not_covered(cuda, work):
    cuda.write(PRELUDE, devices.TOOLS, LOOP.replace("    print(", "    Copy()(x)\n    print("))
    with background(cuda, sys.executable, "train.py") as job:
        job.advance()
        result = work.repl("attach", job.pid, commands=["break step 3", "continue", "graph list"])
        assert result.not_covered["bare-graph"]["count"] >= 2 and not result.answers[0]["graphs"][0]["covered"]
        finish(cuda, job)


IDLE = """
import time

model, x = Net(), torch.zeros(3, 6).cuda()
graph, y = capture(model, x)
replay(graph, model.gate, x, {2: NAN}, count=2)
torch.cuda.synchronize()
time.sleep(500)
"""


def test_a_hit_is_reported_while_the_program_is_idle(cuda):
    cuda.write(PRELUDE, devices.TOOLS, IDLE)
    with background(cuda, "tcgd", "run", "--no-dump", "--", sys.executable, "train.py") as job:
        wait_until(lambda: job.process.poll() is not None)
    errors = (cuda / "errors").read_text()
    assert job.process.returncode == 1 and "graph 1 replay 2" in errors and "sleep" not in errors
