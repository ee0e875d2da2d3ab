"""The ways in which programs use CUDA, with and without graphs. One set of rules serves them all."""

import pytest

import devices
from harness import ON_GPU, assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios(devices.TOOLS)
RULES = (
    "break nonfinite",
    "watch *.weight:state.exp_avg_sq if max > 1e6",
    "watch sliced:out[1] if max > 1e5",
    "watch growing:out if l2 > 10 * prev.l2",
    "watch changing:out",
    "watch cached.values:attr if max > 1e5",
    "check checked:out max < 1e5",
    "log *:out",
    "log *:grad_in",
)


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, *RULES)


@scenarios.add("""
    model, x = Net(), ramp(1).cuda()
    for number in range(5):
        model.gate.values.copy_(ramp(number, NAN if number == 3 else None))
        model(x)
""")
def test_eager(outcome):
    assert_fields(outcome.stop, probe="gate:out", step=3, replay=None, first_index=8, culprit="gate", late=True)
    assert outcome.stop["culprit_certain"] and "self.source(" in outcome.stop["stack"][0]["code"]


@scenarios.add("""
    model, x = Net(), ramp(1).cuda().requires_grad_()
    model.mix.gradient.copy_(ramp(1, INF))
    model(x).backward(ramp(1).cuda())
""")
def test_eager_backward(outcome):
    assert_fields(outcome.stop, probe="mix:grad_in", phase="backward", culprit="mix", first_index=8)
    assert any("model(x).backward" in frame["code"] for frame in outcome.stop["stack"])


@scenarios.add("""
    model = chain(first=Source(), back=Block(lambda _, x: ramp(1, NAN)), last=Source())
    model.last.values.copy_(ramp(1, NAN))
    model(ramp(1).cuda())
""")
def test_a_tensor_of_the_host_waits_its_turn(outcome):
    assert outcome.stop["probe"] == "back:out"
    assert outcome.probes[:3] == ["first:out", "back:out", "last:out"]


@scenarios.add("""
    model = chain(first=Source(), back=Block(lambda _, x: torch.full((1 << 19,), NAN)))
    model.first.values.copy_(ramp(1, NAN))
    model(ramp(1).cuda())
""")
def test_a_large_tensor_of_the_host_waits_for_the_device(outcome):
    assert outcome.stop["probe"] == "first:out" and "back:out" in outcome.probes


@scenarios.add("""
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = Source(), Source()

        def forward(self, x):
            return self.left(x), self.right(x)

    model, x = Twice(), ramp(1).cuda().requires_grad_()
    gradients = [ramp(1).cuda()] * 2
    torch.autograd.backward(model(x), gradients)
    print(torch.cuda.memory_stats()["allocation.all.allocated"])
""")
def test_a_sum_of_gradients_takes_nothing_from_the_allocator(outcome, module_cuda):
    outcome.assert_healthy()
    name = "test_a_sum_of_gradients_takes_nothing_from_the_allocator"
    module_cuda.python(name)
    assert outcome.stdout == (module_cuda / f"{name}.out").read_text()
    total = next(line.stats for line in outcome.log if line.probe == ":grad_in")
    assert "max 34" in total


@pytest.mark.simulator
@scenarios.add("""
    if torch.cuda.device_count() > 1:
        models = [Net(f"cuda:{device}") for device in range(2)]
        graphs = []
        for device, model in enumerate(models):
            with torch.cuda.device(device):
                x = ramp(0).cuda()
                graphs.append((capture(model, x)[0], model.gate, x))
        replay(*graphs[0], {})
        replay(*graphs[1], {2: NAN})
""")
def test_the_second_of_two_devices(outcome):
    assert_fields(outcome.stop, probe="Net.gate:out", graph=2, replay=2, first_index=8)


@scenarios.add("""
    models, x = [Net(), Net()], ramp(0).cuda()
    graphs = [capture(model, x)[0] for model in models]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    batches = [[ramp(n, NAN if (side, n) == (1, 3) else None).cuda() for n in range(1, 6)] for side in range(2)]
    torch.cuda.synchronize()
    for number in range(5):
        for side in range(2):
            with torch.cuda.stream(streams[side]):
                models[side].gate.values.copy_(batches[side][number])
                graphs[side].replay()
""")
def test_two_concurrent_streams(outcome):
    assert_fields(outcome.stop, probe="Net.gate:out", graph=2, replay=3, first_index=8)


@scenarios.add("""
    class Forked(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right, self.side = Source(), Source(), torch.cuda.Stream()
            self.left.values, self.right.values = torch.ones(300, 100).cuda(), torch.ones(300, 100).cuda()

        def forward(self, x):
            self.side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.side):
                right = self.right(x)
            left = self.left(x)
            torch.cuda.current_stream().wait_stream(self.side)
            return left, right

    model = Forked()
    graph, _ = capture(model, x := ramp(0).cuda())
    graph.replay()
    model.right.values.view(-1)[29_000:29_001].copy_(torch.tensor([INF]))
    graph.replay()
""")
def test_two_branches_of_one_graph(outcome):
    assert_fields(outcome.stop, probe="right:out", replay=2, first_index=29_000, value="inf")


@scenarios.add("""
    models, x = [Net(), Net()], ramp(0).cuda()
    torch.set_grad_enabled(False)
    first, _ = capture(models[0], x)
    second, _ = capture(models[1], x, pool=first.pool())
    replay(second, models[1].gate, x, {})
    replay(first, models[0].gate, x, {5: NAN})
""")
def test_graphs_that_share_a_pool(outcome):
    assert_fields(outcome.stop, probe="gate:out", graph=1, replay=5)


TRAINING = """
    model, x, seed = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda()
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)

    def update():
        optimizer.zero_grad()
        model(x).backward(seed)
        optimizer.step()

    graph, _ = capture(update)
    graph.replay()
    graph.replay()
"""


@scenarios.add(TRAINING + "    model.mix.gradient.copy_(ramp(1, NAN))\n    graph.replay()")
def test_a_captured_backward(outcome):
    assert_fields(outcome.stop, probe="mix:grad_in", phase="backward", step=5, replay=3, culprit="mix", first_index=8)


@scenarios.add(TRAINING + "    model.gate.weight_gradient.copy_(ramp(1, NAN))\n    graph.replay()")
def test_a_captured_gradient_of_a_parameter(outcome):
    assert_fields(outcome.stop, probe="gate.weight:grad", step=5, replay=3, culprit="gate", first_index=8)


@scenarios.add(TRAINING + "    optimizer.state[model.mix.weight]['exp_avg_sq'].copy_(ramp(1, 1e9))\n    graph.replay()")
def test_a_captured_optimizer(outcome):
    assert_fields(outcome.stop, probe="mix.weight:state.exp_avg_sq", phase="optimizer", step=5, replay=3)
    assert outcome.moments("gate:out") == [(step, 0) for step in range(6)]


GRAPHED = """
    model, x, seed = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda()
    optimizer = sgd(model)
    junk = [torch.full((3, 6), NAN).cuda() for _ in range(50)]
    del junk
    {graphing}
    for number in range(1, 5):
        {fault}
        optimizer.zero_grad()
        model(x).backward(seed)
        optimizer.step()
"""
WHOLE = "model = torch.cuda.make_graphed_callables(model, (x,))"
PARTS = "model.gate, model.mix = torch.cuda.make_graphed_callables((model.gate, model.mix), ((x,), (x,)))"


@scenarios.add(GRAPHED.format(graphing=WHOLE, fault="model.gate.values.copy_(ramp(1, NAN if number == 3 else None))"))
def test_make_graphed_callables(outcome):
    assert_fields(outcome.stop, probe="gate:out", step=2, call=0, graph=1, replay=3, first_index=8, culprit="gate")
    assert outcome.moments(":grad_in") == [(step, 0) for step in range(4)]


@scenarios.add(GRAPHED.format(graphing=WHOLE, fault="model.mix.gradient.copy_(ramp(1, NAN if number == 2 else None))"))
def test_make_graphed_callables_backward(outcome):
    assert_fields(outcome.stop, probe="mix:grad_in", phase="backward", step=1, call=0, graph=2, replay=2)


@scenarios.add(GRAPHED.format(graphing=PARTS, fault="model.mix.values.copy_(ramp(1, NAN if number == 4 else None))"))
def test_make_graphed_callables_on_parts_of_a_model(outcome):
    assert_fields(outcome.stop, probe="mix:out", step=3, call=0, culprit="mix")


@scenarios.add("""
    torch.set_grad_enabled(False)
    model, x = Net(), ramp(0).cuda()
    graph, _ = capture(lambda: [model(x), model(x)])
    graph.replay()
    graph.replay()
""")
def test_each_call_in_a_graph_counts_a_step(outcome):
    outcome.assert_healthy()
    assert outcome.moments("gate:out") == [(step, 0) for step in range(10)]


@scenarios.add("""
    model, x = Net(), ramp(0).cuda()
    optimizer = sgd(model)
    graph, _ = capture(model, x, warm_up=0)
    for _ in range(2):
        for _ in range(3):
            graph.replay()
        optimizer.step()
""")
def test_replays_within_a_step_count_calls(outcome):
    assert outcome.moments("gate:out") == [(step, call) for step in range(2) for call in range(3)]


@scenarios.add("""
    import tcgd

    source = Source()
    graph, _ = capture(lambda: tcgd.probe("hidden", source.values.clone(), when="capture"))
    replay(graph, source, ramp(0).cuda(), {3: NAN})
""")
def test_an_explicit_probe_in_a_graph_without_modules(outcome):
    assert_fields(outcome.stop, probe="hidden:out", step=2, replay=3, first_index=8)


def watching(gate, faults):
    return f"""
    model, x = Net(gate={gate!r}), ramp(0).cuda()
    graph, _ = capture(model, x)
    for number, values in enumerate({faults}):
        model.source.values.copy_(values)
        graph.replay()
"""


@scenarios.add(watching("sliced", "[ramp(1, 1e6).flip(0).roll(1, 0), ramp(1), ramp(1, 1e6)]"))
def test_a_slice(outcome):
    assert_fields(outcome.stop, reason="watch", probe="sliced:out", replay=3)


@scenarios.add(watching("growing", "[ramp(2), ramp(4), ramp(50)]"))
def test_a_condition_on_the_previous_replay(outcome):
    assert_fields(outcome.stop, reason="watch", probe="growing:out", replay=3)


@scenarios.add(watching("changing", "[ramp(1), ramp(1), ramp(1), ramp(1, 8.5)]"))
def test_a_change(outcome):
    assert_fields(outcome.stop, reason="watch", probe="changing:out", replay=4)


@scenarios.add(watching("cached", "[ramp(1), ramp(1, 1e6), ramp(1)]"))
def test_an_attribute_is_seen_after_each_replay(outcome):
    assert_fields(outcome.stop, reason="watch", probe="cached.values:attr", step=4)


@scenarios.add(watching("checked", "[ramp(1), ramp(1, 1e6)]") + "    import tcgd\n    print(tcgd.check_status().step)")
def test_the_program_can_ask_for_a_check_that_has_only_been_queued(outcome):
    assert_fields(outcome.stop, reason="check", replay=2)
    assert outcome.stdout == "4\n"


@scenarios.add("""
    class Ignoring(Source):
        def forward(self, x, unused):
            return self.values.clone()

    model, x, unused = Ignoring(), ramp(0).cuda(), torch.zeros(6 << 20).cuda()
    graph, _ = capture(model, x, unused, warm_up=0)
    graph.replay()
    torch.cuda.synchronize()
    del unused
    torch.cuda.empty_cache()
    graph.replay()
    torch.cuda.synchronize()
""")
def test_a_probe_does_not_read_memory_that_the_program_has_freed(outcome, scenario_run):
    outcome.assert_healthy()
    assert ":in.1" in scenario_run.not_covered["storage"]["names"]


@scenarios.add("""
    model, x = Net(), ramp(0).cuda()
    for _ in range(20):
        graph, y = capture(model, x, warm_up=0)
        graph.replay()
        del graph, y
        torch.cuda.synchronize()
    graph, y = capture(model, x, warm_up=0)
    replay(graph, model.gate, x, {2: NAN})
""")
def test_graphs_that_come_and_go(outcome):
    assert_fields(outcome.stop, probe="gate:out", graph=21, replay=2, step=21)


@scenarios.add(
    """
    model, x = Net(), ramp(0).cuda()
    try:
        capture(lambda: model(x).cpu(), warm_up=0)
    except RuntimeError as error:
        print("refused")
"""
    if ON_GPU
    else """
    model, x = Net(), ramp(0).cuda()
    try:
        capture(lambda: (model(x), 1 / 0), warm_up=0)
    except ZeroDivisionError:
        print("refused")
"""
)
def test_an_exception_in_a_capture_is_the_programs(outcome):
    assert outcome.stdout == "refused\n" and not outcome.stops


@scenarios.add("""
    model, x = Net(), ramp(0).cuda()
    graph, _ = capture(model, x)
    stream, other = torch.cuda.Stream(), Source()

    def work():
        with torch.cuda.stream(stream):
            for _ in range(20):
                other(x)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    replay(graph, model.gate, x, {5: NAN}, count=8)
    for thread in threads:
        thread.join()
""")
def test_other_threads(outcome):
    assert_fields(outcome.stop, probe="gate:out", replay=5, first_index=8)
    assert len(outcome.moments("Source:out")) == 60


@scenarios.add("""
    model, x, other = Net(), ramp(0).cuda(), Source()
    other.values.copy_(ramp(1, NAN))
    stream = torch.cuda.Stream()

    def work():
        with torch.cuda.stream(stream):
            other(x)

    def both():
        y = model(x)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return y

    graph, _ = capture(both, warm_up=0, capture_error_mode="thread_local")
    graph.replay()
""")
def test_a_thread_that_works_beside_a_capture_is_no_part_of_it(outcome):
    assert_fields(outcome.stop, probe="Source:out", replay=None)
    assert len(outcome.moments("Source:out")) == len(outcome.moments("gate:out")) == 1


SCALED = """
    model, x = Net(), ramp(0).cuda().requires_grad_()
    optimizer, scaler = sgd(model), torch.amp.GradScaler()
    for number in range(3):
        model.mix.weight_gradient.copy_(ramp(1, INF if number == 1 else None))
        optimizer.zero_grad()
        y = model(x)
        scaler.scale(y.view(-1)[0])
        y.backward(ramp(1).cuda())
        scaler.unscale_(optimizer)
        for flag in scaler._per_optimizer_states[id(optimizer)]["found_inf_per_device"].values():
            flag.copy_(torch.tensor(float({noticed} and number == 1)))
        scaler.step(optimizer)
        scaler.update()
"""


@scenarios.add(SCALED.format(noticed=True))
def test_a_loss_scaler_excuses_an_overflow(outcome):
    outcome.assert_healthy()


@scenarios.add(SCALED.format(noticed=False))
def test_an_overflow_that_the_scaler_lets_through(outcome):
    assert columns(outcome.stops, "probe", "step") == [("mix.weight:grad", 1)]


@scenarios.add("""
    model, x, seed, flag = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda(), torch.zeros(()).cuda()
    optimizer, scaler = sgd(model, fused=True), torch.amp.GradScaler()

    def update():
        optimizer.zero_grad()
        y = model(x)
        scaler.scale(y.view(-1)[0])
        y.backward(seed)
        scaler.step(optimizer)
        for found in scaler._per_optimizer_states[id(optimizer)]["found_inf_per_device"].values():
            found.copy_(flag)
        scaler.update()

    graph, _ = capture(update)
    for overflows, noticed in (False, 0.0), (True, 1.0), (False, 0.0), (True, 0.0):
        model.mix.weight_gradient.copy_(ramp(1, INF if overflows else None))
        flag.copy_(torch.tensor(noticed))
        graph.replay()
""")
def test_a_loss_scaler_inside_the_graph(outcome):
    assert columns(outcome.stops, "probe", "replay") == [("mix.weight:grad", 4)]


@scenarios.add("""
    host = torch.zeros(3, 6).pin_memory()
    model = chain(gate=Source(), out=Block(lambda _, x: host.copy_(x, non_blocking=True)))
    with torch.no_grad():
        capture(model, ramp(0).cuda(), warm_up=0)[0].replay()
""")
def test_pinned_memory_is_not_taken_to_be_frozen(outcome, scenario_run):
    assert "out:out" in scenario_run.not_covered["pinned"]["names"] and "out:out" not in outcome.probes


@scenarios.add("""
    os.environ["TCGD_NO_GRAPH_PROBES"] = "1"
    model, x, seed = Net(), ramp(0).cuda().requires_grad_(), ramp(1).cuda()
    optimizer, scaler = sgd(model), torch.amp.GradScaler()

    def differentiate():
        optimizer.zero_grad()
        y = model(x)
        scaler.scale(y.view(-1)[0])
        y.backward(seed)

    graph, _ = capture(differentiate)
    for number in range(3):
        model.mix.weight_gradient.copy_(ramp(1, INF if number != 1 else None))
        graph.replay()
        scaler.unscale_(optimizer)
        for flag in scaler._per_optimizer_states[id(optimizer)]["found_inf_per_device"].values():
            flag.copy_(torch.tensor(float(number != 1)))
        scaler.step(optimizer)
        scaler.update()
""")
def test_a_loss_that_is_scaled_in_a_graph_without_probes(outcome, scenario_run):
    outcome.assert_healthy()
    assert "foreign-capture" not in scenario_run.not_covered
