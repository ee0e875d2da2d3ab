"""`reference --noise` takes each probe's tolerance from a second healthy run."""

import pytest

from harness import PRELUDE, assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
generator = torch.Generator().manual_seed(int(os.environ["NOISE"]))


def jitter(amount):
    return Block(lambda m, x: x * (1 + amount * torch.randn(x.shape, generator=generator)))


def train_wide(**children):
    model = chain(stem=nn.Linear(32, 32), **children, head=nn.Linear(32, 8))
    train(model, torch.optim.AdamW(model.parameters()), steps=30, batch=lambda: torch.randn(16, 32))


class Reordered(nn.Linear):
    '''The same product, summed in an order that each run draws for itself.'''

    def forward(self, x):
        order = torch.randperm(self.in_features, generator=generator)
        return nn.functional.linear(x[:, order], self.weight[:, order], self.bias)


def train_reordered(gain):
    def layer(inner):
        return nn.Sequential(Reordered(32, 128), nn.GELU(), inner, nn.LayerNorm(32))

    odd = Reordered(128, 32)
    odd.forward = lambda x: Reordered.forward(odd, x) * gain()
    train_wide(first=layer(Reordered(128, 32)), second=layer(odd), third=layer(Reordered(128, 32)))
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    for number, name in enumerate(["good", "again"]):
        scenarios.run(module_work, f"record {name}.tcgd", env={"NOISE": number}).expect("clean")
    commands = "reference good.tcgd --noise again.tcgd", "break divergence", "log :out", "record third.tcgd"
    return scenarios.run(module_work, *commands, env={"NOISE": 2, "FAULT": 1})


@scenarios.add("train_wide(noisy=jitter(1e-6))")
def test_rounding_noise_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("train_wide(noisy=jitter(1e-3), act=nn.GELU())")
def test_larger_noise_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("train_wide(noisy=jitter(1e-5), bad=Block(lambda m, x: x * (1.01 if FAULT and step >= 7 else 1)))")
def test_a_fault_above_the_noise(outcome):
    assert_fields(outcome.stop, probe="bad:out", culprit="bad", step=7)
    assert "allowed" in outcome.text


@scenarios.add("""
    bad = Block(lambda m, x: x * (1.0001 if FAULT and step == 5 else 1), quiet=nn.Linear(1, 1))
    infer = chain(bad=bad, noisy=jitter(1e-2))
    for step in range(8):
        infer(torch.randn(16, 32))
""")
def test_a_small_fault_in_a_quiet_probe_is_not_hidden_by_a_noisy_one(outcome):
    assert_fields(outcome.stop, probe="bad:out", culprit="bad", step=5)


@scenarios.add("train_reordered(lambda: 1)")
def test_another_order_of_summation_is_no_stop(outcome, module_work):
    outcome.assert_healthy()
    rank = list(scenarios.sources).index("test_another_order_of_summation_is_no_stop")
    assert module_work.query("compare", "good.tcgd", "third.tcgd")["ranks"][rank]["result"] == "mismatch"


@scenarios.add("train_reordered(lambda: 1.002 if FAULT and step >= 11 else 1)")
def test_a_fault_of_two_in_a_thousand_among_reordered_sums(outcome):
    assert_fields(outcome.stop, probe="second.2:out", culprit="second.2", step=11)


def test_compare_finds_offline_what_the_runs_stopped_at(scenario_run, module_work):
    answer = module_work.query("compare", "good.tcgd", "third.tcgd", "--noise", "again.tcgd")
    keys = "rank", "step", "probe", "culprit"
    found = [rank["first"] for rank in answer["ranks"] if rank["result"] != "match"]
    assert columns(found, *keys) == sorted(columns(scenario_run.stops, *keys))


HALF = """
dtype, gain, seed = getattr(torch, sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
generator = torch.Generator().manual_seed(seed)


class Reordered(nn.Linear):
    def forward(self, x):
        parts = torch.randperm(self.in_features, generator=generator).chunk(8)
        return sum(x[:, part].float() @ self.weight[:, part].float().T for part in parts).to(x.dtype)


class Gain(nn.Module):
    def forward(self, x):
        return x * gain


model = nn.Sequential(Reordered(64, 64), Gain(), nn.GELU(), Reordered(64, 64), nn.GELU(), Reordered(64, 2)).to(dtype)
for step in range(6):
    model(torch.randn(256, 64).to(dtype))
"""


@pytest.fixture(scope="module")
def halves(module_work):
    work = module_work.subfolder("halves")
    work.write(PRELUDE, HALF)
    runs = {"good": "bfloat16 1 0", "same": "bfloat16 1 0", "third": "bfloat16 1 1", "wide": "float32 1 0"}
    for name, words in {**runs, "far": "bfloat16 1.1 0"}.items():
        work.run(f"record {name}.tcgd --full", args=words.split()).expect("clean")
    return work


def test_two_percent_in_bfloat16_where_the_healthy_runs_are_identical(halves):
    commands = "reference good.tcgd --noise same.tcgd", "break divergence"
    bad = halves.run(*commands, "record bad.tcgd", args=["bfloat16", 1.02, 0], options=["--keep-going", "--no-dump"])
    assert_fields(bad.stop, probe="1:out", step=0)
    assert_fields(halves.query("compare", "good.tcgd", "bad.tcgd", "--noise", "same.tcgd")["first"], probe="1:out")
    # Another order of summation flips the last bit of some elements, which is healthy.
    assert halves.query("compare", "good.tcgd", "third.tcgd")["result"] == "mismatch"
    assert halves.query("compare", "good.tcgd", "third.tcgd", "--noise", "same.tcgd")["result"] == "match"


def test_noise_is_measured_across_dtypes_with_promote(halves):
    options = "--noise", "good.tcgd", "--promote"
    assert halves.query("compare", "wide.tcgd", "third.tcgd", *options)["result"] == "match"
    assert_fields(halves.query("compare", "wide.tcgd", "far.tcgd", *options)["first"], probe="1:out", step=0)
