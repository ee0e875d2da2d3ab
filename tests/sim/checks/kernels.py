"""Running kernels, and catching their mistakes."""

import ctypes
import functools

import support as sim
from support import cu, gives, ok, refused


def ptx(name, size, version="8.0"):
    return f".version {version}\n.target sm_75\n.entry {name}(.param .align 8 .b8 p[{size}]) {{ ret; }}\0".encode()


def run(name, *words, **shape):
    ok(sim.launch(sim.kernel(f"specimen_{name}"), *words, **shape))
    return cu.cuCtxSynchronize()


def faults(code):
    """For a function that gives the answer of its wait. It uses up a device."""

    def decorate(function):
        @functools.wraps(function)
        def check():
            sim.use_device()
            refused(code, function())
            gives(code, cu.cuMemAlloc(4))

        return check

    return decorate


def check_barriers_shuffles_and_atomics_add_up():
    sim.use_device()
    out = sim.on_device(0, 0)
    ok(run("sum", out, sim.on_device(*range(1000)), 1000, blocks=3))
    assert sim.fetch(out, 2) == [sum(range(1000)), 1]


def check_blocks_warps_and_lanes_run_in_an_order_that_the_seed_chooses():
    sim.use_device()

    def arrivals(seed):
        out = sim.on_device(*[0] * 2049)
        sim.change(SEED=seed)
        ok(run("arrivals", out, blocks=8))
        return sim.fetch(out, 2049)[1:]

    order = arrivals(1)
    assert sorted(order) == list(range(2048))
    for sample in (order[::256], order[:256:32], order[:32]):
        assert sample != sorted(sample)
    assert arrivals(1) == order != arrivals(2)


def check_shared_memory_is_poisoned_for_each_block():
    sim.use_device()
    out = sim.on_device(0, 0)
    ok(run("unset_shared", out, blocks=2))
    assert sim.fetch(out, 2) == [0xCBCBCBCB] * 2


def check_the_real_replay_kernel_counts_launches():
    sim.use_device()
    function = sim.kernel("tcgd_replay_kernel", ptx("tcgd_replay_kernel", 16))
    state, mailbox = sim.on_device(*[0] * 64), sim.Pinned(4096)
    executable = sim.instantiate(sim.captured(lambda s: ok(sim.launch(function, state, mailbox.device, stream=s))))
    for _ in range(3):
        ok(cu.cuGraphLaunch(executable, 0))
    ok(cu.cuCtxSynchronize())
    assert mailbox.value == sim.count("tcgd_replay_kernel") == 3


def check_an_image_must_suit_the_device_and_match_the_native_kernels():
    sim.use_device()
    ok(cu.cuModuleLoadData(sim.specimens("compute_75")))
    refused("NO_BINARY_FOR_GPU", cu.cuModuleLoadData(sim.specimens("sm_80")))
    refused("UNSUPPORTED_PTX_VERSION", cu.cuModuleLoadData(ptx("specimen_sum", 24, version="9.0")))
    refused("INVALID_IMAGE", cu.cuModuleLoadData(b"nonsense\0"))
    refused("INVALID_IMAGE", cu.cuModuleLoadData(ptx("specimen_sum", 32)))
    refused("INVALID_IMAGE", cu.cuModuleLoadData(ptx("tcgd_unknown_kernel", 24)))
    parameter_size = bytes([3, 0x19, 24, 0])
    assert parameter_size in sim.specimens()
    refused("INVALID_IMAGE", cu.cuModuleLoadData(sim.specimens().replace(parameter_size, bytes([3, 0x19, 32, 0]))))


def check_a_launch_has_limits():
    sim.use_device()
    function = sim.kernel("specimen_sum")
    refused("INVALID_VALUE", sim.launch(function, blocks=0))
    refused("LAUNCH_OUT_OF_RESOURCES", sim.launch(function, threads=512))


def check_sound_fences_pass():
    sim.use_device()
    out, pinned = sim.on_device(*[0] * 6), sim.Pinned(257)
    ok(run("last_block", out, 0, 1, blocks=4))
    assert sim.fetch(out, 2) == [4, 1 + 2 + 3 + 4]
    ok(run("publish", pinned.device, 0, 1))
    assert pinned.words[:] == [1, *range(256)]


@faults("LAUNCH_FAILED")
def check_blocks_that_meet_without_a_fence():
    return run("last_block", sim.on_device(*[0] * 6), 0, 0, blocks=4)


@faults("LAUNCH_FAILED")
def check_blocks_that_fence_after_their_atomic():
    return run("last_block", sim.on_device(*[0] * 6), 0, 2, blocks=4)


@faults("LAUNCH_FAILED")
def check_publishing_to_the_host_with_a_device_fence():
    return run("publish", sim.Pinned(257).device, 0, 0)


@faults("LAUNCH_FAILED")
def check_publishing_other_threads_stores_without_a_barrier():
    return run("publish", sim.Pinned(33).device, 0, 2, threads=32)


@faults("LAUNCH_FAILED")
def check_warps_that_leave_before_a_barrier():
    return run("divergent", 0, 0, 0)


@faults("LAUNCH_FAILED")
def check_a_lane_alone_in_a_warp_operation():
    return run("divergent", 0, 0, 1)


@faults("LAUNCH_FAILED")
def check_warps_at_different_barriers():
    return run("divergent", 0, 0, 2)


@faults("ILLEGAL_ADDRESS")
def check_a_read_just_past_an_allocation():
    return run("sum", sim.on_device(0, 0), sim.on_device(1, 2, 3), 4)


@faults("ILLEGAL_ADDRESS")
def check_a_write_just_past_an_allocation():
    return run("arrivals", sim.on_device(*[0] * 256))


@faults("ILLEGAL_ADDRESS")
def check_a_graph_that_reads_freed_memory():
    function, out, source = sim.kernel("specimen_sum"), sim.on_device(0, 0), sim.on_device(1)
    executable = sim.instantiate(sim.captured(lambda stream: ok(sim.launch(function, out, source, 1, stream=stream))))
    ok(cu.cuGraphLaunch(executable, 0))
    ok(cu.cuMemFree(source))
    assert sim.fetch(out) == [1]
    ok(cu.cuGraphLaunch(executable, 0))
    return cu.cuCtxSynchronize()


@faults("ILLEGAL_ADDRESS")
def check_a_graph_that_copies_to_freed_pinned_memory():
    source, pinned = sim.on_device(1), sim.Pinned()
    graph = sim.captured(lambda stream: ok(cu.cuMemcpyDtoHAsync(pinned.host, source, 4, stream)))
    ok(cu.cuMemFreeHost(pinned.host))
    ok(cu.cuGraphLaunch(sim.instantiate(graph), 0))
    return cu.cuCtxSynchronize()


@faults("ILLEGAL_ADDRESS")
def check_a_read_of_pageable_memory():
    word = ctypes.c_uint32()
    return run("sum", sim.on_device(0, 0), ctypes.addressof(word), 1)


@faults("ILLEGAL_ADDRESS")
def check_a_read_of_pinned_memory_at_its_host_address():
    return run("sum", sim.on_device(0, 0), sim.Pinned().host, 1)


@faults("ILLEGAL_ADDRESS")
def check_a_read_of_another_device():
    source = sim.on_device(1)
    sim.use_device(1)
    return run("sum", sim.on_device(0, 0), source, 1)


@faults("NOT_SUPPORTED")
def check_an_atomic_on_host_memory():
    return run("sum", sim.Pinned(2).device, 0, 0)


@faults("MISALIGNED_ADDRESS")
def check_a_misaligned_vector():
    out, source = sim.on_device(0, 0, 0, 0), sim.on_device(*range(8))
    ok(run("vector_copy", out, source + 16, 1))
    assert sim.fetch(out, 4) == [4, 5, 6, 7]
    return run("vector_copy", out, source + 8, 1)
