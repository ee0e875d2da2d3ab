"""Machines as a user has them: with neither this checkout nor the CUDA toolkit on any path."""

import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Workspace

TOOLS = ROOT / "build/release-tools/bin"
DIST = ROOT / "build/dist"
PROGRAMS = ("tcgd", "tcgd-repl", "tcgd-tensor", "tcgd-memory")
SYSTEM_PATH = "/usr/lib/ccache:/usr/bin:/bin"
BASE_PYTHON = Path(sys.executable).resolve()
TORCH_FOLDER = sysconfig.get_path("purelib")
#: The ways of installing. The first also guards each commit.
ROUTES = ("wheel", "moved", "user", "pipx", "uv", "sdist", "git", "make")


class Machine(Workspace):
    """A folder, an empty home and a bare PATH. Only the way to the package index and the compiler's cache are kept."""

    def __init__(self, path, *folders):
        super().__init__(path)
        self.home = path / "home"
        self.home.mkdir()
        for name in ".pip/pip.conf", ".config/pip/pip.conf":
            if (Path.home() / name).exists():
                self.write((Path.home() / name).read_text(), name=f"home/{name}")
        foreign = ("PYTHON", "XDG_", "TCGD_", "CUDA", "LD_", "VIRTUAL_ENV", "MANPATH", "PKG_CONFIG", "CPATH", "PIPX_")
        self.env = {name: None for name in os.environ if name.startswith(foreign)} | {
            "HOME": self.home,
            "PATH": ":".join(map(str, (*folders, SYSTEM_PATH))),
            "LC_ALL": "C.UTF-8",
            "OMP_NUM_THREADS": None,  # nproc goes by it
            "CCACHE_DIR": os.environ.get("CCACHE_DIR", ROOT / "build/ccache"),
            "CCACHE_NOHASHDIR": 1,
        }

    def start(self, *argv, env=None, **streams):
        return super().start(*argv, env=self.env | (env or {}), **streams)

    def do(self, *argv, env=None):
        """The output of a command that must succeed."""
        result = self.execute(*argv, env=env)
        assert result.status == 0, repr(result)
        return result.stdout

    def shell(self, script, *args, env=None):
        return self.do("bash", "-euc", script, "bash", *args, env=env)

    def environment(self, name):
        """A new virtual environment, which borrows PyTorch from that of the tests. Gives its Python."""
        self.do(BASE_PYTHON, "-m", "venv", "--without-pip", name)
        (packages,) = (self / name).glob("lib/python*/site-packages")
        (packages / "torch.pth").write_text(TORCH_FOLDER + "\n")
        return self / name / "bin/python"

    def pip(self, python, *args):
        return self.do(TOOLS / "pip", "--python", python, *args)


@dataclass
class Installation:
    #: The folder that the user has on the PATH.
    bin: Path
    #: A Python that can import tcgd and torch, given `env`.
    python: Path
    env: dict

    @property
    def prefix(self):
        return (self.bin / "tcgd").resolve().parents[1]


def install(route, machine, artifact):
    """`artifact` gives a fixture's value by its name."""
    python, local = machine.environment("Zoë's env"), machine.home / ".local"
    if route == "make":
        script = 'tar xf "$1"; cd tcgd-*/; ./configure --prefix="$2"; make -j"$(nproc)"; make install; rm -r "$PWD"'
        machine.shell(script, artifact("archive"), local)
        return Installation(local / "bin", python, {"PYTHONPATH": local / "lib/tcgd"})
    if route == "user":
        machine.pip(BASE_PYTHON, "install", "--user", "--break-system-packages", artifact("wheel"))
        return Installation(local / "bin", BASE_PYTHON, {"PYTHONUSERBASE": local, "PYTHONPATH": TORCH_FOLDER})
    if route in ("pipx", "uv"):
        command = ("install",) if route == "pipx" else ("tool", "install")
        machine.do(TOOLS / route, *command, "--python", BASE_PYTHON, artifact("wheel"))
        python = (local / "bin/tcgd").resolve().with_name("python")
        return Installation(local / "bin", python, {"PYTHONPATH": TORCH_FOLDER})
    source = f"git+file://{artifact('checkout')}" if route == "git" else artifact(route.replace("moved", "wheel"))
    machine.pip(python, "install", source)
    folder = python.parent
    if route == "moved":
        machine.do(folder / "tcgd", "gdb", "--install")
        folder = Path(shutil.move(folder.parent, machine / "moved $there")) / "bin"
    return Installation(folder, folder / "python", {})
