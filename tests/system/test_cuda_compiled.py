"""torch.compile(mode="reduce-overhead"), which captures graphs by itself."""

import pytest

import devices
from harness import PRELUDE, assert_fields

pytestmark = pytest.mark.fork_server

#: Its values pass through operators that only copy, since Triton's kernels do nothing over the simulator.
PROGRAM = """
@torch.library.custom_op("test::emit", mutates_args=())
def emit(x: torch.Tensor, values: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    return values.clone()


emit.register_fake(lambda x, values, gradient: torch.empty_like(values))
emit.register_autograd(
    lambda context, seed: (emit(seed, *context.saved_tensors * 2), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[2]),
)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(ramp(1), requires_grad=False)
        self.register_buffer("values", ramp(1))
        self.register_buffer("gradient", ramp(1))

    def forward(self, x):
        return emit(x, self.values, self.gradient)


model = nn.Sequential()
for name in "embed", "gate", "head":
    model.add_module(name, Layer().cuda())
run = model if "eager" in sys.argv else torch.compile(model, mode="reduce-overhead")
for number in range(1, 7):
    fault = {"nan": NAN, "drift": 0.125}.get(sys.argv[-1]) if number == 5 else None
    model.gate.values.copy_(ramp(number, fault if "forward" in sys.argv else None))
    model.gate.gradient.copy_(ramp(-number, fault if "backward" in sys.argv else None))
    model.head.values.copy_(ramp(number / 2))
    x = ramp(number).cuda().requires_grad_()
    y = run(x)
    print(y.cpu().tolist())
    y.backward(ramp(2).cuda())
    del y
print("skipped", torch._dynamo.utils.counters["inductor"]["cudagraph_skips"])
"""


@pytest.fixture(scope="module")
def program(module_cuda):
    module_cuda.write(PRELUDE, devices.TOOLS, "import torch._dynamo", PROGRAM)
    return module_cuda


def test_stops_in_both_graphs(program):
    result = program.run("run", "print [1] --json", "graph list --json", args=["forward", "nan"])
    assert_fields(result.stop, probe="gate:out", step=4, call=0, culprit="gate", first_index=8, replay=4)
    assert result.answers[0]["values"][1:4] == [35, "nan", 45]
    stop = program.run("ignore *:buffer", args=["backward", "nan"]).stop
    assert_fields(stop, probe="gate:grad_in", phase="backward", step=4, culprit="gate", first_index=8, replay=4)


def test_against_the_eager_recording(program):
    eager = program.run("record eager.tcgd --full", args=["eager"]).expect("clean")
    rules = "reference eager.tcgd", "break divergence", "break graph"
    healthy = program.run(*rules).expect("clean")
    assert healthy.stdout == eager.stdout and healthy.stdout.endswith("skipped 0\n")
    assert healthy.report["coverage"]["observations"] == eager.report["coverage"]["observations"]
    stop = program.run(*rules, args=["forward", "drift"]).stop
    assert_fields(stop, probe="gate:out", step=4, first_index=8, value=0.125, replay=4)


def test_the_cudagraphs_back_end_still_captures(cuda):
    program = """
        model = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()).cuda(), backend="cudagraphs")
        for _ in range(3):
            model.zero_grad()
            model(torch.ones(4).cuda()).sum().backward()
    """
    cuda.write(PRELUDE, program)
    result = cuda.run("run", "graph list --json").expect("clean")
    assert sum(graph["replays"] == 2 for graph in result.answers[0]["graphs"]) == 2
    assert result.not_covered["compiled"]["names"] == ["0", "1"]
