"""`reference --noise` takes each probe's tolerance from a second healthy run."""

import pytest

from harness import assert_fields
from scenarios import Scenarios

scenarios = Scenarios("""
generator = torch.Generator().manual_seed(int(os.environ["NOISE"]))


def jitter(amount):
    return Block(lambda m, x: x * (1 + amount * torch.randn(x.shape, generator=generator)))


def train_wide(**children):
    model = chain(stem=nn.Linear(32, 32), **children, head=nn.Linear(32, 8))
    train(model, torch.optim.AdamW(model.parameters()), steps=30, batch=lambda: torch.randn(16, 32))
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    for number, name in enumerate(["good", "again"]):
        scenarios.run(module_work, f"record {name}.tcgd", env={"NOISE": number}).expect("clean")
    commands = "reference good.tcgd --noise again.tcgd", "break divergence", "log :out"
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
