"""When CUDA fails, hangs or faults: the program is unharmed, and the verdict is not clean."""

import pytest

import devices
from harness import PRELUDE

pytestmark = pytest.mark.simulator

#: `train.py STATEMENT` executes the statement after two replays, and then does as many more as `count` says.
PROGRAM = """
import ctypes

sim = ctypes.CDLL("libcuda.so.1")
torch.set_grad_enabled(False)
model, x, count = Net(), ramp(0).cuda(), 3
graph, y = capture(model, x)
replay(graph, model.gate, x, {}, count=2)
torch.cuda.synchronize()
exec(sys.argv[1])
for _ in range(count):
    graph.replay()
exec(sys.argv[2] if len(sys.argv) > 2 else "model(x)")
print("done", y.cpu().tolist() == ramp(1).tolist())
"""
#: Its presence lets the simulator report refusals.
FAULTY = {"TCGD_SIM_SEED": 1}


@pytest.fixture(scope="module")
def program(module_cuda):
    module_cuda.write(PRELUDE, devices.TOOLS, PROGRAM)
    return module_cuda


@pytest.mark.parametrize(
    ("failure", "name"),
    [
        ("cuLaunchKernel:20-20:701", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),  # in the warm-up
        ("cuLaunchKernel:45-45:1", "CUDA_ERROR_INVALID_VALUE"),  # in the capture
        ("cuMemHostAlloc:2:2", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuMemAlloc:1:2", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuModuleLoadData:1:209", "CUDA_ERROR_NO_BINARY_FOR_GPU"),
    ],
)
def test_a_failed_call_is_named(program, failure, name):
    result = program.run(args=["pass"], env={"TCGD_SIM_FAIL": failure}).expect("error")
    assert name in result.report["errors"][0] and failure.partition(":")[0] in result.report["errors"][0]
    assert result.stdout == "done True\n" and result.not_covered["launch"]["count"]


def test_a_missing_nvrtc_is_named(program):
    result = program.run(args=["pass"], env={"TCGD_NVRTC": "/nowhere/libnvrtc.so"}).expect("error")
    assert "cannot load NVRTC" in result.report["errors"][0] and result.stdout == "done True\n"


def test_a_fault_of_the_device_is_the_programs(program):
    result = program.run(args=["sim.tcgd_sim_set(b'FAULT', b'5')"], env=FAULTY).expect("program-failed")
    assert result.not_covered["device-fault"]["count"] and not result.report["errors"]


ASSERTING = """
lookup = nn.Sequential(nn.Embedding(100, 4), nn.Linear(4, 4)).cuda()
for last in 99, 137:
    lookup(torch.tensor([[3, last], [0, 5]]).cuda())
torch.cuda.synchronize()
"""


def test_a_device_side_assert_is_traced_to_its_module(program):
    result = program.run(args=[ASSERTING], env=FAULTY, options=["--no-dump"]).expect("program-failed")
    (stop,) = result.stops
    assert "device-side assert" in stop["exception"]["message"] and stop["culprit"].endswith("0")
    assert stop["device_fault"]["after"].endswith("0:in") and stop["device_fault"]["before"].endswith("0:out")
    assert "0:in has values from 0 to 137, and the table has 100 rows." in result.stderr


def test_a_hit_before_a_fault_is_still_reported(program):
    fault = "model.gate.values.copy_(ramp(1, NAN)); sim.tcgd_sim_set(b'FAULT', b'25')"
    stop = program.run(args=[fault, "pass"], env=FAULTY, options=["--no-dump"]).stop
    assert (stop["probe"], stop["replay"], stop["value"]) == ("gate:out", 3, "nan")


def test_when_the_queue_overflows_the_loss_is_counted(program):
    stall, resume = "sim.tcgd_sim_set(b'STALL', b'1'); count = 140", "sim.tcgd_sim_set(b'STALL', b'0')"
    result = program.run(args=[stall, resume], env=FAULTY).expect("inconclusive")
    lost, seen = result.not_covered["overflow"]["count"], result.report["coverage"]["observations"]
    assert 0 < lost <= 12 * 14 and lost + seen == 12 * (3 + 2 + 140)


def test_what_is_queued_when_the_process_leaves_at_once_is_a_doubt(program):
    result = program.run(args=["pass", "os._exit(0)"]).expect("inconclusive")
    assert result.not_covered["unjudged"]["count"] == 3 * 12


def test_a_replay_that_the_hooks_do_not_see(program):
    result = program.run(args=["torch._C._CUDAGraph.replay(graph); torch.cuda.synchronize()"]).expect("inconclusive")
    assert result.not_covered["unseen-replay"]["count"] == 1


def test_a_capture_that_the_hooks_do_not_see(program):
    foreign = (
        "other, base = torch.cuda.CUDAGraph(), torch._C._CUDAGraph\n"
        "with torch.cuda.stream(torch.cuda.Stream()):\n"
        "    base.capture_begin(other, None, 'global'); model(x); base.capture_end(other)"
    )
    assert program.run(args=[foreign]).expect("inconclusive").not_covered["foreign-capture"]["count"] == 12


def test_probes_neither_wait_nor_call_back(program):
    names = "b'driver waits', b'host functions', b'cuStreamQuery', b'cuMemAlloc', b'cuMemHostAlloc'"
    counts = f"print([sim.tcgd_sim_count(name) for name in ({names})])"
    result = program.run(args=[f"count = 50; {counts}", f"model(x); {counts}"]).expect("clean")
    before, after, _ = result.stdout.splitlines()
    assert before == after


def test_replays_that_need_no_scan_pin_no_more_memory(program):
    pinned = "print(sim.tcgd_sim_count(b'cuMemHostAlloc'))"
    rules = "set statistics off", "break nonfinite", "disable 1", "break graph"  # without the guard, nothing is scanned
    result = program.run(*rules, args=[f"count = 20_000; {pinned}", pinned]).expect("clean")
    assert len(set(result.stdout.splitlines()[:2])) == 1


INTERRUPTED = """
import signal
from tcgd import _native

post = _native.replay
_native.replay = lambda *arguments: (post(*arguments), signal.raise_signal(signal.SIGINT))[0]
try:
    graph.replay()
except KeyboardInterrupt:
    _native.replay = post
model.gate.values.copy_(ramp(1, NAN))
"""


def test_ctrl_c_just_before_a_launch_shifts_no_replay(program):
    stop = program.run("set sync on", args=[INTERRUPTED], options=["--no-dump"]).stop
    assert (stop["replay"], stop["step"]) == (4, 6)
