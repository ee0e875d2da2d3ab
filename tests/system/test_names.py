"""What probes are called."""

import pytest

from harness import PRELUDE
from scenarios import Scenarios, parse_log

pytestmark = pytest.mark.fork_server

scenarios = Scenarios()


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "log *")


def with_role(outcome, *roles):
    return [probe for probe in outcome.probes if probe.rpartition(":")[2].split(".")[0] in roles]


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4, affine=False))
    train(model, torch.optim.Adam(model.parameters()), steps=1)
""")
def test_every_role_is_probed_in_order(outcome):
    assert outcome.probes[:6] == [":in", "fc:in", "fc:out", "norm:in", "norm:out", ":out"]
    assert with_role(outcome, "grad_in", "grad_out") == [":grad_out", "norm:grad_out", "norm:grad_in", "fc:grad_out"]
    state = ("param", "state.step", "state.exp_avg", "state.exp_avg_sq")
    assert outcome.probes[-13:] == [
        "fc.weight:grad",
        "fc.bias:grad",
        *(f"fc.{name}:{role}" for name in ("weight", "bias") for role in state),
        "norm.running_mean:buffer",
        "norm.running_var:buffer",
        "norm.num_batches_tracked:buffer",
    ]


@scenarios.add("""
    model = chain(a=nn.Linear(4, 4, bias=False), b=nn.Linear(4, 4, bias=False))
    train(model, torch.optim.SGD([{"params": [model.b.weight]}, {"params": [model.a.weight]}], lr=0.1))
""")
def test_parameters_come_in_the_order_of_the_model_not_of_the_optimizer(outcome):
    assert with_role(outcome, "param") == ["a.weight:param", "b.weight:param"]


@scenarios.add("""
    @dataclasses.dataclass
    class State:
        hidden: torch.Tensor
        label: str
        extras: list

    Pair = namedtuple("Pair", "left right")
    cell = Block(lambda m, x: (x * 2, {"halt": x * 3, "n": 1}, None, State(x * 4, "s", [x * 5]), Pair(x * 6, x * 7)))

    def forward(m, x):
        a, b, _, c, d = m.cell(m.fc(x))
        return a + b["halt"] + c.hidden + c.extras[0] + d.left + d.right

    train(Block(forward, fc=nn.Linear(4, 4), cell=cell), steps=1)
""")
def test_nested_outputs_add_their_path(outcome):
    paths = ["0", "1.halt", "3.hidden", "3.extras.0", "4.left", "4.right"]
    assert [probe for probe in outcome.probes if probe.startswith("cell:out")] == [f"cell:out.{p}" for p in paths]
    assert {probe for probe in outcome.probes if probe.startswith("cell:grad_out")} == {
        f"cell:grad_out.{path}" for path in paths
    }


@scenarios.add("""
    def forward(m, x):
        x = m.fc(x)
        return m.mix(x, (x + 1, [x + 2]), mask=x > 0, extra={"bias": x + 3}, scale=2.0)

    mix = Block(lambda m, a, b, mask, extra, scale: (a + b[0] + b[1][0] + extra["bias"]) * mask * scale)
    train(Block(forward, fc=nn.Linear(4, 4), mix=mix), steps=1)
""")
def test_nested_and_keyword_arguments_add_their_path(outcome):
    inputs = [probe for probe in outcome.probes if probe.startswith("mix:in")]
    assert inputs == ["mix:in.0", "mix:in.1.0", "mix:in.1.1.0", "mix:in.mask", "mix:in.extra.bias"]
    gradients = {probe for probe in outcome.probes if probe.startswith("mix:grad_in")}
    assert gradients == {"mix:grad_in.0", "mix:grad_in.1.0", "mix:grad_in.1.1.0", "mix:grad_in.extra.bias"}


@scenarios.add("""
    loop = {"x": torch.ones(4)}
    loop["self"] = loop
    Block(lambda m, batch: m.fc(batch["x"]), fc=nn.Linear(4, 4))(loop)
""")
def test_an_argument_that_holds_itself_is_walked_once(outcome):
    assert with_role(outcome, "in") == [":in.x", "fc:in"]


@scenarios.add("""
    class Critic(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1 = nn.Linear(4, 1)

        def forward(self, x):
            return self.fc1(x)

    first, second, actor = Critic(), Critic(), chain(fc=nn.Linear(4, 4))
    x = actor(nn.Flatten()(torch.ones(3, 2, 2)))
    nn.MSELoss()(first(x), second(x))
""")
def test_the_first_root_with_parameters_is_unprefixed(outcome):
    assert with_role(outcome, "out") == [
        "Flatten:out",
        "fc:out",
        ":out",
        "Critic.fc1:out",
        "Critic:out",
        "Critic#2.fc1:out",
        "Critic#2:out",
        "MSELoss:out",
    ]


@scenarios.add("""
    train(chain(fc=nn.Linear(4, 4)), loss=lambda y: nn.MSELoss()(y, torch.zeros(3, 4)))
""")
def test_a_loss_module_made_in_every_step_keeps_one_name(outcome):
    assert outcome.moments("MSELoss:out") == [(0, 0), (1, 0), (2, 0), (3, 0)]


@scenarios.add("""
    shared = nn.Linear(4, 4, bias=False)
    train(chain(first=shared, act=nn.Tanh(), second=shared), steps=2)
""")
def test_a_shared_module_has_its_first_name_and_counts_calls(outcome):
    assert outcome.moments("first:out") == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert outcome.moments("first:grad_out") == [(0, 1), (0, 0), (1, 1), (1, 0)]
    assert outcome.moments("first.weight:grad") == [(0, 0), (1, 0)]
    assert not [probe for probe in outcome.probes if "second" in probe]


@scenarios.add("""
    model = chain(embed=nn.Linear(4, 4, bias=False), head=nn.Linear(4, 4, bias=False))
    model.head.weight = model.embed.weight
    train(model)
""")
def test_a_tied_parameter_has_its_first_name(outcome):
    assert with_role(outcome, "grad", "param") == ["embed.weight:grad", "embed.weight:param"]


@scenarios.add("""
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    nn.Identity()(None)  # the rank is taken now, from RANK
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", rank=0, world_size=1, store=torch.distributed.HashStore())
    model = chain(block=checkpoint_wrapper(chain(fc=nn.Linear(4, 4, bias=False))))
    train(nn.parallel.DistributedDataParallel(model))
""")
def test_wrappers_are_left_out_of_names(outcome):
    assert with_role(outcome, "out") == ["block.fc:out", "block:out", ":out", "<script>:out"]
    assert with_role(outcome, "param") == ["block.fc.weight:param"]
    assert outcome.moments(":out") == [(0, 0), (1, 0), (2, 0), (3, 0)]


@scenarios.add("""
    layers = nn.ModuleList([nn.ModuleDict({"größe": nn.Linear(4, 4)}) for _ in range(2)])
    Block(lambda m, x: m.layers[1]["größe"](x), layers=layers)(torch.ones(4))
""")
def test_containers_and_unicode(outcome):
    assert with_role(outcome, "out") == ["layers.1.größe:out", ":out"]


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4))
    model(torch.ones(4))
    model.add_module("adapter", nn.Linear(4, 4))
    model.fc = nn.Linear(4, 4)
    model(torch.ones(4))
""")
def test_modules_added_or_replaced_later_are_named_by_their_place(outcome):
    assert outcome.moments("fc:out") == [(0, 0), (1, 0)]
    assert outcome.moments("adapter:out") == [(1, 0)]


@scenarios.add("""
    model = chain(encoder=chain(fc=nn.Linear(4, 4)), head=nn.Linear(4, 4))
    model(torch.ones(4))
    model.encoder(torch.ones(4))
""")
def test_a_part_called_by_itself_keeps_its_name(outcome):
    assert len(outcome.moments("encoder.fc:out")) == 2


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4))
    train(model, steps=1)
    copy.deepcopy(model)(torch.ones(4))
""")
def test_a_copy_of_a_model_is_another_root(outcome):
    assert outcome.moments("Sequential.fc:out") == [(1, 0)]
    assert outcome.moments("fc:out") == [(0, 0)]


@scenarios.add("""
    model = Block(lambda m, x: m.fc(x), fc=nn.Linear(4, 4))
    model.table = torch.ones(2)
    train(model)
""")
def test_attributes_are_not_probed_by_default(outcome):
    assert with_role(outcome, "param") == ["fc.weight:param", "fc.bias:param"]
    assert with_role(outcome, "attr") == []


@scenarios.add("""
    identity = chain(same=nn.Identity())
    for dtype in "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float16 bfloat16 \\
            float32 float64 complex64 complex128".split():
        identity(torch.ones(2).to(getattr(torch, dtype)))
        print(dtype + "[2]")
    for tensor in torch.tensor(1.0), torch.ones(0, 3):
        identity(tensor)
        print(f"float32{list(tensor.shape)}")
""")
def test_every_dtype_scalars_and_empty_tensors_are_scanned(outcome):
    assert [line.tensor for line in outcome.log if line.probe.endswith("same:out")] == outcome.stdout.splitlines()


@scenarios.add("""
    chain(**{"a:b [c]": nn.Linear(4, 4), "x" * 2000: nn.Tanh(), "\\x1b[2J\\n": nn.ReLU()})(torch.ones(4))
""")
def test_odd_names_are_probed_and_reach_the_terminal_as_text(scenario_run, outcome):
    assert "x" * 2000 + ":out" in outcome.probes
    assert " a:b [c]:out " in scenario_run.stderr
    assert "\x1b" not in scenario_run.stderr


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4))
    model(torch.ones(4))
    model.fc = chain(base=model.fc, adapter=nn.Linear(4, 4))
    model(torch.ones(4))
""")
def test_a_module_that_moves_into_an_adapter_is_still_told_apart_from_it(outcome):
    second = [line.probe for line in outcome.log if line.step == 1 and line.probe.endswith(":out")]
    assert second == ["fc.base:out", "fc.adapter:out", "fc:out", ":out"]


@scenarios.add("""
    model = chain(encoder=chain(fc=nn.Linear(4, 4)), head=nn.Linear(4, 2))
    model.encoder(torch.ones(4))
    train(model, steps=1)
""")
def test_a_part_that_is_called_before_its_model_has_each_parameter_probed_once(outcome):
    assert len([line for line in outcome.log if line.probe.endswith("weight:grad")]) == 2


@scenarios.add("""
    def forward(m, x):
        return m.helpers[0](m.fc(x)) + nn.ReLU()(x)

    train(Block(forward, fc=nn.Linear(4, 4), helpers=[nn.Tanh()]), steps=2)
""")
def test_modules_that_are_not_registered_go_by_their_class(outcome):
    assert outcome.moments("Tanh:out") == outcome.moments("ReLU:out") == [(0, 0), (1, 0)]


@scenarios.add("train(chain(fc=nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))), steps=1)")
def test_a_parametrization_that_runs_before_its_model_is_not_the_root(outcome):
    assert outcome.probes[:2] == [":in", "fc:in"]
    assert "fc.parametrizations.weight:out" in outcome.probes


@scenarios.add("""
    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"encoder": chain(fc=nn.Linear(4, 4))})

        def __call__(self, x):
            return self.parts.encoder(x)

    copy.deepcopy(Task())(torch.ones(4))
""")
def test_a_part_is_named_by_an_owner_that_is_never_called(outcome):
    assert with_role(outcome, "out") == ["parts.encoder.fc:out", "parts.encoder:out"]


@scenarios.add("""
    backbone = chain(fc=nn.Linear(4, 4))
    backbone(torch.ones(4))
    chain(model=backbone, act=nn.Tanh())(torch.ones(4))
    task = Block(None, backbone=backbone)
    task.backbone(torch.ones(4))
""")
def test_a_model_that_becomes_a_part_is_renamed_unless_a_container_takes_it(outcome):
    assert len(outcome.moments("fc:out")) == 2
    assert len(outcome.moments("backbone.fc:out")) == 1


@scenarios.add("""
    for fold in range(3):
        actor, critic = chain(fc=nn.Linear(4, 4)), Block(lambda m, x: m.fc(x), fc=nn.Linear(4, 1))
        actor.cycle = [actor]
        bare = nn.Parameter(torch.ones(1))
        critic(actor(torch.ones(4))).mul(bare).backward()
        torch.optim.SGD([bare]).step()
""")
def test_a_model_or_an_optimizer_takes_the_name_of_a_dead_one(outcome):
    assert with_role(outcome, "out") == ["fc:out", ":out", "Block.fc:out", "Block:out", "<script>:out"]
    assert len(outcome.moments("SGD.0:param")) == 3


@scenarios.add("""
    def rotate(x):
        return x.flip(0)

    def as_module(function):
        class Func(nn.Module):
            def forward(self, *args):
                return function(*args)

        return Func()

    shared = as_module(rotate)
    layers = {name: Block(lambda m, x: shared(m.held[0](x)), held=[nn.Linear(4, 4)]) for name in "ab"}
    train(chain(fc=nn.Linear(4, 4), **layers), steps=2)
""")
def test_a_module_in_no_tree_is_named_under_each_caller(outcome):
    for probe in "a.rotate:out", "b.rotate:out", "b.Linear:out", "b.Linear.weight:param":
        assert outcome.moments(probe) == [(0, 0), (1, 0)], probe


def test_a_pattern_matches_in_every_model_unless_it_names_one(work):
    work.write(PRELUDE, "for model in [nn.Sequential(nn.Linear(1, 1)) for _ in range(3)]: model(torch.ones(1))")
    everywhere, one = (parse_log(work.run(f"log {path}:out").stderr) for path in ("0", "Sequential.0"))
    assert [line.probe for line in everywhere] == ["0:out", "Sequential.0:out", "Sequential#2.0:out"]
    assert [line.probe for line in one] == ["Sequential.0:out"]
