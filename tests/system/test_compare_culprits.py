"""`compare` on two recordings names the place and culprit that the live run was stopped at."""

import pytest

from harness import assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
def due():
    return FAULT and step >= 2


def around(function, **more):
    return chain(stem=nn.Linear(4, 4), block=Block(function, inner=nn.Linear(4, 4), **more), head=nn.Linear(4, 2))
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    scenarios.run(module_work, "record good.tcgd").expect("clean")
    return scenarios.run(module_work, "reference good.tcgd", "break divergence", "record bad.tcgd", env={"FAULT": 1})


@pytest.fixture(scope="module")
def answer(scenario_run, module_work):
    return module_work.query("compare", "good.tcgd", "bad.tcgd")


@pytest.fixture
def first(outcome, answer):
    """The scenario's first divergence, which must be its stop."""
    first = answer["ranks"][outcome.stop["rank"]]["first"]
    keys = "step", "phase", "probe", "call", "culprit"
    assert columns([first], *keys) == columns([outcome.stop], *keys)
    return first


@scenarios.add("train(around(lambda m, x: m.inner(spoil(x, 1, due(), 1))))")
def test_the_code_between_children(first):
    assert_fields(first, probe="block.inner:in", culprit="block", culprit_certain=True)


@scenarios.add("""
    layers = nn.ModuleList([nn.Linear(4, 4)])
    train(around(lambda m, x: m.layers[0](spoil(m.layers[0](m.inner(x)), 1, due(), 1)), layers=layers))
""")
def test_a_second_call_through_a_container(first):
    assert_fields(first, probe="block.layers.0:in", call=1, culprit="block")


@scenarios.add("train(around(lambda m, x: m.inner(x)), batch=lambda: spoil(torch.randn(3, 4), 1, due(), 1))")
def test_the_data(first):
    assert_fields(first, probe=":in", culprit="<script>")


@scenarios.add("train(around(lambda m, x: m.inner(spoil_gradient(x, 1, due(), 1))))")
def test_a_backward(first):
    assert_fields(first, probe="block:grad_in", culprit="block")


@scenarios.add("train(around(lambda m, x: spoil_gradient(m.inner(x), 1, due(), 1)))")
def test_a_backward_between_children(first):
    assert_fields(first, probe="block.inner:grad_out", culprit="block", culprit_certain=False)


@scenarios.add("""
    model = around(lambda m, x: m.inner(x))
    optimizer = sgd(model)
    optimizer.register_step_pre_hook(lambda *_: model.block.inner.bias.data.add_(due()) is None or None)
    train(model, optimizer)
""")
def test_an_update(first):
    assert_fields(first, probe="block.inner.bias:param", culprit="block.inner")


@scenarios.add("train(around(lambda m, x: m.inner(m.more(x) if due() else x), more=nn.Identity()))")
def test_a_call_that_the_reference_lacks(first):
    assert_fields(first, probe="block.more:in", difference="extra")


@scenarios.add("train(around(lambda m, x: m.inner(x if due() else m.more(x)), more=nn.Identity()))")
def test_a_call_that_the_run_lacks(first):
    assert_fields(first, probe="block.more:in", difference="missing")


@scenarios.add("train(around(lambda m, x: m.inner(x)[: 2 if FAULT and step else 3]))")
def test_the_earliest_of_all_ranks_comes_first(first, answer):
    assert_fields(first, probe="block:out", step=1, difference="shape", shape=[2, 4], reference_shape=[3, 4])
    assert answer["first"] == first


@scenarios.add("""
    model = around(lambda m, x: m.inner(x))
    train(model, loss=lambda y: y.sum() + spoil_gradient(model.head.bias, 1, due(), 1).sum())
""")
def test_a_parameters_gradient_may_come_from_a_penalty(first):
    assert_fields(first, probe="head.bias:grad", culprit_certain=False)


@scenarios.add("""
    generator, critic = chain(fc=nn.Linear(4, 4)), chain(fc=nn.Linear(4, 1))
    critic.__class__ = type("Critic", (nn.Sequential,), {})
    optimizers = sgd(generator), sgd(critic)
    for step in range(4):
        (critic(generator(torch.randn(3, 4))).sum() * (1 + due())).backward()
        for optimizer in optimizers:
            optimizer.step()
""")
def test_the_loss_of_a_second_model(first):
    assert_fields(first, probe="Critic:grad_out", culprit="<script>")
