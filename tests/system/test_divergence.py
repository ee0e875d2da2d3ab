"""Each kind of difference from a reference. A scenario is recorded, then run again with FAULT set."""

import pytest

from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
def now(fault_step=2):
    return FAULT and step == fault_step


def around(middle):
    return chain(stem=nn.Linear(4, 4), middle=middle, head=nn.Linear(4, 2))


def emit(tensor):
    chain(source=Block(lambda m, x: tensor), fc=Block(lambda m, x: None, fc=nn.Linear(1, 1)))(None)


def infer(model, steps=4):
    global step
    for step in range(steps):
        model(torch.randn(3, 4))
""")


@pytest.fixture(scope="module", params=["digests", "values"])
def full(request):
    return request.param == "values"


@pytest.fixture(scope="module")
def scenario_run(module_work, full):
    recording = scenarios.run(module_work, "record good.tcgd --force" + " --full" * full)
    with_nan = [rank for rank, name in enumerate(scenarios.sources) if name == "test_the_same_nan_is_no_difference"]
    assert [stop["rank"] for stop in recording.stops] == with_nan
    commands = "reference good.tcgd" + " --strict" * full, "break divergence", "log *:out"
    return scenarios.run(module_work, *commands, env={"FAULT": 1})


@pytest.fixture
def strict(full):
    """Whether the run has `--strict`. One run serves for that and for the values."""
    return full


def assert_only_strict_stops(outcome, strict, text="", **fields):
    if strict:
        assert_fields(outcome.stop, **fields)
        assert text in outcome.text
    else:
        outcome.assert_healthy()


def assert_element(outcome, full, first_index, bad_count):
    assert_fields(outcome.stop, reason="divergence", probe="source:out", culprit="source")
    assert_fields(outcome.stop, first_index=first_index if full else None, bad_count=bad_count if full else None)


@scenarios.add("emit(torch.arange(12.0).view(3, 4)[[0, 2, 1] if FAULT else [0, 1, 2]])")
def test_swapped_rows(outcome, full):
    assert_element(outcome, full, 4, 8)


@scenarios.add("emit(torch.tensor([5.0, 1, -1]) * torch.tensor([1, -1, -1] if FAULT else 1))")
def test_paired_sign_flips(outcome, full):
    assert_element(outcome, full, 1, 2)


@scenarios.add("emit(torch.tensor([1.0, -0.0 if FAULT else 0.0]))")
def test_the_sign_of_zero(outcome, full):
    assert_element(outcome, full, 1, 1)


@scenarios.add("emit(torch.tensor([7, 2**53 + FAULT]))")
def test_an_int64_off_by_one(outcome, full):
    assert_element(outcome, full, 1, 1)
    assert not full or f"{2**53 + 1}, was {2**53}" in outcome.text


@scenarios.add("""
    x = torch.randn(4_000_000)
    x.view(torch.int32)[3_456_789] ^= FAULT
    emit(x)
""")
def test_one_bit_in_four_million_elements(outcome, full):
    assert_element(outcome, full, 3_456_789, 1)


@scenarios.add("""
    x = torch.randn(2, 3, 4, 5)
    emit(x.contiguous(memory_format=torch.channels_last) if FAULT else x)
    emit(torch.ones(1, 4).expand(3, 4) if FAULT else torch.ones(3, 4))
""")
def test_other_strides_are_no_difference(outcome):
    outcome.assert_healthy()


@scenarios.add("emit(torch.tensor([NAN, INF, -INF]))")
def test_the_same_nan_is_no_difference(outcome):
    assert [stop["reason"] for stop in outcome.stops] == ["nonfinite"]


@scenarios.add("""
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import offload_wrapper

    model = around(offload_wrapper(nn.Tanh()) if FAULT else nn.Tanh())
    train(nn.DataParallel(model) if FAULT and not torch.cuda.is_available() else model)
""")
def test_differently_wrapped_runs_line_up(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    def forward(m, x):
        results = {name: getattr(m, name)(x) for name in ("ba" if FAULT else "ab")}
        return results["a"] + results["b"]

    train(Block(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4)))
""")
def test_another_order_of_calls_is_no_difference(outcome):
    outcome.assert_healthy()


@scenarios.add("train(around(nn.Tanh()), steps=2 if FAULT else 4)")
def test_a_shorter_run_is_no_difference(outcome, scenario_run):
    outcome.assert_healthy()
    assert "the reference goes on beyond the end of this run" in scenario_run.report["notes"]


@scenarios.add("train(around(Block(lambda m, x: x.view(1, 3, 4) * 1 if now() else x * 1)))")
def test_another_shape(outcome, strict):
    text = "float32[1, 3, 4], was float32[3, 4]"
    assert_only_strict_stops(
        outcome, strict, text, probe="middle:out", culprit="middle", step=2, shape=[1, 3, 4], first_index=None
    )


@scenarios.add("emit(torch.zeros(4, dtype=torch.int32 if FAULT else torch.float32))")
def test_another_dtype_with_the_same_bits(outcome):
    assert_fields(outcome.stop, probe="source:out", culprit="source", dtype="int32")
    assert "int32[4], was float32[4]" in outcome.text


@scenarios.add("train(around(Block(lambda m, x: (now() and m.extra(x), x * 1)[1], extra=nn.Tanh())))")
def test_an_extra_call(outcome, strict):
    text = "is not in the reference"
    assert_only_strict_stops(outcome, strict, text, probe="middle.extra:in", culprit="middle", step=2, phase="forward")


@scenarios.add("train(around(Block(lambda m, x: (now() or m.side(x), x * 1)[1], side=nn.Tanh())))")
def test_a_missing_call(outcome, strict):
    text = "is in the reference, but not in this run"
    assert_only_strict_stops(outcome, strict, text, probe="middle.side:in", culprit="middle", step=2, phase="forward")


@scenarios.add("train(around(Block(lambda m, x: (FAULT or m.side(x), x * 1)[1], side=nn.Tanh())))")
def test_a_module_that_is_never_called_blames_the_one_that_called_it_in_the_reference(outcome, strict):
    assert_only_strict_stops(outcome, strict, probe="middle.side:in", culprit="middle", step=0)


@scenarios.add("train(around(Block(lambda m, x: x * 1 if now() else m.act(x), act=nn.Tanh())))")
def test_a_missing_call_that_changes_the_result(outcome):
    assert_fields(outcome.stop, culprit="middle", step=2, phase="forward")
    assert "middle.act:in" in outcome.text


@scenarios.add("infer(Block(lambda m, x: (m.fc(x), now(3) or m.side(x))[0], fc=nn.Linear(4, 4), side=nn.Tanh()))")
def test_a_call_missing_from_the_last_step_of_inference(outcome, strict):
    assert_only_strict_stops(outcome, strict, probe="side:in", culprit="", step=3)


@scenarios.add("infer(Block(lambda m, x: (m.fc(x), None if now(3) else x * 2), fc=nn.Linear(4, 4)))")
def test_the_very_last_output_is_missing(outcome, strict):
    assert_only_strict_stops(outcome, strict, probe=":out.1", culprit="", step=3)


@scenarios.add("train(around(Block(lambda m, x: x.detach() if now() else x * 1)))")
def test_a_detached_activation_is_found_in_its_step(outcome, strict):
    assert_fields(outcome.stop, step=2, phase="backward" if strict else "optimizer", culprit_certain=False)
    if strict:
        assert outcome.stop["culprit"] in ("middle", None)
    else:
        assert {"probe": "stem.weight:grad", "only_in": "reference"} in outcome.stop["suspects"]


@scenarios.add("train(around(Block(lambda m, x: spoil_gradient(x, 6, now(), 1e-3))))")
def test_a_gradient(outcome, full):
    assert_fields(outcome.stop, probe="middle:grad_in", culprit="middle", step=2, phase="backward")
    assert outcome.stop["first_index"] == (6 if full else None)


@scenarios.add("train(around(nn.Tanh()), loss=lambda y: y.sum() * (2 if now() else 1))")
def test_a_loss_outside_every_module(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=2)


@scenarios.add("""
    model = around(nn.Tanh())
    groups = [{"params": model.stem.parameters()}, {"params": model.head.parameters(), "lr": 0.2 if FAULT else 0.1}]
    train(model, torch.optim.SGD(groups, lr=0.1))
""")
def test_a_learning_rate(outcome):
    assert_fields(outcome.stop, probe="head.weight:param", culprit="head", step=0, phase="optimizer", call=0)


@scenarios.add("train(around(nn.BatchNorm1d(4, momentum=0.2 if FAULT else 0.1)))")
def test_a_buffer(outcome):
    assert_fields(outcome.stop, probe="middle.running_mean:buffer", culprit="middle", step=0, phase="optimizer")


@scenarios.add("train(around(nn.Dropout()), batch=lambda: (now() and torch.rand(1), torch.ones(3, 4))[1])")
def test_a_random_number_too_many(outcome):
    assert_fields(outcome.stop, probe="middle:out", culprit="middle", step=2)


@scenarios.add("""
    model = around(nn.Tanh())
    optimizer = sgd(model)
    for step in range(4):
        if not now():
            optimizer.zero_grad()
        model(torch.randn(3, 4)).sum().backward()
        optimizer.step()
""")
def test_a_forgotten_zero_grad(outcome):
    assert_fields(outcome.stop, probe="stem.weight:grad", step=2, phase="backward")


@scenarios.add("""
    model = around(nn.Tanh())
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    for step in range(4):
        optimizer.zero_grad()
        scaler.scale(spoil_gradient(model(torch.ones(3, 4)), 0, step == 1, INF).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
""")
def test_the_same_skipped_update_is_no_difference(outcome):
    outcome.assert_healthy()
