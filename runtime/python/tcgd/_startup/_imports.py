"""Running code once the program has imported a module."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Finder:
    """Leaves finding a module to the other finders, and calls back once it has loaded."""

    def __init__(self, name: str, callback: "Callable[[], object]") -> None:
        self.name, self.callback = name, callback

    def cancel(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        self.callback = lambda: None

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
            callback = self.callback
            self.cancel()
            callback()

        loader.exec_module = exec_module
        return spec


def after_import(name: str, callback: "Callable[[], object]") -> "Callable[[], None]":
    """It returns a function that cancels the call."""
    finder = _Finder(name, callback)
    if name in sys.modules:
        __import__(name)  # another thread may still be loading it
        callback()
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel
