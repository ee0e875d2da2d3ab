"""Compiled autograd builds the same graphs with tcgd as without, and its gradients are probed."""

import pytest

from harness import PRELUDE, assert_fields
from scenarios import TOOLS, Scenarios

pytestmark = pytest.mark.fork_server

COMMON = """
import torch._inductor.compile_fx  # the first compilation would import most of it, in every scenario
from torch._dynamo import compiled_autograd, utils


def train_compiled(model, backend="aot_eager", steps=3, batch=lambda: torch.randn(3, 4)):
    global step
    optimizer = sgd(model)
    compiler = lambda graph: torch.compile(graph, backend=backend, fullgraph=True, dynamic=True) if backend else graph
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(batch()).square().sum()
        with compiled_autograd._enable(compiler):
            loss.backward()
        optimizer.step()
    print([parameter.tolist() for parameter in model.parameters()])
    print(dict(utils.counters["compiled_autograd"]), utils.counters["stats"]["unique_graphs"])
    print(dict(utils.counters["graph_break"]))


def net(middle=None):
    residual = Block(lambda m, x: x + m.up(x).tanh() * x, up=nn.Linear(4, 4))
    return chain(fc=nn.Linear(4, 4), middle=middle or residual, head=nn.Linear(4, 2))
"""
scenarios = Scenarios(COMMON)


@pytest.fixture(scope="module")
def scenario_run(module_work, bare):
    return scenarios.run(module_work, "break nonfinite", "log *")


@scenarios.add("train_compiled(net())")
def test_one_graph(unharmed):
    for probe in "middle:grad_out", "middle:grad_in", "middle.up:grad_in":
        assert unharmed.moments(probe) == [(0, 0), (1, 0), (2, 0)]


@scenarios.add("train_compiled(net(), backend='eager')")
def test_the_eager_back_end(unharmed):
    assert len(unharmed.moments("middle:grad_in")) == 3


@scenarios.add("train_compiled(torch.compile(net(), backend='aot_eager', fullgraph=True))")
def test_a_forward_pass_that_is_compiled_too(unharmed):
    assert len(unharmed.moments("middle:grad_in")) == 3


@scenarios.add("""
    def backend(graph, inputs):
        print("tcgd" in graph.code)
        return graph.forward

    train_compiled(net(), backend=backend)
""")
def test_a_back_end_of_the_program_gets_no_probes(unharmed, scenario_run):
    assert "<compiled autograd>" in scenario_run.not_covered["compiled"]["names"]


@scenarios.add("train_compiled(torch.compile(net(), backend='aot_eager'), backend=None)")
def test_a_graph_that_is_run_as_it_is(unharmed):
    assert len(unharmed.moments("middle:grad_in")) == len(unharmed.moments(":grad_out")) == 3


@scenarios.add("""
    model = net()
    model.head.weight.register_hook(lambda gradient: gradient * 2)
    train_compiled(model)
""")
def test_hooks_of_the_program_still_run(unharmed):
    pass


@scenarios.add("train_compiled(net(Block(lambda _, x: (x * 0).sqrt())))")
def test_a_bad_gradient_of_an_input(outcome):
    assert_fields(outcome.stop, probe="middle:grad_in", culprit="middle", phase="backward", step=0)


@scenarios.add("train_compiled(net(Block(lambda m, x: (m.up(x) * 0).sqrt(), up=nn.Linear(4, 4))))")
def test_a_bad_gradient_of_an_output(outcome):
    assert_fields(outcome.stop, probe="middle.up:grad_out", culprit="middle", culprit_certain=True)


def test_inductor_has_the_gradients_of_eager_mode(work):
    program = """
        if len(sys.argv) > 1:
            train_compiled(net(), backend="inductor")
        else:
            train(net(), steps=3, loss=lambda y: y.square().sum())
    """
    work.write(PRELUDE, TOOLS, COMMON, program)
    env = {"TORCHINDUCTOR_CACHE_DIR": work / "cache", "TORCHINDUCTOR_COMPILE_THREADS": 1}
    eager = work.run("record eager.tcgd --full").expect("clean")
    compiled = work.run("reference eager.tcgd --rel-l2 1e-4", args=["compile"], env=env).expect("clean")
    assert compiled.report["coverage"] == eager.report["coverage"]


def test_probes_that_are_declined_are_listed(work):
    work.write(PRELUDE, TOOLS, COMMON, "train_compiled(net(), backend='eager')")
    result = work.run("probe --outside-compiled", "break nonfinite").expect("clean")
    assert result.not_covered["compiled"]["names"] == ["<compiled autograd>"]
    assert not any("inside compiled code" in note for note in result.report["notes"])
