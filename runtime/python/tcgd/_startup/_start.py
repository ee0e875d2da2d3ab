"""Waiting for the program to import torch, and showing debuggers in the meantime that tcgd is here."""

import os
import sys

from tcgd._startup import _ending

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_sign: int | None = None


class _Finder:
    """Leaves finding a module to the other finders, and calls back once it has loaded."""

    def __init__(self, name: str, callback: "Callable[[], object]") -> None:
        self.name, self.callback = name, callback

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "ModuleSpec | None":
        if name != self.name:
            return None
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        load = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            vars(loader).pop("exec_module", None)
            load(module)
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            self.callback()

        loader.exec_module = exec_module
        return spec


def after_import(name: str, callback: "Callable[[], object]") -> None:
    if name in sys.modules:
        __import__(name)  # another thread may still be loading it
        callback()
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


def start(injected: bool) -> None:
    def install() -> None:
        _show_sign()
        try:
            from tcgd import _install

            _install.install(injected)
        except Exception as error:
            withdraw()
            sys.stderr.write(f"tcgd: process {os.getpid()} is not probed: {error!r}\n")

    # A process that a debugger has launched gets only the handlers that end it, unless it imports torch.
    if "TCGD_DEBUGGER" in os.environ:
        _ending.listen()
    else:
        _show_sign()
    after_import("torch", install)


def sign() -> int:
    """The descriptor of the file that a debugger locks when it attaches, or -1."""
    return -1 if _sign is None else _sign


def _show_sign() -> None:
    global _sign
    _sign = _make_sign() if _sign is None else _sign


def _make_sign() -> int | None:
    """An empty file that /proc lists. Not every build of Python has os.memfd_create."""
    try:
        if hasattr(os, "memfd_create"):
            return os.memfd_create("tcgd-resident")
        import ctypes

        fd = int(ctypes.CDLL(None).memfd_create(b"tcgd-resident", 1))
        return fd if fd >= 0 else None
    except (OSError, AttributeError):
        return None


def withdraw() -> None:
    global _sign
    fd, _sign = _sign, None
    if fd is not None:
        os.close(fd)
