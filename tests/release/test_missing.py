"""A build that lacks something names it and its package, in what pip shows."""

import re
from pathlib import Path

import pytest

from harness import ROOT
from installations import TOOLS


def refusal(machine, *arguments, env=None):
    result = machine.execute(TOOLS / "pip", "--python", machine.environment("env"), "install", *arguments, env=env)
    assert result.status and "Traceback" not in result.output, repr(result)
    return re.search(r"error: ((missing|tcgd).*)", result.output)[1]


def path_without(machine, pattern):
    (machine / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if not re.fullmatch(pattern, program.name):
            (machine / "bin" / program.name).symlink_to(program)
    return {"PATH": machine / "bin"}


@pytest.mark.quick
def test_all_libraries_at_once(machine, sdist):
    machine.write("#error absent", name="include/uthash.h")
    said = refusal(machine, sdist, env={"PKG_CONFIG_LIBDIR": machine.path, "CPATH": machine / "include"})
    names, packages = said.split(". On Debian and Ubuntu: apt-get install ")
    assert "jansson >= 2.14, " in names and {"libjansson-dev", "libreadline-dev", "uthash-dev"} < set(packages.split())
    assert set(packages.split()) <= set((ROOT / "docs/install.md").read_text().split())


@pytest.mark.parametrize(
    ("programs", "name", "package"),
    [
        (r"gcc|cc|clang", "a C compiler", "build-essential"),
        (r"make", "make", "build-essential"),
        (r".*pkg-?conf.*", "pkg-config", "pkgconf"),
    ],
)
def test_a_tool(machine, sdist, programs, name, package):
    said = refusal(machine, sdist, env=path_without(machine, programs))
    assert said == f"missing: {name}. On Debian and Ubuntu: apt-get install {package}"


def test_autotools_for_a_repository_but_not_for_an_archive(machine, checkout, sdist):
    env = path_without(machine, r"auto(re)?conf|automake.*|aclocal.*|libtoolize")
    said = refusal(machine, f"git+file://{checkout}", env=env)
    assert said.endswith("apt-get install autoconf automake libtool")
    machine.do(TOOLS / "pip", "wheel", sdist, env={"PATH": f"/usr/lib/ccache:{env['PATH']}"})


def test_an_editable_install_is_refused(machine, checkout):
    assert "no editable install" in refusal(machine, "-e", checkout)


def test_configure_refuses_a_prefix_with_a_blank(machine, sdist):
    result = machine.execute("sh", "-c", 'tar xf "$0" && cd tcgd-*/ && ./configure --prefix="/opt/a b"', sdist)
    assert result.status and "a path with a blank" in result.stderr
