"""What stream capture does, and each thing that it forbids."""

import ctypes
import itertools

import support as sim
from support import GLOBAL, RELAXED, THREAD_LOCAL, cu, gives, ok, refused

CALLBACK = ctypes.CFUNCTYPE(None)(lambda: None)


def assert_spoiled(stream):
    assert ok(cu.cuStreamIsCapturing(stream)).name == "CU_STREAM_CAPTURE_STATUS_INVALIDATED"
    refused("STREAM_CAPTURE_INVALIDATED", cu.cuEventRecord(sim.new_event(), stream))
    refused("STREAM_CAPTURE_INVALIDATED", cu.cuStreamEndCapture(stream))
    assert ok(cu.cuStreamIsCapturing(stream)).name == "CU_STREAM_CAPTURE_STATUS_NONE"


def check_captured_work_runs_at_each_launch_and_not_before():
    sim.use_device()
    word = sim.Pinned()
    executable = sim.instantiate(sim.captured(lambda stream: word.set(7, stream)))
    for _ in range(2):
        ok(cu.cuCtxSynchronize())
        assert word.value == 0
        ok(cu.cuGraphLaunch(executable, 0))
        ok(cu.cuCtxSynchronize())
        assert word.value == 7
        word.words[0] = 0


def check_each_capture_has_its_own_id_and_shows_its_graph():
    sim.use_device()
    first, second = sim.capturing(), sim.capturing()
    _, one, graph, *_ = ok(cu.cuStreamGetCaptureInfo(first))
    _, other, *_ = ok(cu.cuStreamGetCaptureInfo(second))
    assert int(one) != int(other)
    refused("STREAM_CAPTURE_UNSUPPORTED", cu.cuGraphInstantiate(graph, 0))
    refused("ILLEGAL_STATE", cu.cuGraphDestroy(graph))
    assert int(ok(cu.cuStreamEndCapture(first))) == int(graph)


def check_a_capture_cannot_begin_twice_end_twice_or_take_the_legacy_stream():
    sim.use_device()
    refused("STREAM_CAPTURE_UNSUPPORTED", cu.cuStreamBeginCapture(0, GLOBAL))
    stream = sim.capturing()
    refused("ILLEGAL_STATE", cu.cuStreamBeginCapture(stream, GLOBAL))
    ok(cu.cuStreamEndCapture(stream))
    refused("ILLEGAL_STATE", cu.cuStreamEndCapture(stream))


def check_what_even_a_relaxed_capture_forbids():
    sim.use_device()
    executable, outside = sim.instantiate(ok(cu.cuGraphCreate(0))), sim.new_event(sim.new_stream())
    callback = ctypes.cast(CALLBACK, ctypes.c_void_p)

    def add_callback(stream):
        return [cu.CUresult(sim.library.cuStreamAddCallback(ctypes.c_void_p(int(stream)), callback, None, 0))]

    for code, call in [
        ("STREAM_CAPTURE_UNSUPPORTED", cu.cuStreamSynchronize),
        ("STREAM_CAPTURE_UNSUPPORTED", cu.cuStreamQuery),
        ("STREAM_CAPTURE_UNSUPPORTED", cu.cuStreamDestroy),
        ("STREAM_CAPTURE_UNSUPPORTED", add_callback),
        ("STREAM_CAPTURE_UNSUPPORTED", lambda stream: cu.cuCtxSynchronize()),
        ("STREAM_CAPTURE_UNSUPPORTED", lambda stream: cu.cuGraphLaunch(executable, stream)),
        ("CAPTURED_EVENT", lambda stream: cu.cuEventQuery(sim.new_event(stream))),
        ("CAPTURED_EVENT", lambda stream: cu.cuEventSynchronize(sim.new_event(stream))),
        ("STREAM_CAPTURE_ISOLATION", lambda stream: cu.cuStreamWaitEvent(stream, outside, 0)),
        ("STREAM_CAPTURE_IMPLICIT", lambda stream: cu.cuStreamWaitEvent(0, sim.new_event(stream), 0)),
    ]:
        stream = sim.capturing(RELAXED)
        refused(code, call(stream))
        assert_spoiled(stream)


def check_two_captures_cannot_merge():
    sim.use_device()
    first, second = sim.capturing(RELAXED), sim.capturing(RELAXED)
    refused("STREAM_CAPTURE_MERGE", cu.cuStreamWaitEvent(first, sim.new_event(second), 0))
    assert_spoiled(first)
    assert_spoiled(second)


def check_the_legacy_stream_is_barred_only_while_a_blocking_stream_captures():
    sim.use_device()
    address, word = sim.on_device(1), ctypes.c_uint32()
    sim.capturing(RELAXED)
    ok(cu.cuMemcpyDtoH(word, address, 4))
    for call in (lambda: cu.cuMemcpyDtoH(word, address, 4), lambda: cu.cuMemsetD8Async(address, 0, 4, 0)):
        stream = sim.capturing(RELAXED, flags=0)
        gives("STREAM_CAPTURE_IMPLICIT", cu.cuStreamIsCapturing(0))
        assert ok(cu.cuStreamIsCapturing(stream)).name == "CU_STREAM_CAPTURE_STATUS_ACTIVE"
        refused("STREAM_CAPTURE_IMPLICIT", call())
        assert_spoiled(stream)


def check_a_dependency_that_is_added_joins_a_fork():
    sim.use_device()
    word, side, origin = sim.Pinned(), sim.new_stream(), sim.capturing()
    ok(cu.cuStreamWaitEvent(side, sim.new_event(origin), 0))
    word.set(1, side)
    node = ctypes.c_void_p(int(ok(cu.cuStreamGetCaptureInfo(side))[3][0]))

    def add_to(stream):
        update = sim.library.cuStreamUpdateCaptureDependencies
        return [cu.CUresult(update(ctypes.c_void_p(int(stream)), ctypes.byref(node), ctypes.c_size_t(1), 0))]

    refused("ILLEGAL_STATE", add_to(sim.new_stream()))
    ok(add_to(origin))
    ok(cu.cuStreamEndCapture(origin))


def check_a_fork_must_be_joined_and_end_where_it_began():
    sim.use_device()
    word, side = sim.Pinned(), sim.new_stream()

    def forked():
        origin = sim.capturing()
        ok(cu.cuStreamWaitEvent(side, sim.new_event(origin), 0))
        word.set(1, side)
        return origin

    refused("STREAM_CAPTURE_UNJOINED", cu.cuStreamEndCapture(forked()))
    origin = forked()
    refused("STREAM_CAPTURE_UNMATCHED", cu.cuStreamEndCapture(side))
    assert_spoiled(origin)
    origin = forked()
    ok(cu.cuStreamWaitEvent(origin, sim.new_event(side), 0))
    assert ok(cu.cuGraphGetNodes(ok(cu.cuStreamEndCapture(origin))))[1] == 1


def check_only_a_relaxed_capture_may_end_on_another_thread():
    sim.use_device()
    strict, relaxed = sim.capturing(THREAD_LOCAL), sim.capturing(RELAXED)
    refused("STREAM_CAPTURE_WRONG_THREAD", sim.in_thread(lambda: cu.cuStreamEndCapture(strict)))
    ok(sim.in_thread(lambda: cu.cuStreamEndCapture(relaxed)))


def check_each_unsafe_call_spoils_a_capture_unless_the_thread_is_relaxed():
    sim.use_device()
    address, stream, event = sim.on_device(1), sim.new_stream(), sim.new_event()
    module, pinned, buffer = ok(cu.cuModuleLoadData(sim.specimens())), sim.Pinned(), ctypes.c_uint32()
    for call, *arguments in [
        (cu.cuMemAlloc, 4),
        (cu.cuMemcpyHtoD, address, buffer, 4),
        (cu.cuMemcpyDtoH, buffer, address, 4),
        (cu.cuMemFree, address),
        (cu.cuMemHostAlloc, 4, 0),
        (cu.cuMemFreeHost, pinned.host),
        (cu.cuMemHostRegister, ctypes.addressof(buffer), 4, 0),
        (cu.cuMemHostUnregister, ctypes.addressof(buffer)),
        (cu.cuModuleLoadData, sim.specimens()),
        (cu.cuModuleGetFunction, module, b"specimen_sum"),
        (cu.cuModuleUnload, module),
        (cu.cuStreamQuery, stream),
        (cu.cuStreamSynchronize, stream),
        (cu.cuEventQuery, event),
        (cu.cuEventSynchronize, event),
    ]:
        victim = sim.capturing()
        refused("STREAM_CAPTURE_UNSUPPORTED", call(*arguments))
        assert_spoiled(victim)
        survivor = sim.capturing()
        assert ok(cu.cuThreadExchangeStreamCaptureMode(RELAXED)) == GLOBAL
        ok(call(*arguments))
        assert ok(cu.cuThreadExchangeStreamCaptureMode(GLOBAL)) == RELAXED
        ok(cu.cuStreamEndCapture(survivor))


def check_the_modes_of_the_capture_and_of_the_thread_decide_together():
    sim.use_device()
    barred = set()

    def allocate(mode):
        ok(cu.cuThreadExchangeStreamCaptureMode(mode))
        return cu.cuMemAlloc(4)

    modes = GLOBAL, THREAD_LOCAL, RELAXED
    for capture, thread, own in itertools.product(modes, modes, (True, False)):
        stream = sim.capturing(capture)
        answer = allocate(thread) if own else sim.in_thread(lambda thread=thread: allocate(thread))
        if answer[0] == 0:
            ok(cu.cuStreamEndCapture(stream))
        else:
            refused("STREAM_CAPTURE_UNSUPPORTED", answer)
            assert_spoiled(stream)
            barred.add((capture, thread, own))
    assert barred == {(GLOBAL, GLOBAL, False), *itertools.product(modes[:2], modes[:2], [True])}
