import shutil

import pytest

pytest.register_assert_rewrite("harness", "scenarios")

from harness import Workspace  # noqa: E402


def pytest_configure():
    if not shutil.which("tcgd"):
        raise pytest.UsageError("tcgd is not on the PATH: run the tests with ./dev test")


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="module")
def module_work(tmp_path_factory):
    """A folder for runs that several tests of a file look at."""
    return Workspace(tmp_path_factory.mktemp("module"))


@pytest.fixture(scope="module", params=["gdb", "cuda-gdb"])
def debugger(request):
    if request.param == "cuda-gdb" and not shutil.which("cuda-gdb"):
        pytest.skip("cuda-gdb is not on the PATH, so the plugin is tested in gdb alone")
    return request.param


@pytest.fixture
def outcome(request, module_work, scenario_run):
    """What became of this test's scenario. The test's file defines `scenarios` and the fixture `scenario_run`."""
    return request.module.scenarios.outcome(module_work, scenario_run, request.function.__name__)
