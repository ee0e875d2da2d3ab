"""Building CUDA graphs by hand, through the driver. Test programs import it; it needs no PyTorch."""

import ctypes
import struct
from ctypes import byref, c_size_t, c_uint64, c_void_p

driver = ctypes.CDLL("libcuda.so.1")
HOST, DEVICE, CONDITIONAL = 1, 2, 13


def call(name, *arguments):
    result = driver[name](*arguments)
    assert result == 0, f"{name} gave {result}"


def make(name, *arguments):
    """Call a function whose first argument is given a handle."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


call("cuInit", 0)
context = make("cuDevicePrimaryCtxRetain", 0)
call("cuCtxSetCurrent", context)
memory, pinned = make("cuMemAlloc_v2", c_size_t(256)).value, make("cuMemHostAlloc", c_size_t(256), 0).value


def after(nodes):
    return (c_void_p * len(nodes))(*nodes) if nodes else None, c_size_t(len(nodes))


class Graph:
    """Each method adds a node that follows the given ones, and returns it."""

    def __init__(self, handle=None):
        self.handle = handle or make("cuGraphCreate", 0)

    def fill(self, *nodes, value=1):
        parameters = struct.pack("2Q2I2Q", memory, 0, value, 1, 16, 1)
        return make("cuGraphAddMemsetNode", self.handle, *after(nodes), parameters, context)

    def copy(self, *nodes, source=DEVICE):
        origin = (pinned, 0) if source == HOST else (0, memory + 64)
        parameters = struct.pack("4Qi6Q", 0, 0, 0, 0, source, *origin, 0, 0, 32, 1)
        parameters += struct.pack("4Qi9Q", 0, 0, 0, 0, DEVICE, 0, memory + 128, 0, 0, 32, 1, 32, 1, 1)
        return make("cuGraphAddMemcpyNode", self.handle, *after(nodes), parameters, context)

    def child(self, graph, *nodes):
        return make("cuGraphAddChildGraphNode", self.handle, *after(nodes), graph.handle)

    def conditional(self, *nodes):
        """It returns the body, which always runs."""
        condition = make("cuGraphConditionalHandleCreate", self.handle, context, 1, 1)
        fields = struct.pack("4iQiI2Q", CONDITIONAL, 0, 0, 0, condition.value, 0, 1, 0, context.value)
        parameters = (c_uint64 * 32).from_buffer_copy(fields.ljust(256, b"\0"))
        make("cuGraphAddNode", self.handle, *after(nodes), parameters)
        return Graph(c_void_p(c_void_p.from_address(parameters[4]).value))

    def instantiate(self):
        return make("cuGraphInstantiateWithFlags", self.handle, c_uint64(0))


def launch(executable):
    """The first byte that its fills leave."""
    call("cuGraphLaunch", executable, None)
    call("cuCtxSynchronize")
    call("cuMemcpyDtoH_v2", c_void_p(pinned), c_void_p(memory), c_size_t(1))
    return ctypes.string_at(pinned, 1)[0]
