"""ATen's operations on the simulator: their values, when they run, and what a graph freezes."""

import copy
import functools

import support as sim
import torch
from pytorch import MIB, block, raised, values
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

torch.manual_seed(0)


def captured(function):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function()
    return graph, result


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result = function(*inputs)
    seed = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result)
    return result, *torch.autograd.grad(result, [x for x in inputs if x.requires_grad], seed)


def assert_as_on_cpu(function, *inputs, **tolerances):
    on_device = with_gradients(function, *(x.cuda() for x in inputs))
    assert all(x.is_cuda for x in on_device)
    torch.testing.assert_close(on_device, with_gradients(function, *inputs), check_device=False, **tolerances)


def losses(device, kind, *, graphed=False, scaled=False, **options):
    """Those of five steps of training. The last three may be replays."""
    torch.manual_seed(0)
    attention = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.Linear(8, 32), attention, nn.Linear(32, 3))
    model, x = model.to(device), torch.randn(3, 2, 8).to(device)
    optimizer = kind(model.parameters(), lr=1e-3, **options)
    scaler = torch.amp.GradScaler(init_scale=128, enabled=scaled)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", enabled=scaled):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    first = [step().item() for _ in range(2)]
    if not graphed:
        return torch.tensor(first + [step().item() for _ in range(3)])
    graph, loss = captured(step)
    return torch.tensor(first + [(graph.replay(), loss.item())[1] for _ in range(3)])


def check_operations_give_the_cpus_values_and_gradients():
    x, indices = torch.randn(4, 6), torch.tensor([3, 0, 3, 1])
    assert_as_on_cpu(lambda x: (x.t()[1::2] @ x).softmax(1).cumsum(0).double(), x)
    assert_as_on_cpu(lambda x, i: functional.cross_entropy(functional.embedding(i, x), i), x, indices)
    assert_as_on_cpu(lambda x, i: functional.embedding_bag(i.view(2, 2), x), x, indices)
    assert_as_on_cpu(lambda x, weight: functional.rms_norm(x, [6], weight), x, torch.randn(6))
    assert_as_on_cpu(lambda x: functional.layer_norm(x, [6]), x.bfloat16(), atol=0.02, rtol=0.02)
    assert_as_on_cpu(lambda x: functional.softmax(x, 1, dtype=torch.float32), x.half(), atol=1e-3, rtol=1e-3)
    assert_as_on_cpu(lambda x: functional.logsigmoid(x.sort().values), x)
    assert sim.count("idle kernels") == 0


def check_shapes_that_depend_on_values_and_libraries_that_are_not_simulated():
    x = torch.randn(4, 4) + 3 * torch.eye(4)
    assert_as_on_cpu(lambda x: x[x > 0], x)
    assert_as_on_cpu(lambda x: torch.fft.rfft(torch.linalg.inv(x)).real, x)
    assert values(2, 1, 2).unique().tolist() == [1, 2]
    assert torch.equal(values(1), values(1)) and not torch.equal(values(1), values(2))


def check_sparse_gradients():
    def trained(device, kind):
        table = nn.Embedding.from_pretrained(torch.eye(4), freeze=False, sparse=True).to(device)
        optimizer = kind(table.parameters(), lr=0.1)
        for rows in [1, 3, 1], [0, 1]:
            table(torch.tensor(rows, device=device)).square().sum().backward()
            optimizer.step()
        return table.weight.tolist(), table.weight.grad.to_dense().tolist()

    for kind in torch.optim.SGD, torch.optim.SparseAdam:
        assert trained("cuda", kind) == trained("cpu", kind)
    assert sim.count("idle kernels") == 0


def check_recurrent_layers():
    for layer in nn.LSTM(3, 5), nn.GRU(3, 5):
        run = functools.partial(lambda layer, x: copy.deepcopy(layer).to(x.device)(x)[0], layer)
        assert_as_on_cpu(run, torch.randn(4, 2, 3))


def check_each_kind_of_attention():
    def attend(backend, *inputs, **options):
        with sdpa_kernel(backend if inputs[0].is_cuda else SDPBackend.MATH):
            return functional.scaled_dot_product_attention(*inputs, **options)

    query, key, value = torch.randn(3, 2, 4, 8, 16)
    efficient = functools.partial(attend, SDPBackend.EFFICIENT_ATTENTION)
    assert_as_on_cpu(efficient, query, key, value, torch.randn(2, 1, 8, 8))
    assert_as_on_cpu(functools.partial(efficient, is_causal=True, scale=0.5), query[:, :, :5], key, value)
    flash = functools.partial(attend, SDPBackend.FLASH_ATTENTION, is_causal=True, enable_gqa=True)
    assert_as_on_cpu(flash, query.half(), key[:, :2].half(), value[:, :2].half(), atol=2e-3, rtol=2e-3)


def check_attentions_backward_drops_what_its_forward_did():
    def attend():
        weights = functional.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
        return weights.detach(), *torch.autograd.grad(weights, value, value)

    query = torch.randn(1, 1, 8, 8).half().cuda()
    for backend in SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION:
        value = torch.eye(8).view(1, 1, 8, 8).to(query).requires_grad_()
        with sdpa_kernel(backend):
            eager = attend()
            graph, replayed = captured(attend)
        graph.replay()
        for weights, gradient in eager, replayed:
            assert 0 < weights.count_nonzero() < 64 and torch.equal(gradient, weights.mT)
        assert not torch.equal(eager[0], replayed[0])


def check_optimizers_train_as_on_the_cpu():
    for kind in torch.optim.SGD, torch.optim.AdamW:
        expected = losses("cpu", kind)
        for options in {"foreach": False}, {"foreach": True}, {"fused": True}:
            torch.testing.assert_close(losses("cuda", kind, **options), expected)
    assert sim.count("idle kernels") == 0


def check_a_graph_trains_as_eager_code_does_under_autocast_and_a_scaler_too():
    expected = losses("cpu", torch.optim.AdamW)
    for options in {}, {"fused": True, "scaled": True}:
        eager = losses("cuda", torch.optim.AdamW, capturable=True, **options)
        assert torch.equal(losses("cuda", torch.optim.AdamW, capturable=True, graphed=True, **options), eager)
        torch.testing.assert_close(eager, expected, rtol=0.01, atol=0)


def check_a_scaler_skips_a_step_that_overflows():
    weight, scaler = nn.Parameter(values(1)), torch.amp.GradScaler(init_scale=2.0**16)
    optimizer = torch.optim.SGD([weight], lr=0.5)
    for expected in 1, 0.5:
        optimizer.zero_grad()
        scaler.scale(weight.half().float()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (weight.item(), scaler.get_scale()) == (expected, 2**15)


def check_an_operation_runs_late_and_in_its_stream():
    x, side = values(1), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x.mul_(10)
    assert x.add_(1).item() == 2
    side.synchronize()
    assert x.item() == 20


def check_memory_that_is_reused_too_early_gives_the_new_values():
    x, side = values(1), torch.cuda.Stream()
    with torch.cuda.stream(side):
        y = x + 1
    del x
    other = values(7)
    side.synchronize()
    assert y.item() == other.item() + 1


def check_a_graph_freezes_addresses_and_host_scalars():
    inputs, scale = [values(1)], torch.tensor(2.0)
    graph, y = captured(lambda: inputs[0] * scale)
    scale.fill_(100)
    inputs[0].fill_(3)
    inputs.insert(0, values(50))
    assert y.item() != 2
    graph.replay()
    assert y.item() == 6


def check_a_graph_that_uses_released_memory_faults():
    held = [block(20 * MIB)]
    graph, _ = captured(lambda: held[0][:4] + 1)
    held.clear()
    torch.cuda.empty_cache()
    graph.replay()
    assert "illegal memory access" in raised(RuntimeError, torch.cuda.synchronize)
    sim.expect_refusal()


def check_an_index_out_of_range_is_a_late_assertion():
    y = values(1, 2)[torch.tensor([5]).cuda()]
    assert "device-side assert" in raised(RuntimeError, y.item)
    sim.expect_refusal()


def check_replays_draw_the_random_numbers_that_eager_calls_do():
    def draw():
        return functional.dropout(torch.randn(32, device="cuda")) + torch.randperm(32, device="cuda")

    host = torch.get_rng_state()
    torch.cuda.manual_seed(1)
    eager = [draw().tolist() for _ in range(2)]
    graph, y = captured(draw)
    torch.cuda.manual_seed(1)
    assert [(graph.replay(), y.tolist())[1] for _ in range(2)] == eager and eager[0] != eager[1]
    torch.cuda.manual_seed(2)
    assert draw().tolist() not in eager and torch.equal(torch.get_rng_state(), host)


def check_new_memory_holds_garbage():
    assert block(4).view(torch.uint32).item() == block(4096 * MIB)[-4:].view(torch.uint32).item() == sim.GARBAGE
    sim.change(GARBAGE=255)
    assert torch.empty(MIB, device="cuda:1").isnan().all()


def check_the_cpu_kernels_are_hidden_from_the_program():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.__name__)
            return op(*args, **(kwargs or {}))

    seen, x = [], torch.full((2, 2), 1 + 2**-20, device="cuda")
    y = x @ x
    with Log(), torch.autocast("cpu"), torch.inference_mode():
        torch.cuda.synchronize()
    assert not seen and y[0, 0].item() == 2 + 2**-18


def check_an_operation_with_no_cpu_kernel_raises():
    scale = functools.partial(torch._masked_scale, values(1), torch.ones(1, dtype=torch.uint8).cuda(), 2)
    assert "_masked_scale has no kernel for the CPU" in raised(NotImplementedError, scale)
