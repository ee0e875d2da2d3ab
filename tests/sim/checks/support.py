"""What the checks share. They reach the simulator through NVIDIA's own bindings, so they also test its ABI."""

import ctypes
import functools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuda.bindings import driver as cu
from cuda.bindings import nvrtc

GLOBAL, THREAD_LOCAL, RELAXED = map(cu.CUstreamCaptureMode, range(3))
NON_BLOCKING = 1
PORTABLE_MAPPED = 3
GARBAGE = 0xA5A5A5A5

library = ctypes.CDLL("libcuda.so.1")
library.tcgd_sim_count.restype = ctypes.c_uint64
#: The runner fails a check that met any other number of refusals.
expected_refusals = 0


def count(name):
    return library.tcgd_sim_count(name.encode())


def change(**settings):
    for name, value in settings.items():
        assert library.tcgd_sim_set(name.encode(), str(value).encode()) == 0


def ok(answer):
    """What a call gave, which must have succeeded."""
    result, *values = answer
    assert result == 0, result
    return values[0] if len(values) == 1 else values


def gives(name, answer):
    assert answer[0].name == f"CUDA_ERROR_{name}", answer[0]


def expect_refusal():
    global expected_refusals
    expected_refusals += 1
    assert count("refusals") == expected_refusals


def refused(name, answer):
    """The call must have failed, and said why."""
    gives(name, answer)
    expect_refusal()


def use_device(device=0):
    ok(cu.cuInit(0))
    context = ok(cu.cuDevicePrimaryCtxRetain(device))
    ok(cu.cuCtxSetCurrent(context))
    return context


def new_stream(flags=NON_BLOCKING):
    return ok(cu.cuStreamCreate(flags))


def new_event(stream=None):
    event = ok(cu.cuEventCreate(0))
    if stream is not None:
        ok(cu.cuEventRecord(event, stream))
    return event


def capturing(mode=GLOBAL, flags=NON_BLOCKING):
    stream = new_stream(flags)
    ok(cu.cuStreamBeginCapture(stream, mode))
    return stream


def captured(work):
    """The graph of what `work(stream)` does."""
    stream = capturing()
    work(stream)
    return ok(cu.cuStreamEndCapture(stream))


def instantiate(graph, flags=0):
    return ok(cu.cuGraphInstantiate(graph, flags))


def on_device(*words):
    """The address of new device memory that holds these 32-bit words."""
    address = int(ok(cu.cuMemAlloc(4 * len(words))))
    ok(cu.cuMemcpyHtoD(address, (ctypes.c_uint32 * len(words))(*words), 4 * len(words)))
    ok(cu.cuStreamSynchronize(0))
    return address


def fetch(address, length=1):
    words = (ctypes.c_uint32 * length)()
    ok(cu.cuMemcpyDtoH(words, address, 4 * length))
    return list(words)


class Pinned:
    """Zeroed 32-bit words, through which the host can see what has run without waiting for it."""

    def __init__(self, length=1):
        self.host = ok(cu.cuMemHostAlloc(4 * length, PORTABLE_MAPPED))
        self.device = int(ok(cu.cuMemHostGetDevicePointer(self.host, 0)))
        self.words = (ctypes.c_uint32 * length).from_address(self.host)
        self.words[:] = [0] * length

    def set(self, value, stream):
        ok(cu.cuMemsetD32Async(self.device, value, 1, stream))

    @property
    def value(self):
        return self.words[0]


@functools.cache
def specimens(target="sm_90"):
    """specimens.cu, as NVRTC compiles it."""
    source = Path(__file__).parents[1].joinpath("specimens.cu").read_bytes()
    program = ok(nvrtc.nvrtcCreateProgram(source, b"specimens.cu", 0, [], []))
    ok(nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={target}".encode()]))
    kind = "CUBIN" if target.startswith("sm") else "PTX"
    image = bytes(ok(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)))
    ok(getattr(nvrtc, f"nvrtcGet{kind}")(program, image))
    return image


def kernel(name, image=None):
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(image or specimens())), name.encode()))


def launch(function, *words, blocks=1, threads=256, stream=0):
    """Launch a kernel whose parameter is up to three 64-bit words, and overwrite them as soon as the call returns."""
    argument = (ctypes.c_uint64 * 3)(*words)
    pointers = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    answer = cu.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, ctypes.addressof(pointers), 0)
    argument[:] = [0, 0, 0]
    return answer


def in_thread(function):
    """Call it on a new thread, in the same context."""
    context = ok(cu.cuCtxGetCurrent())
    with ThreadPoolExecutor(1) as pool:
        ok(pool.submit(cu.cuCtxSetCurrent, context).result())
        return pool.submit(function).result()


def in_child(function):
    """The exit status of a forked child that exits with the function's result, or minus its fatal signal."""
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(300)
            status = function() or 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def eventually(condition):
    while not condition():
        time.sleep(0.005)
