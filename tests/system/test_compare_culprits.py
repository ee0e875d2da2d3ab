"""`compare` on two recordings names the place, culprit and certainty that the live run was stopped at."""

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
    commands = "reference good.tcgd --strict", "break divergence", "record bad.tcgd"
    return scenarios.run(module_work, *commands, env={"FAULT": 1})


@pytest.fixture(scope="module")
def answer(scenario_run, module_work):
    return module_work.query("compare", "good.tcgd", "bad.tcgd", "--strict")


@pytest.fixture
def place(outcome, answer):
    """The scenario's first divergence, which must be its stop."""
    first = answer["ranks"][outcome.stop["rank"]]["first"]
    keys = "step", "phase", "probe", "call", "culprit"
    assert columns([first], *keys) == columns([outcome.stop], *keys)
    return first


@pytest.fixture
def first(outcome, place):
    assert place["culprit_certain"] == outcome.stop["culprit_certain"]
    return place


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
def test_a_backward_between_children(outcome, place):
    """Only a run that stands at the gradient has the autograd graph, which shows who else used the output."""
    assert outcome.stop["culprit_certain"]
    assert_fields(place, probe="block.inner:grad_out", culprit="block", culprit_certain=False)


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
def test_the_loss_of_a_second_model(place):
    assert_fields(place, probe="Critic:grad_out", culprit="<script>")


@scenarios.add("train(around(lambda m, x: spoil(m.inner(x), 1, due(), 1)))")
def test_an_output(first):
    assert_fields(first, probe="block:out", culprit="block", culprit_certain=True)


@scenarios.add("""
    model = around(lambda m, x: m.inner(x))
    train(chain(model=model, tail=Block(lambda m, x: model.head(spoil(x.repeat(1, 2), 1, due(), 1)))))
""")
def test_a_caller_that_does_not_own_the_module(first):
    assert_fields(first, probe="model.head:in", call=1, culprit="tail", culprit_certain=True)


@scenarios.add("""
    source = Block(lambda m: m.fc(spoil(torch.ones(3, 4), 1, due(), 1)), fc=nn.Linear(4, 4))
    train(around(lambda m, x: x + m.source(), source=source))
""")
def test_a_caller_that_takes_no_tensor(first):
    assert_fields(first, probe="block.source.fc:in", culprit="block.source", culprit_certain=True)


@scenarios.add("""
    import tcgd

    def forward(m, x):
        tcgd.probe("hidden", spoil(x, 1, due(), 1).detach())
        return m.inner(x)

    train(around(forward))
""")
def test_an_explicit_probe(first):
    assert_fields(first, probe="hidden:out", culprit="block", culprit_certain=True)


@scenarios.add("""
    scale = Block(lambda m, x: x * 1)
    train(around(lambda m, x: m.inner(spoil(m.scale(x.detach().to_sparse()).to_dense(), 1, due(), 1)), scale=scale))
""")
def test_a_tensor_that_could_not_be_scanned_leaves_a_doubt(first):
    assert_fields(first, probe="block.inner:in", culprit="block", culprit_certain=False)


@scenarios.add("""
    model = around(lambda m, x: m.inner(x))
    train(chain(model=model, tail=Block(lambda m, x: (due() or model.head(torch.ones(4)), x * 1)[1])))
""")
def test_a_missing_call_blames_its_caller_in_the_reference(first):
    assert_fields(first, probe="model.head:in", difference="missing", culprit="tail")


@scenarios.add("""
    model = around(lambda m, x: m.inner(x if due() else m.more(x)), more=nn.Identity())
    optimizer = sgd(model)
    for step in range(3):
        model(torch.ones(3, 4)).sum().backward()
        if FAULT:
            with torch.no_grad():
                model(torch.zeros(5, 4))
        optimizer.step()
""")
def test_an_evaluation_does_not_hide_a_missing_call_before_it(place):
    assert_fields(place, probe="block.more:in", step=2, difference="missing", culprit="block")


patterns = Scenarios("""
def train_two(change):
    global step
    generator, critic = chain(stem=nn.Linear(4, 4)), chain(fc=nn.Linear(4, 1))
    critic.__class__ = type("Critic", (nn.Sequential,), {})
    optimizer = torch.optim.SGD([*generator.parameters(), *critic.parameters()], lr=0.01)
    for step in range(3):
        critic(generator(torch.randn(3, 4))).sum().backward()
        critic.fc.bias.data.add_(change and step == 1)
        optimizer.step()
""")
patterns.sources = {"weight": "train_two(FAULT)"}


def test_a_pattern_matches_in_every_model_and_leaves_its_weights_unchecked(work):
    patterns.run(work, "record good.tcgd").expect("clean")
    stop = patterns.run(work, "reference good.tcgd", "break divergence fc", "record bad.tcgd", env={"FAULT": 1}).stop
    for first in stop, work.query("compare", "good.tcgd", "bad.tcgd", "fc")["first"]:
        assert_fields(first, probe="Critic.fc:out", step=2, culprit="Critic.fc", culprit_certain=False)
    late = work.query("compare", "good.tcgd", "bad.tcgd", "--steps", "2:")["first"]
    assert_fields(late, probe="Critic.fc:out", culprit_certain=False)
