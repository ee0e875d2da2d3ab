"""Probes inside torch.compile. Each scenario is recorded eagerly, and then compiled and compared with that."""

import pytest

from harness import PRELUDE, assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
import torch._inductor.compile_fx  # the first compilation would import most of it, in every scenario

COMPILED = "COMPILED" in os.environ


def compiled(thing, **options):
    return torch.compile(thing, backend=os.environ["COMPILED"], **{"fullgraph": True, **options}) if COMPILED else thing


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 4)
        self.register_buffer("factor", torch.ones(()), persistent=False)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)) * self.factor)


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.stem, self.head = nn.Linear(4, 4), nn.Linear(4, 2)
        self.blocks = nn.ModuleList(middle or [Residual() for _ in range(2)])

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def count_graphs():
    print(torch._dynamo.utils.counters["stats"]["unique_graphs"], "graphs")
""")


@pytest.fixture(scope="module", params=["aot_eager", "eager"])
def scenario_run(request, module_work):
    scenarios.run(module_work, "record eager.tcgd --force").expect("clean")
    commands = "reference eager.tcgd --rel-l2 1e-4", "break divergence", "log *"
    return scenarios.run(module_work, *commands, env={"COMPILED": request.param})


@scenarios.add("train(compiled(Net())); count_graphs()")
def test_a_whole_model_lines_up_in_one_graph(outcome, scenario_run):
    outcome.assert_healthy()
    assert outcome.stdout == "1 graphs\n"
    for role in "in", "out", "grad_in", "grad_out":
        assert outcome.moments(f"blocks.1.act:{role}") == [(step, 0) for step in range(4)]
    assert any("inside compiled code" in note for note in scenario_run.report["notes"])


@scenarios.add("train(compiled(chain(fc=nn.Linear(4, 4), act=nn.GELU(), head=nn.Linear(4, 2))))")
def test_a_sequential(outcome):
    outcome.assert_healthy()
    assert len(outcome.moments(":out")) == len(outcome.moments("act:grad_in")) == 4


@scenarios.add("""
    model = Net([Residual() for _ in range(12)])
    for number, block in enumerate(model.blocks):
        model.blocks[number] = compiled(block)
    train(model)
    count_graphs()
""")
def test_blocks_that_share_one_graph_keep_their_own_names(outcome):
    outcome.assert_healthy()
    assert outcome.stdout == "1 graphs\n" and len(outcome.moments("blocks.11.act:grad_out")) == 4


@scenarios.add("""
    teacher, student = Net(), Net()
    loss_of = compiled(lambda model, x: model(x).square().mean())
    optimizer = torch.optim.SGD([*student.parameters(), *teacher.parameters()], lr=0.01)
    for step in range(3):
        (loss_of(student, torch.randn(3, 4)) + loss_of(teacher, torch.randn(3, 4))).backward()
        optimizer.step()
    count_graphs()
""")
def test_a_compiled_function_of_two_models(outcome):
    outcome.assert_healthy()
    assert outcome.stdout == "1 graphs\n" and outcome.moments("Net.head:grad_in") == [(0, 0), (1, 0), (2, 0)]


@scenarios.add("shared = Residual(); train(compiled(Net([shared, shared, shared])))")
def test_calls_of_a_shared_module(outcome):
    outcome.assert_healthy()
    assert outcome.moments("blocks.0.up:grad_out")[:3] == [(0, 2), (0, 1), (0, 0)]


@scenarios.add("""
    @dataclasses.dataclass
    class Output:
        hidden: torch.Tensor
        extra: dict

    Pair = namedtuple("Pair", "left right")

    class Inner(nn.Linear):
        def forward(self, pair, *, scale, unused=None):
            return Output(super().forward(pair.left) * scale, {"sum": [pair.right + 1, None]})

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner(4, 4)

        def forward(self, x):
            output = self.inner(Pair(x, x * 2), scale=x.sum(), unused=3)
            return nn.Tanh()(output.hidden + output.extra["sum"][0])

    train(compiled(Outer()))
""")
def test_nested_values_and_a_module_made_on_the_way(outcome):
    outcome.assert_healthy()
    assert {"inner:in.left", "inner:in.scale", "inner:out.extra.sum.0", "inner:grad_out.hidden"} <= set(outcome.probes)


@scenarios.add("""
    class Breaks(Residual):
        def forward(self, x):
            x = self.up(x)
            torch._dynamo.graph_break()
            return self.down(x)

    train(compiled(Net([Residual(), Breaks(), Residual()]), fullgraph=False))
""")
def test_a_graph_break(outcome):
    outcome.assert_healthy()
    assert len(outcome.moments("blocks.1.down:out")) == len(outcome.moments("blocks.2.down:grad_in")) == 4


@scenarios.add("""
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Residual()

        def forward(self, x):
            return checkpoint(self.inner, x, use_reentrant=False)

    train(compiled(Net([Checkpointed()])))
""")
def test_what_checkpointing_hides_is_listed_and_is_no_difference(outcome, scenario_run):
    outcome.assert_healthy()
    assert "blocks.0:out" in outcome.probes and "blocks.0.inner.up" in scenario_run.not_covered["compiled"]["names"]


@scenarios.add("""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    torch.distributed.get_rank = lambda *_: int(os.environ["RANK"])
    wide = [chain(up=nn.Linear(4, 70000), act=nn.ReLU(inplace=True), down=nn.Linear(70000, 4)) for _ in range(2)]
    train(compiled(nn.parallel.DistributedDataParallel(Net(wide), bucket_cap_mb=1), fullgraph=False), steps=1)
""")
def test_a_graph_that_ddp_splits_is_left_alone(outcome):
    outcome.assert_healthy()
    assert ":out" in outcome.probes and "head:out" not in outcome.probes


@scenarios.add("""
    model = compiled(Net().eval(), dynamic=True)
    with torch.inference_mode():
        for step in range(4):
            model(torch.randn(2 + step, 4))
""")
def test_inference_with_dynamic_shapes(outcome):
    outcome.assert_healthy()
    assert outcome.moments("head:out") == [(step, 0) for step in range(4)]


@scenarios.add("""
    def batch():
        net.blocks[1].factor.fill_(1.01 if COMPILED and step == 2 else 1)
        return torch.randn(3, 4)

    train(compiled(net := Net()), batch=batch)
""")
def test_a_divergence_is_found_inside(outcome):
    assert_fields(outcome.stop, probe="blocks.1.down:in", culprit="blocks.1", step=2)


@scenarios.add("""
    import tcgd

    function = compiled(lambda x: tcgd.probe("scores", x @ x.T).softmax(-1))
    for step in range(3):
        function(torch.randn(3, 4))
        tcgd.step()
""")
def test_an_explicit_probe(outcome):
    outcome.assert_healthy()
    assert outcome.moments("scores:out") == [(0, 0), (1, 0), (2, 0)]


@scenarios.add("""
    model = Net()
    print("tcgd" in str(torch.export.export(model, (torch.randn(3, 4),), strict=True).graph))
    model(torch.ones(4))
""")
def test_an_export_has_no_probes_in_it(outcome):
    assert outcome.stdout == "False\n"


#: With an argument it is compiled by Inductor. FAULT takes the square root of 0 in step 2, whose gradient is infinite.
INDUCTOR = """
class Root(nn.Module):
    def forward(self, x, floor):
        return (x.relu() + floor).sqrt() * x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.root, self.head = nn.Linear(4, 4), Root(), nn.Linear(4, 2)

    def forward(self, x, floor):
        return self.head(self.root(self.fc(x).square() * floor, floor))


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
model = torch.compile(model, fullgraph=True) if len(sys.argv) > 1 else model
for step in range(4):
    floor = torch.tensor(float(os.environ.get("FAULT", 1)) if step == 2 else 1.0)
    loss = model(torch.randn(3, 4), floor).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item().hex())
"""


def test_inductors_lite_mode_trains_as_without_tcgd(work):
    program = """
        model = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), mode="lite")
        model(torch.ones(4)).sum().backward()
        print(model.get_parameter("_orig_mod.0.bias").grad.tolist())
    """
    work.write(PRELUDE, program)
    result = work.run().expect("clean")
    assert result.stdout == work.python().stdout and result.not_covered["compiled"]["names"] == ["0", "1"]


def test_inductor(work):
    work.write(PRELUDE, INDUCTOR)
    env = {"TORCHINDUCTOR_CACHE_DIR": work / "cache", "TORCHINDUCTOR_COMPILE_THREADS": 1}
    eager = work.run("record eager.tcgd --full").expect("clean")
    inside = work.run("reference eager.tcgd --rel-l2 1e-4", args=["compile"], env=env).expect("clean")
    assert inside.report["coverage"] == eager.report["coverage"]
    result = work.run(args=["compile"], env=env | {"FAULT": -1}, options=["--no-dump"])
    assert_fields(result.stop, probe="root:out", culprit="root", step=2, culprit_certain=True)

    # The code that was cached with probes is not taken for code without, or the other way round.
    commands = (
        "probe --outside-compiled",
        "reference eager.tcgd --rel-l2 1e-4",
        "break divergence",
        "record out.tcgd --full",
    )
    outside = work.run(*commands, args=["compile"], env=env).expect("clean")
    assert outside.stdout == work.python("compile", env=env).stdout
    assert sorted(outside.not_covered["compiled"]["names"]) == ["fc", "head", "root"]
    work.run("reference out.tcgd --rel-l2 1e-4").expect("clean")
