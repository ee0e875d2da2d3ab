"""The scenarios that were written for the CPU have the same first stop on a device, where hits come late."""

import pytest

import test_clean
import test_culprits
import test_script_code
from harness import CUDA, Workspace

pytestmark = [pytest.mark.fork_server, pytest.mark.simulator]

KEYS = "reason", "probe", "culprit", "step", "phase", "call", "first_index", "source"
#: NumPy cannot write to a device's memory.
HOST_ONLY = ["test_also_if_a_custom_kernel_writes_it", "test_new_memory_that_numpy_has_filled_is_no_dry_run"]
#: The autograd graph is gone at a late stop, which then says that it is not certain.
HOST_ONLY += ["test_the_backward_of_a_loss_in_an_attribute_is_its_modules"]


def first_stops(scenarios, work, on_device):
    result = scenarios.run(work, "break nonfinite", on_device=on_device)
    stops = {name: scenarios.outcome(work, result, name).stops for name in scenarios.sources if name not in HOST_ONLY}
    return {name: [{key: stop[key] for key in KEYS} for stop in found[:1]] for name, found in stops.items()}


@pytest.mark.parametrize("tests", [test_clean, test_culprits, test_script_code], ids=lambda tests: tests.__name__)
def test_the_device_gives_the_first_stops_of_the_cpu(work, tests):
    on_cpu = first_stops(tests.scenarios, work.subfolder("cpu"), on_device=False)
    assert any(on_cpu.values())
    assert first_stops(tests.scenarios, Workspace(work.subfolder("device").path, CUDA), on_device=True) == on_cpu
