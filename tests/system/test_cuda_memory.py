"""The allocator's commands on a live program. They hold over the simulator and on a GPU of any size."""

import pickle
import shutil
import signal
import subprocess
import sys

import pytest
from allocators import MIB, PEER, assert_agreement, run_both

from harness import PRELUDE, assert_fields, columns, wait_until

pytestmark = pytest.mark.fork_server

METRICS = ("reserved_bytes", "allocated_bytes", "active_bytes", "requested_bytes")

TOOLS = f"""
import json

MIB = 1 << 20


def take(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def tell(name):
    stats = torch.cuda.memory_stats()
    print(json.dumps({{"told": name, **{{key: stats[key + ".all.current"] for key in {METRICS}}}}}), flush=True)


class Head(nn.Linear):
    def forward(self, x):
        result = super().forward(x)
        if globals().get("step") == 3:
            tell("stop")
        return result


def make_holes():
    '''A segment of 192 MiB, of which every other 16 MiB is free.'''
    take(192 * MIB)
    return [take(16 * MIB) for _ in range(12)][1::2]
"""

#: Six steps that each keep 1,536,000 bytes, and then two graphs, of which the second goes before its output.
TRAIN = """
model = nn.Sequential()
model.head = Head(64, 32)
model.cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
x, kept = torch.zeros(8, 64).cuda(), []
for step in range(6):
    optimizer.zero_grad()
    model(x).sum().backward()
    kept.append(torch.empty(384_000, device="cuda"))  # leak
    optimizer.step()
step = None
body, first, second = nn.Identity(), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
with torch.cuda.graph(first):  # capture
    take(32 * MIB)
    output = body(body(x).clone())
    tell("capture")
    if "ask" in sys.argv:
        import tcgd
        tcgd.mark("inside")
        print(tcgd.command("pools --json"), flush=True)
with torch.cuda.graph(second):
    survivor = x.clone()
del second
first.replay()
torch.cuda.synchronize()
"""


def line_of(work, mark):
    return next(i for i, line in enumerate((work / "train.py").read_text().splitlines(), 1) if line.endswith(mark))


def told(result, name):
    stats = next(answer for answer in result.answers if answer.get("told") == name)
    return {metric: stats[metric] for metric in METRICS}


def totals(report):
    return {metric: sum(pool[metric] for pool in report["pools"]) for metric in METRICS}


def having(result, key):
    return [answer for answer in result.answers if key in answer]


@pytest.fixture(scope="module")
def trained(module_cuda):
    module_cuda.write(PRELUDE, TOOLS, TRAIN)
    at_stop = ["pools --json", "blocks --json", "whatis head.weight:state --json", "whatis head:out --json"]
    at_stop += ["mark here", "memory compare --from 'step 3' --to here --events --json", "dump stop.tcgd"]
    commands = ["set sync on", "record run.tcgd --memory", "watch head:out if step == 3", "run", *at_stop, "continue"]
    result = module_cuda.run(*commands, "leaks --json", "pools", args=["ask"])
    assert result.expect("stopped").report["program"]["exit_status"] == 0 and not result.report["errors"], result
    return result


def test_pools_agree_with_pytorch_at_a_stop_in_a_dump_and_in_a_capture(module_cuda, trained):
    in_capture, at_stop = having(trained, "pools")
    assert totals(at_stop) == totals(module_cuda.query("pools", "stop.tcgd")) == told(trained, "stop")
    assert totals(in_capture) == told(trained, "capture")
    private = in_capture["pools"][1]
    assert private["reserved_bytes"] >= 32 * MIB and columns(private["graphs"], "number", "state") == [(1, "capturing")]
    device = at_stop["devices"][0]
    assert device["used_bytes"] - device["reserved_bytes"] == device["cuda_allocator_residual_bytes"] >= 0


def test_blocks_have_their_tensors_names(module_cuda, trained):
    listed, state, output = having(trained, "blocks")
    names = {tensor["name"]: block for block in listed["blocks"] for tensor in block["tensors"]}
    assert {"head.weight:param", "head.bias:state.momentum_buffer", "head:in"} <= names.keys()
    assert_fields(names["head.weight:param"], requested_bytes=64 * 32 * 4, function="<module>")
    assert state["blocks"][0]["address"] == names["head.weight:state.momentum_buffer"]["address"]
    assert_fields(output["blocks"][0], requested_bytes=8 * 32 * 4, state="allocated", function="forward")
    for pattern, count in (("*:grad", 2), ("graph1:in", 1), ("graph1:out", 1)):
        assert len(module_cuda.query("blocks", "run.tcgd", "--match", pattern)["blocks"]) == count, pattern


def test_private_pools_name_their_graphs(module_cuda, trained):
    graphs = [pool["graphs"][0] for pool in module_cuda.query("pools", "run.tcgd")["pools"][1:]]
    assert columns(graphs, "number", "state") == [(1, "live"), (2, "gone")]
    assert graphs[0]["stack"][0]["line"] == line_of(module_cuda, "# capture")
    assert "Its graphs are gone; tensors that outlived them keep the pool." in trained.stderr


def test_the_leak_is_found_live_and_in_the_recording(module_cuda, trained):
    for report in (having(trained, "leaks")[0], module_cuda.query("leaks", "run.tcgd")):
        assert_fields(report, steps=5, steps_from="recorded")
        (leak,) = report["leaks"]
        assert leak["bytes_per_step"] == 1_536_000 and leak["site"].endswith(f".py:{line_of(module_cuda, '# leak')}")


def test_a_recording_has_every_point_and_event(module_cuda, trained):
    points = module_cuda.query("memory", "summary", "run.tcgd")["points"]
    labels = ["step 1", "step 2", "step 3", "here", "step 4", "step 5", "step 6", "graph 1 start", "inside"]
    labels += ["graph 1 middle", "graph 1 end", "graph 2 start", "graph 2 middle", "graph 2 end", "exit"]
    assert columns(points, "label", "history") == [
        (label, None if label == "step 1" else "complete") for label in labels
    ]
    assert module_cuda.query("verify", "run.tcgd")["events"] > 100
    born = ["--from", "graph 1 start", "--born-by", "graph 1 end"]
    lifetimes = module_cuda.query("memory", "lifetimes", "run.tcgd", *born)
    assert_fields(lifetimes["cohorts"][0], pool_id=[1, 0], born_bytes=32 * MIB, free_completed_count=1)
    # A mark can be used at the stop at which it is set.
    (comparison,) = having(trained, "pool_comparisons")
    assert comparison["attribution_status"]["events"]["complete"] and comparison["events"]
    assert module_cuda.query("memory", "group", "run.tcgd")["run_group"]["ranks"] == [0]


def test_break_memory_and_a_history_that_comes_late(cuda):
    cuda.write(PRELUDE, TOOLS, TRAIN)
    rule = "break memory if growth.requested_bytes >= 1500K && step > 1"
    later = ["delete", "set memory-history full", "break memory if private_bytes >= 32M", "continue", "pools --json"]
    result = cuda.run("set memory-history off", rule, "run", *later, "memory timeline --events --json")
    growing, capturing = result.expect("stopped").stops
    assert_fields(growing, reason="memory", step=2, device=0)
    assert (
        growing["memory"]["values"]["requested_bytes"] - growing["memory"]["previous"]["requested_bytes"] == 1_536_000
    )
    assert capturing["memory"]["point"] == "graph 1 middle" and totals(having(result, "pools")[0]) == told(
        result, "capture"
    )
    (timeline,) = having(result, "point_comparisons")
    whole = [pair["attribution_status"]["events"]["complete"] for pair in timeline["point_comparisons"]]
    assert whole[:2] == [False, False] and all(whole[2:]) and "history was off" in timeline["warnings"][0]


#: A quarter of the device lies idle in a graph's pool. The device is never filled, since other tests may share it.
OUT_OF_MEMORY = """
pieces, graph, total = make_holes(), torch.cuda.CUDAGraph(), torch.cuda.mem_get_info()[1]
with torch.cuda.graph(graph):
    take(total // 4)[:8].copy_(pieces[0][:8])
tell("failure")
try:
    take(total // MIB * 7 // 8 * MIB + 512)  # request
except torch.OutOfMemoryError:
    print("caught")
"""

OVER_THE_LIMIT = """
del graph
torch.cuda.empty_cache()
torch.cuda.set_per_process_memory_fraction(256 * MIB / total)
take(80 * MIB)
"""


@pytest.mark.skipif(not shutil.which("cuda-gdb"), reason="cuda-gdb is not on the PATH")
def test_under_cuda_gdb(cuda):
    cuda.write(PRELUDE, TOOLS, TRAIN, OUT_OF_MEMORY)
    rules = [
        "tcgd set sync on",
        "tcgd watch head:out if step == 3",
        "tcgd break memory if private_bytes >= 32M",
        "tcgd break oom",
    ]
    look = ["tcgd pools --json", "continue"]
    commands = [*rules, "run", *look, "tcgd delete 2", *look, "tcgd pools --json", "tcgd verdict --json", "kill"]
    result = cuda.gdb(*commands, debugger="cuda-gdb")
    assert columns(result.stops, "reason") == [("watch",), ("memory",), ("oom",)], result
    at_stop, in_capture, at_failure = having(result, "pools")
    assert (totals(at_stop), totals(in_capture)) == (told(result, "stop"), told(result, "capture"))
    assert at_failure["oom"]["cause"] == "private_pools" and "caught" not in result.stdout


def test_break_oom_needs_no_module(cuda):
    cuda.write(PRELUDE, TOOLS, OUT_OF_MEMORY, OVER_THE_LIMIT)
    result = cuda.run("break oom", "run", "dump oom.tcgd", "continue")
    first, limited = (stop["oom"] for stop in result.stops)
    assert first["cause"] == "private_pools" and first["request_bytes"] % MIB == 512 and first["request_is_exact"]
    assert limited["cause"] == "fragmentation" and abs(limited["limit_bytes"] - 256 * MIB) < 1024
    assert_fields(limited["pinned_segments"][0], reserved_bytes=192 * MIB, block_count=6)
    assert "Try: tcgd pools" in result.stderr
    assert line_of(cuda, "# request") in [frame["line"] for frame in result.stop["stack"]]
    assert "The cause is idle private pools" in result.stderr and "caught" in result.stdout
    report = cuda.query("pools", "oom.tcgd")
    assert totals(report)["allocated_bytes"] == told(result, "failure")["allocated_bytes"]
    assert [place["largest_usable_block_bytes"] for place in report["oom"]["places"] if place["serves_request"]] == [
        16 * MIB
    ]
    assert "idle private pools" in cuda.tcgd("info", "stop", "oom.tcgd").stdout


@pytest.mark.simulator
def test_a_core_file_and_no_waiting(cuda):
    cuda.write(
        PRELUDE,
        TOOLS,
        """
        import ctypes, tcgd
        open("/proc/self/coredump_filter", "w").write("0x2")  # only shared memory, to keep the core small
        simulator = ctypes.CDLL("libcuda.so.1")
        tcgd.command("set memory-history full")
        block = take(MIB)
        simulator.tcgd_sim_set(b"STALL", b"1")
        block.clone()
        tcgd.mark("on a device that hangs")
        simulator.tcgd_sim_set(b"STALL", b"0")
        tell("failure")
        take(1 << 40)
        """,
    )
    result = cuda.gdb("tcgd break oom", "run", "gcore core", "kill")
    assert "Saved corefile" in result.output, result
    report = cuda.query("pools", "core")
    assert totals(report)["allocated_bytes"] == MIB and report["oom"]["cause"] == "request"
    assert totals(cuda.query("pools", "core", "--at", "on a device that hangs")) == told(result, "failure")
    assert cuda.query("verdict", "core")["stops"][0]["oom"]["request_bytes"] == 1 << 40


def test_a_running_program_answers(cuda):
    cuda.write(
        PRELUDE,
        TOOLS,
        """
        import time, tcgd
        block, model = take(50 * MIB), nn.Identity()
        model(torch.zeros(1))
        open("ready", "w").write(str(os.getpid()))
        os.rename("ready", "pid")
        while True:
            model(torch.zeros(1))
            time.sleep(0.01)
        """,
    )
    with cuda.start("tcgd", "exec", "--", sys.executable, "train.py", stdout=subprocess.DEVNULL) as job:
        try:
            wait_until(lambda: (cuda / "pid").exists() or job.poll() is not None)
            result = cuda.repl("attach", (cuda / "pid").read_text(), commands=["mark one", "pools", "memory summary"])
        finally:
            job.send_signal(signal.SIGKILL)
    pools, summary = having(result, "pools")
    assert totals(pools)["allocated_bytes"] == 50 * MIB and summary["points"][0]["label"] == "one"


RECORDED_BY_BOTH = """
import tcgd
from torch_cudagraph_debug.memory_debug import MemoryRecorder

torch.cuda.memory._record_memory_history(stacks="python")
kept = [take(MIB)]
for name, size in (("old", 8 * MIB), ("new", 24 * MIB)):
    with MemoryRecorder(name=name, bundle_dir=f"{name}/0.tcgd-memory", rank=0, world_size=1, group_id=name) as recorder:
        recorder.record_point("a")
        tcgd.mark(f"{name} a")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            take(size)
            kept += [graph, kept[0].clone()]
            recorder.record_point("b")
        kept.append(take(size + 4))
        recorder.record_point("c")
        tcgd.mark(f"{name} c")
torch.cuda.memory._dump_snapshot("own.pickle")
"""


@pytest.mark.skipif(not PEER.is_dir(), reason="torch-cudagraph-debug is not in build/peer")
@pytest.mark.simulator
def test_each_tool_reads_what_the_other_has_recorded(cuda):
    cuda.write(PRELUDE, TOOLS, RECORDED_BY_BOTH)
    cuda.run("record run.tcgd --memory", env={"PYTHONPATH": PEER}).expect("clean")
    assert cuda.tcgd("export", "run.tcgd", "ours.tcgd-memory").status == 0
    old, new, everything = "old/0.tcgd-memory", "new/0.tcgd-memory", "--stacks --events --lifetimes --output OUT"
    phases = "--baseline-start a --baseline-end c --candidate-start a --candidate-end c"
    lines = [f"summary {old}", f"timeline {old} {everything}", f"allocation-lifetimes {new} --output OUT"]
    lines += [f"compare-points {new} --reference-point a --candidate-point b {everything}"]
    lines += [
        f"compare-phases {old} {new} {phases} --pool-map 0:1,0=0:2,0 {everything}",
        "group-summary new --output OUT",
    ]
    lines += [f"compare-run-group-phases old new {phases} {everything}", f"timeline ours.tcgd-memory {everything}"]
    for line, results in run_both(cuda, lines).items():
        print(line)
        assert_agreement(*results)
    # tcgd has used the program's history, and left it whole.
    assert pickle.loads((cuda / "own.pickle").read_bytes())["device_traces"][0][0]["action"] == "segment_alloc"
    theirs = cuda.query("memory", "compare", new, "--events")
    ours = cuda.query("memory", "compare", "run.tcgd", "--from", "new a", "--to", "new c", "--events")
    keys = ("action", "size_bytes", "count", "pool_id")
    assert ours["pool_comparisons"] == theirs["pool_comparisons"] and columns(ours["events"], *keys) == columns(
        theirs["events"], *keys
    )
