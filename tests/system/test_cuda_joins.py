"""Captures with several streams. Wherever the program records its events, tcgd's nodes neither dangle nor race."""

import sys

import pytest

import devices
from harness import PRELUDE, assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

STREAMS = """
def prepare():
    global side, done, graph, x, zeros
    side, done, graph = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.CUDAGraph()
    x, zeros = ramp(1).cuda(), torch.zeros(3, 6).cuda()


class Signals(nn.Module):
    def forward(self, x):
        y = x.clone()
        done.record()
        return y


def holding(inner):
    return Block(lambda m, x: m.inner(x), inner=inner, weight=nn.Parameter(torch.ones(1)))


def on_the_side(model, x):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = model(x)
    torch.cuda.current_stream().wait_event(done)
    return y


def replay_with_nan():
    '''Nodes that are not ordered run in any order, so one replay may be lucky.'''
    x.copy_(ramp(1, NAN))
    for _ in range(16):
        graph.replay()
    torch.cuda.synchronize()
"""
scenarios = Scenarios(devices.TOOLS + STREAMS)


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, "break nonfinite *:out", "log *:out", "log *:grad_in")


def assert_every_replay_saw_it(outcome, probe):
    lines = [line for line in outcome.log if line.probe == probe]
    assert len(lines) == 16 and all("1 NaN" in line.stats for line in lines), lines


@scenarios.add("""
    prepare()
    model = holding(Signals())
    with torch.cuda.graph(graph):
        on_the_side(model, x)
    replay_with_nan()
""")
def test_an_event_inside_forward_is_the_last_join(outcome):
    assert_fields(outcome.stop, probe="inner:out", replay=1)


@scenarios.add("""
    prepare()
    model = holding(Signals())
    with torch.cuda.graph(graph):
        on_the_side(model, x).copy_(zeros)
    replay_with_nan()
""")
def test_the_waiter_overwrites_the_output(outcome):
    assert_every_replay_saw_it(outcome, "inner:out")


@scenarios.add("""
    prepare()
    model = holding(Signals())
    with torch.cuda.graph(graph):
        y = model(x)
        side.wait_event(done)
        with torch.cuda.stream(side):
            y.copy_(zeros)
        torch.cuda.current_stream().wait_stream(side)
    replay_with_nan()
""")
def test_a_side_stream_overwrites_the_output(outcome):
    assert_every_replay_saw_it(outcome, "inner:out")


@scenarios.add("""
    prepare()
    model = holding(nn.Identity())
    with torch.cuda.graph(graph):
        y = x.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            model(y)
    replay_with_nan()
""")
def test_a_stream_with_nothing_but_probes(outcome):
    assert_every_replay_saw_it(outcome, "inner:out")


@scenarios.add("""
    prepare()
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, first, second):
            return first.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient.clone(), None

    model, leaf = holding(Block(lambda _, x: Twice.apply(x, x))), ramp(1).cuda().requires_grad_()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.autograd.grad(model(leaf), leaf, x)
        torch.cuda.current_stream().wait_stream(side)
    replay_with_nan()
""")
def test_backward_on_a_side_stream(outcome):
    assert_every_replay_saw_it(outcome, "inner:grad_in")


def test_a_dormant_runtime(cuda):
    program = """
        prepare()
        model = Signals()
        with torch.cuda.graph(graph):
            y = on_the_side(model, x).clone()
        graph.replay()
        print(y.tolist())
    """
    cuda.write(PRELUDE, devices.TOOLS, STREAMS, program)
    result = cuda.tcgd("exec", "--", sys.executable, "train.py")
    assert (result.status, result.stdout) == (0, cuda.python().stdout)


@pytest.mark.simulator
def test_work_that_the_program_does_not_join_is_still_its_error(cuda):
    program = """
        prepare()
        model = Copy()
        with torch.cuda.graph(graph):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                model(x)
    """
    cuda.write(PRELUDE, devices.TOOLS, STREAMS, program)
    assert "a forked stream was not joined" in cuda.run(env={"TCGD_SIM_ABORT": 0}).stderr
