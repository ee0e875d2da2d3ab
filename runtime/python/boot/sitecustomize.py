"""Start tcgd when the program imports torch. The launcher puts this folder first on PYTHONPATH.

Every Python process below the launcher runs this file, so it imports nothing that start-up has not already loaded.
"""

import os
import sys

_BOOT = os.path.dirname(os.path.abspath(__file__))


def _install() -> None:
    import importlib
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    if "tcgd" not in sys.modules:
        spec = PathFinder.find_spec("tcgd", [os.path.dirname(_BOOT)])
        if spec is None or spec.loader is None:
            raise ImportError("tcgd's Python package is not beside " + _BOOT)
        sys.modules["tcgd"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tcgd"])
    importlib.import_module("tcgd._install").install()


def _install_or_explain() -> None:
    try:
        _install()
    except Exception as error:
        sys.stderr.write(f"tcgd: process {os.getpid()} is not probed: {error!r}\n")


class _TorchFinder:
    """Leaves finding torch to the other finders, and installs the hooks once it has loaded."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))  # type: ignore[arg-type]
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        load = loader.exec_module

        def exec_module(module: object) -> None:
            del loader.exec_module
            load(module)  # type: ignore[arg-type]
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]  # type: ignore[comparison-overlap]
            _install_or_explain()

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _chain() -> None:
    """Run the sitecustomize that this file hides, and leave that one in sys.modules."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _BOOT]
if "TCGD_SEED" in os.environ:
    import random

    random.seed(int(os.environ["TCGD_SEED"]) + int(os.environ.get("RANK", "0")))
if "torch" in sys.modules:
    _install_or_explain()
else:
    sys.meta_path.insert(0, _TorchFinder())  # type: ignore[arg-type]
_chain()
