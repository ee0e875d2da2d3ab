"""`break divergence --against`. test_cases.py has a fault for each of its kinds."""

import pytest

from harness import PRELUDE, ROOT, assert_fields

pytestmark = pytest.mark.fork_server

KINDS = "eager", "float64", "rerun"
ALL = [f"break divergence --against {kind}" for kind in KINDS]

#: It has state of each kind that a second run could disturb, or be misled by.
STATEFUL = """
import random


class Odd(nn.Module):
    def forward(self, x, cache):
        cache.append(x.detach())
        x = x * random.random() + len(cache)
        padded = torch.empty_like(x)
        padded[:, :] = x.masked_fill(x > 9, torch.finfo(x.dtype).min)
        return padded.softmax(-1) + (x * 4).round()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Dropout(0.5))
        self.odd = Odd()

    def forward(self, x, cache):
        return self.odd(self.body(x), cache)


random.seed(0)
torch.manual_seed(0)
device = sys.argv[1]
model, cache = Net().to(device, torch.bfloat16), []
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(2):
    loss = model(torch.randn(8, 16).to(device, torch.bfloat16), cache).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item(), len(cache), model.body[1].running_mean.tolist(), torch.rand(1, device=device).item())
print(random.random())
"""

SUM = """
class Sum(nn.Module):
    def forward(self, x):
        total = torch.zeros_like(x[0])
        for row in x:
            total = total + row
        return total


model = nn.Sequential(nn.Sigmoid(), Sum(), nn.Tanh())
with torch.inference_mode():
    for rows in 4, 1024, 4:
        model(torch.randn(rows, 16).bfloat16())
"""

GRAPH = """
torch.set_grad_enabled(False)
model, x, graph = nn.Linear(8, 8).cuda(), torch.ones(4, 8).cuda(), torch.cuda.CUDAGraph()
model(x)
with torch.cuda.graph(graph):
    (x if sys.argv[1] == "input" else model.bias).add_(5)
    y = model(x)
graph.replay()
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_healthy_program_is_clean_and_computes_the_same(request, device):
    work = request.getfixturevalue("work" if device == "cpu" else "cuda")
    work.write(PRELUDE, STATEFUL)
    assert work.run(*ALL, args=[device]).expect("clean").stdout == work.python(device).stdout


def test_the_module_that_loses_precision_is_blamed_and_ranked_first(work):
    work.write(PRELUDE, SUM)
    result = work.run(ALL[1])
    assert_fields(
        result.stop, reason="divergence", against="float64", culprit="Sequential.1", step=1, culprit_certain=True
    )
    assert result.stop["reference"]["rel_l2"] > result.stop["reference"]["allowed_rel_l2"] == 0.125
    assert any("as relative L2: Sequential.1 0." in note for note in result.report["notes"])


@pytest.mark.parametrize("narrowing", ["every 2", "*.0:*", "*.2:out every 1"])
def test_a_pattern_or_a_period_leaves_the_fault_out(work, narrowing):
    work.write(PRELUDE, SUM)
    work.run(f"{ALL[1]} {narrowing}").expect("clean")


def test_a_rule_that_judged_nothing_is_not_clean(work):
    work.write(PRELUDE, SUM)
    doubts = work.run(f"{ALL[0]} *.1:out").expect("inconclusive").report["doubts"]
    assert doubts == ["rule 1: nothing that it matches was held against a second run"]


def test_a_call_that_cannot_be_repeated_is_a_gap(work):
    work.write(
        PRELUDE,
        "model = nn.Linear(4, 4)",
        "model.register_forward_hook(lambda *_: print('called', file=open('log', 'a'), flush=True))",
        "model(torch.ones(4))",
    )
    result = work.run(*ALL).expect("inconclusive")
    assert result.not_covered["not-repeated"]["names"] == [":out"]
    assert "it writes to the file log" in result.stderr
    assert (work / "log").read_text() == "called\n"


@pytest.mark.parametrize("changed", ["input", "weight"])
def test_what_a_graph_does_before_the_call_is_no_divergence(cuda, changed):
    cuda.write(PRELUDE, GRAPH)
    assert "not-repeated" in cuda.run(ALL[0], args=[changed]).expect("inconclusive").not_covered


def test_a_graphed_llama_with_a_static_cache_is_clean(cuda):
    program = [*cuda.interpreter(), ROOT / "docs/examples/decode.py"]
    result = cuda.run(f"{ALL[0]} every 4", "run", "info rules --json", program=program).expect("clean")
    assert result.answers[0]["rules"][0]["judged"] > 50  # a replay's modules are among them


def test_so_is_its_masked_attention_in_float64(cuda):
    program = [*cuda.interpreter(), ROOT / "docs/examples/decode.py"]
    assert "as relative L2" in cuda.run(ALL[1], program=program).expect("clean").stderr


def test_the_cpus_fused_lstm_is_judged_in_float64(work):
    work.write(
        PRELUDE,
        "model = nn.Sequential(nn.LSTM(8, 16, 2, bidirectional=True, batch_first=True))",
        "model(torch.randn(3, 5, 8)), nn.LSTM(8, 16, bias=False)(torch.randn(5, 3, 8))",
    )
    (note,) = [note for note in work.run(ALL[1]).expect("clean").report["notes"] if "relative L2" in note]
    errors = [float(each.split()[-1]) for each in note.partition("L2: ")[2].split(", ")]
    assert len(errors) == 2 and max(errors) < 1e-5


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("torch.compile(lambda x: head(x) + 1, backend='eager')", "a compiled function calls it"),
        ("torch.vmap(head)", "it is called inside a function transform"),
    ],
)
def test_a_module_that_no_second_run_reaches_is_a_gap(work, call, reason):
    work.write(PRELUDE, "body, head = nn.Linear(8, 8), nn.Tanh()", f"{call}(body(torch.ones(4, 8)))")
    result = work.run(ALL[0]).expect("inconclusive")
    assert result.not_covered["not-repeated"]["names"] == ["Tanh:out"] and reason in result.stderr


def test_so_is_one_that_runs_only_in_a_graph(cuda):
    cuda.write(PRELUDE, GRAPH.replace("\nmodel(x)\n", "\nnn.Tanh()(model.forward(x))\n"))
    assert "had no eager call before that" in cuda.run(ALL[2], args=["input"]).expect("inconclusive").stderr


def test_a_dump_has_the_ranking_and_the_reasons(work):
    work.write(PRELUDE, "torch.vmap(nn.ReLU())(torch.ones(2))", SUM)
    live = work.run(ALL[1]).report
    notes = [note for note in live["notes"] if "against" in note]
    assert len(notes) == 2 and set(notes) <= set(work.tcgd("verdict", live["dump"], "--json").answers[0]["notes"])


def test_a_gpus_fused_attention_is_judged_in_float64(cuda):
    cuda.write(
        PRELUDE,
        """
        class Attend(nn.Module):
            def forward(self, x):
                return nn.functional.scaled_dot_product_attention(x, -x, x, is_causal=True)
        """,
        "Attend()(torch.randn(1, 2, 8, 16).to('cuda', torch.bfloat16))",
    )
    assert "as relative L2: Attend 0.00" in cuda.run(ALL[1]).expect("clean").stderr


def test_compiled_code_gets_no_probes_and_its_random_numbers_are_no_divergence(work):
    work.write(
        PRELUDE,
        "def reseeding(graph, _): return lambda *args: (torch.rand(1), graph(*args))[1]",
        "model = torch.compile(nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5)), backend=reseeding)",
        "for _ in range(2): model(torch.ones(4, 8)).sum().backward()",
    )
    result = work.run(*ALL).expect("inconclusive")
    assert "compiled" in result.not_covered and "it draws random numbers" in result.stderr
    work.run(ALL[2]).expect("clean")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--against float32", "eager, float64 or rerun"),
        ("--against eager every", "usage"),
        ("--against eager every 0", "N"),
        ("--against eager a b", "usage"),
        ("fc every 2", "usage"),
    ],
)
def test_a_mistake_in_the_command_is_named(work, words, message):
    assert message in work.tcgd("run", "-ex", f"break divergence {words}", "--", "true").expect("error").stderr
