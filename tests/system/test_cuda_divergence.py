"""Lining up a graph's replays with an eager recording. Each scenario runs twice: eager, and then with FAULT set."""

import pytest

import devices
from harness import assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

#: `serve` runs the model on each batch number, and in the second run does that through a graph.
COMMON = """
def feed(model, x, number, fault=None):
    x.data.copy_(ramp(-100 * number))
    model.gate.values.copy_(ramp(number, fault))


def serve(numbers, warm_on=(0, 0, 0), drift_at=None, eager_warm_on=(), eager_numbers=range(1, 6)):
    torch.set_grad_enabled(False)
    model, x = Net(), ramp(0).cuda()
    for number in warm_on if FAULT else eager_warm_on:
        feed(model, x, number)
        model(x)
    run = capture(model, x, warm_up=0)[0].replay if FAULT else lambda: model(x)
    for number in numbers if FAULT else eager_numbers:
        feed(model, x, number, 0.125 if FAULT and number == drift_at else None)
        run()
"""
scenarios = Scenarios(devices.TOOLS + COMMON)


@pytest.fixture(scope="module")
def recorded(module_cuda):
    scenarios.run(module_cuda, "record eager.tcgd --full", "log gate:out").expect("clean")
    return module_cuda


@pytest.fixture(scope="module")
def scenario_run(recorded):
    commands = "reference eager.tcgd", "break divergence", "log gate:out", "record graph.tcgd"
    return scenarios.run(recorded, *commands, env={"FAULT": 1})


def test_compare_lines_up_the_recordings_alike(recorded, scenario_run):
    keys = "step", "probe", "call", "culprit", "culprit_certain"
    ranks = recorded.query("compare", "eager.tcgd", "graph.tcgd")["ranks"]
    stops = {stop["rank"]: stop for stop in reversed(scenario_run.stops)}
    live = {name: columns([stops[i]], *keys) if i in stops else "match" for i, name in enumerate(scenarios.sources)}
    offline = [columns([rank["first"]], *keys) if rank["first"] else rank["result"] for rank in ranks]
    assert dict(zip(scenarios.sources, offline, strict=True)) == live


def pairings(scenario_run, request):
    rank = list(scenarios.sources).index(request.function.__name__)
    runs = (run for run in scenario_run.report["pairings"] if run["rank"] == rank)
    return [(run["step"], run["reference_step"], run["count"]) for run in runs]


def assert_drift(outcome, replay, reference_step):
    assert_fields(outcome.stop, probe="gate:out", replay=replay, first_index=8, bad_count=1, value=0.125)
    assert outcome.stop["reference"]["step"] == reference_step


@scenarios.add("serve(range(1, 6), warm_on=(1, 1, 1))")
def test_a_warm_up_on_the_first_batch(outcome, scenario_run, request):
    outcome.assert_healthy()
    assert pairings(scenario_run, request) == [(0, 0, 1), (3, 0, 5)]


@scenarios.add("serve(range(1, 6), warm_on=(1, 1, 1), drift_at=1)")
def test_a_fault_in_the_first_replay(outcome):
    assert_drift(outcome, 1, 0)


@scenarios.add("serve(range(1, 6), warm_on=(1, 2, 3), drift_at=2)")
def test_replays_that_start_again(outcome):
    assert_drift(outcome, 2, 1)


@scenarios.add("serve(range(3, 6), warm_on=(1, 2), drift_at=3)")
def test_replays_that_carry_on(outcome, scenario_run, request):
    assert_drift(outcome, 1, 2)
    assert pairings(scenario_run, request) == []


@scenarios.add("serve(range(1, 6), warm_on=(7, 8), eager_warm_on=(9, 9, 9), drift_at=5)")
def test_a_reference_with_a_warm_up_of_its_own(outcome):
    assert_drift(outcome, 5, 7)


@scenarios.add("serve(range(1, 3), warm_on=(0,) * 11, eager_numbers=(1, 2))")
def test_a_warm_up_that_is_longer_than_the_reference(outcome, scenario_run):
    outcome.assert_healthy()
    assert "after-reference" not in scenario_run.not_covered


@scenarios.add("serve((0, 0, 1, 2, 3, 4, 5))")
def test_replays_that_only_warm_up(outcome):
    outcome.assert_healthy()


@scenarios.add("serve((1, 1, 1), warm_on=(1,))")
def test_an_input_that_is_never_refreshed(outcome):
    assert_fields(outcome.stop, probe=":in", replay=2, culprit="<script>")


@scenarios.add("serve((0, 0, 0, 0))")
def test_an_input_that_is_never_filled(outcome):
    assert_fields(outcome.stop, probe=":in", replay=1, bad_count=18)


@scenarios.add("serve((0, 2, 3))")
def test_a_first_replay_with_the_wrong_input(outcome):
    assert_fields(outcome.stop, probe=":in", replay=1)


@scenarios.add("""
    model, x = Net(), ramp(0).cuda()
    for number in range(1, 5):
        feed(model, x, 9 if FAULT and number == 2 else number, 0.125 if FAULT and number == 3 else None)
        model(x)
""")
def test_another_input_in_a_run_without_graphs(outcome):
    assert_fields(outcome.stop, probe=":in", step=1, first_index=1)


TRAINING = """
    model, x, seed = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def run():
        optimizer.zero_grad()
        model(x).backward(seed)

    if FAULT:
        run = capture(run)[0].replay
    for number in range(1, 5):
        feed(model, x, number)
        model.gate.gradient.copy_(ramp(1, 0.125 if FAULT and number == {at} else None))
        run()
        optimizer.step()
"""


@scenarios.add(TRAINING.format(at=0))
def test_a_warm_up_within_the_first_step(outcome):
    outcome.assert_healthy()
    assert outcome.moments("gate:out")[:5] == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0)]


@scenarios.add(TRAINING.format(at=1))
def test_a_fault_in_backward_within_the_first_step(outcome):
    assert_fields(outcome.stop, probe="gate:grad_in", step=0, call=3, replay=1, first_index=8, culprit="gate")


@scenarios.add("""
    model, x, seed = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    if FAULT:
        model = torch.cuda.make_graphed_callables(model, (ramp(7).cuda().requires_grad_(),))
    for number in range(1, 5):
        feed(model, x, number, 0.125 if FAULT and number == 4 else None)
        optimizer.zero_grad()
        model(x).backward(seed)
        optimizer.step()
""")
def test_make_graphed_callables(outcome):
    assert_drift(outcome, 4, 3)


@scenarios.add("""
    class Scaled(Net):
        def forward(self, x, scale):
            return super().forward(x)

    model, x, scale = Scaled(), ramp(0).cuda(), torch.tensor(1.0)
    run = capture(model, x, scale)[0].replay if FAULT else lambda: model(x, scale)
    for number in range(1, 4):
        feed(model, x, number)
        scale.fill_(number)
        run()
""")
def test_a_value_of_the_host_is_frozen_at_capture(outcome):
    assert_fields(outcome.stop, probe=":in.1", replay=2, value=1)


@scenarios.add("""
    torch.set_grad_enabled(False)
    model, x = Net(), ramp(0).cuda()
    for number in range(1, 5):
        if FAULT and number in (1, 3):
            graph, _ = capture(model, x)
        feed(model, x, 0 if FAULT and number < 3 else number)
        graph.replay() if FAULT else model(x)
""")
def test_a_later_capture_does_not_excuse_a_replay(outcome):
    assert_fields(outcome.stop, probe=":in", graph=1, replay=1)


def again(work, source, *options):
    """Run another program in the first scenario's place."""
    work.write(source, name="other.py")
    return work.run(" ".join(["reference eager.tcgd", *options]), args=["other"], env={"FAULT": 1})


def test_by_inputs_the_order_is_free(recorded):
    result = again(recorded, "serve((4, 2, 5, 1, 3))", "--align inputs").expect("clean")
    assert [run["reference_step"] for run in result.report["pairings"]] == [3, 1, 4, 0, 2]
    stop = again(recorded, "serve((4, 2, 5), drift_at=2)", "--align inputs").stop
    assert_fields(stop, probe="gate:out", replay=2, first_index=8)


def test_by_inputs_no_row_is_never_a_match(recorded):
    result = again(recorded, "serve((1, 9, 2, 2))", "--align inputs").expect("inconclusive")
    assert result.not_covered["unpaired"]["count"] == 2 * 12


def test_inputs_that_come_one_replay_late_are_not_clean(recorded):
    assert again(recorded, "serve(range(5))").expect("inconclusive").not_covered["unpaired"]["count"] == 12


def test_by_steps_a_warm_up_is_a_divergence(recorded):
    assert_fields(again(recorded, "serve(range(1, 6))", "--align steps").stop, probe=":in", step=0)


@pytest.mark.parametrize(("tolerance", "verdict"), [("--rel-l2 0.5", "clean"), ("--rel-l2 0.1", "stopped"),
                                                    ("--atol 24", "clean"), ("--atol 23", "stopped")])  # fmt: skip
def test_tolerances(recorded, tolerance, verdict):
    """The fault is 23.875 in one element, and 0.19 of the norm."""
    result = again(recorded, "serve(range(1, 6), drift_at=3)", tolerance).expect(verdict)
    assert verdict == "clean" or result.stop["first_index"] == 8
