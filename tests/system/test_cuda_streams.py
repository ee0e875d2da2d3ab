"""A tensor that another stream or a collective is still writing is read once the program has waited for that."""

import pytest
from ranks import JOB

import devices
from harness import PRELUDE, assert_fields
from scenarios import TOOLS, Scenarios

STREAMS = """
import ctypes


def prepare(stale, fresh):
    '''`x` holds ramp(1, stale), and `write` puts ramp(2, fresh) there.'''
    global main, side, x, source, filler
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    x, source = ramp(1, stale).cuda(), ramp(2, fresh).cuda()
    filler = torch.zeros(2, 1 << 20 if "TCGD_SIM" not in os.environ else 1).cuda()
    Copy()(filler)  # tcgd loads its kernels here, which lets the streams run
    torch.cuda.synchronize()


def write():
    '''The stream stays busy for a while before it gets to `x`.'''
    for _ in range(300):
        filler[0].copy_(filler[1])
    return x.copy_(source)


def write_on_the_side():
    with torch.cuda.stream(side):
        return write()


def launch(target, origin, stream):
    '''A copy that PyTorch knows nothing of, as a custom kernel is.'''
    numbers = target.data_ptr(), origin.data_ptr(), target.nbytes, stream.cuda_stream
    assert ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2(*map(ctypes.c_size_t, numbers)) == 0


def write_unseen(switches=True):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side if switches else None):
        for _ in range(300):
            launch(filler[0], filler[1], side)
        launch(x, source, side)
    return x


def replay_on_the_side():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch(x, source, torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(300):
            graph.replay()
    return x


def compiled_on_the_side():
    compiled = torch.compile(lambda x, source: x.copy_(source), backend="eager")
    compiled(x.clone(), source)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(300):
            filler[0].copy_(filler[1])
        compiled(x, source)
    return x


def backward_on_the_side():
    with torch.cuda.stream(side):
        y = source.detach().requires_grad_().clone()
        y.register_hook(lambda gradient: (write(), None)[1])
        y.backward(filler.new_empty(3, 6))
    return x


def overwrite_from_an_event():
    def forward(m):
        y = source.clone()
        done.record()
        for _ in range(300):
            filler[0].copy_(filler[1])
        return y

    done = torch.cuda.Event()
    y = Block(forward)()
    with torch.cuda.stream(side):
        done.wait()
        y.copy_(x)
    side.synchronize()


def waiting(wait):
    return Block(lambda m, x: m.head(x), head=Block(lambda m, x: (wait(), m.copy(x))[1], copy=Copy()))


def overlapping():
    return Block(lambda m, _: m.fetch(), fetch=Block(lambda m: write_on_the_side()))
"""
scenarios = Scenarios(devices.TOOLS + STREAMS)


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, "break nonfinite", "log *:in", "log *:out")


def reads_what_is_written(name, source, probe):
    def healthy(outcome):
        outcome.assert_healthy()
        assert [line.stats for line in outcome.log if line.probe == probe and "max 34" in line.stats]

    def faulty(outcome):
        assert_fields(outcome.stop, probe=probe, first_index=8)

    for test, suffix, values in (healthy, "is_no_stop", "NAN, None"), (faulty, "is_found", "None, INF"):
        test.__name__ = f"test_{name}_{suffix}"
        globals()[test.__name__] = scenarios.add(f"prepare({values}); {source}")(test)


reads_what_is_written(
    "an_input_that_the_module_waits_for", "waiting(lambda: main.wait_stream(side))(write_on_the_side())", "Block:in"
)
reads_what_is_written(
    "an_input_with_an_event",
    "write_on_the_side(); event = side.record_event(); waiting(event.wait)(x)",
    "Block:in",
)
reads_what_is_written(
    "an_input_from_the_default_stream",
    "write(); torch.cuda.set_stream(side); waiting(lambda: side.wait_stream(main))(x)",
    "Block:in",
)
reads_what_is_written(
    "a_result_that_the_caller_waits_for", "overlapping()(None); main.wait_stream(side)", "Block.fetch:out"
)
reads_what_is_written("a_result_that_the_host_waits_for", "overlapping()(None); side.synchronize()", "Block.fetch:out")
reads_what_is_written(
    "a_result_that_stays_on_its_stream",
    "overlapping()(None); torch.cuda.set_stream(side); x.copy_(ramp(3))",
    "Block.fetch:out",
)
reads_what_is_written(
    "a_result_by_way_of_a_third_stream",
    "overlapping()(None); third = torch.cuda.Stream(); third.wait_stream(side); main.wait_stream(third)",
    "Block.fetch:out",
)
WAITS = "waiting(lambda: main.wait_stream(side))"
reads_what_is_written("an_input_from_a_custom_kernel", f"{WAITS}(write_unseen())", "Block:in")
reads_what_is_written("an_input_from_a_kernel_that_is_given_a_stream", f"{WAITS}(write_unseen(False))", "Block:in")
reads_what_is_written("an_input_from_a_replay", f"{WAITS}(replay_on_the_side())", "Block:in")
reads_what_is_written("an_input_from_compiled_code", f"{WAITS}(compiled_on_the_side())", "Block:in")
reads_what_is_written("an_input_from_backward", f"{WAITS}(backward_on_the_side())", "Block:in")
reads_what_is_written(
    "an_input_in_inference_mode",
    f"torch.inference_mode().__enter__(); x = x.clone(); {WAITS}(write_unseen())",
    "Block:in",
)
reads_what_is_written(
    "an_input_that_a_view_passes_on",
    "Block(lambda m, x: (m.flat(x), side.synchronize()), flat=nn.Identity())(write_unseen())",
    "Block:in",
)
reads_what_is_written(
    "a_result_of_a_custom_kernel", "Block(lambda m: write_unseen())(); main.wait_stream(side)", "Block:out"
)
reads_what_is_written(
    "a_result_that_was_prefetched", "write_unseen(); Block(lambda m: x)(); main.wait_stream(side)", "Block:out"
)
reads_what_is_written("a_result_that_nobody_waits_for", "Block(lambda m: write_unseen())()", "Block:out")
reads_what_is_written("a_result_that_is_overwritten_from_an_event", "overwrite_from_an_event()", "Block:out")


@scenarios.add("""
    prepare(NAN, None)
    model, graph = waiting(lambda: torch.cuda.current_stream().wait_stream(side)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(write_unseen())
    for fault in None, None, INF:
        x.copy_(ramp(1, NAN))
        source.copy_(ramp(2, fault))
        graph.replay()
""")
def test_a_custom_kernel_in_a_capture(outcome):
    assert_fields(outcome.stop, probe="Block:in", replay=3, value="inf")


@scenarios.add("""
    prepare(None, None)
    model = Net()
    for number in range(3):
        main.wait_stream(side)
        batch = x.clone()
        write_unseen()
        model.gate.values.copy_(ramp(1, NAN if number == 2 else None).cuda(non_blocking=True))
        model(batch)
""")
def test_a_busy_prefetch_stream_changes_no_blame(outcome):
    assert_fields(outcome.stop, probe="gate:out", step=2, culprit="gate", culprit_certain=True)


@scenarios.add("""
    prepare(None, None)
    with torch.cuda.stream(side):
        batch = source.clone()
        spoiled = ramp(1, NAN).cuda()
    torch.cuda.synchronize()
    for _ in range(300):
        filler[0].copy_(filler[1])
    Block(lambda m, x: None)(batch)
    del batch
    with torch.cuda.stream(side):
        reuse = spoiled.clone()
    side.synchronize()
""")
def test_an_input_from_another_stream_is_kept_from_reuse(outcome):
    outcome.assert_healthy()
    assert ["max 34" in line.stats for line in outcome.log if line.probe == "Block:in"] == [True]


@scenarios.add("""
    prepare(NAN, None)
    early = side.record_event()
    overlapping()(None)
    early.wait()
    torch.cuda.synchronize()
""")
def test_an_event_from_before_the_write_orders_nothing(outcome):
    outcome.assert_healthy()
    assert "Block.fetch:out" in outcome.probes


@scenarios.add("""
    prepare(None, None)
    def forward(m, _):
        with side:
            write()
            return m.inner(x)
    y = Block(forward, inner=Copy())(None)
    main.wait_stream(side)
    print(torch._C._len_torch_function_stack())
""")
def test_a_new_tensor_from_a_part_on_another_stream(outcome):
    assert ["max 34" in line.stats for line in outcome.log if line.probe == "Block:out"] == [True]
    assert outcome.stdout == "1\n"


@scenarios.add("""
    prepare(NAN, None)
    model, graph = overlapping(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        model(None)
        torch.cuda.current_stream().wait_stream(side)
    for fault in None, None, INF:
        x.copy_(ramp(1, NAN))
        source.copy_(ramp(2, fault))
        graph.replay()
""")
def test_in_a_capture(outcome):
    assert_fields(outcome.stop, probe="Block.fetch:out", replay=3)


def pending(result):
    entries = result.report["coverage"]["not_covered"]
    return [name for entry in entries if entry["reason"] == "pending" for name in entry["names"]]


def test_a_result_that_is_dropped_before_any_wait_is_a_gap(cuda):
    program = """
        prepare(NAN, None)
        overlapping()(None)
        del x
        main.wait_stream(side)
    """
    cuda.write(PRELUDE, TOOLS, devices.TOOLS, STREAMS, program)
    assert sorted(pending(cuda.run().expect("inconclusive"))) == ["Block.fetch:out", "Block:out"]


@pytest.mark.simulator  # on a GPU the first reading may come after the write
def test_stale_values_that_cannot_be_read_again_are_a_gap(cuda):
    program = """
        prepare(NAN, None)
        Block(lambda m: write_unseen())()
        del x
        torch.cuda.current_stream().synchronize()
        main.wait_stream(side)
    """
    cuda.write(PRELUDE, TOOLS, devices.TOOLS, STREAMS, program)
    assert pending(cuda.run().expect("inconclusive")) == ["Block:out"]


@pytest.mark.parametrize(("fault", "verdict"), [("1", "clean"), ("nan", "stopped")])
def test_tensor_parallel_layers_are_read_when_they_have_arrived(work, fault, verdict):
    program = """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        def train(rank):
            model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(4)))
            styles = {str(index): RowwiseParallel() if index % 2 else ColwiseParallel() for index in range(4)}
            parallelize_module(model, init_device_mesh("cpu", (2,)), styles)
            model(torch.ones(3, 4)).sum().backward()
            if rank:
                model[3].weight.data.to_local()[0, 0] = float(sys.argv[1])
            (model(torch.ones(3, 4)) * 0).isnan()

        job(2, train)
    """
    work.write(JOB, program)
    result = work.run("break nonfinite 3:out", args=[fault], options=["--keep-going"]).expect(verdict)
    assert sorted(stop["rank"] for stop in result.stops) == [0, 1] * (verdict == "stopped")
    assert not pending(result)


@pytest.mark.simulator
def test_the_programs_own_race_is_not_hidden(cuda):
    program = """
        prepare(7, None)
        y = Copy()(write_on_the_side())
        print(y.cpu()[1, 2].item())
    """
    cuda.write(PRELUDE, TOOLS, devices.TOOLS, STREAMS, program)
    assert cuda.run().stdout == cuda.python().stdout == "7.0\n"


@pytest.mark.parametrize(("stale", "fresh", "verdict"), [("nan", "1", "clean"), ("1", "inf", "stopped")])
def test_a_collective_whose_peer_comes_later(work, stale, fresh, verdict):
    program = """
        class Receive(nn.Module):
            def forward(self, buffer):
                self.work = dist.irecv(buffer.fill_(float(sys.argv[1])), 0)
                return buffer

        def exchange(rank):
            if rank:
                model = Receive()
                result = model(torch.zeros(3))
            dist.barrier()
            model.work.wait() if rank else dist.send(torch.full((3,), float(sys.argv[2])), 1)

        job(2, exchange)
    """
    work.write(JOB, program)
    result = work.run(args=[stale, fresh]).expect(verdict)
    assert [stop["probe"] for stop in result.stops] == ["Receive:out"] * (verdict == "stopped")
    assert not pending(result)


def test_a_process_group_can_still_call_its_base_class(work):
    program = """
        class Group(torch.distributed.ProcessGroup):
            def allreduce(self, *args):
                print("overridden")
                return super().allreduce(*args)

        try:
            Group(0, 1).allreduce([nn.Tanh()(torch.ones(1))], torch.distributed.AllreduceOptions())
        except RuntimeError as error:
            print(type(error).__name__)
    """
    work.write(PRELUDE, program)
    assert work.run().expect("clean").stdout == "overridden\nRuntimeError\n"


def test_compiled_code_that_switches_streams_is_traced_as_it_was(cuda):
    program = """
        from torch._dynamo.testing import CompileCounter

        def overlap(x):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                y = x.clone()
            torch.cuda.current_stream().wait_stream(side)
            torch.cuda.synchronize()
            return y

        prepare(None, None)
        counter = CompileCounter()
        print(Block(lambda m, x: torch.compile(overlap, backend=counter)(x))(x).tolist())
        print(counter.frame_count, counter.op_count)
    """
    cuda.write(PRELUDE, TOOLS, devices.TOOLS, STREAMS, program)
    assert cuda.run().expect("clean").stdout == cuda.python().stdout
