import functools
import os
import shutil
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("allocators", "harness", "histories", "scenarios", "surface")

from costs import Costs  # noqa: E402
from harness import CUDA, ON_GPU, ROOT, Workspace  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--fresh", action="store_true", default=ON_GPU, help="start every Python afresh and as it comes")
    parser.addoption("--costs", action="store_true", help="list the CPU seconds of each file and of the dearest tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "fork_server: its programs are forks of a process that has imported PyTorch")
    config.addinivalue_line("markers", "stock_python: this file's programs do without the fixture python_startup")
    config.addinivalue_line("markers", "hardware: it needs a real GPU")
    config.addinivalue_line("markers", "simulator: it needs the simulator's faults or counts")
    if config.getoption("costs"):
        config.pluginmanager.register(Costs())
    if not shutil.which("tcgd"):
        raise pytest.UsageError("tcgd is not on the PATH: run the tests with ./dev test")
    # A shell's `&` and nohup leave these ignored, which the tests' programs would inherit. A handler is not inherited.
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    # Tests that share a run go to one worker, so that it is made once.
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        if "module_work" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    # A test that is for the other kind of device is not skipped, since `./dev gpu-check` allows no skip.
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


@pytest.fixture(scope="module", autouse=True)
def python_startup(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.config.getoption("fresh") and not request.node.get_closest_marker("stock_python"):
            patch.setenv("PYTHONPATH", str(ROOT / "tests/system/startup"), prepend=os.pathsep)
            # Otherwise Inductor tries out each instruction set of the CPU, in a process that imports PyTorch.
            patch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
        yield


def forks(request):
    return bool(request.node.get_closest_marker("fork_server")) and not request.config.getoption("fresh")


@pytest.fixture
def cuda(work):
    """As `work`, with a CUDA device."""
    return Workspace(work.path, CUDA, work.forks)


@pytest.fixture(scope="module")
def module_cuda(module_work):
    return Workspace(module_work.path, CUDA, module_work.forks)


@pytest.fixture
def work(request, tmp_path):
    return Workspace(tmp_path, forks=forks(request))


@pytest.fixture(scope="module")
def module_work(request, tmp_path_factory):
    """A folder for runs that several tests of a file look at."""
    return Workspace(tmp_path_factory.mktemp("module"), forks=forks(request))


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
