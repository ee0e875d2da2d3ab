"""`break graph` on memory that is aliased and not freed: results, gradients, and another graph's scratch."""

import pytest

import devices
from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

TOOLS = """
torch.set_grad_enabled(False)


class Runner:
    def __init__(self, function=None):
        self.x = ramp(0).cuda()
        self.graph, self.y = capture(function or Copy(), self.x)

    def __call__(self, scale):
        self.x.copy_(ramp(scale))
        self.graph.replay()
        return self.y


def graphed():
    torch.set_grad_enabled(True)
    x = ramp(0).cuda().requires_grad_()
    model = torch.cuda.make_graphed_callables(Net(), (x,))

    def backward():
        model(x).backward(ramp(1).cuda())

    return model, backward, sgd(model)


def share_a_pool(*functions):
    '''Graphs and their results. The first graph uses memory that it frees, which the next is then given.'''
    x, stream, pool, made = ramp(1).cuda(), torch.cuda.Stream(), torch.cuda.graph_pool_handle(), []
    for function in (lambda x: len([Copy()(x) for _ in range(8)]), *functions):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, pool=pool):
            made += [graph, function(x)]
    return x, made[0], *made[2:]
"""

scenarios = Scenarios(devices.TOOLS + TOOLS)


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, "break graph", "log *:out")


def assert_hazard(outcome, kind, text, **stacks):
    assert outcome.stop["hazard"]["kind"] == kind and text in outcome.text, outcome.text
    for name, code in stacks.items():
        assert next(frame["code"] for frame in outcome.stop["hazard"]["stacks"][name] if not frame["library"]) == code


@scenarios.add("""
    def main():
        run = Runner()
        before = run(1)
        after = run(2)
        print(before.tolist() == after.tolist())

    main()
""")
def test_two_results_that_are_one_tensor(outcome):
    assert_hazard(outcome, "aliased", "`before` and the next replay's result are one tensor", taken="before = run(1)")
    assert_fields(outcome.stop, probe="Copy:out", replay=2)


@scenarios.add("""
    buffer = ramp(0).cuda()
    run, previous = Runner(lambda x: buffer.copy_(x)), None
    for scale in range(4):
        latest = run(scale)[1]
        if previous is not None and torch.equal(previous, latest):
            break
        previous = latest
""")
def test_the_previous_turns_result_in_a_buffer_of_the_programs(outcome):
    assert_hazard(outcome, "aliased", "`previous`")


@scenarios.add("""
    graph, y = capture(lambda x: x.clone(), x := ramp(0).cuda())
    graph.replay()
    first = y
    graph.replay()
    print(first.tolist(), y.tolist())
""")
def test_a_result_that_is_taken_between_bare_replays(outcome):
    assert_hazard(outcome, "aliased", "`first`")


@scenarios.add("""
    model, x = graphed()[0], ramp(1).cuda().requires_grad_()
    anchor = model(x)
    positive = model(x)
    print(anchor.tolist(), positive.tolist())
""")
def test_a_graphed_callable_that_is_called_twice(outcome):
    assert_hazard(outcome, "aliased", "`anchor`")


@scenarios.add("""
    run = Runner()
    first = run(1)
    print(first.tolist())
    second = run(2)
    copied = second.clone()
    third = run(3)
    print(copied.tolist(), third.tolist(), first.shape, first is third, second.data_ptr())
    for scale in range(9):
        if scale % 2:
            odd = run(scale)
        else:
            even = run(scale)
        print((odd if scale % 2 else even).tolist())
""")
def test_results_that_are_read_before_the_next_replay(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    def step(run, static):
        result = run(1)
        return static.tolist(), result.tolist()

    run = Runner()
    static = run(0)
    for scale in range(4):
        run(scale)
        print(static.tolist())
    for _ in range(4):
        values = step(run, static)
        run.graph.replay()
        print(static.tolist())
""")
def test_a_static_output_that_is_read_for_its_new_values(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model, backward, optimizer = graphed()
    backward()
    backward()
""")
def test_a_gradient_that_is_the_graphs_own_buffer(outcome):
    assert_hazard(outcome, "aliased", "gate.weight:grad is the graph's own buffer")
    assert_fields(outcome.stop, probe="gate.weight:grad", graph=2, replay=2)


@scenarios.add("""
    model, backward, optimizer = graphed()
    for _ in range(2):
        optimizer.zero_grad(set_to_none=False)
        backward()
        optimizer.step()
""")
def test_such_a_gradient_that_is_zeroed_in_place(outcome):
    assert_hazard(outcome, "aliased", "is the graph's own buffer")
    assert outcome.stop["step"] == 1 and "optimizer.step()" in outcome.text


@scenarios.add("""
    model, backward, optimizer = graphed()
    for _ in range(3):
        optimizer.zero_grad()
        backward()
        for parameter in model.parameters():
            parameter.grad = parameter.grad.clone()
        backward()
        optimizer.step()
    for _ in range(3):
        optimizer.zero_grad()
        backward()
        optimizer.step()
        backward()
        backward()
""")
def test_gradients_that_are_cloned_or_that_no_update_uses_again(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    x, scribbler, maker, table = share_a_pool(lambda x: x.clone())
    maker.replay()
    scribbler.replay()
    print(table.shape, table[0].data_ptr(), torch.empty_like(table).shape)
    print(table[0].tolist())
""")
def test_the_script_reads_a_tensor_in_another_graphs_scratch(outcome):
    text = "tolist() reads a tensor of graph 2, which replay 1 of graph 1 has overwritten"
    assert_hazard(
        outcome, "overwritten", text, allocated="x, scribbler, maker, table = share_a_pool(lambda x: x.clone())"
    )


@scenarios.add("""
    with torch.inference_mode():
        x, scribbler, maker, row = share_a_pool(lambda x: x.clone()[-1])
        maker.replay()
        scribbler.replay()
        row.copy_(x[0])
        row.cpu()
        scribbler.replay()
        row.clone()
""")
def test_a_view_in_inference_mode_whose_base_is_gone(outcome):
    assert_hazard(outcome, "overwritten", "clone() reads a tensor of graph 2, which replay 2 of graph 1")


@scenarios.add("""
    cache = []
    x, scribbler, maker, _, reader, y = share_a_pool(lambda x: cache.append(x.clone()), lambda x: cache[0].clone())
    maker.replay()
    reader.replay()
    scribbler.replay()
    reader.replay()
""")
def test_a_cache_that_one_capture_makes_for_another(outcome):
    assert_hazard(outcome, "overwritten", "graph 3 reads a tensor of graph 2")


CACHING = """
    def forward(m, x):
        if m.table is None or {anew}:
            m.table = x.clone()
        return m.table.clone()

    model = chain(rotary=Block(forward, table=None))
    x, scribbler, graph, y = share_a_pool(model)
    graph.replay()
    model(x)
    scribbler.replay()
    model(x)
"""


@scenarios.add(CACHING.format(anew=False))
def test_a_table_that_a_module_has_cached_during_the_capture(outcome):
    assert_hazard(outcome, "overwritten", "rotary reads a tensor of graph 2", allocated="m.table = x.clone()")


@scenarios.add(CACHING.format(anew=True))
def test_an_attribute_that_each_call_makes_anew(outcome):
    outcome.assert_healthy()


UPDATE = """
    torch.set_grad_enabled(True)
    model = Source()
    optimizer = sgd(model)
    x, scribbler, graph, _ = share_a_pool(lambda x: model(x).backward(x))
    for _ in range(3):
        {order}
        optimizer.step()
"""


@scenarios.add(UPDATE.format(order="graph.replay(); scribbler.replay()"))
def test_a_gradient_in_another_graphs_scratch(outcome):
    assert_hazard(outcome, "overwritten", "weight:grad of graph 2, which replay 1 of graph 1 has overwritten")


@scenarios.add(UPDATE.format(order="scribbler.replay(); graph.replay()"))
def test_such_a_gradient_that_is_used_in_time(outcome):
    outcome.assert_healthy()


STATE = """
    x, scribbler, graph, (state, y) = share_a_pool(lambda x: (state := torch.empty(3, 6, device="cuda"), state.clone()))
    state.copy_(ramp(2))
    for _ in range(3):
        scribbler.replay()
        {refill}
        graph.replay()
"""


@scenarios.add(STATE.format(refill=""))
def test_an_input_that_was_allocated_in_the_capture(outcome):
    assert_hazard(outcome, "overwritten", "graph 2 reads a tensor of graph 2")


@scenarios.add(STATE.format(refill="state.copy_(ramp(3))"))
def test_such_an_input_that_is_written_before_each_replay(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    x, scribbler, first, hidden, second, y = share_a_pool(lambda x: x.clone(), lambda x: x.clone())
    for _ in range(10):
        scribbler.replay()
        first.replay()
        second.replay()
        print(hidden.tolist(), y.clone().tolist())
""")
def test_graphs_that_share_a_pool_and_replay_in_order(outcome):
    outcome.assert_healthy()
