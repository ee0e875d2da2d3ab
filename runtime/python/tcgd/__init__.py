"""tcgd's explicit API, for tensors that no module handles.

Importing it makes the process one that `tcgd-repl attach` can join without ptrace.
"""

from tcgd import _start

TYPE_CHECKING = False  # the typing module would slow the start of every process below the launcher
if TYPE_CHECKING:
    from tcgd._api import CheckStatus, add_requester, check_status, command, probe, remove_requester, step, watch_grad
    from tcgd._library import Error
    from tcgd._points import Bundle, Comparison, Difference, Observation, Point, compare, load
    from tcgd._recorder import Recorder

__all__ = [
    "Bundle",
    "CheckStatus",
    "Comparison",
    "Difference",
    "Error",
    "Observation",
    "Point",
    "Recorder",
    "add_requester",
    "check_status",
    "command",
    "compare",
    "load",
    "probe",
    "remove_requester",
    "step",
    "watch_grad",
]


def __getattr__(name: str) -> object:
    """Load the API when it is first used. Reading bundles needs no PyTorch, so those modules are tried first."""
    import importlib

    for part in ("_library", "_points", "_recorder", "_api") if name in __all__ else ():
        members = vars(importlib.import_module(f"tcgd.{part}"))
        if name in members:
            return globals().setdefault(name, members[name])
    raise AttributeError(f"module 'tcgd' has no attribute {name!r}")


if "_injected" not in globals():
    _start.start(injected=False)
