"""On a device, where hits come late: NaN outside modules, in buffers and in arguments, and warm-ups on new memory."""

import pytest

import devices
from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios(
    devices.TOOLS
    + """
def spoil_free_memory():
    return len([torch.full((3, 6), NAN).cuda() for _ in range(32)])


def with_buffer(values):
    write = Block(lambda m, x, output: (output.copy_(values.cuda()), None)[1])

    def forward(m, x):
        spoil_free_memory()
        output = torch.empty_like(x)
        m.write(x, output=output)
        return m.tail(output)

    Block(forward, write=write, tail=Copy(), weight=nn.Parameter(torch.ones(1)))(ramp(1).cuda())
"""
)


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, "break nonfinite", "log *:out")


@scenarios.add("y = (ramp(0) / 0).cuda(); print(y.clone().tolist())")
def test_a_computed_nan_gets_out_through_the_device(outcome):
    assert_fields(outcome.stop, probe="<script>:out.tolist", culprit="<script>")
    assert outcome.stop["op"]["name"] == "div"


@scenarios.add("""
    kept = ramp(1).cuda()
    Block(lambda m, x: (kept.copy_(ramp(1, NAN)), x)[1])(ramp(1).cuda())
    kept.cpu().numpy()
""")
def test_so_does_one_that_the_device_has_made(outcome):
    assert_fields(outcome.stop, probe="<script>:out.numpy", first_index=8)


@scenarios.add("Copy()(ramp(1).cuda()); print(ramp(1, NAN).cuda().clone().cpu().numpy())")
def test_one_that_is_meant_stays_so_on_the_device(outcome):
    outcome.assert_healthy()


@scenarios.add("with_buffer(ramp(2))")
def test_what_an_output_buffer_held_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("with_buffer(ramp(2, INF))")
def test_what_is_written_to_it_is_the_writers(outcome):
    assert_fields(outcome.stop, probe="write:out.in.output", culprit="write", first_index=8)


@scenarios.add("""
    model = Block(lambda m, x: (m.kept.copy_(ramp(1, NAN if step == 2 else None)), x)[1])
    model.register_buffer("kept", ramp(1).cuda())
    for step in range(4):
        model(ramp(1).cuda())
""")
def test_a_buffer_that_turns_bad(outcome):
    assert_fields(outcome.stop, probe="Block.kept:buffer", step=2)


@scenarios.add("""
    layer, x, side = Copy(), ramp(1).cuda().requires_grad_(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        spoil_free_memory()
        for _ in range(3):
            y = layer(x)
            torch.autograd.backward((y,), (torch.empty_like(y),))
            x.grad = None
    torch.cuda.synchronize()
    forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(forward, stream=side):
        y = layer(x)
    gradient = torch.empty_like(y)
    with torch.cuda.graph(backward, pool=forward.pool(), stream=side):
        torch.autograd.backward((y,), (gradient,))
    for fault in None, NAN:
        forward.replay()
        gradient.copy_(ramp(1, fault))
        backward.replay()
""")
def test_a_warm_up_on_new_memory_is_let_pass_but_not_the_replays_of_its_capture(outcome):
    assert_fields(outcome.stop, probe="Copy:grad_out", replay=2, bad_count=1)


@scenarios.add("""
    workspace = torch.empty(3, 6, device="cuda")
    Block(lambda m, x: (workspace.copy_(ramp(1, NAN)), x)[1])(ramp(1).cuda())
    Copy()(workspace)
""")
def test_new_memory_that_a_module_has_written_is_no_warm_up(outcome):
    assert_fields(outcome.stop, probe="Copy:in", first_index=8)
