"""libtcgd as a module. runtime/bridge/exports.inc lists its functions and constants, with their types."""

import ctypes
from pathlib import Path
from typing import TYPE_CHECKING


class Error(Exception):
    """tcgd could not do what was asked. The message says why."""

    __module__ = "tcgd"


if TYPE_CHECKING:
    from tcgd_exports import *  # noqa: F403 - the stub, which the build makes from that table
else:
    _library = ctypes.PyDLL(str(Path(__file__).resolve().parents[3] / "libtcgd.so.0"))
    globals().update(ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("tcgd_hook_bridge", _library))(Error))
