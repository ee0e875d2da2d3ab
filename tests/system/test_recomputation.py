"""Two runs that differ only in their activation checkpointing are told apart from a fault."""

import pytest

from harness import PRELUDE, assert_fields

pytestmark = pytest.mark.fork_server

#: Each step has two batches, so a recomputation in one run has the number of a forward call in the other.
PROGRAM = """
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh())

    def forward(self, x):
        if sys.argv[1] == "plain":
            return self.block(self.stem(x))
        return checkpoint(self.block, self.stem(x), use_reentrant=sys.argv[1] == "reentrant")


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    for _ in range(2):
        model(torch.randn(3, 4)).square().sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def recorded(module_work):
    module_work.write(PRELUDE, PROGRAM)
    for kind in "plain", "reentrant", "hooks":
        module_work.run(f"record {kind}.tcgd", args=[kind]).expect("clean")
    return module_work


@pytest.mark.parametrize("checkpointing", ["reentrant", "hooks"])
@pytest.mark.parametrize("order", [1, -1], ids=["added", "removed"])
def test_no_module_is_blamed(recorded, checkpointing, order):
    before, after = ["plain", checkpointing][::order]
    result = recorded.run(f"reference {before}.tcgd", "run", "why --json", args=[after], options=["--no-dump"])
    assert_fields(result.stop, culprit=None, culprit_certain=False)
    assert "recompute differently" in result.stderr and result.answers[0]["commands"] == []
    answer = recorded.query("compare", f"{before}.tcgd", f"{after}.tcgd")
    assert_fields(answer["first"], culprit=None, culprit_certain=False)
    assert any("recompute differently" in doubt for doubt in answer["doubts"])


def test_the_advice_to_compare_gradients_works(recorded):
    recorded.run("reference plain.tcgd", "break divergence *:grad", args=["reentrant"]).expect("clean")
    recorded.tcgd("compare", "plain.tcgd", "hooks.tcgd", "*:grad").expect("clean")
