"""What a run is given is the source of a divergence: weights, hyperparameters, labels, and a resume's state."""

import pytest

from harness import PRELUDE, assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
def small():
    torch.manual_seed(0)
    return chain(fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), head=nn.Linear(4, 2))
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    scenarios.run(module_work, "record good.tcgd").expect("clean")
    return scenarios.run(module_work, "reference good.tcgd", "break divergence", "record bad.tcgd", env={"FAULT": 1})


@pytest.fixture(scope="module")
def answer(scenario_run, module_work):
    return module_work.query("compare", "good.tcgd", "bad.tcgd")


@pytest.fixture
def stop(outcome, answer):
    """The scenario's stop, which `compare` must find too."""
    keys = "step", "probe", "culprit", "source"
    first = {"source": None} | answer["ranks"][outcome.stop["rank"]]["first"]
    assert columns([first], *keys) == columns([outcome.stop], *keys)
    return outcome.stop


@scenarios.add("""
    model = small()
    model.head.weight.data *= 1 + FAULT
    train(model)
""")
def test_a_starting_weight(stop, outcome):
    assert_fields(stop, probe="head:out", step=0, source="head.weight:param")
    assert "The source is a weight: head.weight:param is 2 times the reference's." in outcome.text
    assert "seed" not in outcome.text


@scenarios.add("""
    model = small().eval()
    model.norm.running_mean += FAULT
    model(torch.ones(3, 4))
""")
def test_a_buffer(stop):
    assert_fields(stop, probe="norm:out", source="norm.running_mean:buffer")


@scenarios.add("""
    torch.manual_seed(0)
    model, x = nn.MultiheadAttention(4, 2), torch.randn(3, 4)
    model.out_proj.bias.data += FAULT
    model(x, x, x)
""")
def test_the_weight_of_a_child_that_is_never_called(stop):
    assert_fields(stop, culprit="", source="out_proj.bias:param")


@scenarios.add("""
    model = small()

    def batch():
        if FAULT and step == 2:
            with torch.no_grad():
                model.fc.bias.clamp_(min=0.4)
        return torch.randn(3, 4)

    train(model, batch=batch)
""")
def test_a_weight_that_the_script_has_written(stop):
    assert_fields(stop, probe="fc:out", step=2, source="fc.bias:param")


@scenarios.add("""
    model = small()
    train(model, torch.optim.Adam(model.parameters(), 0.006 if FAULT else 0.01))
""")
def test_a_hyperparameter(stop, outcome):
    assert_fields(stop, probe="fc.weight:param", source="Adam.param_groups.0.lr:attr")
    assert "lr:attr is 0.006, and was 0.01 in the reference" in outcome.text


@scenarios.add("train(small(), loss=lambda y: nn.functional.cross_entropy(y, torch.tensor([0, 1, int(FAULT)])) / 2)")
def test_the_labels(stop):
    assert_fields(stop, probe=":grad_out", culprit="<script>", source="<script>.cross_entropy:in.1")


@scenarios.add("""
    model, x = small(), torch.randn(3, 4)
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.5 if FAULT else 1, max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    optimizer.step(closure)
""")
def test_inside_an_update_with_a_closure(stop):
    assert_fields(stop, probe="fc:out", call=1, source="LBFGS.param_groups.0.lr:attr")


@scenarios.add("""
    model = small()
    model.head.unused = nn.Parameter(torch.full((2,), float(FAULT)))
    model(torch.ones(3, 4))
""")
def test_a_weight_that_changes_nothing_is_no_stop(outcome):
    assert not outcome.stops, outcome.text


@scenarios.add("""
    torch.manual_seed(int(FAULT))
    chain(twice=Block(lambda _, x: x * (2 + FAULT)), drop=nn.Dropout())(torch.ones(30))
""")
def test_no_advice_about_seeds_without_random_numbers(stop, outcome):
    assert_fields(stop, culprit="Sequential.twice", source=None)
    assert "--seed" not in outcome.text


@scenarios.add("""
    torch.manual_seed(int(FAULT))
    chain(drop=nn.Dropout())(torch.ones(30))
""")
def test_advice_about_seeds_where_the_culprit_has_drawn(outcome):
    assert_fields(outcome.stop, culprit="Sequential.drop", source="<script>:state.rng")
    assert "--seed N" in outcome.text


@scenarios.add("""
    import types

    library = sys.modules["layers"] = types.ModuleType("layers")
    library.__version__ = "2.0" if FAULT else "1.0"
    Gate = type("Gate", (nn.Module,), {"__module__": "layers.gates", "forward": lambda _, x: x + FAULT})
    nn.Linear(1, 1)(torch.ones(0, 1))
    Gate()(torch.ones(3))
""")
def test_a_library_that_has_changed_is_named(outcome, answer):
    changes = [{"name": "layers", "now": "2.0", "was": "1.0"}]
    assert outcome.stop["reference"]["changed_libraries"] == changes
    assert answer["ranks"][outcome.stop["rank"]]["first"]["changed_libraries"] == changes
    assert "The library layers is 2.0, and was 1.0 in the reference." in outcome.text


RESUME = """
torch.manual_seed(0)
model, x = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1)), torch.randn(3, 4)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
if resumed := sys.argv[1:]:
    saved = torch.load("checkpoint.pt")
    for name in parts.keys() - resumed:
        parts[name].load_state_dict(saved[name])
    if "rng" not in resumed:
        torch.set_rng_state(saved["rng"])
for step in range(2 if resumed else 0, 4):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    schedule.step()
    if step == 1:
        saved = {name: part.state_dict() for name, part in parts.items()}
        torch.save(saved | {"rng": torch.get_rng_state()}, "checkpoint.pt")
"""


@pytest.fixture(scope="module")
def whole(module_work):
    work = module_work.subfolder("resume")
    work.write(PRELUDE, RESUME)
    work.run("record whole.tcgd").expect("clean")
    return work


def test_a_healthy_resume_is_clean(whole):
    whole.run("reference whole.tcgd --from-step 2", args=["nothing"]).expect("clean")


@pytest.mark.parametrize(
    ("lost", "source", "too"),
    [
        ("model", "0.weight:param", "2.bias:param"),
        ("optimizer", "Adam.param_groups.0.lr:attr", "0.weight:state.exp_avg"),
        ("schedule", "Adam.param_groups.0.lr:attr", "is 0.005, and was 0.0025"),
        ("rng", "<script>:state.rng", "1 (Dropout"),
    ],
)
def test_a_resume_says_what_was_not_restored(whole, lost, source, too):
    result = whole.run("reference whole.tcgd --from-step 2", args=[lost], options=["--no-dump"]).expect("stopped")
    assert_fields(result.stop, step=int(lost == "schedule"), source=source)
    assert "was not restored" in result.stderr and too in result.stderr


def test_trend_and_watch_see_hyperparameters(whole):
    result = whole.run("break step 3", "run", "trend *.lr --json", options=["--no-dump"])
    (trend,) = result.answers[0]["trends"]
    assert columns(trend["points"], "step", "value") == [(0, 0.01), (1, 0.005), (2, pytest.approx(0.01 / 3))]
    result = whole.run("watch *.lr if max < 0.004", options=["--no-dump"]).expect("stopped")
    assert_fields(result.stop, probe="Adam.param_groups.0.lr:attr", step=2)


TRAINER = """
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (16, 8))]
options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 6, "use_cpu": True}
options |= {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3, "report_to": [], "disable_tqdm": True}
arguments = transformers.TrainingArguments("out", **options)
model = transformers.GPT2LMHeadModel(config)
trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:4])
trainer.train(resume_from_checkpoint=sys.argv[1] if sys.argv[1:] else None)
"""


def test_a_trainer_resume_is_clean(work):
    work.write(PRELUDE, TRAINER)
    work.run("record whole.tcgd").expect("clean")
    result = work.run("reference whole.tcgd --from-step 3", args=["out/checkpoint-3"]).expect("clean")
    assert result.report["coverage"]["steps"] >= 3
