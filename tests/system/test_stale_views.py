"""A view whose base has been written to gets its autograd node when PyTorch chooses, and is probed all the same."""

import pytest

from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
import hashlib


def masked(module, x):
    '''Its result is a view of the whole of a product, which is written through another view.'''
    y = module.fc(x)
    y[..., 0] = 0
    return y


def halved(module, x):
    base = module.bases["base"] = module.fc(x) * 1
    half = base[..., :32]
    base.mul_(1.1)
    return half


def record(loss, *leaves):
    '''Print the order in which the nodes run, and the gradients' bits.'''
    order, unvisited, seen = [], [loss.grad_fn], set()
    while unvisited:
        node = unvisited.pop()
        if node is not None and node not in seen:
            seen.add(node)
            node.register_prehook(lambda _, name=node.name(): order.append(name))
            unvisited += [to for to, _ in node.next_functions]
    loss.backward()
    print(*order, *(hashlib.sha256(leaf.grad.numpy().tobytes()).hexdigest() for leaf in leaves))


bases, x = {}, torch.randn(2, 8, 64)
""")


@pytest.fixture(scope="module")
def scenario_run(module_work, bare):
    return scenarios.run(module_work, "break nonfinite", "log *")


OUTPUT = """
    model = chain(inner=Block(halved, fc=nn.Linear(64, 64), bases=bases))
    half = model(x)
    terms = [bases["base"].sin().sum(), bases["base"].cos().sum(), (half * 3).sum(), bases["base"].tanh().sum()]
    record(sum(terms), model.inner.fc.weight)
"""


@scenarios.add(OUTPUT)
def test_an_output(unharmed):
    for probe in ":grad_out", "inner:grad_out":
        [line] = [line for line in unharmed.log if line.probe == probe]
        assert line.tensor == "float32[2, 8, 32]" and "min 3, max 3" in line.stats
    assert unharmed.probes.index(":grad_out") < unharmed.probes.index("inner:grad_out")


@scenarios.add("torch._C._set_view_replay_enabled(True)\n" + OUTPUT.replace("\n    ", "\n"))
def test_an_output_whose_views_are_replayed(unharmed):
    assert len(unharmed.moments("inner:grad_out")) == 1


@scenarios.add("""
    inner = Block(lambda _, half, base: base.sin().sum() + base.cos().sum() + (half * 3).sum() + base.tanh().sum())
    model = chain(fc=nn.Linear(64, 64), inner=inner)
    base = model.fc(x) * 1
    half = base[..., :32]
    base.mul_(1.1)
    record(inner(half, base), model.fc.weight)
""")
def test_an_input(unharmed):
    [line] = [line for line in unharmed.log if line.probe.endswith(":grad_in.0")]
    assert line.tensor == "float32[2, 8, 32]" and "min 3, max 3" in line.stats


@scenarios.add("""
    model = chain(first=Block(masked, fc=nn.Linear(64, 64)), same=nn.Identity(), last=nn.Linear(64, 2))
    record(model(x).square().sum(), model.first.fc.weight)
""")
def test_from_one_module_to_the_next(unharmed):
    gradients = [probe for probe in unharmed.probes if ":grad_" in probe]
    assert gradients[:4] == [":grad_out", "last:grad_out", "last:grad_in", "first:grad_out"]


@scenarios.add("""
    model = Block(lambda m: m.rows[0], weight=nn.Parameter(torch.randn(4, 4)), rows=[])
    model.rows.append(model.weight[:2])
    optimizer = sgd(model)
    for step in range(4):
        optimizer.zero_grad()
        rows = model()
        record(model.weight.sin().sum() + model.weight.cos().sum() + rows.tanh().sum(), model.weight)
        optimizer.step()
""")
def test_a_kept_view_of_a_parameter(unharmed):
    assert unharmed.moments(":grad_out") == [(1, 0), (2, 0), (3, 0)]


@scenarios.add("""
    def clamped(_, x):
        flat = x.flatten()
        with torch.no_grad():
            x.clamp_(-1, 1)
        return flat

    model = chain(fc=nn.Linear(64, 64), inner=Block(clamped))
    record(model(x[0]).square().sum(), model.fc.weight)
""")
def test_a_view_of_an_input_that_is_written_without_grad(unharmed):
    assert len(unharmed.moments("inner:grad_out")) == len(unharmed.moments("inner:grad_in")) == 1


@scenarios.add("""
    model = chain(inner=Block(halved, fc=nn.Linear(64, 64), bases=bases))
    half = model(x)
    bases["base"].mul_(2)
    record(half.square().sum(), model.inner.fc.weight)
""")
def test_another_write_before_the_use(unharmed):
    pass


@scenarios.add("""
    model = chain(first=Block(masked, fc=nn.Linear(64, 64)), last=Block(lambda _, x: spoil_gradient(x, 5)))
    model(x).sum().backward()
""")
def test_a_fault_in_the_module_that_is_given_it(outcome):
    assert_fields(outcome.stop, probe="last:grad_in", culprit="last", culprit_certain=True, first_index=5)


@scenarios.add("""
    model = Block(lambda m, x: spoil_gradient(m.first(x), 5), first=Block(masked, fc=nn.Linear(64, 64)))
    model(x).sum().backward()
""")
def test_a_fault_in_the_caller(outcome):
    assert_fields(outcome.stop, probe="first:grad_out", culprit="", culprit_certain=True, first_index=5)


@scenarios.add("""
    base = x.requires_grad_() * 2
    view = base[0]
    view.retain_grad()
    early = (view * 3).sum()
    base.mul_(2)
    (Block(lambda m, view, base: base.sum())(view, base) + early).backward()
    print(view.grad.unique())
""")
def test_a_view_that_retains_its_gradient_still_gets_it(outcome):
    assert outcome.stdout == "tensor([3.])\n"
