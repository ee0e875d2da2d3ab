"""`break graph`: what it finds, and what it lets be."""

import pytest

import devices
from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios(devices.TOOLS + "\ntorch.set_grad_enabled(False)\n")


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, "break graph", "break graph frozen:out --stale 3", "log *:out")


def first_line(stop, stack):
    return next(frame["code"] for frame in stop["hazard"]["stacks"][stack] if not frame["library"])


@scenarios.add("""
    torch.cuda.memory._record_memory_history(stacks="python")
    model = Net()
    x = ramp(0).cuda()
    graph, y = capture(model, x)
    graph.replay()
    del x
    newcomer = ramp(5).cuda()
    graph.replay()
""")
def test_memory_that_has_gone_to_another_tensor(outcome):
    assert_fields(outcome.stop, reason="graph", probe=":in", graph=1, replay=2)
    assert outcome.stop["hazard"]["kind"] == "freed" and "now belongs to another tensor" in outcome.text
    stacks = [first_line(outcome.stop, stack) for stack in ("allocated", "freed", "reused")]
    assert stacks == ["x = ramp(0).cuda()", "del x", "newcomer = ramp(5).cuda()"]
    assert "torch.cuda.graph(" in first_line(outcome.stop, "captured") and "Freed at" in outcome.text


@scenarios.add("""
    model, x = Net(), ramp(0).cuda()
    graph, y = capture(model, x)
    model.gate.values = ramp(2).cuda()
    graph.replay()
""")
def test_a_tensor_that_only_an_operation_shows(outcome):
    assert_fields(outcome.stop, probe=None, replay=1)
    assert first_line(outcome.stop, "freed") == "model.gate.values = ramp(2).cuda()"


@scenarios.add("""
    workspace = torch.zeros(18).cuda()
    graph, y = capture(lambda: workspace.clone())
    graph.replay()
    workspace.resize_(4096)
    graph.replay()
""")
def test_a_workspace_that_is_resized(outcome):
    assert outcome.stop["replay"] == 2 and "was moved after the capture" in outcome.text
    assert first_line(outcome.stop, "freed") == "workspace.resize_(4096)"


@scenarios.add("""
    workspace = torch.zeros(18).cuda()
    graph, y = capture(lambda: workspace.clone())
    workspace.resize_(9)
    workspace.untyped_storage().resize_(0)
    del workspace
    graph.replay()
""")
def test_the_resize_that_moves_a_storage_is_named(outcome):
    assert first_line(outcome.stop, "freed") == "workspace.untyped_storage().resize_(0)"


@scenarios.add("""
    torch.set_grad_enabled(True)
    model, x = nn.Linear(6, 6).cuda(), ramp(0).cuda()
    graph, y = capture(model, x)
    x.copy_(ramp(1))
    graph.replay()
    x = ramp(2).cuda()
    graph.replay()
""")
def test_a_rebound_input_that_autograd_keeps_alive(outcome):
    assert_fields(outcome.stop, probe=":in", replay=2)
    assert outcome.stop["hazard"]["kind"] == "rebound" and "`x` has been bound to another tensor" in outcome.text


@scenarios.add("""
    model, graphs = Net(), []
    for _ in range(2):
        x = ramp(0).cuda()
        graphs.append((*capture(model, x), x))
    for graph, _, _ in graphs * 3:
        graph.replay()
""")
def test_a_name_may_be_used_again(outcome):
    outcome.assert_healthy()


COLLECT = """
    model, x, kept = Net(), ramp(0).cuda(), []
    graph, y = capture(model, x)
    for _ in range({count}):
        graph.replay()
        {keep}
"""


@scenarios.add(COLLECT.format(count=5, keep="kept.append(y)"))
def test_outputs_that_are_collected(outcome):
    assert_fields(outcome.stop, probe=":out", replay=3)
    assert outcome.stop["hazard"]["kind"] == "overwritten" and "replay 2 has already overwritten" in outcome.text


@scenarios.add(COLLECT.format(count=2, keep="kept.append(y[0])"))
def test_two_views_that_are_collected(outcome):
    assert_fields(outcome.stop, probe=":out", replay=None)


@scenarios.add(COLLECT.format(count=20, keep="kept.append({'logits': y.detach()})"))
def test_outputs_that_are_collected_in_other_structures(outcome):
    assert outcome.stop["hazard"]["kind"] == "overwritten"


@scenarios.add(COLLECT.format(count=20, keep="kept.append(y.clone()); last = [y, y[0]]"))
def test_clones_and_the_latest_output_are_fine(outcome):
    outcome.assert_healthy()


@scenarios.add(COLLECT.format(count=0, keep="") + "".join(f"    graph.replay()\n    {name} = y\n" for name in "abcd"))
def test_a_name_for_each_replays_output_is_fine(outcome):
    outcome.assert_healthy()


SHARED = """
    wide, narrow, reader, x = Net(), Copy(), Copy(), ramp(0).cuda()
    stream = torch.cuda.Stream()
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first, stream=stream):
        wide(x)
    with torch.cuda.graph(second, stream=stream, pool=first.pool()):
        y = narrow(x)
    for _ in range(3):
        {order}
"""


@scenarios.add(SHARED.format(order="second.replay(); first.replay(); reader(y)"))
def test_an_output_that_another_graph_in_the_pool_overwrites(outcome):
    assert_fields(outcome.stop, probe="Copy:out", graph=2)
    assert "replay 1 of graph 1 has overwritten" in outcome.text


@scenarios.add(SHARED.format(order="second.replay(); reader(y); first.replay()"))
def test_the_order_of_replays_is_no_fault_by_itself(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model, x = Net(), ramp(0).cuda()
    first, hidden = capture(model, x)
    second, y = capture(Copy(), hidden, warm_up=0)
    del hidden
    first.replay()
    second.replay()
    del first
    second.replay()
""")
def test_another_graphs_pool_keeps_memory_for_as_long_as_that_graph_lives(outcome):
    assert_fields(outcome.stop, graph=2, replay=2)


@scenarios.add("""
    model, x = Net(gate="frozen"), ramp(0).cuda()
    graph, y = capture(model, x)
    for number in 1, 1, 2, 3, 3, 3, 3:
        model.source.values.copy_(ramp(number))
        graph.replay()
""")
def test_a_probe_that_stays_the_same(outcome):
    assert_fields(outcome.stop, reason="graph", probe="frozen:out", replay=6)
    assert "frozen:out has not changed in 3 replays" in outcome.text


@scenarios.add("""
    torch.set_grad_enabled(True)
    model, x, seed = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda()
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)

    def update():
        optimizer.zero_grad()
        y = model(x)
        y.backward(seed)
        optimizer.step()
        return y

    graph, y = capture(update)
    replay(graph, model.gate, x.data, {}, count=12)
    other = torch.cuda.make_graphed_callables(Net(), (ramp(0).cuda().requires_grad_(),))
    for _ in range(12):
        other.zero_grad()
        other(x).backward(seed)
""")
def test_healthy_training(outcome):
    outcome.assert_healthy()
