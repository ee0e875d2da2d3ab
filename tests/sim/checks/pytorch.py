"""Real PyTorch on the simulator: its devices, streams, graphs and allocator."""

import os
import threading

import support as sim
import torch
import torch._dynamo  # the first optimizer would import it, in every check
from support import cu, ok
from torch import nn

MIB = 1 << 20


def values(*numbers, device="cuda"):
    return torch.tensor(numbers, dtype=torch.float32).to(device)


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def raised(kind, function):
    try:
        function()
    except kind as error:
        return str(error)
    raise AssertionError("nothing was raised")


def kernel_names(graph):
    handle = graph.raw_cuda_graph()
    nodes = ok(cu.cuGraphGetNodes(handle, ok(cu.cuGraphGetNodes(handle))[1]))[0]
    kernels = [node for node in nodes if ok(cu.cuGraphNodeGetType(node)).name == "CU_GRAPH_NODE_TYPE_KERNEL"]
    return " ".join(ok(cu.cuFuncGetName(ok(cu.cuGraphKernelNodeGetParams(node)).func)).decode() for node in kernels)


def check_copies_move_data_between_devices():
    x = values(1, 2)
    assert torch.cuda.device_count() == 2
    assert x.to("cuda:1").clone().tolist() == [1, 2]
    assert x.to("cuda:1", torch.int32).add_(1).tolist() == [2, 3]


def check_without_arithmetic_kernels_do_nothing_and_memory_holds_zeros():
    os.environ["TCGD_SIM_ARITHMETIC"] = "0"
    assert (values(1, 2).add_(1).tolist(), sim.count("idle kernels")) == ([1, 2], 1)
    assert block(2 * MIB)[-1].item() == 0


def check_a_missing_wait_for_a_stream_shows():
    x, y, side = values(1), values(0), torch.cuda.Stream()
    with torch.cuda.stream(side):
        y.copy_(x)
    assert y.item() == 0
    torch.cuda.current_stream().wait_stream(side)
    assert y.item() == 1


def check_graphs_replay_on_each_device_from_threads():
    results = {}

    def work(device):
        with torch.cuda.device(device):
            x, graph = values(0), torch.cuda.CUDAGraph()
            with capture_lock, torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                y = x.clone().clone()
            for number in range(3):
                x.copy_(torch.tensor([10.0 * device + number]))
                graph.replay()
                results.setdefault(device, []).append(y.item())

    capture_lock = threading.Lock()
    threads = [threading.Thread(target=work, args=(device,)) for device in (0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {0: [0, 1, 2], 1: [10, 11, 12]}


def check_reading_a_value_during_a_capture_raises():
    x, graph = values(1), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        assert "not permitted when stream is capturing" in raised(RuntimeError, x.item)
        sim.expect_refusal()
        assert "previous error during capture" in raised(RuntimeError, graph.capture_end)
        sim.expect_refusal()


def check_a_training_step_is_captured_with_its_backward_and_optimizer():
    layers = nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.Linear(8, 8), nn.GELU(), nn.Dropout(), nn.LayerNorm(8)
    model, x = nn.Sequential(*layers).cuda(), torch.randn(3, 2, 8, device="cuda")
    optimizer, graph = torch.optim.Adam(model.parameters(), capturable=True), torch.cuda.CUDAGraph(keep_graph=True)

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    step()
    with torch.cuda.graph(graph):
        step()
    graph.replay()
    torch.cuda.synchronize()
    names = kernel_names(graph)
    assert names.index("GeluCUDAKernel") < names.index("GeluBackward") < names.rindex("multi_tensor_apply")
    assert "cublas" in names


def check_graphed_callables_replay_forward_and_backward():
    graphed = torch.cuda.make_graphed_callables(torch.square, (values(0, 0).requires_grad_(),))
    x = values(1, 2).requires_grad_()
    y = graphed(x)
    y.backward(values(3, 4))
    assert (y.tolist(), x.grad.tolist(), sim.count("cudaGraphLaunch")) == ([1, 4], [6, 16], 2)


def check_reduce_overhead_captures_triton_kernels():
    torch._inductor.config.compile_threads = 1
    compiled, x = torch.compile(lambda x: x.sin() + 1, mode="reduce-overhead"), values(1, 2)
    for _ in range(3):
        compiled(x)
    launches, replays = sim.count("cuLaunchKernel"), sim.count("cudaGraphLaunch")
    compiled(x)
    assert launches == sim.count("cuLaunchKernel") > 0
    assert sim.count("cudaGraphLaunch") == replays + 1


def check_the_allocator_runs_out_of_memory():
    sim.change(MEMORY="64M")
    held = block(40 * MIB)
    assert "total capacity of 64.00 MiB" in raised(torch.OutOfMemoryError, lambda: block(40 * MIB))
    del held
    assert block(60 * MIB).numel() == torch.cuda.memory_reserved()


def check_expandable_segments_grow_and_shrink():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    data = torch.arange(10 * MIB, dtype=torch.int32)
    x = data.cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x.clone()
    graph.replay()
    assert torch.equal(y.cpu(), data)
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    free = torch.cuda.mem_get_info()[0]
    del x
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] == free + 40 * MIB


def check_held_events_keep_a_free_pending():
    def states():
        block(1)
        return {part["state"] for segment in torch.cuda.memory_snapshot() for part in segment["blocks"]}

    sim.change(HOLD_EVENTS=1)
    block(1).record_stream(torch.cuda.Stream())
    assert "active_pending_free" in states()
    sim.change(HOLD_EVENTS=0)
    assert "active_pending_free" not in states()
