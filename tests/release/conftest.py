import re
import shutil
import subprocess

import pytest

pytest.register_assert_rewrite("harness", "installations")

from harness import ROOT  # noqa: E402
from installations import DIST, ROUTES, TOOLS, Machine, install  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: it needs only the wheel, so each commit can afford it")


def refuse_skip(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"No test may be skipped for a release: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(scope="session")
def new_machine(tmp_path_factory):
    return lambda *folders: Machine(tmp_path_factory.mktemp("machine"), *folders)


@pytest.fixture(scope="session")
def version():
    return re.match(r"AC_INIT\(\[tcgd\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[1]


@pytest.fixture(scope="session")
def tracked():
    """The files that git has or would add."""
    names = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    return {name for name in names.split("\0") if (ROOT / name).is_file()}


@pytest.fixture(scope="session")
def checkout(new_machine, tracked):
    """A repository whose one commit is the working tree."""
    machine = new_machine()
    for name in tracked:
        (machine / "tcgd" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, machine / "tcgd" / name)
    machine.shell("cd tcgd; git init -q; git add -Af; git -c user.name=t -c user.email=t@localhost commit -qm all")
    return machine / "tcgd"


@pytest.fixture(scope="session")
def archive(new_machine, checkout, version):
    machine = new_machine()
    machine.shell('git clone -q "$1" tcgd; cd tcgd; autoreconf --install; ./configure; make dist', checkout)
    return machine / f"tcgd/tcgd-{version}.tar.gz"


@pytest.fixture(scope="session")
def sdist(new_machine, checkout, version):
    machine = new_machine()
    shutil.rmtree(DIST, ignore_errors=True)
    machine.do("git", "clone", "-q", checkout, "a clone")
    machine.do(TOOLS / "python", "-m", "build", "--sdist", "--outdir", DIST, "a clone")
    return DIST / f"tcgd-{version}.tar.gz"


@pytest.fixture(scope="session")
def wheel(new_machine, sdist):
    machine = new_machine(TOOLS)
    machine.do(TOOLS / "pip", "wheel", "--no-deps", sdist)
    machine.do(TOOLS / "python", ROOT / "packaging/bundle.py", *machine.path.glob("*.whl"), DIST)
    (wheel,) = DIST.glob("*.whl")
    return wheel


@pytest.fixture(scope="session")
def from_wheel(request, new_machine):
    return install("wheel", new_machine(), request.getfixturevalue)


@pytest.fixture(scope="session", params=[pytest.param(ROUTES[0], marks=pytest.mark.quick), *ROUTES[1:]])
def installation(request, new_machine):
    if request.param == "wheel":
        return request.getfixturevalue("from_wheel")
    return install(request.param, new_machine(), request.getfixturevalue)
