"""When work runs, contexts, memory, and the settings."""

import ctypes
import os
import signal
import threading

import support as sim
from support import cu, gives, ok, refused


def check_work_runs_only_when_something_waits_for_it():
    sim.use_device()
    first, second, unrelated = streams = [sim.new_stream() for _ in range(3)]
    words = [sim.Pinned() for _ in streams]
    words[0].set(1, first)
    ok(cu.cuStreamWaitEvent(second, sim.new_event(first), 0))
    words[0].set(9, first)
    words[1].set(2, second)
    words[2].set(3, unrelated)
    assert [word.value for word in words] == [0, 0, 0]
    ok(cu.cuStreamSynchronize(second))
    assert [word.value for word in words] == [1, 2, 0]
    ok(cu.cuCtxSynchronize())
    assert [word.value for word in words] == [9, 2, 3]


def check_a_private_table_is_declined_as_nvrtc_13_expects():
    table = ctypes.c_void_p(1)
    assert ctypes.CDLL("libcuda.so.1").cuGetExportTable(ctypes.byref(table), bytes(16)) == 500 and not table


def check_a_query_lets_one_operation_of_any_stream_run():
    sim.use_device()
    busy, idle, word = sim.new_stream(), sim.new_stream(), sim.Pinned()
    for value in (1, 2, 3):
        word.set(value, busy)
    ok(cu.cuStreamQuery(idle))
    assert word.value == 1
    gives("NOT_READY", cu.cuStreamQuery(busy))
    assert word.value == 2
    ok(cu.cuStreamQuery(busy))
    assert word.value == 3


def check_unordered_streams_run_in_either_order():
    sim.use_device()
    first, second, word, winners = sim.new_stream(), sim.new_stream(), sim.Pinned(), set()
    for _ in range(20):
        word.set(1, first)
        word.set(2, second)
        ok(cu.cuCtxSynchronize())
        winners.add(word.value)
    assert winners == {1, 2}


def check_the_legacy_stream_waits_for_blocking_and_per_thread_streams_alone():
    sim.use_device()
    streams = sim.new_stream(flags=0), cu.CU_STREAM_PER_THREAD, sim.new_stream()
    words = [sim.Pinned() for _ in streams]
    for word, stream in zip(words, streams, strict=True):
        word.set(1, stream)
    ok(sim.in_thread(lambda: cu.cuStreamSynchronize(cu.CU_STREAM_PER_THREAD)))
    assert [word.value for word in words] == [0, 0, 0]
    ok(cu.cuStreamSynchronize(0))
    assert [word.value for word in words] == [1, 1, 0]


def check_a_copy_reads_pageable_memory_at_once_and_pinned_memory_late():
    sim.use_device()
    address, pageable, pinned = sim.on_device(0, 0), ctypes.c_uint32(1), sim.Pinned()
    ok(cu.cuMemcpyHtoDAsync(address, pageable, 4, 0))
    ok(cu.cuMemcpyHtoDAsync(address + 4, pinned.host, 4, 0))
    pageable.value = pinned.words[0] = 2
    assert sim.fetch(address, 2) == [1, 2]


def check_new_memory_holds_garbage_and_has_bounds():
    sim.use_device()
    address = int(ok(cu.cuMemAlloc(4)))
    assert sim.fetch(address) == [sim.GARBAGE]
    refused("INVALID_VALUE", cu.cuMemsetD8Async(address, 0, 5, 0))
    refused("INVALID_VALUE", cu.cuMemcpyDtoH(ctypes.c_uint64(), address, 8))
    ok(cu.cuMemFree(address))
    refused("INVALID_VALUE", cu.cuMemFree(address))
    refused("INVALID_VALUE", cu.cuMemsetD8Async(address, 0, 4, 0))


def check_host_code_cannot_touch_device_memory():
    def touch(write):
        sim.use_device()
        address = sim.on_device(5)
        assert sim.fetch(address) == [5]
        word = ctypes.c_uint32.from_address(address)
        if write:
            word.value = 6
        return 0 if write else word.value

    for write in (False, True):
        assert sim.in_child(lambda write=write: touch(write)) == -signal.SIGSEGV


def check_calls_need_initialisation_and_the_right_context():
    refused("NOT_INITIALIZED", cu.cuDeviceGetCount())
    ok(cu.cuInit(0))
    refused("INVALID_CONTEXT", cu.cuMemAlloc(4))
    refused("INVALID_DEVICE", cu.cuDevicePrimaryCtxRetain(2))
    sim.use_device(0)
    address, stream, function = sim.on_device(0), sim.new_stream(), sim.kernel("specimen_sum")
    sim.use_device(1)
    refused("INVALID_HANDLE", cu.cuStreamSynchronize(stream))
    refused("INVALID_HANDLE", sim.launch(function))
    refused("INVALID_CONTEXT", cu.cuMemsetD8Async(address, 0, 4, 0))


def check_stale_handles_are_refused():
    context = sim.use_device()
    stream = sim.new_stream()
    ok(cu.cuStreamDestroy(stream))
    refused("INVALID_HANDLE", cu.cuStreamQuery(stream))
    ok(cu.cuDevicePrimaryCtxRelease(0))
    refused("CONTEXT_IS_DESTROYED", cu.cuMemAlloc(4))
    refused("INVALID_CONTEXT", cu.cuCtxPushCurrent(context))


def check_a_child_that_was_forked_after_initialisation_is_refused():
    assert sim.in_child(lambda: cu.cuInit(0)[0]) == 0
    sim.use_device()
    assert sim.in_child(lambda: cu.cuInit(0)[0]) == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED
    assert sim.in_child(lambda: cu.cuMemAlloc(4)[0]) == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED


def check_a_host_function_may_not_call_cuda():
    sim.use_device()
    answers = []
    function = ctypes.CFUNCTYPE(None)(lambda: answers.append(cu.cuCtxGetCurrent()))
    assert sim.library.cuLaunchHostFunc(None, function, None) == 0
    assert not answers
    ok(cu.cuCtxSynchronize())
    refused("NOT_PERMITTED", *answers)


def check_a_version_chooses_the_form_of_a_function():
    def find(name, version):
        return ok(cu.cuGetProcAddress(name.encode(), version, 0))[0]

    def export(name):
        return ctypes.cast(sim.library[name], ctypes.c_void_p).value

    assert find("cuStreamGetCaptureInfo", 12000) == export("cuStreamGetCaptureInfo_v2")
    assert find("cuStreamGetCaptureInfo", 12030) == export("cuStreamGetCaptureInfo_v3")
    assert not find("cuFuncGetName", 12000)
    assert not find("cuNoSuchThing", 12000)
    gives("INVALID_VALUE", cu.cuGetProcAddress(b"cuInit", 13000, 0))


def check_the_capacity_limits_each_device():
    os.environ["TCGD_SIM_MEMORY"] = "3M"
    sim.use_device(0)
    first = ok(cu.cuMemAlloc(2 << 20))
    gives("OUT_OF_MEMORY", cu.cuMemAlloc(2 << 20))
    assert ok(cu.cuMemGetInfo()) == [1 << 20, 3 << 20]
    ok(cu.cuMemFree(first))
    ok(cu.cuMemAlloc(3 << 20))
    sim.use_device(1)
    ok(cu.cuMemAlloc(3 << 20))


def check_there_can_be_no_device():
    os.environ["TCGD_SIM_DEVICES"] = "0"
    gives("NO_DEVICE", cu.cuInit(0))


def check_a_malformed_setting_is_fatal():
    os.environ["TCGD_SIM_FAIL"] = "cuInit:1"
    assert sim.in_child(lambda: cu.cuInit(0)[0]) == -signal.SIGABRT


def check_chosen_calls_fail():
    os.environ["TCGD_SIM_FAIL"] = "cuMemAlloc:2-3:2,cuStreamCreate:3:999"
    sim.use_device()
    assert [cu.cuMemAlloc(4)[0] for _ in range(4)] == [0, 2, 2, 0]
    assert [cu.cuStreamCreate(0)[0] for _ in range(4)] == [0, 0, 999, 999]
    assert sim.count("cuMemAlloc") == 4


def check_a_fault_drops_later_work_and_sticks_to_its_device():
    sim.use_device()
    word = sim.Pinned()
    sim.change(FAULT="2:214")
    for value in (1, 2, 3):
        word.set(value, 0)
    gives("ECC_UNCORRECTABLE", cu.cuStreamSynchronize(0))
    gives("ECC_UNCORRECTABLE", cu.cuMemAlloc(4))
    assert word.value == 1
    sim.use_device(1)
    ok(cu.cuMemAlloc(4))


def check_a_stalled_device_blocks_waits_until_it_resumes():
    sim.use_device()
    word = sim.Pinned()
    sim.change(STALL=2)
    word.set(1, 0)
    word.set(2, 0)
    for _ in range(5):
        gives("NOT_READY", cu.cuStreamQuery(0))
    assert word.value == 1
    threading.Timer(0.05, lambda: sim.change(STALL=0)).start()
    ok(cu.cuStreamSynchronize(0))
    assert word.value == 2


def check_an_eager_device_runs_work_at_once():
    sim.use_device()
    word = sim.Pinned()
    sim.change(EAGER=1)
    word.set(1, sim.new_stream())
    assert word.value == 1
