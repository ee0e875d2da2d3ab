import functools
import shutil
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("allocators", "harness", "histories", "scenarios", "surface")

from harness import CUDA, ON_GPU, ROOT, Workspace  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "hardware: it needs a real GPU")
    config.addinivalue_line("markers", "simulator: it needs the simulator's faults or counts")
    if not shutil.which("tcgd"):
        raise pytest.UsageError("tcgd is not on the PATH: run the tests with ./dev test")
    # A shell's `&` and nohup leave these ignored, which the tests' programs would inherit. A handler is not inherited.
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    """A test that is for the other kind of device is not skipped, since `./dev gpu-check` allows no skip."""
    other = "simulator" if ON_GPU else "hardware"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]


def pytest_collection_finish(session):
    for module in {item.module for item in session.items}:
        if hasattr(module, "scenarios"):
            module.scenarios.keep(item for item in session.items if item.module is module)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if ON_GPU and report.skipped:
        report.outcome, report.longrepr = "failed", f"No test may be skipped on a GPU: {report.longrepr[-1]}"
    return report


@pytest.fixture
def cuda(tmp_path):
    """As `work`, with a CUDA device."""
    return Workspace(tmp_path, CUDA)


@pytest.fixture(scope="module")
def module_cuda(module_work):
    return Workspace(module_work.path, CUDA)


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="module")
def module_work(tmp_path_factory):
    """A folder for runs that several tests of a file look at."""
    return Workspace(tmp_path_factory.mktemp("module"))


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    """`faulty(NAME)` compiles tests/faults/NAME.c against the installed library, and gives its command line."""
    work, prefix = Workspace(tmp_path_factory.mktemp("faulty")), Path(shutil.which("tcgd")).parents[1]

    @functools.cache
    def build(name):
        flags = "-Wall -Wextra -Werror -D_GNU_SOURCE -pthread"
        script = f'cc {flags} -I"$0" "$0/tests/faults/$1.c" $(pkg-config --cflags --libs tcgd) -o "$1"'
        result = work.execute("sh", "-c", script, ROOT, name, env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"})
        assert result.status == 0, result.stderr
        return (work / name,)

    return build


@pytest.fixture(scope="module", params=["gdb", "cuda-gdb"])
def debugger(request):
    if request.param == "cuda-gdb" and not shutil.which("cuda-gdb"):
        pytest.skip("cuda-gdb is not on the PATH, so the plugin is tested in gdb alone")
    return request.param


@pytest.fixture
def outcome(request, module_work, scenario_run):
    """What became of this test's scenario. The test's file defines `scenarios` and the fixture `scenario_run`."""
    return request.module.scenarios.outcome(module_work, scenario_run, request.function.__name__)


@pytest.fixture(scope="module")
def bare(request, module_work):
    """What each scenario prints without tcgd. `scenario_run` must ask for it, so that this run comes first."""
    return request.module.scenarios.run_bare(module_work)


@pytest.fixture
def unharmed(request, outcome, bare):
    """The outcome of a scenario that was probed, was not stopped, and printed the same as without tcgd."""
    outcome.assert_healthy()
    assert outcome.stdout == bare[request.function.__name__]
    return outcome
