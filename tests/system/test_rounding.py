"""`--rounding`, live against a reference with values, and `compare` on the same two runs."""

import pytest

from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
OTHER = FAULT
HALF = torch.bfloat16 if OTHER else torch.float32


def deep(fault=0.0, dtype=HALF):
    '''Twelve residual blocks, of which the ninth may have its slope changed.'''
    def block(slope):
        members = {"up": nn.Linear(32, 64), "down": nn.Linear(64, 32)}
        return Block(lambda self, x: x + self.down((self.up(x) * slope).sin()), **members)

    torch.manual_seed(0)
    model = nn.Sequential(*(block(4 + (fault if OTHER and i == 8 else 0)) for i in range(12)))
    with torch.no_grad():
        return model.to(dtype)(torch.randn(8, 32).to(dtype))


def generate(scores, pick=lambda y: y.argmax(-1), prompts=1):
    '''Whatever the token, the model gives these scores, with rounding noise in the other run.'''
    table = torch.linspace(-3, 3, 40)
    table[[11, 30]] = torch.tensor(scores)
    model = Block(lambda self, tokens: self.scores(tokens), scores=nn.Embedding.from_pretrained(table.repeat(40, 1)))
    model.to(HALF)
    with torch.no_grad():
        for prompt in range(prompts):
            tokens = torch.tensor([[1, 2, 3]])
            for _ in range(3):
                scale = 2 if OTHER and prompt else 1
                model.scores.weight.data *= scale
                tokens = pick(model(tokens)[:, -1:])
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    scenarios.run(module_work, "record good.tcgd --full").expect("clean")
    commands = "reference good.tcgd --rounding", "break divergence", "record other.tcgd --full"
    return scenarios.run(module_work, *commands, env={"FAULT": 1})


@pytest.fixture(scope="module")
def answer(scenario_run, module_work):
    return module_work.query("compare", "good.tcgd", "other.tcgd", "--rounding")


@pytest.fixture
def offline(request, answer):
    return answer["ranks"][list(scenarios.sources).index(request.function.__name__)]


def assert_no_stop(outcome, offline):
    assert not outcome.stops, outcome.text
    assert offline["result"] == "match", offline


@scenarios.add("deep()")
def test_error_that_builds_up_is_no_stop(outcome, offline):
    assert not outcome.stops, outcome.text
    assert offline["result"] != "mismatch", offline


@scenarios.add("deep(0.2)")
def test_a_fault_within_the_built_up_error_takes_a_rerun(outcome, offline):
    assert_fields(outcome.stop, probe="8.down:in", culprit="8")
    found = outcome.stop["reference"]
    assert found["rel_l2"] < found["rounding_rel_l2"] and found["own_rel_l2"] > found["allowed_own_rel_l2"]
    assert "from the reference's inputs" in outcome.text
    assert offline["result"] == "inconclusive"


@scenarios.add("deep(0.002, torch.float32)")
def test_float32_is_held_to_its_own_precision(outcome, offline):
    assert_fields(outcome.stop, probe="8.down:in", culprit="8")
    assert_fields(offline["first"], probe="8.down:in", culprit="8")
    assert offline["first"]["own_rel_l2"] > offline["first"]["rounding_rel_l2"] > 0


@scenarios.add("""
    torch.manual_seed(0)
    model = chain(fc=nn.Linear(4, 64), norm=nn.BatchNorm1d(64), act=nn.ReLU(), head=nn.Linear(64, 2))
    if OTHER:
        model.fc.forward = lambda x: (x[:, None] * model.fc.weight).flip(-1).sum(-1) + model.fc.bias
    train(model, torch.optim.Adam(model.parameters(), 1e-3), batch=lambda: torch.randn(16, 4))
""")
def test_a_gradient_that_is_zero_but_for_rounding_is_no_stop(outcome, offline):
    assert_no_stop(outcome, offline)


@scenarios.add("""
    torch.manual_seed(0)
    model, parts = nn.Linear(4, 32).to(HALF), 3 if OTHER else 1
    train(model, loss=lambda y: y.square().mean() / parts, batch=lambda: torch.randn(8, 4).to(HALF))
""")
def test_a_factor_is_named_as_a_fraction(outcome, offline):
    assert_fields(outcome.stop, probe=":grad_out", factor=1 / 3)
    assert offline["first"]["factor"] == 1 / 3
    assert "it is 0.3333333 times the reference" in outcome.text


@scenarios.add("nn.Identity()(torch.tensor([100000, 7, 100001 if OTHER else 100000]))")
def test_integers_are_equal_or_not(outcome, offline):
    assert_fields(outcome.stop, probe="Identity:in", bad_count=1)
    assert "factor" not in outcome.stop and offline["first"]["probe"] == "Identity:in"


@scenarios.add("""
    dtype = torch.float16 if OTHER else torch.float32
    nn.Identity()(torch.full((6, 6), torch.finfo(dtype).min, dtype=dtype).triu(1))
    nn.Identity()(torch.arange(5, dtype=torch.int32 if OTHER else torch.int64))
""")
def test_masks_and_integers_of_another_dtype_agree(outcome, offline):
    assert_no_stop(outcome, offline)


def notes_on(scenario_run, name):
    return [note for note in scenario_run.report["notes"] if f"rank-{list(scenarios.sources).index(name)}:" in note]


@scenarios.add("generate([8.0, 8.01])")
def test_a_token_that_flips_on_a_near_tie_is_no_stop(outcome, offline, scenario_run, request):
    assert_no_stop(outcome, offline)
    (note,) = notes_on(scenario_run, request.function.__name__)
    assert "flipped on a near tie in step 1: 11 won over the reference's 30 by a margin of 0," in note
    assert ":in" in scenario_run.not_covered["after-flip"]["names"]


@scenarios.add("generate([8.0, 8.01], prompts=2)")
def test_a_new_prompt_is_compared_again(outcome, offline):
    assert_fields(outcome.stop, probe="scores:out", step=3, factor=2)
    assert_fields(offline["first"], probe="scores:out", step=3)


@scenarios.add("generate([8.0, 9.0], lambda y: y.argmax(-1) - int(OTHER))")
def test_a_wrong_token_is_a_stop(outcome, offline):
    assert_fields(outcome.stop, probe=":in", step=1, culprit="<script>")
    assert_fields(offline["first"], probe=":in", step=1)


def test_it_takes_no_other_tolerance(work):
    result = work.tcgd("compare", "a.tcgd", "b.tcgd", "--rounding", "--rel-l2", "0.1").expect("error")
    assert "--rounding finds its own tolerances" in result.stderr
