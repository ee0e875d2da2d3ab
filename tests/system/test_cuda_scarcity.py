"""A device that is hung, full or not NVIDIA's: hits are still reported, and the program goes on."""

import json
import sys

import pytest

import devices
from harness import PRELUDE, TIMEOUT, assert_fields, wait_until
from jobs import background

pytestmark = [pytest.mark.simulator, pytest.mark.fork_server]

SIM = """
import ctypes

sim = ctypes.CDLL("libcuda.so.1")
sim.tcgd_sim_count.restype = ctypes.c_uint64
torch.set_grad_enabled(False)
"""

#: The device hangs after the probe that finds a NaN. Another thread lets it go on once the file "finish" exists.
HANG = """
import threading
import time


def resume():
    while not os.path.exists("finish"):
        time.sleep(0.05)
    sim.tcgd_sim_set(b"STALL", b"0")


class Hanging(nn.Module):
    def __init__(self):
        super().__init__()
        self.source, self.passing = Source(), nn.Identity()

    def forward(self, x, way):
        if way == "queue":
            self.source(x), self.source(x)  # its first calls have more probes
            self.source.values.copy_(ramp(1, NAN))
            torch.cuda.synchronize()
            self.source(x)
            sim.tcgd_sim_set(b"STALL", b"8")  # once the queue is full, each launch runs one operation
            for _ in range(2100):
                self.passing(x)
        else:
            self.passing(spoiled)
            torch.cuda.synchronize()
            sim.tcgd_sim_set(b"STALL", b"1")
            self.passing(large)


x, spoiled, large = ramp(0).cuda(), ramp(1, NAN).cuda(), torch.zeros(5 << 20).cuda()
threading.Thread(target=resume).start()
Hanging()(x, sys.argv[1])
print("done")
"""


@pytest.mark.parametrize(
    ("way", "rule", "probe"), [("queue", "set sync off", "source:out"), ("pin", "record all.tcgd --full", "passing:in")]
)
def test_a_hit_is_reported_while_a_call_to_the_driver_blocks(cuda, way, rule, probe):
    cuda.write(PRELUDE, devices.TOOLS, SIM, HANG)
    options = "--keep-going", "--no-dump", "--json", "report.json", "-ex", "break nonfinite", "-ex", rule
    with background(cuda, "tcgd", "run", *options, "--", sys.executable, "train.py", way) as job:
        wait_until(lambda: "Stop 1" in (cuda / "errors").read_text() or job.process.poll() is not None)
        (cuda / "finish").touch()
        assert job.process.wait(TIMEOUT) == 1
    report = json.loads((cuda / "report.json").read_text())
    assert_fields(report["stops"][0], probe=probe, first_index=8)
    assert job.lines == [["done"]] and not report["errors"]


def test_a_device_that_hangs_at_its_first_use_is_probed_once_it_goes_on(cuda):
    program = """
        with torch._C.DisableTorchFunction():
            x, spoiled = ramp(0).cuda(), ramp(1, NAN).cuda()
        sim.tcgd_sim_set(b"STALL", b"1")
        Copy()(x)
        sim.tcgd_sim_set(b"STALL", b"0")
        while True:
            Copy()(spoiled)
            torch.cuda.synchronize()
    """
    cuda.write(PRELUDE, devices.TOOLS, SIM, program)
    result = cuda.run()
    assert result.stop["reason"] == "nonfinite" and "overflow" in result.not_covered and not result.report["errors"]


#: PyTorch's allocator has all of the device. With `cached` most of that is unused, and `live` gives it back in step 2.
FULL = """
model, x = Net(), ramp(0).cuda()
hoard = torch.empty(torch.cuda.mem_get_info()[0], dtype=torch.uint8, device="cuda")
assert torch.cuda.mem_get_info()[0] == 0
for step in range(5):
    if step == (0 if sys.argv[1] == "cached" else 2):
        del hoard
        sys.argv[1] == "cached" or torch.cuda.empty_cache()
    model.gate.values.copy_(ramp(1, NAN if step == 3 else None))
    model(x)
"""


@pytest.mark.parametrize("memory", ["cached", "live"])
def test_a_full_device_is_probed_as_soon_as_there_is_room(cuda, memory):
    cuda.write(PRELUDE, devices.TOOLS, SIM, "sim.tcgd_sim_set(b'MEMORY', b'64M')", FULL)
    result = cuda.run(args=[memory], options=["--keep-going", "--no-dump"])
    assert_fields(result.stops[0], probe="gate:out", step=3)
    assert ("launch" in result.not_covered, bool(result.report["errors"])) == (memory == "live",) * 2


def test_temporaries_take_at_most_their_limit(cuda):
    program = """
        from tcgd import _native

        Copy()(ramp(0).cuda())
        free = torch.cuda.mem_get_info()[0]
        print([bool(_native.scratch_allocate(0, 0, mebibytes << 20)) for mebibytes in (65, 257, 129, 129)])
        print((free - torch.cuda.mem_get_info()[0]) >> 20)
    """
    cuda.write(PRELUDE, devices.TOOLS, program)
    assert cuda.run().expect("clean").stdout == "[True, False, True, False]\n384\n"


def test_free_memory_is_asked_for_in_relaxed_mode(cuda):
    program = """
        def capture_mode():
            mode = ctypes.c_int(0)
            sim.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
            sim.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(mode.value)))
            return mode.value

        modes, ask = set(), torch.cuda.mem_get_info
        torch.cuda.mem_get_info = lambda device: (modes.add(capture_mode()), ask(device))[1]
        capture(Net(), ramp(0).cuda(), warm_up=1)
        print(modes, capture_mode())
    """
    cuda.write(PRELUDE, devices.TOOLS, SIM, program)
    assert cuda.run("record all.tcgd --memory").expect("clean").stdout == "{2} 0\n"


def test_a_capture_on_rocm_is_a_listed_gap(cuda):
    program = """
        model, x = Net(), ramp(0).cuda()
        torch.version.hip = "6.4"
        capture(model, x, warm_up=0)[0].replay()
    """
    cuda.write(PRELUDE, devices.TOOLS, SIM, program)
    result = cuda.run(env={"TCGD_NVRTC": "/nowhere/libnvrtc.so"}).expect("inconclusive")
    assert result.not_covered["bare-graph"]["count"] == 1 and not result.report["errors"]
