"""A small profiler trace whose every number can be worked out by hand. Its steps are 1000 us long.

main      ProfilerStep 0-1000
            forward 10-400: linear 20-120 (addmm 30-110), relu 130-160, copy_ 250-290
            record_param_comms 510-540, cudaGraphLaunch 550-560, cudaStreamSynchronize 600-890, item 900-990
autograd  MmBackward0 420-500
stream 7  gemm 100-200, relu 210-215.5, Memcpy 300-330, gemm 450-550, gemm 550-600, relu 600-610, adam 785-835-885
stream 9  ncclDevKernel_AllReduce 580-780; on a late rank, 700-780
"""

import json
import re

#: In nanoseconds. As microseconds, it has more digits than a double holds.
ORIGIN = 1_700_000_000_000_000_047
GEMM, HALF_GEMM, RELU = "void gemm<float>(float*)", "void gemm<half>(half*)", "relu_kernel"
COPY, ALL_REDUCE = "Memcpy HtoD (Pinned -> Device)", "ncclDevKernel_AllReduce(Args)"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
COLLECTIVE = {"Collective name": "allreduce", "dtype": "Half", "In msg nelems": 500000, "Out msg nelems": 500000}
COLLECTIVE |= {"Group size": 4, "Process Group Name": "0", "Process Group Ranks": "[0, 1, 2, 3]"}


def span(cat, name, start, end, tid=100, pid=100, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end - start, "args": args}


def work(name, start, end, correlation, stream=7, cat="kernel", **args):
    return span(cat, name, start, end, stream, 0, stream=stream, correlation=correlation, **args)


def call(name, start, end, correlation, tid=100, cat="cuda_runtime"):
    return span(cat, name, start, end, tid, correlation=correlation)


def step(number, late=False):
    c, forward = 100 * number, {"External id": number}
    return [
        span("user_annotation", f"ProfilerStep#{number}", 0, 1000),
        span("user_annotation", "forward", 10, 400, **forward),
        span("gpu_user_annotation", "forward", 100, 330, 7, 0, **forward),
        span("cpu_op", "aten::linear", 20, 120),
        span("cpu_op", "aten::addmm", 30, 110, **{"Input Dims": [[8, 4]], "Sequence number": 3}),
        call("cudaLaunchKernel", 40, 50, c + 1),
        work(GEMM, 100, 200, c + 1),
        span("cpu_op", "aten::relu", 130, 160),
        call("cudaLaunchKernel", 140, 150, c + 2),
        work(RELU, 210, 215.5, c + 2),
        span("cpu_op", "aten::copy_", 250, 290),
        call("cudaMemcpyAsync", 260, 280, c + 3),
        work(COPY, 300, 330, c + 3, cat="gpu_memcpy", **{"bytes": 60000, "memory bandwidth (GB/s)": 2.0}),
        span("cpu_op", BACKWARD, 420, 500, 101),
        call("cudaLaunchKernel", 430, 440, c + 4, 101),
        work(HALF_GEMM, 450, 550, c + 4),
        call("cudaLaunchKernel", 445, 455, c + 5, 101),
        work(GEMM, 550, 600, c + 5),
        call("cudaLaunchKernel", 460, 470, c + 6, 101),
        work(RELU, 600, 610, c + 6),
        span("cpu_op", "record_param_comms", 510, 540, **COLLECTIVE),
        call("cuLaunchKernelEx", 515, 525, c + 7, cat="cuda_driver"),
        work(ALL_REDUCE, 700 if late else 580, 780, c + 7, 9, **COLLECTIVE),
        call("cudaGraphLaunch", 550, 560, c + 8),
        work("adam", 785, 835, c + 8),
        work("adam", 835, 885, c + 8),
        call("cudaStreamSynchronize", 600, 890, c + 9),
        span("cpu_op", "aten::item", 900, 990),
    ]


def steps(late=False):
    """Steps 5 and 6."""
    return [{**event, "ts": event["ts"] + 1000 * place} for place in (0, 1) for event in step(5 + place, late)]


def text(events, rank=0, origin=ORIGIN, **options):
    """The trace as JSON, with the times moved to the origin and written with all their digits."""

    def moved(event):
        whole, part = divmod(origin + round(1000 * event["ts"]), 1000)
        return {**event, "ts": f"<{whole}.{part:03}>"}

    events = [moved(event) if isinstance(event.get("ts"), int | float) else event for event in events]
    trace = {"schemaVersion": 1, "distributedInfo": {"backend": "nccl", "rank": rank}, "traceEvents": events}
    return re.sub(r'"<([\d.]+)>"', r"\1", json.dumps(trace, **({"indent": 1} | options)))
