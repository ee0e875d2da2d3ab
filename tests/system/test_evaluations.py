"""An evaluation between two updates does not shift what the next training step is compared with.

EVALUATE lists the steps after which a run evaluates. Each scenario is held against a reference that does so at others.
"""

import pytest

from harness import assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
EVALUATE = {int(word) for word in os.environ["EVALUATE"].split()}
BATCH = torch.randn(3, 4)


def make(*extra):
    bad = Block(lambda m, x: x * (1.01 if FAULT and step == 3 and m.training and torch.is_grad_enabled() else 1))
    return chain(stem=nn.Linear(4, 4), drop=nn.Dropout(), bad=bad, head=nn.Linear(4, 2))


def evaluate(model, batches=2, context=torch.no_grad, batch=lambda i: torch.full((5, 4), i + 1.0)):
    model.eval()
    with context():
        for i in range(batches if step in EVALUATE else 0):
            model(batch(i))
    model.train()


def loop(model, after=lambda: None, before=lambda x: None, between=lambda: None, batch=lambda: torch.randn(3, 4), n=1):
    global step
    optimizer = sgd(model)
    for step in range(5):
        optimizer.zero_grad()
        for _ in range(n):
            x = batch()
            before(x)
            model(x).square().mean().backward()
            between()
        optimizer.step()
        after()


model = make()
""")

LOOPS = {
    "plain": "loop(model, lambda: evaluate(model))",
    "inference_mode": "loop(model, lambda: evaluate(model, context=torch.inference_mode))",
    "with_gradients_on": "loop(model, lambda: evaluate(model, context=torch.enable_grad))",
    "on_the_training_batch": "loop(model, lambda: evaluate(model, batch=lambda i: BATCH), batch=lambda: BATCH)",
    "more_batches": "loop(model, lambda: evaluate(model, batches=1 + len(EVALUATE)))",
    "accumulation": "loop(model, lambda: evaluate(model), n=2)",
    "between_micro_batches": "loop(model, between=lambda: evaluate(model), n=2)",
    "of_a_copy": "other = make()\nloop(model, lambda: evaluate(other))",
    "with_a_teacher": """
        teacher = make().eval()
        model(BATCH)
        loop(model, lambda: evaluate(model), torch.no_grad()(teacher))
    """,
    "with_a_rollout": "loop(model, lambda: evaluate(model), torch.no_grad()(lambda x: model(x + 1)))",
    "with_a_pass_that_is_dropped": "loop(model, lambda: evaluate(model), lambda x: model(x + 1))",
    "with_gradients_of_its_own": """
        def forces(m, x):
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                return torch.autograd.grad(m.energy(x).square().sum(), x)[0]

        field = Block(forces, energy=nn.Linear(4, 1).requires_grad_(False))
        loop(model, lambda: evaluate(field))
    """,
}
scenarios.sources.update({name: f"if True:\n{source}" if "\n " in source else source for name, source in LOOPS.items()})
SCHEDULES = {"never": "", "odd": "1 2 4", "even": "0 2"}


@pytest.fixture(scope="module")
def recorded(module_work):
    for name, steps in SCHEDULES.items():
        scenarios.run(module_work, f"record {name}.tcgd", env={"EVALUATE": steps}).expect("clean")
    return module_work


@pytest.mark.parametrize(("reference", "own"), [("never", "odd"), ("odd", "never"), ("even", "odd"), ("odd", "odd")])
def test_a_healthy_run_agrees(recorded, reference, own):
    result = scenarios.run(
        recorded, f"reference {reference}.tcgd", "break divergence", env={"EVALUATE": SCHEDULES[own]}
    )
    assert result.stdout.count(" exits 0") == len(LOOPS)
    result.expect("clean")
    assert ("not-recorded" in result.not_covered) == (own == "odd" != reference)
    answer = recorded.query("compare", f"{reference}.tcgd", f"{own}.tcgd")
    assert_fields(answer, result="match", first=None, doubts=[])
    assert (answer["counts"]["left-out"] > 0) == (own != reference)


@pytest.mark.parametrize(
    ("reference", "own", "noise"), [("never", "odd", None), ("odd", "never", "even"), ("even", "odd", "never")]
)
def test_a_fault_in_the_training_step_is_found(recorded, reference, own, noise):
    options = ("--noise", f"{noise}.tcgd") if noise else ()
    commands = " ".join((f"reference {reference}.tcgd", *options)), "break divergence", "record bad.tcgd --force"
    result = scenarios.run(recorded, *commands, env={"EVALUATE": SCHEDULES[own], "FAULT": 1})
    expected = [(rank, 3, "bad:out", "bad") for rank in range(len(LOOPS))]
    assert sorted(columns(result.stops, "rank", "step", "probe", "culprit")) == expected
    answer = recorded.query("compare", f"{reference}.tcgd", "bad.tcgd", *options)
    assert columns([rank["first"] for rank in answer["ranks"]], "rank", "step", "probe", "culprit") == expected


differences = Scenarios(scenarios.common)
differences.sources = {
    "data_of_an_evaluation": "loop(model, lambda: evaluate(model, batch=lambda i: torch.full((5, 4), 1.0 + FAULT)))",
    "data_of_a_rollout": "loop(model, before=torch.no_grad()(lambda x: model(x + (FAULT and step == 2))))",
    "data_in_eval_mode": """
def after():
    if FAULT and step == 1:
        model(torch.ones(5, 4))


loop(model.eval(), after, batch=lambda: BATCH + (FAULT and step == 2))
""",
    "state_that_an_evaluation_changes": """
model = chain(norm=nn.BatchNorm1d(4), head=nn.Linear(4, 2))
loop(model, torch.no_grad()(lambda: FAULT and step == 1 and model(BATCH)))
""",
}


def test_what_does_differ_around_an_evaluation(work):
    differences.run(work, "record good.tcgd", env={"EVALUATE": "1"}).expect("clean")
    commands = "reference good.tcgd", "break divergence", "record bad.tcgd"
    result = differences.run(work, *commands, env={"EVALUATE": "1", "FAULT": 1})
    expected = [(0, 2, ":in"), (1, 2, ":in"), (2, 2, ":in"), (3, 2, "norm.running_mean:buffer")]
    assert sorted(columns(result.stops, "rank", "step", "probe")) == expected
    assert next(stop for stop in result.stops if stop["rank"] == 2)["shape"] == [3, 4]
    firsts = [rank["first"] for rank in work.query("compare", "good.tcgd", "bad.tcgd")["ranks"]]
    assert columns(firsts, "rank", "step", "probe") == expected


def test_a_recording_without_gradients_leaves_a_doubt(work):
    plain = Scenarios(scenarios.common)
    plain.sources = {"plain": LOOPS["plain"]}
    plain.run(work, "record good.tcgd *:out", env={"EVALUATE": "2"}).expect("clean")
    plain.run(work, "reference good.tcgd", "break divergence", "record own.tcgd *:out", env={"EVALUATE": "1"}).expect(
        "inconclusive"
    )
    assert_fields(work.query("compare", "good.tcgd", "own.tcgd"), result="inconclusive", first=None)
