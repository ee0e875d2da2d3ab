"""The analyses of `tcgd trace`, on a trace whose numbers are known."""

import json

import pytest

from harness import assert_fields, columns
from made_traces import ALL_REDUCE, BACKWARD, COPY, GEMM, HALF_GEMM, ORIGIN, RELU, call, span, step, steps, text
from made_traces import work as kernel


@pytest.fixture
def ask(work):
    """The answer for the one rank of a trace, which is the usual one unless `events` are given."""

    def ask(command, *options, events=None):
        (work / "trace.json").write_text(text(steps() if events is None else events))
        (rank,) = work.query("trace", command, "trace.json", *options)["ranks"]
        return rank

    return ask


def test_temporal(ask, work):
    assert_fields(ask("temporal"), rank=0, span_us=1785, idle_us=654, compute_us=731, non_compute_us=400)
    assert work.query("trace", "temporal", "trace.json")["origin_ns"] == ORIGIN


def test_hta_rounds_inwards_and_drops_the_last_step(ask, work):
    # This origin is too small for a double to lose its 47 ns. Each whole span loses 1 us, and the relu of 5.5 us is 4.
    (work / "small.json").write_text(text(steps(), origin=1_000_000_047))
    for mode, compute in ("--hta", 358), ("--hta-keep=last-step", 716), ("--hta-keep=ns", 365.5):
        assert work.query("trace", "temporal", "small.json", mode)["ranks"][0]["compute_us"] == compute


def test_records_of_waits_and_tritons_operators_are_not_work(ask):
    events = [
        span("cpu_op", "triton_fused", 0, 90, stream=0),
        call("hipLaunchKernel", 5, 8, 1),
        kernel("hipblas_gemm", 10, 20, 1, stream=0),
        kernel("Stream Sync", 20, 500, 2, cat="cuda_sync"),
        span("cuda_sync", "Context Sync", 500, 600, -1, 0, stream=4294967295, correlation=3),
        span("mtia_ccp_events", "event_wait", 0, 700, 3, 0, stream=5),
    ]
    assert_fields(ask("temporal", events=events), span_us=10, compute_us=10)


def test_kernels(ask):
    assert columns(ask("kernels")["kernels"], "name", "type", "count", "total_us", "min_us", "max_us") == [
        (ALL_REDUCE, "communication", 2, 400, 200, 200),
        (GEMM, "compute", 4, 300, 50, 100),
        (HALF_GEMM, "compute", 2, 200, 100, 100),
        ("adam", "compute", 4, 200, 50, 50),
        (COPY, "memory", 2, 60, 30, 30),
        (RELU, "compute", 4, 31, 5.5, 10),
    ]
    assert columns(ask("kernels", "--short", "--limit", 1)["kernels"], "name", "count", "total_us") == [
        ("gemm", 6, 500)
    ]


def test_annotations(ask):
    rank = ask("annotations", "--step", 6)
    assert columns(rank["annotations"], "name", "side", "total_us") == [
        ("ProfilerStep#6", "host", 1000),
        ("forward", "host", 390),
        ("forward", "device", 230),
    ]
    assert columns(rank["kernels"], "annotation", "count", "total_us") == [(None, 6, 460), ("forward", 3, 135.5)]


def test_idle(ask):
    assert columns(ask("idle", "--step", 5)["streams"], "stream", "cause", "count", "idle_us") == [
        (7, "host_wait", 2, 204.5),
        (7, "kernel_wait", 1, 10),
        (7, "other", 1, 175),
    ]
    assert ask("idle", "--step", 5, "--gap", 200)["streams"][1]["idle_us"] == 185


def test_streams_of_two_devices_stay_apart(ask):
    events = [kernel("a", 0, 10, 1), {**kernel("b", 20, 30, 2), "pid": 1}, kernel("c", 100, 110, 3)]
    assert columns(ask("idle", events=events)["streams"], "device", "idle_us") == [(0, 90)]


def test_overlap(ask):
    rank = ask("overlap")
    assert_fields(rank, communication_us=400, overlapped_us=60, exposed_us=340, overlap_percent=15)
    wanted = {"compute": 671, "communication": 340, "memory": 60, "compute and communication": 60}
    assert dict(columns(rank["types"], "type", "total_us")) == wanted


def test_launches(ask):
    rank = ask("launches", "--step", 5, "--table", "launches")
    assert_fields(rank, count=8, short_kernels=1, slow_calls=0, long_delays=2)
    assert_fields(rank["launches"][-1], call="cudaGraphLaunch", kernels=2, call_us=10, work_us=100, delay_us=225)
    assert columns(rank["operators"], "name", "kernels", "to_launch_us", "to_start_us") == [
        ("aten::addmm", [GEMM], 10, 60),
        ("aten::relu", [RELU], 10, 70),
    ]


def test_queue(ask):
    # Two wait on stream 7 during 445-450 and 460-600, and the queue is followed from 40 to 785.
    stream = ask("queue", "--step", 5, "--capacity", 2)["streams"][0]
    assert_fields(stream, stream=7, launches=7, max=2, blocked_us=145)
    assert stream["mean"] == pytest.approx((60 + 70 + 40 + 20 + 105 + 140 + 235) / 745)


def test_bandwidth(ask):
    assert columns(ask("bandwidth")["copies"], "kind", "count", "bytes", "busy_us", "gb_per_s", "max") == [
        ("Memcpy HtoD", 2, 120000, 60, 2, 2)
    ]


def test_graphs(ask):
    rank = ask("graphs")
    keys = "step", "graph_launches", "kernels", "graph_kernels", "kernel_percent", "gpu_us", "graph_us"
    assert columns(rank["steps"], *keys) == [(number, 1, 8, 2, 25, 595.5, 100) for number in (5, 6)]
    assert rank["time_percent"] == pytest.approx(100 * 100 / 595.5)


def test_stacks(ask, work):
    rows = columns(ask("stacks")["stacks"], "depth", "name", "count", "host_us", "self_us", "kernels", "kernel_us")
    assert rows[0] == (0, "ProfilerStep", 2, 2000, 220, 18, 1191)
    assert (1, BACKWARD, 2, 160, 100, 6, 320) in rows and (5, GEMM, 2, 0, 0, 2, 200) in rows
    folded = work.tcgd("trace", "stacks", "trace.json", "--folded", "device").stdout.splitlines()
    assert f"ProfilerStep;forward;aten::linear;aten::addmm;cudaLaunchKernel;{GEMM} 200000" in folded
    assert sum(int(line.rpartition(" ")[2]) for line in folded) == 1191000
    assert "ProfilerStep;forward;aten::relu 40000" in work.tcgd("trace", "stacks", "trace.json", "--folded=host").stdout


def test_a_span_inside_its_namesake_is_not_counted_twice(ask):
    events = [span("cpu_op", "aten::sum", 0, 100), span("cpu_op", "aten::sum", 10, 90)]
    assert columns(ask("stacks", events=events)["operators"], "count", "host_us", "self_us") == [(2, 100, 100)]


def test_sequences(ask):
    keys = "name", "count", "host_us", "kernel_us", "kernels"
    assert columns(ask("sequences")["sequences"], *keys) == [(BACKWARD, 2, 160, 320, [HALF_GEMM, GEMM, RELU])]
    assert columns(ask("sequences", "--name", "^forward")["sequences"], "kernels") == [([GEMM, RELU, COPY],)]
    assert ask("sequences", "--length", 4)["sequences"] == []


@pytest.mark.parametrize("late", [None, 2])
def test_stragglers_need_no_common_clock(work, late):
    for rank in range(4):
        work.write(text(steps(rank == late), rank, ORIGIN - rank * 10**9), name=f"job/{rank}.json")
    ranks = work.query("trace", "stragglers", "job")["ranks"]
    assert columns(ranks, "straggler", "delay_us") == [(rank == late, 240 * (rank == late)) for rank in range(4)]
    findings = columns(work.query("trace", "summary", "job")["findings"], "command", "rank")
    assert (("trace stragglers", 2) in findings) == (late is not None)


def test_collectives(ask):
    keys = "side", "collective", "count", "bytes", "total_us", "gb_per_s", "bus_gb_per_s"
    assert columns(ask("collectives")["collectives"], *keys) == [
        ("device", "allreduce", 2, 2000000, 400, 5, 7.5),
        ("host", "allreduce", 2, 2000000, 60, None, None),
    ]


def test_counters(ask, work):
    fma, share = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum", "sm__throughput.pct"
    ranges = [
        span("cuda_profiler_range", name, t, t + 1, 0, 0, **{fma: t, share: 0.25}) for name, t in [("a", 7), ("b", 9)]
    ]
    host = [event for event in step(5) if event["ts"] < 200 and event["pid"]]
    rank = ask("counters", events=host + ranges)
    assert columns(rank["kernels"], "name", "flops", "operators") == [
        ("b", 18, ["aten::relu"]),
        ("a", 14, ["aten::linear", "aten::addmm"]),
    ]
    assert dict(columns(rank["totals"], "counter", "total")) == {fma: 16, share: 0.5}
    assert columns(ask("counters", events=host + ranges[:1])["kernels"], "flops", "operators") == [(14, [])]
    assert "counters for 1 kernels but 2 launches" in work.tcgd("trace", "counters", "trace.json").stderr


def test_memory_from_events(ask):
    def change(time, total, device=(1, 0)):
        args = {"Total Allocated": total, "Total Reserved": 2 * total, "Device Type": device[0], "Device Id": device[1]}
        return {"ph": "i", "name": "[memory]", "pid": 100, "tid": 100, "ts": time, "args": args}

    events = [*steps(), change(1135, 100), change(35, 900), change(135, 300), change(50, 7, (0, -1))]
    keys = "device", "peak_allocated_bytes", "peak_reserved_bytes", "last_allocated_bytes", "peak_operator"
    assert columns(ask("memory", events=events)["devices"], *keys) == [
        ("cpu", 7, 14, 7, "aten::linear"),
        ("cuda:0", 900, 1800, 100, "aten::linear"),
    ]
    assert columns(ask("memory", "--operator", "aten::relu", events=events)["devices"], "peak_allocated_bytes") == [
        (300,)
    ]


def test_memory_from_a_timeline(work):
    work.write("[[-1, 1, 100, 0], [5000, 2, 40, 4], [5000, 2, 2, 5], [7000, 4, -40, 4]]", name="timeline.raw.json")
    (rank,) = work.query("trace", "memory", "timeline.raw.json", "--table", "points")["ranks"]
    assert columns(rank["points"], "time_us", "allocated_bytes", "activation") == [
        (0, 100, 0),
        (0, 142, 40),
        (2, 102, 0),
    ]
    assert "`trace memory` reads it" in work.tcgd("trace", "kernels", "timeline.raw.json").expect("error").stderr


def test_diff(work):
    changed = [event for event in step(9) if event["name"] != COPY] + [kernel(RELU, 0, 40, 902)]
    work.write(text(step(5)), name="control.json")
    work.write(text(changed), name="test.json")
    rows = work.query("trace", "diff", "control.json", "test.json")["names"]
    assert columns(rows[:2], "name", "change", "diff_count", "diff_us") == [
        (RELU, "increased", 1, 40),
        (COPY, "removed", -1, -30),
    ]
    assert {row["change"] for row in rows[2:]} == {"unchanged"}


BOUNDS = {"host": 345, "between_operators": 250, "communication": 200, "compute": 100, "launch": 65, "sync": 10}


def test_the_critical_path_finds_waits_that_are_not_on_record(ask):
    rank = ask("critical-path", "--step", "@0")
    assert_fields(rank, length_us=970, start_us=20, end_us=990)
    assert dict(columns(rank["bounds"], "bound", "total_us")) == BOUNDS
    assert ("forward", "between_operators", 100) in columns(rank["owners"], "name", "bound", "total_us")
    assert_fields(ask("critical-path", "--annotation", "forward", "--instance", 1), start_us=1020, end_us=1330)


def test_the_critical_path_follows_recorded_waits(ask):
    waited = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 2}
    events = [
        call("cudaLaunchKernel", 0, 5, 1),
        kernel("first", 10, 500, 1),
        call("cudaEventRecord", 6, 7, 2),
        call("cudaStreamWaitEvent", 8, 9, 3),
        kernel("Stream Wait Event", 8, 9, 3, 9, "cuda_sync", **waited),
        call("cudaLaunchKernel", 10, 15, 4),
        kernel("second", 600, 700, 4, 9),
        call("cudaDeviceSynchronize", 20, 710, 5),
        span("cuda_sync", "Context Sync", 21, 709, -1, 0, stream=-1, correlation=5),
    ]
    rank = ask("critical-path", events=events)
    assert dict(columns(rank["bounds"], "bound", "total_us")) == {"compute": 590, "sync": 110, "launch": 10}


def test_the_critical_path_names_data_loading_and_earlier_work(ask):
    loading = [span("user_annotation", "enumerate(DataLoader)#__next__", 0, 90), span("cpu_op", "aten::stack", 10, 20)]
    events = [*loading, kernel("old", 0, 400, 1), call("cudaLaunchKernel", 90, 95, 2), kernel("new", 400, 410, 2)]
    bounds = columns(ask("critical-path", events=events)["bounds"], "bound", "total_us")
    assert bounds == [("earlier_work", 310), ("data_loading", 90), ("compute", 10)]


def test_a_saved_graph_answers_what_if(ask, work):
    first = ask("critical-path", "--step", 5, "--save", "graph.json", "--table", "path")
    assert ask("critical-path", "--restore", "graph.json", "--table", "path") == first
    graph = json.loads((work / "graph.json").read_text())
    next(edge for edge in graph["edges"] if edge["name"] == ALL_REDUCE)["weight_us"] = 150
    work.write(json.dumps(graph), name="graph.json")
    assert ask("critical-path", "--restore", "graph.json")["length_us"] == 920
    backwards = {**graph["edges"][0], "from": graph["edges"][0]["to"], "from_end": graph["edges"][0]["to_end"]}
    for change, message in [
        ({"spans": 3}, "its 'spans' is 3, not 56"),
        ({"edges": [{**backwards, "from": 999}]}, "must be the indices of spans"),
        ({"edges": [{**backwards, "weight_us": "x"}]}, "'weight_us' must be a number"),
        ({"edges": [backwards]}, "form a cycle"),
    ]:
        work.write(json.dumps(graph | change), name="bad.json")
        assert message in work.tcgd("trace", "critical-path", "trace.json", "--restore=bad.json").expect("error").stderr


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--step 6 --name ^aten::r", ["aten::relu"]),
        ("--step @-1,@0 --name Step", ["ProfilerStep#5", "ProfilerStep#6"]),
        ("--step :6 --name Step", ["ProfilerStep#5"]),
        ("--time 1130:1160", ["aten::relu", "cudaLaunchKernel"]),
        ("--operator aten::linear@1", ["aten::linear", "aten::addmm", "cudaLaunchKernel", GEMM]),
        ("--operator aten::relu --side device", [RELU, RELU]),
        ("--step 5 --operator forward --after aten::linear --before aten::copy_ --side device", [RELU]),
        ("--after cudaStreamSynchronize", ["aten::item"]),
    ],
)
def test_filters_combine(ask, options, names):
    assert [event["name"] for event in ask("events", *options.split())["events"]] == names


def test_args_are_chosen_by_key_or_by_group(ask):
    def args(name, chosen):
        return ask("events", "--name", name, "--args", chosen)["events"][0]["args"]

    assert args("addmm", "shapes,Sequence number") == {"Input Dims": [[8, 4]], "Sequence number": 3}
    assert args("addmm", "nccl") == {} and args("nccl", "nccl")["Process Group Ranks"] == "[0, 1, 2, 3]"


def test_summary(ask, work):
    assert_fields(ask("summary"), vendor="NVIDIA", steps=2, step_us=1000, idle_us=654)
    screen = work.tcgd("trace", "summary", "trace.json").stdout
    assert "36.64  of the time, the GPU has nothing to do" in screen and ALL_REDUCE in screen
    assert len(screen.splitlines()) <= 30 and max(map(len, screen.splitlines())) <= 100


def test_a_copy_with_no_size_does_not_lower_the_bandwidth(ask):
    sized, unsized = (kernel(COPY, 0, 50, 1, cat="gpu_memcpy", bytes=400000), kernel(COPY, 70, 90, 2, cat="gpu_memcpy"))
    (row,) = ask("bandwidth", events=[sized, unsized])["copies"]
    assert_fields(row, count=2, bytes=400000, busy_us=70, gb_per_s=8)


def test_numbers_in_strings(ask):
    launch = span("cuda_runtime", "hipMemcpyAsync", 0, 5, correlation="1", bytes="400000")
    events = [launch, kernel(COPY, 10, 60, 1, cat="gpu_memcpy", size="400000")]
    assert_fields(ask("validate", events=events), valid=True, problems=[])
    assert ask("bandwidth", events=events)["copies"][0]["gb_per_s"] == 8
    for word in "", "many", "4e", "0x10", "1.5", "4 ":
        launch["args"]["bytes"] = word
        assert not ask("validate", events=events)["valid"], word


def test_collectives_that_are_not_nccls(ask):
    types = {
        "void multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)": "communication",
        "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<float, 16, 8>(float**)": "communication",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)": "communication",
        "void deep_ep::intranode::dispatch<8, 768>(int4*)": "communication",
        "oneShotAllReduceKernel": "communication",
        "triton_poi_fused_all_reduce_mul_0": "compute",
        "void at::native::reduce_kernel<512, 1, AllReduceOp>(int)": "compute",
        "void at::native::vectorized_gather_kernel<16, long>(char*)": "compute",
    }
    events = [kernel(name, 10 * i, 10 * i + 5, i + 1) for i, name in enumerate(types)]
    assert dict(columns(ask("kernels", events=events)["kernels"], "name", "type")) == types
